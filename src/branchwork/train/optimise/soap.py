"""SOAP (Vyas et al. 2024): Adam in the eigenbases of the gradients' row and column covariances.

Every weight is a stack of matrices, (count, rows, columns), which keeps the compiled step short.
`update` is for compiled code. `refreshed` finds the eigenbases on the host, now and then.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

MOMENTUM, MEMORY = 0.95, 0.99
LARGEST = 10.0  # ratio of mean to deviation. In a fixed basis it stays below 2.


class Moments(NamedTuple):
    """What is remembered of one weight's gradients. `variance` is in the rotated basis."""

    mean: Any
    variance: Any
    rows: Any
    columns: Any
    left: Any
    right: Any


def start(shape: tuple[int, int, int]) -> Moments:
    zeros = np.zeros(shape, np.float32)
    left, right = (np.tile(np.eye(size, dtype=np.float32), (shape[0], 1, 1)) for size in shape[1:])
    return Moments(zeros, zeros, 0 * left, 0 * right, left, right)


@jax.default_matmul_precision("highest")
def update(gradient: Any, old: Moments, step: Any) -> tuple[Any, Moments]:
    """The direction to move against at `step`, which counts from 1, and the new moments."""
    left, right = old.left, old.right
    mean = MOMENTUM * old.mean + (1 - MOMENTUM) * gradient
    variance = MEMORY * old.variance + (1 - MEMORY) * (left.mT @ gradient @ right) ** 2
    rows = MEMORY * old.rows + gradient @ gradient.mT
    columns = MEMORY * old.columns + gradient.mT @ gradient
    rotated = (left.mT @ mean @ right) / (jnp.sqrt(variance) + 1e-12)
    # In a basis just refreshed, the variance may be zero where the mean is not.
    rotated = rotated.clip(-LARGEST, LARGEST)
    unbias = jnp.sqrt(1 - MEMORY**step) / (1 - MOMENTUM**step)
    return unbias * left @ rotated @ right.mT, Moments(mean, variance, rows, columns, left, right)


def refreshed(old: Moments) -> Moments:
    left, right = (
        np.linalg.eigh(np.asarray(covariance, float))[1].astype(covariance.dtype)
        for covariance in (old.rows, old.columns)
    )
    return old._replace(left=left, right=right)
