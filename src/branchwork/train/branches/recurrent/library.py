"""The library of terms from which the stepper's rate of change is chosen."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.train.branches.recurrent.bases import Orders

KNOTS = 5  # of the sigmoids over a state's range; twice as many add little, and cost twice
MOST_MIXED = 3  # states, beyond which products of two of them and a slope are too many


class Variable(NamedTuple):
    """A field or a number that terms are made of, less its `level` and divided by its `scale`.

    It is `uniform` if it is the same all over space. Its `role` is one of these:

    - "state", which evolves;
    - "driven" or "fixed": an input that changes in time, or one that does not;
    - "past": a state some frames earlier, which moves on during a step;
    - "trend": the change from an earlier frame to the next;
    - "frozen": a state at the start of the step.
    """

    name: str
    scale: float
    role: str
    uniform: bool = False
    level: float = 0.0


class Factor(NamedTuple):
    """A derivative of a variable u, or of its `potential` Δ⁻¹u, or tanh((u − a) / b) for a knot."""

    variable: int
    orders: Orders
    potential: bool = False
    knot: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Monomial:
    """A product of factors, and perhaps of a fixed `profile` on the frames' grid.

    It `corrects` if it stands in for something else, and so is no part of an equation. It is a
    `flux` if its profile is a layer of nodes along the boundary.
    """

    factors: tuple[Factor, ...]
    profile: Array | None = None
    corrects: bool = False
    flux: bool = False

    @property
    def is_diffusion(self) -> bool:
        """Whether it is a second derivative along one axis, and nothing else."""
        return len(self.factors) == 1 and sum(x := self.factors[0].orders) == max(x) == 2

    def is_reaction_or_diffusion(self, variables: Sequence[Variable]) -> bool:
        """Say whether it is a polynomial, a given factor on one state, or a second derivative."""
        states = [x for x in self.factors if variables[x.variable].role == "state"]
        orders = [order for x in self.factors for order in x.orders if order]
        if orders:
            return orders == [2] and len(states) == 1
        return len(states) < 2 or len(states) == len(self.factors)


def equation_terms(variables: Sequence[Variable], derivatives: list[Orders]) -> list[Monomial]:
    """Return the terms of which an equation may consist, the simplest first."""
    zero = derivatives[0]
    first, second = ([x for x in derivatives if sum(x) == max(x) == k] for k in (1, 2))
    states = [Factor(k, zero) for k, x in enumerate(variables) if x.role == "state"]
    given = [(Factor(k, zero), x) for k, x in enumerate(variables) if x.role in ("driven", "fixed")]

    def derived(
        factors: list[Factor], orders: list[Orders], potential: bool = False
    ) -> list[Factor]:
        return [x._replace(orders=order, potential=potential) for x in factors for order in orders]

    slopes = derived(states, first)
    flows = derived(states, first, potential=True) if len(first) > 1 else []
    products: list[tuple[Factor, ...]] = [(), *zip(derived(states, derivatives))]
    for degree in 2, 3:
        products += itertools.combinations_with_replacement(states, degree)
    products += itertools.product(states + flows, slopes)
    products += [(x, x) for x in slopes]
    scaled = list(products)
    products += zip(flows)
    for u in states:
        own, bends = derived([u], first), derived([u], second)
        products += [(u, x) for x in bends] + [(u, u, x) for x in own + bends]
        products += [(u, x, x) for x in own]
    for a, variable in given:
        if variable.uniform:
            products += [(a, *x) for x in scaled]
        else:
            products += [(a,), *zip(derived([a], first))]
            products += [(a, x) for x in states + slopes + derived(states, second)]
            products += [(a, u, u) for u in states]
            for u, order in itertools.product(states, first):
                slope = a._replace(orders=order)
                products += [(slope, u), (slope, u._replace(orders=order))]
    return list(map(Monomial, products))


def flux_terms(variables: Sequence[Variable], zero: Orders, edges: list[Array]) -> list[Monomial]:
    """Return fluxes through the `edges`: constant, or in proportion to a state or an input.

    Together they make Robin's condition, and an inflow at the face of the first cell.
    """
    roles = "state", "driven", "fixed"
    partners = [(), *((Factor(k, zero),) for k, x in enumerate(variables) if x.role in roles)]
    return [Monomial(x, edge, flux=True) for edge in edges for x in partners]


def correction_terms(
    variables: Sequence[Variable], derivatives: list[Orders], values: list[Array]
) -> list[Monomial]:
    """Return the terms that stand in for what no equation of the library has.

    These are sigmoids of the states for other kinetics, two states times a slope for other
    transport, and earlier frames for hidden state.
    """
    plain = [Factor(k, derivatives[0]) for k in range(len(variables))]
    states, past, trends, frozen = (
        [x for x in plain if variables[x.variable].role == role]
        for role in ("state", "past", "trend", "frozen")
    )
    partners = [(), *zip(x for x in plain if x not in past + trends + frozen)]
    products: list[tuple[Factor, ...]] = []
    for u in states + past + frozen:
        centres, gap = np.linspace(
            values[u.variable].min(), values[u.variable].max(), KNOTS, retstep=True
        )
        sigmoids = [u._replace(knot=(float(x), 1.5 * float(gap) + 1e-12)) for x in centres]
        products += [
            (x, *partner) for x in sigmoids for partner in (partners if u in states else [()])
        ]
    first = [x for x in derivatives if sum(x) == max(x) == 1]
    if len(states) <= MOST_MIXED:
        pairs = itertools.combinations_with_replacement(states, 2)
        triples = (x for x in itertools.product(pairs, states, first) if x[0] != (x[1], x[1]))
        products += [(*pair, u._replace(orders=order)) for pair, u, order in triples]
    for u, trend in itertools.product(frozen, trends):
        products += [(u, trend), (u, u, trend), (u, trend, trend)]
    for u in past + trends + frozen:
        slopes = [u._replace(orders=x) for x in first]
        products += [(u._replace(orders=x),) for x in derivatives if sum(x) == max(x) < 3]
        products += [(u, u), (u, u, u), *((u, x) for x in states)]
        products += [(x, x, u) for x in states] + [(u, x) for x in slopes]
    return [Monomial(x, corrects=True) for x in products]
