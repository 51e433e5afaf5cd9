"""Which method solves which problem."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems.equations import AdvectionDiffusion, Burgers, ConservationLaw
from branchwork.problems.fields import as_field
from branchwork.problems.formulas import parse
from branchwork.problems.slots import Slot
from branchwork.solvers.elements import open_line, transport
from branchwork.solvers.exact import (
    characteristics,
    cole_hopf,
    cole_hopf_2d,
    green,
    operators,
    paths,
)
from branchwork.solvers.functions import (
    KnownFunction,
    ProblemBatch,
    Series,
    SlotFunction,
    Transformed,
    midpoints,
)
from branchwork.solvers.refinement import Levels
from branchwork.solvers.stepping import fourier
from branchwork.solvers.targets import Targets
from branchwork.solvers.volumes import finite_volumes

NONSMOOTH_TOL = 1e-2  # Shocks, masks and jumps beyond 1D converge at a low order.
CUTS = {2: 31, 3: 13}  # By the dimension: lines along each other axis, on which jumps are sought.
BOX_TOL = 1e-4  # What is accepted by default in 3D, where grading at edges uses up the nodes.


class Method(NamedTuple):
    """A method yields `levels`. A slow one sets its default tolerances, `aim` and `allowed`."""

    levels: Callable[[ProblemBatch, Targets, float], Levels]
    aim: float | None = None
    allowed: float | None = None


def choose(batch: ProblemBatch, targets: Targets, five_point: bool = False) -> Method:
    """Choose the method for a batch. `five_point` asks for that scheme on a fixed grid."""
    problem = batch.problem
    if five_point:
        if not isinstance(problem, AdvectionDiffusion) or problem.time or "cut" in problem.sides:
            raise BranchworkError(
                "`sampling.nodes` is for steady problems with no mask. Remove it."
            )
        return Method(transport.five_point)
    if isinstance(problem, Burgers):
        if problem.dimension == 2:
            return Method(cole_hopf_2d.levels)
        if not problem.sides and not problem.space[0].periodic:
            return Method(open_line.levels)
        if problem.sides:
            return Method(transport.spectral)
        return Method(cole_hopf.levels if _is_closed(batch) else fourier.levels)
    if isinstance(problem, ConservationLaw):
        if characteristics.suffice(batch, targets):
            return Method(characteristics.levels)
        aim = NONSMOOTH_TOL / 10 ** (2 - problem.dimension)
        return Method(finite_volumes.levels, aim, NONSMOOTH_TOL)
    if not isinstance(problem, AdvectionDiffusion):
        return Method(operators.levels)
    if paths.suit(batch) and not any(_jumps(f, problem.axes) for f in paths.integrated(batch)):
        return Method(paths.levels)
    if problem.dimension > 1:
        return _on_a_box(batch)
    return Method(green.levels if green.suits(batch) else transport.spectral)


def _on_a_box(batch: ProblemBatch) -> Method:
    problem = batch.problem
    lax = BOX_TOL if problem.dimension == 3 else None
    inside = [function for name, function in batch.functions.items() if name not in problem.sides]
    if problem.mask is not None or any(
        _jumps(f, problem.axes, between_breaks=True) or _has_narrow_jumps(f, between_breaks=True)
        for f in inside
    ):
        return Method(transport.cut_cells, NONSMOOTH_TOL, NONSMOOTH_TOL)
    if any(
        _jumps(f, problem.axes) or _has_narrow_jumps(f, between_breaks=False)
        for f in batch.functions.values()
    ):
        # Elements follow these jumps, so a single solution may well reach the usual tolerance.
        return Method(transport.spectral, NONSMOOTH_TOL if problem.inputs else lax, NONSMOOTH_TOL)
    return Method(transport.spectral, allowed=lax)


def chunk_size(batch: ProblemBatch, targets: Targets) -> int:
    """Return how many samples to solve together: enough to fill arrays, but not the cache."""
    problem = batch.problem
    if problem.dimension == 3:
        size = 4 if problem.end is None else 1
    elif problem.dimension == 2:
        fine = getattr(problem, "mask", None) is not None or problem.sampling.nodes
        size = 10 if fine or problem.end is not None else 50
    else:
        size = 500 if isinstance(problem, Burgers) and _is_closed(batch) else 50
    if any(_has_own_breaks(problem.slots[k]) for k in problem.inputs if k not in batch.functions):
        size = 4
    # Paths are followed once for a chunk, and each sample then needs no more than its values.
    carried = isinstance(problem, AdvectionDiffusion) and batch.is_zero("diffusion")
    return int(np.clip((2**23 if carried else 2**19) // len(targets.points), 1, size))


def _has_own_breaks(slot: Slot) -> bool:
    """Whether each draw of an input has breaks of its own, all of which a batch must follow."""
    transform = as_field(slot.value.field).transform
    if transform is None or slot.value.sensors is not None or len(slot.input_axes) != 1:
        return False
    return any(parse(transform).switches())


def _is_closed(batch: ProblemBatch) -> bool:
    return batch.problem.space[0].periodic and batch.is_zero("forcing")


def _has_narrow_jumps(function: SlotFunction, between_breaks: bool) -> bool:
    """The test of `_jumps`, on a cut across the narrowest feature of each set."""
    for found in function.features:
        centre = found.centres[:, i := found.shares.min(axis=0).argmin()]
        for axis, middle, width in zip(found.axes, centre, found.widths[:, i], strict=True):
            if axis.name == "t" or width == np.inf:
                continue
            cut = Axis(axis.name, max(middle - width, axis.low), min(middle + width, axis.high))
            others = {a.name: centre[[k]] for k, a in enumerate(found.axes) if a != axis}
            others |= {name: np.zeros(1) for name in function.variables - {axis.name, *others}}
            if _steps_last(function, cut, others, between_breaks):
                return True
    return False


@functools.lru_cache(maxsize=32)
def _jumps(function: SlotFunction, axes: tuple[Axis, ...], between_breaks: bool = False) -> bool:
    """Whether a function jumps in space or, with `between_breaks`, away from its known breaks."""
    if isinstance(function, Series):
        level = any(getattr(basis, "level", False) for basis in function.bases.values())
        return level and not between_breaks
    if isinstance(function, Transformed) and not any(function.formula.switches()):
        return False
    if not isinstance(function, KnownFunction | Transformed) or not function.variables - {"t", "u"}:
        return False
    space = [axis for axis in axes if axis.name != "t"]
    for along in space:
        cuts = {a.name: midpoints(a, CUTS[len(space)]) for a in space if a != along}
        cuts["t"] = np.array([0.618 * axes[-1].high])
        if _steps_last(function, along, cuts, between_breaks):
            return True
    return False


def _steps_last(
    function: SlotFunction, along: Axis, others: dict[str, Array], between_breaks: bool
) -> bool:
    """Whether the largest step between neighbours fails to shrink on a much finer scan."""
    function, steps = function.take(np.arange(1)), []
    for count in (256, 1024):
        x = midpoints(along, count)
        values = function.on(**{along.name: x}, **others)[0]
        step = np.abs(np.diff(np.broadcast_to(values, (count, *values.shape[1:])), axis=0))
        if between_breaks:
            step = step[np.diff(np.searchsorted(function.breaks(along.name), x)) == 0]
        steps.append(step.max(initial=0))
    return steps[1] > 0.75 * steps[0] + 1e-9 * np.abs(values).max()
