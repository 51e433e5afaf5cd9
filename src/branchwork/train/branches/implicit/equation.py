"""The implicit branch's network: local maps from the inputs to coefficients, and the solves.

Each coefficient is linear in named groups of features, with one weight for each group. A richer
form adds groups whose weights start at 0, so it starts from the fit of a simpler form.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.graph import Wire, wire
from branchwork.train.branches.implicit.placement import Bump
from branchwork.train.branches.implicit.scheme import Coefficients, Scheme
from branchwork.train.branches.layers import drawn

Form = frozenset[str]
"""The terms beyond diffusion with a source, out of those below."""

TRANSPORT = "transport"  # advection and reaction
ELASTIC = "elasticity"  # takes the place of diffusion, and of all terms but the next
QUADRATIC = "quadratic"  # elements, for elasticity
PLACED = "placed source"  # bumps in the source and the boundary data, which scalars move
ANISOTROPY = "anisotropy"  # diffusion by a tensor
POTENTIAL = "potential"  # an unseen field is solved for first, and drives the outputs
POSITION = "position"  # coefficients vary with position, as no input does
NONLINEAR = "nonlinear"  # coefficients depend on the solution, in all its channels
CORRECTION = "correction"  # hidden layers in the coefficients, and the scheme's own correction
UPWIND = "upwind"  # the diffusion along the flow by which a code keeps its advection stable
DIRECT = "direct solve"  # sparse LU on a grid, in place of the iteration

STRONG = 10.0  # The f, v or r that matters as much as diffusion, whose least eigenvalue is near π².
NEARLY_RIGID = 1e-6  # is added to 1 − α, so that a Dirichlet condition is a finite penalty.
FIRST_RIGIDITY = 0.05  # nearly Neumann, but enough to make the problem regular
GAUGE = 0.02  # This reaction fixes a level that nothing else does, and changes little else.
SWEEPS = 6  # of Picard's iteration
# By dimension, the degrees of the polynomials of position in all coefficients, and in f and a.
DEGREES = {1: (0, 4, 12), 2: (0, 3, 7), 3: (0, 2, 4)}
UNSEEN = "unseen"

Groups = dict[str, Any]


@dataclass(frozen=True, eq=False)
class NodalInputs:
    """One sample's inputs as (k, nodes) wires of about unit size, or None where there are none.

    Attributes:
        plain: Every channel of every input. Sources and fluxes are linear in these.
        logs: The same, with positive inputs as logarithms. Conductances are exponential in these.
        fields: The rows of `logs` that vary in space.
        totals: For each part of the boundary, its usual size over its size here, less 1.
        floating: For each output channel, whether its mean is 0, as that of a pressure often is.
    """

    plain: Wire | None
    logs: Wire | None
    fields: Wire | None
    totals: Wire | None
    floating: list[bool]


@dataclass(frozen=True, eq=False)
class LearnedEquation:
    """An elliptic system of one form, for one sample.

    `width` counts its hidden units, and `bumps` holds the placed sources of each named channel.
    """

    form: Form
    scheme: Scheme
    inputs: NodalInputs
    width: int
    seed: int
    bumps: dict[str, list[Bump]] = field(default_factory=dict)

    def solution(self, channels: int) -> Wire:
        """Return the (nodes, channels) outputs. Each channel sees those solved before it."""
        known, names = {}, [f"channel {k}" for k in range(channels)]
        if POTENTIAL in self.form:
            known[UNSEEN] = self._solved(UNSEEN, {})

        def sweep(*latest: Wire) -> list[Wire]:
            found = known | dict(zip(names, latest, strict=False))
            for name, floating in zip(names, self.inputs.floating, strict=True):
                found[name] = self._solved(name, found, floating)
            return [found[name] for name in names]

        if NONLINEAR in self.form:
            return rec.stack(rec.loop(sweep, [0 * self.ones[0]] * channels, length=SWEEPS), 1)
        return rec.stack(sweep(), 1)

    def _solved(self, name: str, known: dict[str, Wire], floating: bool = False) -> Wire:
        scheme, inputs = self.scheme, self.inputs
        shared = {other: x[None] for other, x in known.items()} | {"position": self._polynomials(0)}
        if name in known:
            shared["square"] = rec.square(shared[name])
        additive = {"one": self.ones, "inputs": inputs.plain, **shared}
        detail = {"detail": self._polynomials(1)}
        local = self._on_sites({"inputs": inputs.logs, **shared}) | {"variation": self.variation}
        sources = additive | detail | {"roughness": self._roughness}
        if name in known:  # With the cube, a sweep can be Newton's step for a cubic reaction.
            sources["cube"] = rec.square(known[name][None]) * known[name]
        if CORRECTION in self.form and name != UNSEEN and inputs.logs is not None:
            local["hidden"] = self.hidden(
                f"{name}/sites", local | self._on_sites({"one": self.ones})
            )
            sources["hidden"] = self.hidden(f"{name}/nodes", additive, self.width // 2) / STRONG**2
        velocity: Any = None
        reaction = tensor = upwinding = None
        if TRANSPORT in self.form and name != UNSEEN:
            reaction = STRONG * linear(f"{name}/reaction", additive, 1)[0]
            velocity = linear(f"{name}/velocity", self._on_sites(additive), scheme.places.shape[0])
            for other in (x for x in known if x != name):
                drift = rec.weight(
                    f"{name}/velocity/slope of {other}", np.array([1.0 * (other == UNSEEN)])
                )
                velocity = velocity + drift * scheme.slopes(known[other])
            velocity = STRONG * velocity
            if UPWIND in self.form:
                upwinding = rec.weight(f"{name}/upwinding", np.zeros(2))
        if floating:
            reaction = GAUGE * self.ones[0] + (0 if reaction is None else reaction)
        if ANISOTROPY in self.form:
            tensor = self._tensor(name, self._on_sites({"one": self.ones, "inputs": inputs.logs}))
        robin = inflow = 0 * self.ones[0]
        if scheme.parts.shape[0]:
            sides = self.conditions(name, additive, {"inputs": inputs.logs})
            robin, inflow = ((x * scheme.parts).sum(0) for x in sides)
        source = STRONG * linear(f"{name}/source", sources, 1)[0]
        source, inflow = self._with_bumps(name, source, inflow)
        local |= self._on_sites(detail)
        diffusion = scheme.on_sites(self.ones)[0]
        if any(x is not None for x in local.values()):
            diffusion = rec.exp(linear(f"{name}/diffusion", local, 1)[0])
        problem = Coefficients(
            diffusion, tensor, velocity, upwinding, reaction, source, robin, inflow
        )
        found, weights = scheme.solve(problem, name, inputs.fields), wire(scheme.weights)
        return found - (found * weights).sum() / weights.sum() if floating else found

    def _with_bumps(self, name: str, source: Wire, inflow: Wire) -> tuple[Wire, Wire]:
        """Add a channel's placed sources. One on a part enters as m γ does in `conditions`."""
        scheme = self.scheme
        for k, bump in enumerate(self.bumps.get(name, ())):
            region = scheme.weights if bump.part is None else scheme.parts[bump.part]
            places = scheme.places * self.ones
            density = bump.density(f"{name}/bump {k}", places, region, *self.scalars)
            if bump.part is None:
                source = source + density
            else:
                penalty = 1 / (1 - self._rigidity(name)[bump.part] + NEARLY_RIGID)
                inflow = inflow + density * penalty * region
        return source, inflow

    def _tensor(self, name: str, groups: Groups) -> Wire:
        """K = D (I + S) D, for a positive diagonal D and a symmetric S with zeros there."""
        count = self.scheme.places.shape[0]
        eye, (i, j) = np.eye(count), np.triu_indices(count, 1)
        pairs = eye[:, None, i] * eye[:, j] + eye[:, None, j] * eye[:, i]
        axes = rec.exp(linear(f"{name}/axes", groups, count) / 2)
        shear = pairs @ rec.tanh(linear(f"{name}/shear", groups, len(i)))
        return (shear + eye[:, :, None, None]) * axes * axes[:, None]

    def conditions(self, name: str, additive: Groups, factors: Groups) -> tuple[Wire, Wire]:
        """Return each part's nodal β and g, from the condition a ∂w/∂n = m (γ − α w) / (1 − α).

        The rigidity α runs from Neumann at 0 to Dirichlet at 1, and the descent keeps it between.
        A boundary that lies a distance δ beyond the outer nodes is the case α = 1 / (1 + δ), m = a.
        """
        count, totals = self.scheme.parts.shape[0], self.inputs.totals
        rigidity = self._rigidity(name)
        weights = 1 / (1 - rigidity + NEARLY_RIGID)
        if any(x is not None for x in factors.values()):
            weights = weights * rec.exp(linear(f"{name}/transfer", factors, count))
        data = linear(f"{name}/boundary", additive, count)
        if totals is not None:
            given = {"one": self.ones, "inputs": self.inputs.plain}
            data = data + totals[:, None] * linear(f"{name}/total", given, count)
        return weights * rigidity, weights * data

    def _rigidity(self, name: str) -> Wire:
        first = np.full((self.scheme.parts.shape[0], 1), FIRST_RIGIDITY)
        return rec.weight(f"{name}/rigidity", first)

    def hidden(self, name: str, groups: Groups, width: int | None = None) -> Wire:
        """Return a layer of tanh units on groups of (k, ...) features."""
        width, given = (
            max(width or self.width, 1),
            {k: x for k, x in groups.items() if x is not None},
        )
        size = sum(x.shape[0] for x in given.values()) ** -0.5
        terms = (
            drawn(f"{name}/{k}", (width, x.shape[0]), size, self.seed) @ x for k, x in given.items()
        )
        return rec.tanh(reduce(Wire.__add__, terms))

    def _on_sites(self, groups: Groups) -> Groups:
        return {k: self.scheme.on_sites(x) for k, x in groups.items() if x is not None}

    @cached_property
    def ones(self) -> Wire:
        """The constant feature, as (1, nodes)."""
        return rec.broadcast_to(1.0, (1, *self.scheme.weights.shape))

    @cached_property
    def scalars(self) -> list[Wire]:
        """A 1 and the scalar inputs, as (1 + k, 1): plain, and with logarithms."""
        inputs = self.inputs
        first = 0 if inputs.fields is None else inputs.fields.shape[0]
        given = (x[first:] for x in (inputs.plain, inputs.logs) if x is not None)
        first_node = np.zeros(1, int)  # An axis that follows the mesh has no slices.
        return [rec.gather(rec.concatenate([self.ones, x]), first_node, 1) for x in given]

    @cached_property
    def variation(self) -> Wire | None:
        """The scheme's features of how the fields vary round each site."""
        return self.scheme.variation(self.inputs.fields)

    @cached_property
    def _roughness(self) -> Wire | None:
        fields, plain = self.inputs.fields, self.inputs.plain
        if fields is None or plain is None:
            return None
        return self.scheme.roughness(plain[: fields.shape[0]])

    def _polynomials(self, band: int) -> Wire | None:
        """Products of Chebyshev polynomials of the coordinates, with degrees in one band."""
        if POSITION not in self.form:
            return None
        places, count = self.scheme.places * self.ones, self.scheme.places.shape[0]
        powers, (low, high) = [0 * places + 1, places], DEGREES[count][band : band + 2]
        while len(powers) <= high:
            powers.append(2 * places * powers[-1] - powers[-2])
        degrees = [
            x for x in itertools.product(range(high + 1), repeat=count) if low < sum(x) <= high
        ]
        table = rec.stack(powers, 1)
        return reduce(Wire.__mul__, (table[k][x] for k, x in enumerate(np.transpose(degrees))))


def linear(name: str, groups: Groups, count: int) -> Wire:
    """Return `count` sums Σ weight · feature over groups of (k, ...) features, which start at 0."""
    given = ((f"{name}/{k}", x) for k, x in groups.items() if x is not None)
    return reduce(
        Wire.__add__, (rec.weight(k, np.zeros((count, x.shape[0]))) @ x for k, x in given)
    )
