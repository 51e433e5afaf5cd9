"""A roll-out written to a file as it goes, so that its length is limited by the disk alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from branchwork.data.formats.meshes import MeshFile
from branchwork.data.io import writing
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError
from branchwork.model import rollout
from branchwork.model.mesh_results import all_or_none, mesh_fields
from branchwork.model.parts import ModelParts
from branchwork.numerics.arrays import Array
from branchwork.runtime import files, resources

PIECE_VALUES = 2**20  # that are held at a time
Pieces = Iterator[dict[tuple[str, str], Array]]  # (runs, steps, ...) values by state and kind


def write_forecast(
    path: Path, model: ModelParts, history: Trajectories, steps: int, inputs: Any, **options: Any
) -> dict[str, Any]:
    """Write each state as NAME, NAME_low and NAME_high, with the times `t` and the `points`.

    A .pvd gets a mesh file for each step, in a folder beside it. The options are those of
    `rollout.pieces`. The result has plain facts about the forecast.
    """
    size = resources.batch_size(len(history) * len(model.points), PIECE_VALUES)
    layout, count = rollout.stepping_of(model).layout, steps // options["every"]
    times = history.times[-1] + layout.interval * options["every"] * np.arange(1, count + 1)
    output, shapes, last = str(path), {}, list[rollout.Rollout]()

    def pieces() -> Pieces:
        for piece in rollout.pieces(model, history, steps, inputs, size=size, **options):
            last[:], found = [piece], dict[tuple[str, str], Array]()
            for kind, values in ("", piece.values), ("low", piece.low), ("high", piece.high):
                named = values if isinstance(values, dict) else {layout.states[0]: values}
                found |= {(name, kind): x for name, x in named.items()}
            shapes.update({_title(k): (len(x), count, *x.shape[2:]) for k, x in found.items()})
            yield found

    if path.suffix.lower() == ".pvd":
        output = _write_series(path, model, pieces(), len(history), times)
    else:
        with files.atomic(path) as draft, writing.creating(draft) as create:
            arrays, done = dict[str, Any](), 0
            for found in pieces():
                named = {_title(k): x for k, x in found.items()} | {
                    "unfamiliar": last[0].unfamiliar
                }
                for name, values in named.items():
                    if name not in arrays:
                        shape = len(values), count, *values.shape[2:]
                        arrays[name] = create(writing.key(name), shape, values.dtype)
                    arrays[name][:, done : done + values.shape[1]] = values
                done += len(last[0].steps)
            for name, values in ("t", times), ("points", model.points):
                writing.fill(create, [{name: values}], len(values))
    (piece,) = last
    return {
        "output": output,
        "shapes": shapes,
        "coverage": options["coverage"],
        "extrapolated_from": piece.extrapolated_from,
        "useless_from": piece.useless_from,
        "unfamiliar": int(piece.unfamiliar[:, -1].sum()),
    }


def _title(key: tuple[str, str]) -> str:
    return "_".join(filter(None, key))


def _write_series(path: Path, model: ModelParts, pieces: Pieces, runs: int, times: Array) -> str:
    """Write NAME.pvd, or NAME_0.pvd, ... for several runs, and their frames. Return the names."""
    if not model.meshing:
        raise BranchworkError(f"The model lies on no mesh, which {path} needs. Write .h5 or .npz.")
    stems = [path.stem] if runs == 1 else [f"{path.stem}_{run}" for run in range(runs)]
    frames = [f"{stem}/{step + 1}.vtu" for step in range(len(times)) for stem in stems]
    file = MeshFile.of(model.meshing.mesh)
    with all_or_none([path.parent / x for x in frames + [f"{x}.pvd" for x in stems]]) as drafts:
        unwritten = iter(drafts)
        for found in pieces:
            for step, run in np.ndindex(next(iter(found.values())).shape[1], runs):
                added = mesh_fields({key: x[run, step] for key, x in found.items()})
                file.write(next(unwritten), added, model.meshing.on_cells)
        for run, draft in enumerate(unwritten):
            root = ElementTree.Element("VTKFile", type="Collection")
            listing = ElementTree.SubElement(root, "Collection")
            for time, name in zip(times, frames[run::runs], strict=True):
                ElementTree.SubElement(listing, "DataSet", timestep=f"{time:.12g}", file=name)
            ElementTree.ElementTree(root).write(draft)
    return ", ".join(str(path.with_name(f"{x}.pvd")) for x in stems)
