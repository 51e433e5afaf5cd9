"""The range in which a node's ReLU circuit is right, read off the circuit itself.

Nothing is stored for this, so it holds for a model of any format. Fused evaluation gives NaN for an
operand outside its range. That reaches every output which depends on it, and `predict` refuses it.
"""

import functools
import math

from branchwork.circuits import direct
from branchwork.circuits.gadgets import Quotient
from branchwork.circuits.graph import Graph, realise
from branchwork.circuits.ops.elementwise import table_range


@functools.lru_cache(maxsize=1024)
def of_gadget(body: Graph) -> tuple[float, float] | None:
    """Return the range of a gadget's last operand, or None if its sawteeth's guards suffice."""
    (result,) = body.outputs
    if result.op == "polyline" and result.args[0] is body.inputs[-1]:
        low, high = table_range(realise(result.args[1].array))
        return -math.inf if result.attrs["spacing"] == "exp" else low, high
    if result.op != "item" or len(body.inputs) != 2:
        return None
    # A quotient: a loop that starts from N/high. Too small a D leaves it unfinished.
    (loop,) = result.args
    assert loop.body is not None
    high = 1 / float(direct.values(Graph(body.inputs, loop.args[:1]), [1.0, 1.0])[0])
    levels = next(x.attrs["levels"] for x in loop.body.nodes if x.op == "sawtooth")
    least = Quotient.least_ratio(levels, loop.attrs["length"])
    return least * high, (2 - least) * high
