"""The unrolled branch, which has the shape of an iterative solver.

Its state z is a few fields on a `Domain`. With g the inputs and the fields of position, a step is

    s = Σ_k h(k) ⟨z + ∇·q, φ_k⟩ φ_k,        z ← z + B · gated(A · [z, s, g, ∇(z + 2s)]).

The first part filters each field in the domain's own modes φ_k, as a Green's function would. The
gain h is a smooth function of the wavenumber, and the fluxes q are some of the state's fields. The
second part mixes the fields node by node. One step can thus do a sweep of Richardson's iteration
for −∇·(a∇u) = f, preconditioned by the Laplacian. On one axis a second gain on the modes' slopes
takes the place of both derivatives.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.numerics.arrays import Array
from branchwork.train import trunks
from branchwork.train.branches import latent, linear, mesh_coding, sizing
from branchwork.train.branches.coding import FieldCoding
from branchwork.train.branches.layers import drawn, gated
from branchwork.train.branches.mesh_coding import MeshCoding
from branchwork.train.candidate import Branch, Brief
from branchwork.train.domain import Domain, Modes
from branchwork.train.optimise.descent import BranchDesign, Descent
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task

# The sizes at the usual effort, by the domain's dimension. They leave it some thousands of steps.
NODES = {1: 256, 2: 1270, 3: 2000, 4: 4096}  # the most, unless the outputs are rough
MODES = {1: 128, 2: 24, 3: 12, 4: 8}  # along each axis
DEPTH = {1: 6, 2: 7, 3: 7, 4: 7}
NARROW, WIDE = 8, 12  # fields in the state: the narrow one is for one input on several axes
SPARE = 4  # fields in the state beyond those that carry the outputs
TOLERANCE = 3e-4  # of the inner grid: about the error that the usual effort reaches on smooth data
ROUGH = 3e-3  # Outputs that NODES cannot hold this well get up to four times as many.
DIFFERENCED, FLUXES = 4, 2  # fields whose gradients a step sees, and fluxes whose divergence
TERMS, FREE_WAVES = 10, 16  # of a gain: polynomials, and waves that each have a gain of their own
HIDDEN_FIELDS = 2  # learned fields of position, for what all samples share and no input shows
# A linear map with less error than this is worth starting from. The network soon passes a worse
# one, and is then hindered by it, because that map fits its own samples better than new ones.
NEARLY_LINEAR, LINEAR_SCORES = 2e-2, 256
MESH_WIDTH, MESH_DEPTH, MESH_FLUXES, MESH_BATCH = 12, 5, 4, 1  # found on a plate with a hole
TAPER = 5.0  # A gain on a mesh fades over about a fifth of the wavenumbers.
RATE, MOMENTUM, EPOCHS = 1e-2, 0.98, 400  # The high momentum averages out the small batches' noise.


class UnrolledBranch(Branch):
    """Residual steps of a filter in the domain's modes and gated products of the fields."""

    name = "unrolled"

    def why_unsuitable(self, task: Task) -> str | None:
        """Return why the inputs and outputs share no domain, or else None."""
        if isinstance(task, MeshTask):
            return mesh_coding.why_unsuitable(task)
        return latent.why_unsuitable(task)

    def start(self, task: Task, brief: Brief) -> Descent:
        """Return the untrained network, sized for the brief."""
        if isinstance(task, MeshTask):
            return Descent(mesh_design(task, brief), task)
        return Descent(design(task, brief), task)


BRANCH = UnrolledBranch()


def design(task: Task, brief: Brief) -> BranchDesign:
    """Return the network for a task. Its grid, width, depth and batch grow with `sizing.growth`."""
    growth, dimension = sizing.growth(task, brief), len(task.placed_axes)
    usual, needed = NODES[dimension], latent.nodes_for_outputs(task, task.placed_axes, ROUGH)
    most = round(np.clip(needed, usual, 4 * usual) * growth**0.4)
    # A finer grid adds next to no weights, so rough outputs get it however few the samples are.
    most = max(most, min(needed, round(4 * usual * sizing.afforded(brief) ** 0.6)))
    # A grid whose own error comes near that of another branch could not beat it.
    tolerance = max(min(TOLERANCE / growth**0.5, brief.baseline / 10), BRANCH.floor)
    coding = FieldCoding.of(task, tolerance, most)
    functions = sum(x.shape[2] for x in task.inputs if x.shape[1] > 1)
    width = max(WIDE if dimension == 1 or functions > 1 else NARROW, coding.channels + SPARE)
    network = _Network(
        coding,
        _linear_fit(task, coding) if brief.baseline < NEARLY_LINEAR else None,
        width=task.sized(round(width * growth**0.15)),
        depth=round(DEPTH[dimension] * growth**0.15),
        modes=round(MODES[dimension] * growth ** (0.4 / dimension)),
        seed=task.seed,
    )
    nodes = len(coding.domain.weights)
    batch = 8 if nodes <= 128 else 4 if nodes <= 640 else 2  # enough nodes to fill a matrix product
    return _trained(task, network, batch, growth)


