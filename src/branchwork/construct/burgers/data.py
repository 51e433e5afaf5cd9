"""What a Burgers problem's data say of the grids that it needs, and of how errors grow."""

import math

import numpy as np

from branchwork.construct.design import Unsuitable
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.probes import SEED
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.axes import Axis
from branchwork.problems import features
from branchwork.problems.base import Problem
from branchwork.problems.slots import Slot

SMOOTH_CELLS = 16  # along an axis: what the coarsest grid of any scheme samples
MOST_CELLS = 2**12  # that fixed data may ask for along an axis
FOLLOWED = 1e-2  # the mean error of a table that follows its function, over the mean deviation


def cells_to_follow(problem: Problem, name: str) -> int:
    """Return the equal cells along an axis on which a polyline follows all fixed data.

    Two grids that sample a pulse or a fast wave too coarsely can agree, and both be wrong.
    """

    def count() -> int:
        axis = next(axis for axis in problem.axes if axis.name == name)
        if (narrow := 2 * features.even_count(problem.features, axis)) > MOST_CELLS:
            bounds = features.narrowest(problem.features)
            raise Unsuitable(f"the {bounds}, which its grid cannot resolve. Widen it, or use `fit`")
        fixed = (slot for key, slot in problem.slots.items() if key not in problem.inputs)
        waves = (_followed(slot, axis) for slot in fixed if name in slot.variables)
        return max(SMOOTH_CELLS, narrow, *waves)

    return cached_on_problem(problem, ("cells to follow", name), count)


def _followed(slot: Slot, axis: Axis) -> int:
    """Double the cells until the polyline fits at random points, which no wave can avoid."""
    rng, cells = np.random.default_rng(SEED), SMOOTH_CELLS
    points = {one.name: rng.uniform(one.low, one.high, 1024) for one in slot.axes}
    values = slot(**points)
    allowed = FOLLOWED * abs(values - values.mean()).mean() + 1e-12 * abs(values).max()
    while cells < MOST_CELLS:
        step = axis.length / cells
        cell, part = np.divmod((points[axis.name] - axis.low) / step, 1)
        start, end = (slot(**points | {axis.name: axis.low + (cell + k) * step}) for k in (0, 1))
        if abs(start + part * (end - start) - values).mean() <= allowed:
            break
        cells *= 2
    return cells


def samples(problem: Problem, name: str, cells: int) -> int:
    """Return the cells of a table along an axis, if smooth data would need only `cells`.

    The extra one keeps a table and the next finer one from sharing their aliases.
    """
    factor = cells_to_follow(problem, name) / SMOOTH_CELLS
    return cells if factor == 1 else max(cells, min(round(cells * factor), 2 * MOST_CELLS)) + 1


def settling_time(problem: Problem) -> float:
    """Return the time over which the fixed data change, or all of it if they are smooth."""
    return problem.axes[-1].length * SMOOTH_CELLS / cells_to_follow(problem, "t")


def growth(problem: Problem, inputs: dict[str, Admissible], reach: float) -> float:
    """Return the factor by which a change in the data can grow away from the sides.

    It is at most exp ∫q dt by Grönwall's inequality, where q ≥ −uₓ obeys q′ = q² + max|fₓ|. Once
    fronts form, the viscosity limits it to tσ²/2κ, if u lies within `reach` of a constant.
    """
    time = problem.axes[-1].length
    diffusive = 2 * problem.viscosity / time
    viscous = (reach / 2 + math.sqrt(reach**2 / 4 + diffusive)) ** 2 / diffusive
    initial = max(_slope(problem, inputs, k) for k in problem.slots if k.startswith("initial"))
    angle = time * math.sqrt(_slope(problem, inputs, "forcing"))
    if angle >= math.pi / 2:
        return viscous
    squeezed = math.cos(angle) - initial * time * float(np.sinc(angle / math.pi))
    return 1 / max(squeezed, 1 / viscous)


def _slope(problem: Problem, inputs: dict[str, Admissible], name: str) -> float:
    """The largest slope in x: an input's bound, or what a fine table of a fixed function shows."""
    slot = problem.slots[name]
    if "x" not in slot.variables:
        return 0.0
    if bounds := inputs.get(name):
        if not bounds.interpolant:
            return bounds.slope
        return math.inf if bounds.lines[0].level else sensing.steepest(bounds)
    counts = {a.name: min(4 * cells_to_follow(problem, a.name), 1024) for a in slot.axes}
    nodes = np.ix_(*(np.linspace(a.low, a.high, counts[a.name] + 1) for a in slot.axes))
    rises = np.diff(slot(**dict(zip(counts, nodes, strict=True))), axis=0)
    return float(abs(rises).max()) * counts["x"] / slot.axes[0].length
