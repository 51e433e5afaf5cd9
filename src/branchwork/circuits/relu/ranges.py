"""The range in which a node's ReLU circuit is right, read off the circuit itself.

Nothing is stored for this, so it holds for a model of any format. Fused evaluation gives NaN for an
operand outside its range. That reaches every output which depends on it, and `predict` refuses it.
"""

import functools
import math
from typing import Any

from branchwork.circuits.backends import direct
from branchwork.circuits.graph import Graph, realise
from branchwork.circuits.relu.gadgets import Quotient

ROUNDING = 2.0**-40  # of a range's size: what the sums that feed a gadget may overshoot by
# Of its span. A nonlinearity's table ends where the function stops being defined, as √u does at 0,
# and a discrete solution may pass that point by its own error.
TABLE_LEEWAY = 0.01

Range = tuple[float, float]


def of_sawtooth(levels: int) -> Range:
    """Squares, products, deep exponentials and cosines are right while their sawteeth are.

    Just beyond 1 a sawtooth errs by half the excess, which is here an eighth of its own error.
    """
    limit = 1 + 0.25 ** (levels + 2) + ROUNDING
    return -limit, limit


def of_table(knots: Any, leeway: float = 0.0) -> Range:
    """A broken line is right between its knots, which may be a NumPy or a JAX array."""
    margin = leeway * (knots[-1] - knots[0]) + ROUNDING * abs(knots).max()
    return knots[0] - margin, knots[-1] + margin


@functools.lru_cache(maxsize=1024)
def of_gadget(body: Graph) -> Range | None:
    """That of a gadget's last operand, or None if its sawteeth tell all."""
    (result,) = body.outputs
    if result.op == "polyline" and result.args[0] is body.inputs[-1]:
        low, high = of_table(realise(result.args[1].array))
        return -math.inf if result.attrs["spacing"] == "exp" else low, high
    if result.op != "item" or len(body.inputs) != 2:
        return None
    # A quotient: a loop that starts from N/high. Too small a D leaves it unfinished.
    (loop,) = result.args
    assert loop.body is not None
    high = 1 / float(direct.values(Graph(body.inputs, loop.args[:1]), [1.0, 1.0])[0])  # type: ignore[list-item]
    levels = next(x.attrs["levels"] for x in loop.body.nodes if x.op == "sawtooth")
    least = Quotient.least_ratio(levels, loop.attrs["length"])
    return least * high, (2 - least) * high
