"""A roll-out written to a file as it goes, so that its length is limited by the disk alone."""

from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data.io import writing
from branchwork.data.trajectories import Trajectories
from branchwork.model import rollout
from branchwork.model.parts import ModelParts
from branchwork.runtime import files, resources

PIECE_VALUES = 2**20  # that are held at a time


def write_forecast(
    path: Path, model: ModelParts, history: Trajectories, steps: int, inputs: Any, **options: Any
) -> dict[str, Any]:
    """Write each state as NAME, NAME_low and NAME_high, with the times `t` and the `points`.

    The options are those of `rollout.pieces`. The result has plain facts about the forecast.
    """
    size = resources.batch_size(len(history) * len(model.points), PIECE_VALUES)
    layout, count = rollout.stepping_of(model).layout, steps // options["every"]
    arrays, shapes, done = dict[str, Any](), {}, 0
    with files.atomic(path) as draft, writing.creating(draft) as create:
        for piece in rollout.pieces(model, history, steps, inputs, size=size, **options):
            found = {"unfamiliar": piece.unfamiliar}
            for ending, values in ("", piece.values), ("_low", piece.low), ("_high", piece.high):
                named = values if isinstance(values, dict) else {layout.states[0]: values}
                found |= {name + ending: x for name, x in named.items()}
            for name, values in found.items():
                if name not in arrays:
                    shapes[name] = len(values), count, *values.shape[2:]
                    arrays[name] = create(writing.key(name), shapes[name], values.dtype)
                arrays[name][:, done : done + len(piece.steps)] = values
            done += len(piece.steps)
        elapsed = layout.interval * options["every"] * np.arange(1, count + 1)
        for name, values in ("t", history.times[-1] + elapsed), ("points", model.points):
            writing.fill(create, [{name: values}], len(values))
    return {
        "output": str(path),
        "shapes": shapes,
        "coverage": options["coverage"],
        "extrapolated_from": piece.extrapolated_from,
        "useless_from": piece.useless_from,
        "unfamiliar": int(piece.unfamiliar[:, -1].sum()),
    }
