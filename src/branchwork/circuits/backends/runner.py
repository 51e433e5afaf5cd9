"""Float64 evaluation of a graph on any number of samples, in chunks of a fixed size."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.free_sizes import MeshInterpreter
from branchwork.circuits.backends.interpreter import Interpreter
from branchwork.circuits.backends.pruning import rows_only, without_table
from branchwork.circuits.graph import Graph
from branchwork.circuits.ops.shapes import Shape
from branchwork.circuits.storage import check_limits
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

CHUNK_ENTRIES = 2**18  # of the largest array in a chunk, so that it stays near the cache
PLAIN_ENTRIES = 2**16  # the same without gadgets, whose fused chains keep fewer arrays alive
CHUNK_WORK = 2**25  # so that padding a small batch to a whole chunk costs little
ROUGH_CHUNK = 8  # samples, which a float32 program takes in turn
PRUNING_PAYS = 2**20  # the work per sample above which a second program is worth compiling
COMPILING_PAYS = 100, 2**21  # the steps, and the work per sample, above which XLA beats NumPy
START_UP = 1.2e9  # the work that NumPy does in the time that JAX takes to load and compile
STEP_WORK = 3000  # the work that it could do in the time that one call to it takes
MANY_STEPS = 5000  # NumPy calls, above which waking BLAS's threads costs more than it saves
KEPT_SIZES = 16  # meshes of different sizes whose programs are kept


class Runner:
    """Evaluates a graph on a batch, by NumPy or compiled by JAX, whichever `_numpy_pays` chooses.

    It compiles for one sample and for one chunk, whatever the batch sizes. The choice never depends
    on earlier calls, so the same call always gives the same bits. A `rough` one is for large
    batches of a heavy trained graph: it runs the loops in float32, as training did. A graph with
    free sizes takes them from each call's inputs.
    """

    def __init__(self, graph: Graph, gadgets: bool = True, rough: bool = False) -> None:
        self.graph, self.gadgets, self.rough = graph, gadgets and _has_gadgets(graph), rough
        entries = CHUNK_ENTRIES if self.gadgets else PLAIN_ENTRIES
        most = min(entries // graph.peak, CHUNK_WORK // max(graph.work, 1), 1024)
        self.chunk = ROUGH_CHUNK if rough else 1 << max(most, 1).bit_length() - 1
        self.solves = _solves(graph)
        self.interpreted = self._numpy_pays(None)
        self._interpreter = cache(partial(Interpreter, graph))
        self._sized = lru_cache(KEPT_SIZES)(partial(_sized, graph, gadgets))

    def expect(self, count: int) -> None:
        """Say that the program ends after about so many samples, so that it may never load JAX."""
        self.interpreted |= self._numpy_pays(count)

    def _numpy_pays(self, count: int | None) -> bool:
        """NumPy runs a short graph, or a job of `count` samples that ends before JAX compiles."""
        steps, work = self.graph.steps, self.graph.work
        if self.solves and self.graph.peak > CHUNK_ENTRIES and not self.gadgets:
            return True  # XLA maps fresh memory for each call, and takes twice as long.
        if self.gadgets or count is None:
            short = steps <= COMPILING_PAYS[0] and work <= COMPILING_PAYS[1]
            return short and not (self.gadgets or self.rough)
        return count * work + -(-count // self.chunk) * steps * STEP_WORK < START_UP

    def __call__(self, inputs: Sequence[Array], shared: Sequence[Array] = ()) -> list[Array]:
        """Return the outputs for (n, ...) inputs. The `shared` ones come last, and serve all n."""
        count, interpreted = len(inputs[0]), self.interpreted
        if self.graph.free:
            shapes = *(x.shape[1:] for x in inputs), *(x.shape for x in shared)
            return self._sized(shapes, count)(inputs, shared)
        if not count:
            return [np.empty((0, *x.shape)) for x in self.graph.outputs]
        size = 1 if count == 1 else self.chunk

        def run(start: int) -> list[Array]:
            if interpreted:
                with np.errstate(all="ignore"):
                    chunk = [x[start : start + size] for x in inputs]
                    return self._interpreter(len(shared))(chunk, shared)
            picks = np.minimum(np.arange(start, start + size), count - 1)
            return self._compiled([x[picks] for x in inputs], list(shared))

        def keep(start: int, results: list[Array] | None = None) -> None:
            for output, result in zip(outputs, results or run(start), strict=True):
                output[start : start + size] = result[: count - start]

        try:
            first, starts = run(0), range(size, count, size)
        except (TypeError, IndexError) as error:  # Loading checks shapes, but not kinds of number.
            raise BranchworkError(
                f"The network cannot be evaluated ({error}). If it came from a file, that is "
                "damaged: make the model again."
            ) from error
        outputs = [np.empty((count, *x.shape[1:]), x.dtype) for x in first]
        keep(0, first)
        if interpreted and len(starts) * self.graph.steps > MANY_STEPS:
            with resources.one_blas_thread():
                list(map(keep, starts))
        elif interpreted or len(starts) < 2 or self.graph.peak > CHUNK_ENTRIES:
            list(map(keep, starts))
        else:
            with ThreadPoolExecutor(resources.threads()) as pool:
                list(pool.map(keep, starts))
        return outputs

    def rows(self, inputs: Sequence[Array], rows: Array) -> Array:
        """Return some rows of the output, as (n, rows, ...), skipping the rest where it pays."""
        if self._pruned:
            size = self._pruned.graph.inputs[-1].size
            blocks = np.resize(rows, (-(-len(rows) // size), size))
            too_large = self.graph.peak > 4 * CHUNK_ENTRIES
            if too_large or len(blocks) * self._pruned.graph.work < 0.8 * self.graph.work:
                parts = [self._pruned(inputs, [block])[0] for block in blocks]
                return np.concatenate(parts, axis=1)[:, : len(rows)]
        return self(inputs)[0][:, rows]

    @cached_property
    def on_meshes(self) -> MeshInterpreter:
        """The program for one sample at a time, which no new size of mesh makes anew."""
        return MeshInterpreter(self.graph)

    @cached_property
    def factored(self) -> "tuple[Runner, Array] | None":
        """The runner of (w, i) and the table, if the output is Σₖ wₖ·table[iₖ]."""
        split = without_table(self.graph)
        return split and (Runner(split[0], self.gadgets), split[1])

    @cached_property
    def _pruned(self) -> "Runner | None":
        """The runner for a block of rows, if most of the work is done row by row."""
        total = self.graph.outputs[0].shape[0]
        if self.graph.work < PRUNING_PAYS or self.interpreted or self.graph.free:
            return None
        count = max(1, min(total // 8, total * CHUNK_ENTRIES // self.graph.peak))
        block = rows_only(self.graph, count)
        pays = block.work * total <= 2 * count * self.graph.work
        return Runner(block, self.gadgets) if pays else None

    @cached_property
    def _compiled(self) -> Callable[[list[Array], list[Array]], list[Array]]:
        from branchwork.circuits.backends.jax_graph import compiled

        return compiled(self.graph, self.gadgets, self.rough)


def _sized(graph: Graph, gadgets: bool, shapes: tuple[Shape, ...], count: int) -> Runner:
    """Return the runner for one size of mesh. The next may differ, so few jobs are compiled."""
    try:
        runner = Runner(rec.sized(graph, shapes), gadgets)
    except ValueError as error:
        raise BranchworkError(f"The inputs do not fit the network: {error}.") from error
    check_limits(runner.graph)
    runner.expect(count)
    return runner


def _solves(graph: Graph) -> bool:
    """Whether the graph holds a linear solve, which gives NaN if it fails."""
    return any(x.op.endswith("solve") or (x.body and _solves(x.body)) for x in graph.nodes)


def _has_gadgets(graph: Graph, looped: bool = False) -> bool:
    """A broken line in a loop counts as one: it stands in for a nonlinearity, within a range."""
    if looped and any(x.op == "polyline" for x in graph.nodes):
        return True
    return any(x.op != "loop" or _has_gadgets(x.body, True) for x in graph.nodes if x.body)
