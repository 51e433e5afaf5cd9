"""The scheme recorded as a graph."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.circuits.relu.gadgets import Product
from branchwork.construct.iterative.discretisation import dissection
from branchwork.construct.iterative.discretisation.scheme import Scheme
from branchwork.construct.iterative.discretisation.stencils import Term
from branchwork.construct.iterative.discretisation.sweeps import Chebyshev, Sweep
from branchwork.numerics.arrays import Array


class Wiring:
    """The linear steps, which are exact."""

    def along(self, matrix: Any, x: Any, axis: int = 0) -> Wire:
        return rec.along(matrix, wire(x), axis)

    def join(self, arrays: Sequence[Any], axis: int) -> Any:
        return rec.concatenate(arrays, axis) if any(x.size for x in arrays) else arrays[0]


@dataclass
class Unrolling(Wiring):
    """`count` sweeps, with a gadget for each term of an input and a polyline for the bend."""

    scheme: Scheme
    acceleration: Chebyshev
    count: int
    gadgets: Mapping[tuple[str, str], Product]
    polyline: tuple[Array, ...]  # its knots and values, if there is a bend

    def product(self, term: Term, coefficient: Any, operand: Wire) -> Wire:
        gadget = self.gadgets.get(term.key)
        return gadget(coefficient, operand) if gadget else operand * coefficient

    def bend(self, u: Wire) -> Wire:
        return rec.polyline(u, *self.polyline)

    def solve(self, load: Any) -> Wire:
        return self._inverse(wire(load))

    def settle(self, sweep: Sweep, start: Wire) -> Wire:
        weights = np.array(list(itertools.islice(self.acceleration.weights(), self.count)))
        return rec.loop(partial(self.acceleration.step, sweep), [start, start], [weights])[0]

    def march(self, step: Callable[..., Any], start: Any, rows: Sequence[Any]) -> Any:
        return rec.loop(step, [start], rows, self.scheme.steps)

    @cached_property
    def _inverse(self) -> Callable[[Wire], Wire]:
        return dissection.inverse(
            self.scheme.matrix, np.transpose(self.scheme.stencils.cells.index)
        )
