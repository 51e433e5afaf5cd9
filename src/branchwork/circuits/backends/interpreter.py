"""The NumPy backend for a batch, in true arithmetic. It needs neither JAX nor compiling."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from branchwork.circuits.direct import NumpyWalker
from branchwork.circuits.graph import Graph, Wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.declaration import Function, Varying, for_each_sample
from branchwork.numerics.arrays import Array


class Slot(NamedTuple):
    """The place of a value that is known only in a call, and whether it varies by sample."""

    place: int
    varies: bool


class Interpreter(NumpyWalker):
    """A graph as a list of NumPy calls, from (n, ...) inputs to (n, ...) outputs.

    One walk makes the list, and computes whatever does not depend on the inputs. The last `shared`
    inputs have no axis of samples.
    """

    def __init__(self, graph: Graph, shared: int = 0) -> None:
        count = len(graph.inputs)
        self._constants: list[Any] = [None] * count
        self._calls: list[tuple[Function, list[int], int, list[int]]] = []
        self._function = cache(_function)  # All turns of a loop share their nodes' functions.
        outputs = self.walk(graph, [Slot(k, k < count - shared) for k in range(count)])
        self._outputs = list(map(self._slot, outputs))
        needed = {slot.place for slot in self._outputs}
        for _, args, _, spent in reversed(self._calls):
            spent += set(args) - needed
            needed.update(args)

    def __call__(self, inputs: Sequence[Array], shared: Sequence[Array] = ()) -> list[Array]:
        found = [inputs[0], *self._run([*inputs, *shared])]
        return for_each_sample(found, (True, *_varying(self._outputs)))[1:]

    def _run(self, inputs: list[Any]) -> list[Array]:
        values = inputs + self._constants[len(inputs) :]
        for function, args, result, spent in self._calls:
            values[result] = function(*[values[k] for k in args])
            for k in spent:
                values[k] = None
        return [values[slot.place] for slot in self._outputs]

    def apply(self, x: Wire, args: list[Any]) -> Any:
        return self._record(self._function(x, _varying(args)), args)

    def _row(self, array: Any, turn: int) -> Any:
        key = (slice(None), turn) if any(_varying([array])) else turn
        return self._record(lambda x: x[key], [array])

    def _stack(self, parts: Sequence[Any]) -> Any:
        if any(varying := _varying(parts)):
            return self._record(lambda *xs: np.stack(for_each_sample(xs, varying), 1), parts)
        return self._record(lambda *xs: np.stack(xs), parts)

    def _record(self, function: Function, args: Sequence[Any]) -> Any:
        if not any(isinstance(x, Slot) for x in args):
            return function(*args)
        result = self._slot(None).place
        self._calls.append((function, [self._slot(x).place for x in args], result, []))
        return Slot(result, any(_varying(args)))

    def _slot(self, value: Any) -> Slot:
        if not isinstance(value, Slot):
            self._constants.append(value)
            return Slot(len(self._constants) - 1, False)
        return value


def _varying(values: Sequence[Any]) -> Varying:
    return tuple(isinstance(x, Slot) and x.varies for x in values)


def _function(x: Wire, varying: Varying) -> Function:
    """Return the node's NumPy function for arguments of which these have an axis of samples."""
    one = partial(OPS[x.op].value, np, **x.attrs)
    if not any(varying):
        return one
    in_turn = lambda *args: np.stack(list(map(one, *for_each_sample(args, varying))))  # noqa: E731
    return OPS[x.op].batched(x, varying) or in_turn
