"""The NumPy backend for one sample of a graph whose sizes follow its mesh."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.backends.interpreter import Interpreter, Slot
from branchwork.circuits.graph import Graph, Wire, placeholder
from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.declaration import Function
from branchwork.circuits.ops.shapes import FreeSize, free_sizes
from branchwork.circuits.recording import sized_attributes
from branchwork.numerics.arrays import Array

NEUTRAL = {"add": 0, "multiply": 1}


class MeshInterpreter(Interpreter):
    """One list of NumPy calls for meshes of every size. The sizes are its last argument.

    On a small mesh a call costs more than its arithmetic. So a node that changes nothing, or that
    repeats another, gets none.
    """

    def __init__(self, graph: Graph) -> None:
        self._shapes, self._sizes = [x.shape for x in graph.inputs], Slot(len(graph.inputs), False)
        self._known: dict[Any, tuple[Any, list[Any]]] = {}
        inputs = *graph.inputs, placeholder([])
        super().__init__(Graph(inputs, graph.outputs), shared=len(inputs))

    def one(self, inputs: Sequence[Array]) -> list[Array]:
        """Return the outputs for one sample's inputs."""
        pairs = zip(self._shapes, inputs, strict=True)
        sizes = {k: n for shape, x in pairs for k, n in zip(shape, x.shape, strict=True)}
        with np.errstate(all="ignore"):
            return self._run([*inputs, sizes])

    def apply(self, x: Wire, args: list[Any]) -> Any:
        neutral = x.args[-1].op == "number" and NEUTRAL.get(x.op) == args[-1]
        if neutral or (x.op == "slice" and x.shape == x.args[0].shape and not x.attrs["span"][2]):
            return args[0]
        key = (
            x.op,
            repr(x.attrs),
            *(a if isinstance(a, Slot | int | float) else id(a) for a in args),
        )
        if key not in self._known:  # Keeping the arguments keeps their identities distinct.
            function, sized = _function(x)
            self._known[key] = self._record(function, [self._sizes] * sized + args), args
        return self._known[key][0]


def _function(x: Wire) -> tuple[Function, bool]:
    """Return a node's function, and whether it takes the sizes before its arguments."""
    value, attrs = OPS[x.op].value, dict(x.attrs)
    if x.op == "reshape" and len(free_sizes(x.shape)) == 1 and x.size:
        shape = [-1 if isinstance(k, FreeSize) else k for k in x.shape]
        return lambda a: a.reshape(shape), False
    if x.op == "transpose" and isinstance(x.shape[-1], FreeSize):
        # NumPy is many times quicker if the long axis is the last in memory too.
        return lambda a: np.ascontiguousarray(a.transpose(attrs["axes"])), False
    if x.op == "integer":  # NumPy would convert any other type for every use as an index.
        return lambda a: np.asarray(a, np.intp), False
    if sized_attributes(x, dict.fromkeys(free_sizes(x.shape), 0)) == attrs:
        return partial(value, np, **attrs), False
    return lambda sizes, *args: value(np, *args, **sized_attributes(x, sizes)), True
