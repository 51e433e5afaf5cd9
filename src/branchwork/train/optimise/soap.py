"""SOAP (Vyas et al. 2024) as an Optax transformation, for any tree of arrays.

For a matrix of weights with gradient G, let the columns of L and R be the eigenvectors of running
means of GGᵀ and GᵀG. SOAP is Adam on LᵀGR, with the step rotated back. All of it runs on the
device, including the eigendecompositions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from branchwork.train.optimise import stacks

MOMENTUM, MEMORY = 0.95, 0.99  # Adam's usual β₁, and β₂, by which the covariances also decay
# The steps between eigendecompositions, which cost several steps each. They come twice as often in
# the first EARLY steps, while the covariances change fast.
REFRESH, EARLY = 40, 200
LONGEST = 256  # A longer side keeps its own axes, since rotating it would cost more than the loss.
# Mean over deviation stays below 2 in a fixed basis, but in a new one the deviation may be zero.
LARGEST_RATIO = 10.0


class Moments(NamedTuple):
    """The running statistics of the gradients of one (count, rows, columns) stack of matrices.

    `variance` is that of the rotated gradient. `covariances` and their eigenvectors, `bases`, hold
    a (count, length, length) array for the rows and one for the columns, or None for a side that
    is not rotated.
    """

    mean: Any
    variance: Any
    covariances: tuple[Any, Any]
    bases: tuple[Any, Any]


def scale_by_soap(momentum: float = MOMENTUM) -> optax.GradientTransformation:
    """Return the transformation from gradients to SOAP's directions of ascent.

    Like `optax.scale_by_adam`, it leaves the sign and the step size to the caller. An array's last
    two axes are preconditioned, and any others count separate matrices.
    """

    def init(weights: Any) -> Any:
        leaves = jax.tree.leaves(weights)
        shapes = (stacks.shape([leaves[k] for k in group]) for group in stacks.groups(leaves))
        return np.int32(0), list(map(_initial, shapes))

    def update(gradients: Any, state: Any, weights: Any = None) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(gradients)
        step, directions, moments = state[0] + 1, list(leaves), []
        for group, old in zip(stacks.groups(leaves), state[1], strict=True):
            members = [leaves[k] for k in group]
            direction, new = _adam_in_bases(stacks.joined(members), old, step, momentum)
            moments.append(new)
            for k, part in zip(group, stacks.parted(direction, members), strict=True):
                directions[k] = part
        bases = jax.lax.cond(
            step % jnp.where(step <= EARLY, REFRESH // 2, REFRESH) == 0,
            lambda: jax.tree.map(_eigenvectors, [x.covariances for x in moments]),
            lambda: [x.bases for x in moments],
        )
        moments = [x._replace(bases=pair) for x, pair in zip(moments, bases, strict=True)]
        return jax.tree.unflatten(structure, directions), (step, moments)

    return optax.GradientTransformation(init, update)


def multiplications(weights: Any) -> int:
    """Return about how many multiplications one step takes for a tree of weights."""
    leaves = jax.tree.leaves(weights)
    return sum(8 * x.size * sum(n for n in x.shape[-2:] if n <= LONGEST) for x in leaves)


def _initial(shape: tuple[int, int, int]) -> Moments:
    zeros = np.zeros(shape, np.float32)
    left, right = (
        np.tile(np.eye(side, dtype=np.float32), (shape[0], 1, 1)) if 1 < side <= LONGEST else None
        for side in shape[1:]
    )
    return Moments(zeros, zeros, jax.tree.map(np.zeros_like, (left, right)), (left, right))


@jax.default_matmul_precision("highest")
def _adam_in_bases(gradient: Any, old: Moments, step: Any, momentum: float) -> tuple[Any, Moments]:
    """Return a stack's direction at `step`, which counts from 1, and its new moments."""
    mean = momentum * old.mean + (1 - momentum) * gradient
    variance = MEMORY * old.variance + (1 - MEMORY) * _rotated(gradient, *old.bases) ** 2
    rows, columns = (
        None if covariance is None else MEMORY * covariance + x @ x.mT
        for covariance, x in zip(old.covariances, (gradient, gradient.mT), strict=True)
    )
    ratio = _rotated(mean, *old.bases) / (jnp.sqrt(variance) + 1e-12)
    inverses = jax.tree.map(jnp.matrix_transpose, old.bases)
    direction = _rotated(ratio.clip(-LARGEST_RATIO, LARGEST_RATIO), *inverses)
    unbias = jnp.sqrt(1 - MEMORY**step) / (1 - momentum**step)
    return unbias * direction, Moments(mean, variance, (rows, columns), old.bases)


def _rotated(x: Any, left: Any, right: Any) -> Any:
    x = x if left is None else left.mT @ x
    return x if right is None else x @ right


def _eigenvectors(covariance: Any) -> Any:
    # The shift moves no eigenvector. It keeps rows of zeros from slowing or failing the solver.
    shift = 1e-12 * jnp.eye(covariance.shape[-1], dtype=covariance.dtype)
    # One matrix at a time: on a CPU, JAX's batched solver waits for XLA's own pool of threads, and
    # two loops that do so on two cores wait for ever.
    return jax.lax.map(lambda x: jnp.linalg.eigh(x)[1], covariance + shift)