def mesh_design(task: MeshTask, brief: Brief) -> BranchDesign:
    """Return the network for a task on meshes. Its width and depth grow with `sizing.growth`."""
    growth, coding = sizing.growth(task, brief), MeshCoding(task)
    width = task.sized(round(max(MESH_WIDTH, coding.channels + SPARE) * growth**0.15))
    network = _MeshNetwork(coding, max(width, SPARE), round(MESH_DEPTH * growth**0.15), task.seed)
    return replace(_trained(task, network, MESH_BATCH, growth), geometry=coding.geometry)


def _trained(
    task: Task, network: "_Network | _MeshNetwork", batch: int, growth: float
) -> BranchDesign:
    """Return how a network trains. Its `batch` doubles for each factor of 16 in the growth."""
    return BranchDesign(
        "unrolled",
        network.encode,
        network,
        network.coding.decode,
        network.coding.target,
        trunks.splines(task),
        batch=batch << int(np.log(growth) / np.log(16)),
        rate=RATE,
        epochs=round(EPOCHS * growth),
        momentum=MOMENTUM,
    )


def _linear_fit(task: Task, coding: FieldCoding) -> eager.Batched | None:
    """Return the affine map from the inputs to the network's result, if it is nearly right."""
    rows, components = task.split.training, task.components.leading(LINEAR_SCORES, BRANCH.floor)
    (scores,) = eager.run(components.scores, [x[rows] for x in task.inputs])
    (targets,) = eager.run(coding.target, [task.gridded[rows]])
    flat = targets.reshape(len(rows), -1)
    matrix, offset = linear.ridge(scores, flat, task.norms[rows], task.split.groups[rows])
    if np.linalg.norm(scores @ matrix + offset - flat) > NEARLY_LINEAR * np.linalg.norm(flat):
        return None
    return lambda *xs: (components.scores(*xs) @ matrix + offset).reshape(-1, *targets.shape[1:])


@dataclass(frozen=True, eq=False)
class _Network:
    """The steps. With a `start`, they see its prediction and learn what it leaves."""

    coding: FieldCoding
    start: eager.Batched | None
    width: int
    depth: int
    modes: int
    seed: int

    def encode(self, *inputs: Wire) -> tuple[Wire, ...]:
        return *self.coding.encode(*inputs), *([self.start(*inputs)] if self.start else [])

    def __call__(self, *features: Wire) -> Wire:
        """Map the features to the (batch, channels, nodes) result."""
        starts = [features[-1].transpose(1, 0, 2)] if self.start else []
        domain, fields = self.coding.opened(*features[: len(features) - len(starts)])
        modes = domain.modes(self.modes)
        # Two trailing axes of length 1 make each amplitude a matrix of its own for SOAP.
        amplitudes = rec.weight("hidden", np.zeros((HIDDEN_FIELDS, len(modes.eigenvalues), 1, 1)))
        hidden = modes.synthesise(amplitudes.reshape(HIDDEN_FIELDS, 1, -1) * _decay(modes))
        hidden = rec.broadcast_to(hidden, (HIDDEN_FIELDS, *fields.shape[1:]))
        state = self._iterated(domain, modes, rec.concatenate([fields, hidden, *starts]))
        size = NEARLY_LINEAR if starts else 1.0
        readout = size * drawn("readout", (self.coding.channels, self.width), 0.05, self.seed)
        return self.coding.result(sum(starts, (readout @ state).reshape(-1, *fields.shape[1:])))

    def _iterated(self, domain: Domain, modes: Modes, fields: Wire) -> Wire:
        """Return the last state for (k, batch, nodes) fields, as (width, batch · nodes)."""
        width, terms, flat = self.width, _terms(domain, modes), domain.dimension == 1
        gains = drawn("filters", (self.depth, width * (1 + flat), len(terms)), 0.3, self.seed)
        differenced = 0 if flat else min(DIFFERENCED, width)

        def filtered(z: Wire, gains: Wire) -> list[Wire]:
            amplitudes = modes.analyse(z if flat else _with_divergence(domain, z))
            smooth = modes.synthesise(amplitudes * gains[:width, None])
            if flat:
                return [smooth + modes.synthesise(amplitudes * gains[width:, None], slope=0)]
            return [smooth, *domain.slopes(z[:differenced] + 2 * smooth[:differenced], True)]

        slopes = differenced * domain.dimension
        return _steps(filtered, gains @ terms, fields, fields, width, slopes, self.seed)


