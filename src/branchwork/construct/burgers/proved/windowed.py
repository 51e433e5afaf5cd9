"""Burgers with a window and a maximum for each output: any viscosity, any mean."""

import math

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.gadgets import UNIT, exp_within, square_error
from branchwork.circuits.graph import Deferred, Wire
from branchwork.circuits.storage import MOST_ENTRIES
from branchwork.construct.burgers.proved.design import NodalBranch, construction, inner_cells
from branchwork.construct.burgers.proved.flow import PeriodicFlow
from branchwork.construct.burgers.proved.quadrature import TrapezoidWindow
from branchwork.construct.design import OutOfReach
from branchwork.construct.planning.planner import MOST, Planner
from branchwork.numerics.arrays import Array

SPLITS = [{"trunk": a, "discretisation": 1, "gadgets": b} for a, b in ((1, 1), (1, 0.2))]


def branch(flow: PeriodicFlow, planner: Planner, p: int, times: Array) -> NodalBranch:
    """Spend the remaining parts, and return the means at p nodes and all times with the details.

    Outputs and windows lie on one fine grid, so that all windows of a time share a kernel.
    """
    request, allowed = planner.request, min(planner.allowance("discretisation"), flow.reach)
    cells = inner_cells(flow, planner, 0.95 * allowed)
    per_output = math.ceil(5 * cells / p)
    fine, stride = p * per_output, p * per_output // cells
    step, outputs = stride * flow.period / fine, flow.kept(p) * len(times)
    windows = [TrapezoidWindow.within(one, step, 0.05 * allowed) for one in flow.at(times)]
    planner.spend("discretisation", error := max(x.error for x in windows))
    # Later windows follow the centre by whole cells of the fine grid, and so need one more point.
    travel = flow.centre * (times - flow.time) * fine / flow.period
    half, shifts = max(x.half for x in windows) + int(travel.any()), np.rint(travel)
    width, span = 2 * half + 1, fine + 2 * half * stride + stride
    most = 16 * MOST if request.counting else MOST_ENTRIES / flow.kept(p)
    if span > 16 * MOST or width * len(times) > most:
        raise OutOfReach(f"it needs {outputs * width:.2g} exponentials for each sample")

    # The weighted sum errs by `leverage` times the error of one exponential.
    offsets = np.arange(half, -half - 1, -1) + (shifts - travel)[:, None] / stride
    speeds = offsets * step / times[:, None]
    exponent = 2 * flow.rounding(span, flow.period + width * step) + 2 * width * UNIT
    rounded = (abs(speeds).max() + flow.reach + error) * math.expm1(min(2 * exponent, 700))
    bound = flow.reach + error + rounded
    least = min(x.least_mass for x in windows) * math.exp(-2 * exponent)
    leverage = max(float(abs(speeds - u).sum(axis=1).max()) for u in (-bound, bound))
    allowed = planner.allowance("gadgets")
    wanted = 0.95 * max(allowed - rounded, UNIT) * least / (leverage + allowed * width)
    exp = exp_within(square_error(request.levels) if request.levels else wanted)
    least -= width * exp.error
    summed = rounded + leverage * exp.error / least if least > 0 else math.inf
    ranges = max(least, UNIT), width * (1 + 1e-6), bound + summed
    quotient = planner.quotient(*ranges, allowed - summed)
    planner.spend("gadgets", summed + quotient.error)

    def nodal(readings: Wire) -> Wire:
        steps = flow.increments(readings - flow.centre, fine, -flow.centre * flow.time)
        rounds = span // stride
        count = rounds * stride
        tiled = Deferred((count,), lambda: (np.arange(count) - 1 - half * stride) % fine)
        potential = (steps / (-2 * flow.viscosity))[tiled].cumsum()
        # Sorted by phase, points one step of the rule apart become neighbours.
        potential = potential.reshape(rounds, stride).transpose().reshape(-1)

        def starts() -> Array:
            first = (np.arange(flow.kept(p))[:, None] * per_output - shifts).astype(int) % fine
            return (first % stride * rounds + first // stride).ravel()

        z = rec.window(potential, Deferred((outputs,), starts), width).reshape(-1, *speeds.shape)
        z = z - speeds**2 * times[:, None] / (4 * flow.viscosity)
        weights = exp(z - z.max()[..., None])
        return quotient(rec.einsum("pkq,kq->pk", weights, speeds), weights.sum()) + flow.centre

    return nodal, {"window": width, "exp_weights": exp.size, "levels": quotient.levels}


CONSTRUCTION = construction("windowed", branch, SPLITS, centred=False)
