"""Data sets of random inputs and their reference solutions."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from branchwork.data.dataset import Dataset
from branchwork.errors import BranchworkError
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import Axis
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.features import narrowest
from branchwork.problems.loading import as_problem, to_table
from branchwork.runtime import progress, resources, workers
from branchwork.solvers import methods
from branchwork.solvers.functions import ProblemBatch
from branchwork.solvers.refinement import MAX_HELD, require
from branchwork.solvers.sampling import draws
from branchwork.solvers.solve import solutions
from branchwork.solvers.targets import Targets, default_grid, usual_nodes

DEFAULT_TOL = (1e-6, 1e-4, 1e-4)  # By the dimension.
MAX_SAMPLES = 10**8


def generate(
    problem: Any,
    n: int,
    seed: int = 0,
    points: Any = None,
    tol: float | None = None,
    executor: Executor | None = None,
) -> Dataset:
    """Draw `n` samples of a problem's inputs, and solve each.

    Sample i depends on the seed and on i, and not on `n` or the executor.

    Args:
        problem: A problem with at least one `Input`, its name, or its TOML file.
        n: The number of samples.
        seed: The seed of the random inputs.
        points: The outputs' coordinates, or the count of grid nodes along all axes or each.
        tol: The error allowed in each sample, relative to its max|u|. Both default to the problem
            file's `[sampling]`; otherwise `tol` is 1e-6 in 1D and 1e-4 in 2D and 3D.
        executor: Where the chunks are solved. By default they run on threads.

    Returns:
        A data set in memory. Its `metadata` holds the problem, the seed and the `accuracy`, which
        is the worst error that refinement estimated.

    Example:
        >>> import branchwork as bw
        >>> rod = bw.AdvectionDiffusion((0, 1), source=bw.Input(0, 1, slope=2))
        >>> bw.generate(rod, 10, points=33)
        <Dataset of 10 samples: source (33,) -> output (33,)>
    """
    plan = GenerationPlan.of(problem, n, seed, points, tol)
    if 8 * n * plan.values_per_sample > (free := resources.memory()):
        raise BranchworkError(
            f"{n:,} samples would take {n * plan.values_per_sample / 2**27:,.1f} GiB, and "
            f"{free / 2**30:,.1f} GiB are free. Ask for fewer, "
            "or stream them to a file with `branchwork generate -o data.h5`."
        )
    inputs = {name: np.empty((plan.n, *shape)) for name, shape in plan.input_shapes.items()}
    outputs, accuracy = np.empty((plan.n, *plan.output_shape)), 0.0
    for chunk in run(plan, plan.starts, executor):
        rows = slice(chunk.start, chunk.start + len(chunk.outputs))
        outputs[rows], accuracy = chunk.outputs, max(accuracy, chunk.accuracy)
        for name, values in chunk.inputs.items():
            inputs[name][rows] = values
    return plan.dataset(Chunk(0, inputs, outputs, accuracy))


class Chunk(NamedTuple):
    """A chunk holds consecutive samples from `start` on, and the worst of their errors."""

    start: int
    inputs: dict[str, Array]
    outputs: Array
    accuracy: float


@dataclass(frozen=True, eq=False)
class GenerationPlan:
    """A plan holds all that fixes a data set. It pickles, so any worker can solve any chunk."""

    batch: ProblemBatch
    n: int
    seed: int
    tol: float | None
    lines: draws.Lines
    targets: Targets
    points: Any
    size: int

    @classmethod
    def of(cls, problem: Any, n: int, seed: int, points: Any, tol: float | None) -> GenerationPlan:
        """Check the arguments of `generate`, and fill in their defaults."""
        problem = as_problem(problem)
        if not problem.inputs:
            raise BranchworkError(
                "The problem has no Input, so every sample would be the same. Make a slot an "
                "Input, or use `solve`."
            )
        n, seed = checks.whole("n", n, 1, MAX_SAMPLES), checks.whole("seed", seed, 0)
        entries = points if isinstance(points, tuple) else [points]
        if points is None or all(isinstance(one, int | np.integer) for one in entries):
            points = default_grid(problem, problem.sampling.points if points is None else points)
        batch, each = ProblemBatch.of(problem), _for_each_sample(points)
        if each and len(points) != n:
            raise BranchworkError(f"There are points for {len(points)} samples, and n is {n}.")
        targets = Targets.of(problem, points[0] if each else points)
        if not each and not isinstance(points, tuple):
            points = grids.as_points(points, len(problem.output_axes))
        lines = {name: _lines(problem, name, targets) for name in problem.inputs}
        size = 1 if each else methods.chunk_size(batch, targets)
        tol = problem.sampling.tol if tol is None else tol
        return cls(batch, n, seed, tol, lines, targets, points, size)

    @property
    def starts(self) -> range:
        """Return the first sample of each chunk."""
        return range(0, self.n, self.size)

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of one sample of each input."""
        return {k: tuple(len(line.nodes) for line in lines) for k, lines in self.lines.items()}

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Return the shape of one sample of the output."""
        grid = map(len, self.points) if isinstance(self.points, tuple) else [self.targets.wanted]
        return (*grid, *[2] * (self.batch.problem.components - 1))

    @property
    def values_per_sample(self) -> int:
        """Return the number of input and output values in one sample."""
        return sum(int(np.prod(s)) for s in (self.output_shape, *self.input_shapes.values()))

    def chunk(self, start: int) -> Chunk:
        """Solve a whole chunk even where `n` ends inside it, so that `n` changes no sample.

        A user's function treats each sample by itself, so it is called for those that are kept.
        """
        problem, kept = self.batch.problem, min(self.size, self.n - start)
        own = _for_each_sample(self.points)
        targets = Targets.of(problem, self.points[start]) if own else self.targets
        with resources.one_blas_thread():
            inputs = draws.draw(problem, self.lines, self.seed, range(start, start + self.size))
            readings = {k: draws.read(f, problem.slots[k], self.lines) for k, f in inputs.items()}
            batch = self.batch.filled(inputs, self.size)
            if problem.simulated:
                batch = batch.take(np.arange(kept))
            default = DEFAULT_TOL[problem.dimension - 1]
            values, errors, allowed = solutions(batch, targets, self.tol, default, sampled=True)
        return Chunk(
            start,
            {name: values[:kept] for name, values in readings.items()},
            values[:kept].reshape(kept, *self.output_shape),
            require(errors[:kept], allowed, start, narrowest(batch.features)),
        )

    def dataset(self, chunk: Chunk) -> Dataset:
        """Return a chunk as a data set, with the problem, seed and accuracy as its metadata."""
        problem, points = self.batch.problem, self.points
        if _for_each_sample(points):
            points = points[chunk.start : chunk.start + len(chunk.outputs)]
        sensors = {k: tuple(line.nodes for line in v) for k, v in self.lines.items() if v}
        record = {"problem": to_table(problem), "seed": self.seed, "accuracy": chunk.accuracy}
        return Dataset(chunk.inputs, chunk.outputs, points, sensors, record).unwrapped()


def run(
    plan: GenerationPlan, starts: Iterable[int], executor: Executor | None = None
) -> Generator[Chunk, None, None]:
    """Yield the chunks in order, with few enough in flight that memory does not grow with n."""
    # Freeing one large block makes glibc keep smaller ones, rather than map and clear each anew.
    np.empty(31 * 2**17)
    # A thread's chunk may hold `MAX_HELD` numbers.
    threads = max(min(resources.threads(), resources.memory() // (8 * MAX_HELD)), 1)
    ahead = 2 * threads if executor is None else workers.AHEAD
    with resources.one_blas_thread(), contextlib.ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(threads)) if executor is None else executor
        chunks = workers.results(plan.chunk, starts, pool, ahead)
        for chunk in stack.enter_context(contextlib.closing(chunks)):
            progress.report("Generating", (chunk.start + len(chunk.outputs)) / plan.n)
            yield chunk


def _for_each_sample(points: Any) -> bool:
    return not isinstance(points, tuple) and np.ndim(points) == 3


def _lines(problem: Problem, name: str, targets: Targets) -> tuple:
    """An input's own sensors, or those of `[sampling]`, or else about as many as the output has."""
    slot, sensors = problem.slots[name], problem.sampling.sensors
    if isinstance(sensors, Mapping):
        for key in sensors:
            checks.choice("input among the sampling's sensors", key, problem.inputs)
        sensors = sensors.get(name)
    if sensors is None:
        given = dict(zip(problem.output_axes, targets.grid or (), strict=False))

        def count(axis: Axis) -> int:
            nodes = len(given.get(axis, ()))
            usual = usual_nodes(axis, len(slot.input_axes))
            return nodes if 16 <= nodes <= 1025 and targets.wanted == len(targets.points) else usual

        sensors = tuple(map(count, slot.input_axes))
    return slot.lines(sensors)
