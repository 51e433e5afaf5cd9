"""Training a model on the residual, and estimating where its error lies."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.graph import Wire
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.equations.residual import Residual
from branchwork.model.equations.resolution import resolved
from branchwork.model.equations.setting import ProblemOnSensors
from branchwork.numerics.arrays import Array
from branchwork.runtime import progress
from branchwork.train.candidate import Effort
from branchwork.train.physics import constraints
from branchwork.train.physics.network import Branch, Labels

MOST_INPUTS, MOST_VALUES = 8192, 2**24  # on which the residual is trained
TESTED = 48  # inputs that are kept from training, for the budget
ADVICE = {
    "sensors": "The sensors limit the accuracy: read the inputs at more of them.",
    "trunk": "The spectral grid limits the accuracy: a fit to generated data may do better.",
    "optimisation": "Training limits the accuracy: more seconds would help, or generated data.",
    "data": "The variety of the inputs limits the accuracy: a fit to generated data may do better.",
}


@dataclass(frozen=True, eq=False)
class Trained:
    """A branch with its weights, the inputs that it was trained on, and some others."""

    branch: Branch
    weights: dict[str, Array]
    seen: dict[str, Array]
    unseen: dict[str, Array]
    interrupted: bool

    def model(self, grid: constraints.Grid, /, **fields: Any) -> DeepONet:
        def values(readings: Mapping[str, Wire]) -> Wire:
            found = self.branch(readings)
            for k, nodes in enumerate(self.branch.residual.nodes, 1):
                found = rec.along(nodes.matrix(grid[nodes.axis.name]), found, k)
            return found

        setting = self.branch.residual.setting
        return constraints.constrained(setting, grid, values, self.weights, **fields)

    def budget(self) -> Budget:
        """The residual's parts, which `Budget.measured_on` scales to a measured error.

        The trunk's part is what a finer grid adds to the residual, and the sensors' what a lower
        degree of interpolation between them changes.
        """
        own = self.branch.residual
        seen = {name: x[:TESTED] for name, x in self.seen.items()}
        fine = resolved(own.setting, seen, 1.5)
        blunt = Residual(replace(own.setting, degree=3), fine.nodes, seen)
        values = self._values(self.unseen)
        coarse, values = own.error(values, self.unseen), own.moved(values, fine)
        errors = fine.error(values, self.unseen)

        def size(residual: Residual, errors: Array) -> float:
            return float(np.mean(residual.norms(errors) / fine.norms(values).clip(floor)))

        floor, fitted = 0.01 * self.branch.size, self._values(seen)
        trained = np.mean(own.norms(own.error(fitted, seen)) / own.norms(fitted).clip(floor))
        parts = {
            "sensors": size(fine, blunt.error(values, self.unseen) - errors),
            "trunk": size(fine, errors - own.moved(coarse, fine)),
            "optimisation": min(float(trained), size(own, coarse)),
            "data": max(size(own, coarse) - float(trained), 0),
        }
        note = ADVICE[max(parts, key=parts.__getitem__)]
        return Budget(parts, "relative_l2", note=note)

    def _values(self, readings: Mapping[str, Array]) -> Array:
        def branch(*inputs: Wire) -> Wire:
            return self.branch(dict(zip(readings, inputs, strict=True)))

        return eager.run(branch, list(readings.values()), self.weights)[0]


def train(
    setting: ProblemOnSensors,
    draw: Callable[[int], dict[str, Array]],
    labels: Labels | None,
    work: float,
    deadline: float | None,
    seed: int,
) -> Trained:
    """Train on `draw(count)` inputs. Ctrl-C ends the training, and keeps the weights so far."""
    progress.report("Preparing the residual")
    typical = draw(TESTED)
    residual = resolved(setting, typical)
    each = sum(
        x[0].size for x in [*typical.values(), *residual.terms(typical).values()] if len(x) > 1
    )
    readings = draw(TESTED + int(np.clip(MOST_VALUES // each, 256, MOST_INPUTS)))
    unseen, seen = ({k: x[part] for k, x in readings.items()} for part in np.s_[:TESTED, TESTED:])
    branch = Branch(residual, seen, seed)
    if not (branch.size > 1e-100 and math.isfinite(branch.size + branch.gain)):
        raise BranchworkError(
            "The equation's residual is zero or not finite at the start, so nothing can be learnt "
            "from it. Check the problem's source, initial and boundary data."
        )
    loop, cancelled = branch.loop(seen, labels), threading.Event()
    notify = partial(progress.report, "Training on the residual")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            copy_context().run, loop.run, Effort(work, deadline, cancelled, notify)
        )
        try:
            running.result()
        except KeyboardInterrupt:
            cancelled.set()
    return Trained(branch, running.result(), seen, unseen, cancelled.is_set())
