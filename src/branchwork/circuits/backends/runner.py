"""Float64 evaluation of a graph on any number of samples, in chunks of a fixed size."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from branchwork.circuits.backends.interpreter import Interpreter
from branchwork.circuits.backends.pruning import rows_only
from branchwork.circuits.graph import Graph, realise
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

CHUNK_ENTRIES = 2**18  # of the largest array in a chunk, so that it stays near the cache
PLAIN_ENTRIES = 2**16  # the same without gadgets, whose fused chains keep fewer arrays alive
CHUNK_WORK = 2**25  # so that padding a small batch to a whole chunk costs little
ROUGH_CHUNK = 8
PRUNING_PAYS = 2**20  # the work per sample above which a second program is worth compiling
COMPILING_PAYS = 100, 2**21  # the steps, and the work per sample, above which XLA beats NumPy
START_UP = 1.2e9  # the work that NumPy does in the time that JAX takes to load and compile
STEP_WORK = 3000  # the work that it could do in the time that one call to it takes
MANY_STEPS = 5000
THREADS = min(resources.cores(), 8)


class Runner:
    """Runs a graph: by NumPy if it is short and needs no gadgets, and otherwise compiled.

    It compiles for one sample and for one chunk, whatever the batch sizes. The choice never depends
    on earlier calls, so the same call always gives the same bits. A `rough` one is for large
    batches of a heavy trained graph: it runs the loops in float32, as training did.
    """

    def __init__(self, graph: Graph, gadgets: bool = True, rough: bool = False) -> None:
        self.graph, self.gadgets, self.rough = graph, gadgets and _has_gadgets(graph), rough
        entries = CHUNK_ENTRIES if self.gadgets else PLAIN_ENTRIES
        most = min(entries // graph.peak, CHUNK_WORK // max(graph.work, 1), 1024)
        self.chunk = ROUGH_CHUNK if rough else 1 << max(most, 1).bit_length() - 1
        short = graph.steps <= COMPILING_PAYS[0] and graph.work <= COMPILING_PAYS[1]
        self.interpreted = short and not (self.gadgets or rough)

    def expect(self, count: int) -> None:
        """Say that the program ends after about so many samples, so that it may never load JAX."""
        work = count * self.graph.work + -(-count // self.chunk) * self.graph.steps * STEP_WORK
        self.interpreted |= not self.gadgets and work < START_UP

    def __call__(self, inputs: Sequence[Array], shared: Sequence[Array] = ()) -> list[Array]:
        """The outputs for a batch. The `shared` inputs come last and serve every sample."""
        count, interpreted = len(inputs[0]), self.interpreted and not shared
        if not count:
            return [np.empty((0, *x.shape)) for x in self.graph.outputs]
        size = 1 if count == 1 else self.chunk

        def run(start: int) -> list[Array]:
            if interpreted:
                with np.errstate(all="ignore"):
                    return self._interpreter([x[start : start + size] for x in inputs])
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
            with ThreadPoolExecutor(THREADS) as pool:
                list(pool.map(keep, starts))
        return outputs

    def rows(self, inputs: Sequence[Array], rows: Array) -> Array:
        """Some rows of the output, as (n, rows, ...). Where it pays, the rest is skipped."""
        if self._pruned:
            size = self._pruned.graph.inputs[-1].size
            blocks = np.resize(rows, (-(-len(rows) // size), size))
            too_large = self.graph.peak > 4 * CHUNK_ENTRIES
            if too_large or len(blocks) * self._pruned.graph.work < 0.8 * self.graph.work:
                parts = [self._pruned(inputs, [block])[0] for block in blocks]
                return np.concatenate(parts, axis=1)[:, : len(rows)]
        return self(inputs)[0][:, rows]

    @cached_property
    def factored(self) -> "tuple[Runner, Array] | None":
        """If the output mixes rows of a table: the runner of (weights, rows), and the table."""
        output = self.graph.outputs[0]
        if len(self.graph.outputs) > 1 or output.attrs.get("spec") != "k,kp->p":
            return None
        weights, rows = output.args
        if rows.op != "take" or rows.attrs["axis"] or rows.args[0].array is None:
            return None
        mixing = Graph(self.graph.inputs, (weights, rows.args[1]))
        return Runner(mixing, self.gadgets), realise(rows.args[0].array)

    @cached_property
    def _pruned(self) -> "Runner | None":
        """The runner for a block of rows, if most of the work is done row by row."""
        total = self.graph.outputs[0].shape[0]
        if self.graph.work < PRUNING_PAYS or self.interpreted:
            return None
        count = max(1, min(total // 8, total * CHUNK_ENTRIES // self.graph.peak))
        block = rows_only(self.graph, count)
        pays = block.work * total <= 2 * count * self.graph.work
        return Runner(block, self.gadgets) if pays else None

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.graph)

    @cached_property
    def _compiled(self) -> Callable[[list[Array], list[Array]], list[Array]]:
        from branchwork.circuits.backends.jax_graph import compiled

        return compiled(self.graph, self.gadgets, self.rough)


def _has_gadgets(graph: Graph, looped: bool = False) -> bool:
    """A broken line in a loop counts as one: it stands in for a nonlinearity, within a range."""
    if looped and any(x.op == "polyline" for x in graph.nodes):
        return True
    return any(x.op != "loop" or _has_gadgets(x.body, True) for x in graph.nodes if x.body)