@dataclass(frozen=True, eq=False)
class _MeshNetwork:
    """The steps on meshes. Divergences are taken weakly, and gradients through the modes."""

    coding: MeshCoding
    width: int
    depth: int
    seed: int

    def encode(self, *inputs: Wire) -> tuple[Wire, ...]:
        return self.coding.encode(*inputs)

    def __call__(self, *features: Wire) -> Wire:
        """Map the features to the (batch, channels, nodes) result."""
        (modes, fields), width, seed = self.coding.opened(*features), self.width, self.seed
        (count, *shape), dimension, k = fields.shape, modes.slopes.shape[1], modes.wavenumbers
        decay, top = 1 / (1 + k / 4), k.max()[:, None]
        given = drawn("given", (width, count), count**-0.5, seed) @ fields.reshape(count, -1)
        given = given.reshape(width, *shape)
        if not self.coding.task.own_meshes:
            amplitudes = rec.weight("hidden", np.zeros((HIDDEN_FIELDS, k.shape[1], 1, 1)))
            hidden = modes.synthesise(amplitudes.reshape(HIDDEN_FIELDS, 1, -1) * decay)
            given = rec.concatenate([given, rec.broadcast_to(hidden, (HIDDEN_FIELDS, *shape))])
        # Gains fall to 0 at the last mode, so that the result changes smoothly with the shape.
        angles = rec.log(1 + k) * (np.pi / np.log1p(self.coding.top_wavenumber))
        terms = rec.cos(np.arange(TERMS)[:, None, None] * angles) * decay
        terms = terms * rec.tanh(TAPER * (1 - k / top))
        gains = drawn("filters", (self.depth, width, TERMS), 0.3, seed)
        fluxes, axes = min(MESH_FLUXES, width // dimension), range(dimension)

        def filtered(z: Wire, gains: Wire) -> list[Wire]:
            parts = (z[width - (j + 1) * fluxes : width - j * fluxes] for j in axes)
            divergences = reduce(add, map(modes.analyse, parts, axes))
            amplitudes = modes.analyse(z) + rec.pad(divergences, 0, width - fluxes)
            amplitudes = amplitudes * gains
            slopes = (modes.synthesise(amplitudes[:fluxes], j) for j in axes)
            return [modes.synthesise(amplitudes), *slopes]

        gains = rec.einsum("dwt,tbk->dwbk", gains, terms)
        state = _steps(filtered, gains, fields, given, width, fluxes * dimension, seed)
        readout = drawn("readout", (self.coding.channels, width), 0.05, seed)
        return self.coding.result((readout @ state).reshape(self.coding.channels, *shape))


def _steps(
    filtered: Callable[[Wire, Wire], list[Wire]],
    gains: Wire,
    fields: Wire,
    given: Wire,
    width: int,
    slopes: int,
    seed: int,
) -> Wire:
    """Return the (width, batch · nodes) state after a step for each row of `gains`.

    The first state is linear in the (k, batch, nodes) `fields`, and each step sees those `given`.
    `filtered` maps the state and a step's gains to `width` smooth fields and `slopes` more.
    """
    (count, *shape), depth, units = fields.shape, gains.shape[0], -(-3 * width // 2)
    seen, given = 2 * width + given.shape[0] + slopes, given.reshape(given.shape[0], -1)
    # The gates and the steps start small, so that the untrained network is nearly linear.
    inward = drawn("inward", (2 * depth, units, seen), seen**-0.5, seed)
    inward = inward.reshape(depth, 2 * units, seen) * np.repeat([[1], [0.5]], units, axis=0)
    outward = drawn("outward", (depth, width, units), 0.3 * units**-0.5, seed)

    def step(state: Wire, gains: Wire, mixing: Wire, back: Wire) -> Wire:
        smooth, *others = filtered(state.reshape(width, *shape), gains)
        local = [x.reshape(x.shape[0], -1) for x in (state, smooth, given, *others)]
        mixed = mixing @ rec.concatenate(local)
        return state + back @ gated(mixed[:units], mixed[units:])

    first = drawn("lift", (width, count), count**-0.5, seed) @ fields.reshape(count, -1)
    return rec.loop(step, [first], [gains, inward, outward])[0]


def _with_divergence(domain: Domain, state: Wire) -> Wire:
    """Add to the first fields of a state the divergences of fluxes that its last fields hold."""
    count = min(FLUXES, state.shape[0] // domain.dimension)
    if not count:
        return state
    fluxes = state[-count * domain.dimension :].reshape(-1, count, *state.shape[1:])
    divergence = sum(domain.slopes(fluxes[k], per_cell=True)[k] for k in range(domain.dimension))
    cells = state.shape[-1] ** (1 / domain.dimension) / 4  # in a quarter of the domain's width
    return rec.concatenate([state[:count] + cells * divergence, state[count:]])


def _decay(modes: Modes) -> Array:
    """Return a (modes,) factor that falls as 1/k, so that training moves the long waves first."""
    return 1 / (1 + np.linalg.norm(modes.wavenumbers, axis=0) / 4)


def _terms(domain: Domain, modes: Modes) -> Array:
    """Return the (terms, modes) functions of the wavenumbers of which a gain is a sum."""
    radius = np.linalg.norm(modes.wavenumbers, axis=0)

    def polynomials(k: Array, count: int) -> Array:
        return chebvander(2 * np.log1p(k) / np.log1p(k.max()) - 1, count - 1).T

    by_axis = [polynomials(k, 4)[1:] for k in modes.wavenumbers if len(modes.wavenumbers) > 1]
    # Waves that travel or disperse turn their phase faster than a polynomial can follow.
    by_wave = 0.5 * (radius == 2 * np.arange(FREE_WAVES * (domain.periodic == (True,)))[:, None])
    return np.vstack([polynomials(radius, TERMS), *by_axis, by_wave]) * _decay(modes)
