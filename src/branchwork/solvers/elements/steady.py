"""Steady states: preconditioned iteration, and damped Newton steps where that is too slow."""

from collections.abc import Callable

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.iteration import converge
from branchwork.solvers.elements.galerkin import START, Galerkin
from branchwork.solvers.elements.inverses import (
    Balanced,
    Inverse,
    Separable,
    first_choice,
    last_resort,
)
from branchwork.solvers.functions import peak
from branchwork.solvers.refinement import BatchTooLarge, Stalled, WorkLimit

# The largest 2D system that is factored, as unknowns times degree.
MAX_FACTORED = 1.2e6
NEWTON_STEPS = 60


def steady(space: Galerkin, guess: Array | None, tol: float) -> Array:
    """Iterate to the steady solution, (samples, 1, *nodes), within `tol` of each sample's size."""
    terms, count = space.terms(START), space.batch.count
    u = np.zeros((count, 1, *space.shape)) if guess is None else guess
    u[..., ~space.free] = space.held_values(START)
    inverse, strict = first_choice(space, terms), tol
    if isinstance(inverse, Separable) and Balanced.suits(space, terms):
        inverse = Balanced(space, terms)
    elif isinstance(inverse, Separable):
        # The correction understates the error where the diffusion is far below its mean.
        diffusion = terms.diffusion[0] / space.assemble(space.weights, but=space.axes[0])
        flat = diffusion.reshape(len(diffusion), -1)
        strict = tol * (flat.min(axis=1) / flat.mean(axis=1)).min()
    # About as many iterations as factoring would cost.
    most = 8 if len(space.meshes) == 1 else 100 + 20 * space.meshes[0].degree
    solution, iterations = converge(_correction(space, inverse), u, strict, np.zeros(count), most)
    return solution if iterations else _newton(space, u, tol)


def _correction(space: Galerkin, inverse: Inverse, shift: float = 0.0) -> Callable[[Array], Array]:
    terms, load, solve = space.terms(START), space.load(START), inverse.shifted(np.array([shift]))

    def correction(u: Array) -> Array:
        residual = inverse.into(space.residual(terms, load, u))
        return -inverse.back(solve(residual[:, 0, ..., None])[:, None, ..., 0])

    return correction


def _newton(space: Galerkin, u: Array, tol: float) -> Array:
    """Each sample's step is halved until the correction that follows it is smaller."""
    if len(space.meshes) == 2:
        if (size := space.mass.size * space.meshes[0].degree) > MAX_FACTORED:
            raise WorkLimit
        BatchTooLarge.check(len(u), 30 * size)
    BatchTooLarge.check(len(u), 100 * space.mass.size * (len(space.meshes) == 3))
    terms = space.terms(START)
    # A trace of reaction keeps the Jacobian regular where the nonlinearity is flat.
    longest = max(np.ptp(mesh.edges) for mesh in space.meshes)
    shift = 1e-9 * space.nonlinear * space.diffusion(START).min() / longest**2
    for _ in range(NEWTON_STEPS if space.nonlinear else 1):
        correction = _correction(space, last_resort(space, space.linearised(terms, u)), shift)
        solution, iterations = converge(correction, u, tol, np.zeros(len(u)), 8)
        if iterations:
            return solution
        step, damping = correction(u), np.ones(len(u))
        for _ in range(45):
            trial = u + damping.reshape(-1, *[1] * (u.ndim - 1)) * step
            allowed = np.maximum((1 - damping / 4) * peak(step), tol * peak(u))
            if (better := peak(correction(trial)) <= allowed).all():
                break
            damping[~better] /= 2
        else:
            break
        u = trial
    raise Stalled(None)
