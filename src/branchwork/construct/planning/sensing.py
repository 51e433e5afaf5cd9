"""An input's admissible set on m sensors, and what is lost by reading it only there."""

import math

from branchwork.construct.design import Unsuitable
from branchwork.errors import BranchworkError
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics.axes import Line
from branchwork.problems.inputs import make_lines
from branchwork.problems.slots import Slot


def admissible(slot: Slot, counts: int | tuple[int, ...], kind: str = "linear") -> Admissible:
    """Return an Input's set on its own sensors, or else on `counts` even ones along each axis.

    Those are read as `kind`, unless the Input asks for averaging sensors.
    """
    spec, axes = slot.value, slot.input_axes
    if spec.low is None or spec.high is None:
        raise BranchworkError(
            f"To build, the Input {slot.name} needs `low` and `high`: a bound can hold only for "
            f"bounded inputs. Give them (--set {slot.name}.low=... --set {slot.name}.high=...)."
        )
    own = spec.sensors is not None or not axes
    kind = "average" if spec.interpolation == "average" else kind
    counts = counts[0] if isinstance(counts, tuple) and len(axes) == 1 else counts
    lines = slot.lines() if own else make_lines(axes, counts, kind)
    slope, curvature = (math.inf if x is None else x for x in (spec.slope, spec.curvature))
    if not own and curvature < math.inf:
        # A steeper function could not turn in time to stay in range (Landau and Hadamard).
        span, length = spec.high - spec.low, min(axis.length for axis in axes)
        step = min(length, 2 * math.sqrt(span / curvature)) if span and curvature else length
        slope = min(slope, span / step + curvature * step / 2)
    radius = spec.radius or 0.0
    if radius:
        curvature = math.inf  # means over balls cut by the boundary keep the range and slope only
    return Admissible(lines, spec.low, spec.high, slope, curvature, spec.mean, own, radius=radius)


def even_counts(lengths: list[float], total: float) -> tuple[int, ...]:
    """Share about `total` nodes among some axes, in proportion to their lengths."""
    density = (total / math.prod(lengths)) ** (1 / max(len(lengths), 1))
    return tuple(max(2, round(density * length)) for length in lengths)


def spread(slot: Slot, total: int, kind: str = "linear") -> Admissible:
    """Return the set on the Input's own sensors, or on about `total` with like steps."""
    return admissible(slot, even_counts([axis.length for axis in slot.input_axes], total), kind)


def cells(line: Line) -> int:
    """Return the number of cells between a line's nodes, or around them if it is level."""
    return len(line.nodes) - (not line.periodic and not line.level)


def averages(bounds: Admissible) -> bool:
    """Tell whether the sensors read the means over cells of an input that varies within them."""
    return not bounds.interpolant and bounds.lines[0].kind == "average"


def interpolation_error(name: str, bounds: Admissible) -> float:
    """Return the largest distance from an admissible input to the interpolant of its readings.

    For a step h it is min(slope·h/2, curvature·h²/8) along each axis. The readings may have been
    rounded, and the input may exceed its bounds as far as the guard allows for that. Each of those
    costs at most the noise.
    """
    if bounds.interpolant:
        return 0.0
    if bounds.slope == math.inf:
        raise Unsuitable(
            f"point readings say nothing of {name} between its sensors. Give its Input a `slope`, "
            "or fix its `sensors`"
        )
    total = len(bounds.lines) * (bounds.slope * bounds.radius + bounds.noise) + bounds.noise
    for line in bounds.lines:
        step = line.length / cells(line)
        by_curvature = math.inf if line.level else bounds.curvature * step**2 / 8
        total += min(bounds.slope * step / 2, by_curvature)
    return total


def steepest(bounds: Admissible, axis: int = 0) -> float:
    """Return a bound on the interpolant's slope along an axis, or on jump/width if it is level."""
    wide, line = bounds.widened(), bounds.lines[axis]
    if line.kind == "fourier":
        return min(wide.slope, line.wavenumbers[-1] * (wide.high - wide.low) / 2)  # Bernstein
    return min(wide.slope, (wide.high - wide.low) / line.least_step)
