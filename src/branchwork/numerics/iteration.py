"""Fixed-point iteration on a batch, with Anderson's acceleration."""

from collections.abc import Callable

import numpy as np

from branchwork.numerics.arrays import Array

DEPTH = 8  # Anderson's acceleration combines so many iterates.
ROUNDING = 1e-10  # Corrections below this that no longer fall are rounding.


def converge(
    correction: Callable[[Array], Array], start: Array, tol: float, floor: Array, most: int
) -> tuple[Array, int | None]:
    """Iterate u ← u + correction(u) until each sample is within `tol` of max(max|u|, `floor`).

    Returns u and the iterations taken, or None for those once `most` will clearly not be enough.
    Acceleration starts only if plain iteration is slow.
    """
    u, sizes, mixer = start, [], None
    for count in range(1, most + 1):
        step = correction(u)
        plain = u + step
        sizes.append((_peak(step) / np.maximum(_peak(plain), floor).clip(1e-300)).max())
        if not np.isfinite(sizes[-1]):
            break
        rate = sizes[-1] / sizes[-2] if count > 1 else 1.0
        left = sizes[-1] * (1 if mixer or rate > 0.5 else rate / (1 - rate))
        if left <= tol or (count > 3 and sizes[-4] / 2 <= sizes[-1] < ROUNDING):
            return plain, count
        if count >= 3 + most // 8:
            recent = (sizes[-1] / sizes[count // 3]) ** (1 / (count - 1 - count // 3))
            if recent >= 1 or sizes[-1] * recent ** (2 * (most - count)) > max(tol, ROUNDING):
                break
        if mixer is None and most > DEPTH and count > 1 and rate > 0.2:
            mixer = _Anderson(step, plain)
        elif mixer:
            plain = mixer.mix(step, plain)
        u = plain
    return u, None


class _Anderson:
    """Combines the last few iterates so that each sample's correction is least."""

    def __init__(self, step: Array, plain: Array) -> None:
        self.last, self.count = (step, plain), 0
        self.steps, self.moves = np.empty((2, len(step), DEPTH, step[0].size))
        self.gram = np.empty((len(step), DEPTH, DEPTH))

    def mix(self, step: Array, plain: Array) -> Array:
        """Record a correction and its plain iterate, and return the accelerated iterate."""
        slot, used, flat = self.count % DEPTH, min(self.count + 1, DEPTH), (len(step), -1)
        np.subtract(step.reshape(flat), self.last[0].reshape(flat), out=self.steps[:, slot])
        np.subtract(plain.reshape(flat), self.last[1].reshape(flat), out=self.moves[:, slot])
        self.last, self.count = (step, plain), self.count + 1
        steps = self.steps[:, :used]
        products = (steps @ self.steps[:, slot, :, None])[..., 0]
        self.gram[:, slot, :used] = self.gram[:, :used, slot] = products
        gram = self.gram[:, :used, :used]
        gram = gram + np.eye(used) * (1e-12 * gram + 1e-300)
        shares = np.linalg.solve(gram, steps @ step.reshape(len(step), -1, 1))
        return plain - (shares.transpose(0, 2, 1) @ self.moves[:, :used]).reshape(plain.shape)


def _peak(values: Array) -> Array:
    return np.abs(values).reshape(len(values), -1).max(axis=1)
