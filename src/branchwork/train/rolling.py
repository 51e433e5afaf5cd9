"""The score of a step in time: its error when it is fed its own predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from branchwork.circuits.backends import eager
from branchwork.circuits.backends.runner import Runner
from branchwork.data.pairs import Pairs
from branchwork.numerics.arrays import Array
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import Task

if TYPE_CHECKING:
    from branchwork.train.candidate import Surrogate

WINDOW = 20  # steps: enough to show drift and instability, and few enough to rank chaotic runs
WORST = 10.0  # the error of a run that has blown up, so that steps which all do can be ranked


def rolled_errors(model: Surrogate, task: Task, rows: Array, known: dict[int, Array]) -> Array:
    """Return some rows' relative L2 errors, in roll-outs of `WINDOW` steps along their runs.

    `known` keeps each window's errors by its first row, so that none is rolled out twice.
    """
    assert isinstance(task.data, Pairs)
    wanted, by_row = np.isin(np.arange(len(task.data)), rows), np.empty(len(task.data))
    windows = [x for x in task.data.windows(WINDOW) if wanted[x].any()]
    if new := [x for x in windows if x[0] not in known]:
        known.update(zip((x[0] for x in new), _rolled(model, task, new), strict=True))
    for window in windows:
        by_row[window] = known[window[0]][: len(window)]
    return by_row[rows]


def _rolled(model: Surrogate, task: Task, windows: list[Array]) -> Array:
    """The (windows, steps) errors. A window shorter than the others repeats its last row."""
    assert isinstance(task.data, Pairs)
    layout = task.data.layout
    length, held = max(map(len, windows)), layout.past * len(layout.states)
    table = np.array([np.pad(x, (0, length - len(x)), "edge") for x in windows])
    graph = eager.for_one(model.branch, [x.shape[1:] for x in task.inputs])
    runner = Runner(graph.with_weights(model.weights), gadgets=False)
    runner.expect(length * max(len(table), runner.chunk))
    history = [x[table[:, 0]] for x in task.inputs[:held]]
    ends, errors = np.cumsum([x.shape[2] for x in history[: len(layout.states)]]), []
    with np.errstate(all="ignore"):
        for some in table.T:
            (found,) = runner([*history, *(x[some] for x in task.inputs[held:])])
            state = model.trunk.combine(task, found, some)
            errors.append(np.fmin(task.errors(state, some), WORST))
            if isinstance(task, MeshTask) and task.output.on_cells:  # Only cells are handed on.
                elements = task.elements[0]
                state = np.array([elements.at_nodes(x[: elements.count], True) for x in state])
            history = [*np.split(state * task.scales, ends[:-1], axis=2), *history][:held]
    return np.transpose(errors)
