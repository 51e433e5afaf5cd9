"""Adaptive time stepping, for schemes that give a function of time within each step."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.numerics.elements import margin
from branchwork.numerics.iteration import converge
from branchwork.solvers.elements.galerkin import Galerkin
from branchwork.solvers.functions import peak
from branchwork.solvers.refinement import Stalled, WorkLimit

# The most work for one sample at one level, in residuals at a node.
MAX_WORK = 3e8


class Step(NamedTuple):
    """A step holds the values at its stages, as (samples, stages, *nodes), and their error terms.

    `terms` are the last two of its series in time. `between` gives values at fractions of the step.
    """

    stages: Array
    iterations: int
    terms: Array
    between: Callable[[Array], Array]


class Stepper:
    """A stepper takes a batch from 0 to the last of `outputs`, with each step's error near `tol`.

    Errors are relative to each sample's current size, or to `floor` if that is larger. `largest`
    gathers max|u| at the outputs, and `tails` how poorly each element was resolved on the way.
    `highest` is the initial size or, with data that vary in time, max|u| at any time.
    """

    most = 8  # Iterations in one step.
    opening = 1.0  # The first step tried, as a fraction of the time.

    def __init__(
        self, space: Galerkin, outputs: Array, stages: int, tol: float, floor: Array
    ) -> None:
        self.space, self.outputs, self.tol, self.floor = space, outputs, tol, floor
        self.nodes = polynomials.radau(stages)
        self.tails = [np.zeros(len(mesh.widths)) for mesh in space.meshes]
        self.u, self.largest = space.initial(), np.zeros(space.batch.count)
        self.usual = np.maximum(peak(self.u), floor)
        self.highest = peak(self.u)
        self.time = self.work = 0.0
        self.inside = 0.0, 0.0
        self.is_driven = space.varies(*space.batch.functions)
        # What a mesh or a step misses is quick to decay, so it counts for less the further off an
        # output is, by these powers. A nonlinearity turns some of it into an error that stays.
        self.mesh_fading = 1 if space.nonlinear else 4
        self.step_fading = 1.0 if space.nonlinear else 1.5

    def attempt(self, size: float) -> Step | None:
        """Return the step of this size from the present time, or None if its iteration fails."""
        raise NotImplementedError

    def accept(self, step: Step, size: float) -> None:
        """Move on to the state at the end of a step."""
        self.u = step.stages[:, -1:].copy()

    def run(self, cuts: Array) -> Iterator[Array]:
        """Yield the values at the output times, a few at a time, as (samples, times, *nodes).

        Steps divide the intervals between `cuts` by powers of two, so that their sizes recur.
        """
        size, given = self.opening * self.outputs[-1], 0
        for start, stop in itertools.pairwise(cuts):
            hair = min(margin(0, self.space.problem.axes[-1].high), (stop - start) / 8)
            self.inside = start + hair, stop - hair
            self.u[..., ~self.space.free] = self.space.held_values(np.array(self.inside[:1]))
            parts, done = 2 ** max(math.ceil(math.log2((stop - start) / size) - 0.5), 0), 0
            while done < parts:
                size = (stop - start) / parts
                self.time = start + done * size
                if size < 1e-13 * cuts[-1] and parts > 1024:
                    raise Stalled(self.time)
                step = self.attempt(size)
                doublings = self._doublings(step, size, self.outputs[given]) if step else -1
                if step is None or doublings < 0:
                    parts, done = parts << -doublings, done << -doublings
                    continue
                done += 1
                end = stop if done == parts else start + done * size
                last = int(np.searchsorted(self.outputs, end, side="right"))
                for first in range(given, last, 128):
                    times = self.outputs[first : min(first + 128, last)]
                    values = step.between(((times - self.time) / size).clip(0, 1))
                    self._observe(values[:, sorted({0, len(times) // 2, len(times) - 1})], 1.0)
                    yield values
                if last == given:
                    weight = (end / self.outputs[given]) ** self.mesh_fading
                    self._observe(step.stages[:, -1:], weight)
                if size < 1e-4 * (cuts[-1] - end) and self._runs_away(step.stages[:, -1:]):
                    raise Stalled(end)
                self.accept(step, size)
                if self.is_driven:
                    self.highest = np.maximum(self.highest, peak(step.stages))
                given = min(last, len(self.outputs) - 1)
                while doublings and done % 2 == 0 and done < parts:
                    parts, done, doublings = parts // 2, done // 2, doublings - 1
            size *= 2**doublings

    def times(self, size: float, fractions: Array) -> Array:
        """Return times within the step, kept off the breaks at the ends of its interval."""
        return (self.time + size * fractions).clip(*self.inside)

    def iterate(self, correction: Callable, guess: Array, size: float) -> tuple[Array, int | None]:
        """Converge the stages, closely enough that the errors of all the steps add up to little."""
        tol = max(self.tol * np.clip(size / self.outputs[-1], 1e-3, 0.02), 1e-15)
        stages, iterations = converge(correction, guess, tol, self.floor, self.most)
        self.work += (iterations or self.most / 2) * (guess[0].size + 3000)
        if self.work > MAX_WORK:
            raise WorkLimit
        return stages, iterations

    def _doublings(self, step: Step, size: float, output: float) -> int:
        """How often the next step may double; below 0, how often this one must halve."""
        scale = np.maximum(peak(step.stages[:, -1]), self.floor).clip(1e-300)
        before, last = peak(step.terms[:, 0]), peak(step.terms[:, 1])
        omitted = last * (2 * last / before.clip(1e-300)).clip(0.05, 1)
        weight = (size / max(output - self.time, size)) ** self.step_fading
        error = weight * (omitted / scale).max() / self.tol
        room = -math.log2(error + 1e-30) / len(self.nodes)
        if error > 1:
            return max(math.floor(room), -8)
        return 0 if step.iterations > 0.7 * self.most else min(max(math.floor(room - 0.1), 0), 3)

    def _runs_away(self, u: Array) -> bool:
        """Whether a peak has soared, and the nonlinearity feeds it ever faster however high."""
        soaring = (peak(u) > peak(self.u)) & (peak(u) > 20 * self.usual)
        if self.space.nonlinearity is None or not soaring.any():
            return False
        flat = u[soaring.argmax()].ravel()
        heights = flat[np.abs(flat).argmax()] * np.array([1, 1e2, 1e5, 1e12])
        rates = (-self.space.nonlinearity(u=heights) / heights).clip(max=1e300)
        return bool(rates[0] > 0 and (rates[1:] > 3 * rates[0]).all())

    def _observe(self, values: Array, weight: float) -> None:
        if weight < self.tol:
            return
        sizes = self.space.largest(values)
        if weight == 1:
            self.largest = np.maximum(self.largest, sizes)
        tails = self.space.tails(values, np.maximum(sizes, self.floor) / weight)
        self.tails = list(map(np.maximum, self.tails, tails))
