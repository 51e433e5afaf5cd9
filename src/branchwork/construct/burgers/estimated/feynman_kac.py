"""Forced Burgers as in the paper (Section 4.3): a weighted mean over frozen Brownian paths.

Along a path back from (x, t), u is carried as g = u₀ + ∫f, with the weight exp(−(U + ∫F)/2κ).
"""

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from branchwork.circuits.gadgets import SLACK, Product
from branchwork.circuits.graph import Deferred, Wire, wire
from branchwork.construct import theorems
from branchwork.construct.burgers.case import BurgersCase
from branchwork.construct.burgers.estimated import strang
from branchwork.construct.burgers.estimated.means import Softmax
from branchwork.construct.burgers.estimated.schemes import BurgersScheme, SchemeBranch
from branchwork.construct.burgers.potentials import (
    CellGrid,
    folded,
    impulses,
    increments,
    tabulated,
)
from branchwork.construct.design import Construction, Sweeps
from branchwork.construct.planning.planner import Readings
from branchwork.numerics.arrays import Array

# Those that `study` tries: many, as each is one draw. Sobol's points need the powers of 2.
PATHS = tuple(round(2 ** (k / 4)) for k in range(16, 53))
FARTHEST = 6  # standard deviations, at which a path is stopped


def brownian(paths: int, steps: int, quasi: bool) -> Array:
    """Return (paths, steps + 1) positions over unit time, by the Karhunen–Loève expansion.

    With `quasi`, its coefficients come from Sobol's points, the largest mode first.
    """
    from scipy.stats import qmc

    rng = np.random.default_rng(0)
    if quasi:
        uniform = qmc.Sobol(steps, rng=rng).random_base2((paths - 1).bit_length())[:paths]
    else:
        uniform = rng.random((steps, paths)).T
    angles = (2 * np.arange(steps) + 1) * np.pi / (2 * steps + 1)
    modes = np.sin(np.outer(angles, np.arange(steps + 1))) / np.sin(angles / 2)[:, None]
    normal = ndtri(uniform.clip(1e-12))
    return (normal @ modes / math.sqrt(steps * (2 * steps + 1))).clip(-FARTHEST, FARTHEST)


def branch(case: BurgersCase, paths: int, levels: int, quasi: bool) -> SchemeBranch:
    """Return the mean over `paths`, which are rounded to a grid.

    That and the time step err less than the sampling does.
    """
    (axis,), kappa, centre, times = case.space, case.viscosity, case.centres[0], case.times
    steps, widths = math.ceil(2 * max(paths, 256) ** 0.3), np.sqrt(2 * kappa * times)
    stride = math.ceil(case.places[0].least_step * steps / min(widths[-1], axis.length / 4))
    cells = round(axis.length / case.places[0].least_step) * stride
    farthest = FARTHEST * widths[-1] + abs(centre) * times[-1]
    grid = CellGrid(axis, cells, math.ceil(farthest / axis.length * cells) + 2)
    softmax = Softmax(paths, SLACK * case.reach, levels)
    product = Product(softmax.largest, SLACK, levels)
    ages = np.linspace(1, 0, steps + 1)  # as parts of the output's time, with t = 0 first

    def moves() -> Array:
        walks = widths[:, None, None] * brownian(paths, steps, quasi)[:, ::-1]
        return np.rint((walks - centre * times[:, None, None] * ages) / grid.step).astype(np.int32)

    def nodal(readings: Readings) -> Wire:
        place, time = np.indices(case.shape, np.int32).reshape(2, -1)
        first = round((case.places[0].low - axis.low) / grid.step) + grid.margin - 1
        nodes = wire(Deferred((len(times), paths, steps + 1), moves))[time]
        nodes = nodes + (first + stride * place)[:, None, None]
        rows = np.arange(len(times) * (steps + 1), dtype=np.int32).reshape(len(times), 1, -1)
        visited = nodes + wire(rows * grid.size)[time]

        def along_paths(initial: Wire, forced: Wire) -> Wire:
            pushes = forced.transpose().reshape(-1)[visited].sum()
            return folded(initial[nodes[:, :, 0]]) + folded(pushes)

        (line,), u = tabulated(case, readings, "initial", cells)
        forcing = tabulated(case, readings, "forcing", 2 * cells, 2 * steps)
        edges = np.r_[0, 1 - (ages[1:] + ages[:-1]) / 2, 1]
        f, across = impulses(forcing, list(np.outer(times, edges))), forcing[0][0]
        start = increments(case, readings, [grid], case.centres)[0].cumsum()
        z = along_paths(start, grid.integrals(across, f).cumsum(0) / (-2 * kappa))
        g = along_paths(grid.values(line, u) - centre, grid.values(across, f))
        weights = softmax.weights(z)
        return softmax.quotient(product(g, weights).sum(), weights.sum()) + centre

    error = softmax.error + SLACK * paths * product.error
    return SchemeBranch(nodal, error, {"paths": paths, "steps": steps, "inner_cells": cells})


def _construction(name: str, quasi: bool, order: float) -> Construction:
    sweeps, theorem = Sweeps(paths=PATHS[:: 1 + 3 * quasi]), partial(theorems.burgers, quasi=quasi)
    least, start = lambda _: 1, lambda _: 512
    scheme = BurgersScheme(
        name, partial(branch, quasi=quasi), order, least, start, 3, True, sweeps, theorem
    )
    return scheme.construction(strang.applies)


CONSTRUCTIONS = (
    _construction("quasi-monte-carlo", True, 0.75),
    _construction("monte-carlo", False, 0.5),
)
