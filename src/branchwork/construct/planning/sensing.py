"""An input's admissible set on m sensors, and what is lost by reading it only there."""

import math

from branchwork.construct.design import Unsuitable
from branchwork.errors import BranchworkError
from branchwork.model.inputs.admissible import Admissible
from branchwork.problems.inputs import make_lines
from branchwork.problems.slots import Slot


def admissible(slot: Slot, counts: int | tuple[int, ...], kind: str = "linear") -> Admissible:
    """The set on the Input's own sensors, or else on `counts` even ones along each axis.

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
    lines = slot.lines() if own else make_lines(axes, _per_axis(counts, len(axes)), kind)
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


def _per_axis(counts: int | tuple[int, ...], axes: int) -> int | tuple[int, ...]:
    return counts[0] if isinstance(counts, tuple) and axes == 1 else counts


def interpolation_error(name: str, found: Admissible) -> float:
    """The largest distance from an admissible input to the interpolant of its readings.

    The readings may have been rounded, and the input may exceed its bounds as far as the guard
    allows for that. Each costs at most the noise.
    """
    if found.interpolant:
        return 0.0
    if found.slope == math.inf:
        raise Unsuitable(
            f"point readings say nothing of {name} between its sensors. Give its Input a `slope`, "
            "or fix its `sensors`"
        )
    total = len(found.lines) * (found.slope * found.radius + found.noise) + found.noise
    for line in found.lines:
        step = line.length / (len(line.nodes) - (not line.periodic and not line.level))
        total += min(
            found.slope * step / 2, math.inf if line.level else found.curvature * step**2 / 8
        )
    return total


def steepest(found: Admissible, axis: int = 0) -> float:
    """A bound on the interpolant's slope along an axis, or on jump over width where it is level."""
    wide, line = found.widened(), found.lines[axis]
    if line.kind == "fourier":
        return min(wide.slope, line.wavenumbers[-1] * (wide.high - wide.low) / 2)  # Bernstein
    return min(wide.slope, (wide.high - wide.low) / line.least_step)
