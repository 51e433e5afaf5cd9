"""One sample through a graph whose sizes follow its mesh."""

from typing import Any

import numpy as np

from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.direct import NumpyWalker
from branchwork.circuits.graph import Wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.shapes import FreeSize
from branchwork.numerics.arrays import Array

# A `Runner` records the graph again for each size of mesh, which takes longer than a small mesh
# does. For a larger mesh that pays, because it then frees each array as soon as it can.
SMALL_MESH = 20_000  # cells or nodes


def result(branch: Runner, arguments: list[Array]) -> Array:
    """Return the branch's (N, c) values for one sample."""
    sizes = {
        name: size
        for x, given in zip(branch.graph.inputs, arguments, strict=True)
        for name, size in zip(x.shape, given.shape, strict=True)
        if isinstance(name, FreeSize)
    }
    if max(sizes.values()) > SMALL_MESH:
        found = branch([x[None] for x in arguments])[0][0]
    else:
        with np.errstate(all="ignore"):
            (found,) = _SizedWalker(sizes).walk(branch.graph, arguments)
    return np.array(found, float).reshape(len(found), -1)


class _SizedWalker(NumpyWalker):
    """Puts in the free sizes as it meets them."""

    def __init__(self, sizes: dict[FreeSize, int]) -> None:
        self.sizes = sizes

    def apply(self, x: Wire, args: list[Any]) -> Any:
        return OPS[x.op].value(np, *args, **{k: self._fixed(v) for k, v in x.attrs.items()})

    def _fixed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.sizes.get(k, k) for k in value]
        return self.sizes.get(value, value)
