from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from branchwork.cli import display, model_options
from branchwork.cli.data_options import Split
from branchwork.cli.model_options import InputNames, SensorFiles
from branchwork.cli.options import Json, ModelFile, Seed
from branchwork.errors import BranchworkError

if TYPE_CHECKING:
    from branchwork.data.io.plan_file import Plan
    from branchwork.model.deeponet import DeepONet

DRAWN_VALUES = 2**25  # Of large inputs, only so many values are drawn as candidates.


def run(
    model: ModelFile,
    count: Annotated[int, typer.Option("--count", "-n", help="The number of runs to suggest.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .h5 or .npz; or a folder of meshes.")
    ],
    candidates: Annotated[
        Path | None,
        typer.Argument(help="A file with one candidate a row, or a folder of meshes. Else drawn."),
    ] = None,
    sensors: SensorFiles = None,
    inputs: InputNames = None,
    split: Split = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Write the inputs of the runs that would lower a fitted model's error most.

    Without candidates, they are chosen among random inputs like the training ones.
    """
    import numpy as np

    from branchwork.data.io import plan_file, runs
    from branchwork.model.deeponet import load
    from branchwork.model.planning import suggestion
    from branchwork.runtime import files

    network = load(model)
    suggestion.check(network, count)
    in_folder = bool(candidates and runs.holds_runs(candidates))
    as_meshes = bool(network.meshing and not in_folder and not output.suffix)
    if not as_meshes and output.suffix.lower() not in plan_file.SUFFIXES:
        raise BranchworkError(f"Cannot write {output}. End the name in .csv, .h5 or .npz.")
    if as_meshes and output.is_dir() and any(output.iterdir()):
        raise BranchworkError(f"{output} is not empty, and may hold runs. Name a new folder.")
    files.check_writable(output / "runs.csv" if as_meshes and output.is_dir() else output)
    if network.meshing and network.meshing.own and not in_folder:
        raise BranchworkError(
            "The model's runs had meshes of their own, so each candidate needs one. Give a folder "
            "of mesh files, with a table of their parameters, as for `predict`."
        )
    places, meshes, names = dict[str, Any](), None, dict[str, Any]()
    with display.working():
        if candidates is None:
            if sensors or inputs or split:
                raise BranchworkError("--sensors, --inputs and --split need a file of candidates.")
            many = max(min(suggestion.POOL, DRAWN_VALUES // network.m), 4 * count)
            values = network.draw(many, seed)
            values = values if isinstance(values, dict) else dict.fromkeys(network.inputs, values)
        elif in_folder:
            values, meshes, names = _in_folder(network, candidates, inputs)
        else:
            given = model_options.read_readings(network, candidates, inputs, sensors, split)
            values, places = {k: np.asarray(x) for k, x in given.values.items()}, given.sensors
            names = {"sample": np.array(given.labels or range(1, len(given) + 1))}
        rows = network.suggest(values, count, places, meshes)
        # The fields of a folder's candidates stay in their files.
        left = network.meshing.fields if meshes and network.meshing else ()
        chosen = {k: np.array([x[row] for row in rows]) for k, x in values.items() if k not in left}
        own = {k: np.asarray(network.inputs[k].sensors) for k, x in chosen.items() if x[0].size > 1}
        names = {title: x[rows] for title, x in names.items()}
        plan = plan_file.Plan(chosen, own | places, network.legend, names)
        _write_meshes(network, plan, output, count) if as_meshes else plan.write(output)
    result = {"output": str(output), "runs": count, "indices": rows if candidates else None}
    display.show(result, json, f"Wrote {output}: {count:,} runs, with the most useful first")


def _in_folder(model: "DeepONet", folder: Path, inputs: str | None) -> tuple[Any, Any, Any]:
    """Return the inputs of a folder's candidates, their meshes, and a column of their files."""
    import numpy as np

    from branchwork.data.layouts.roles import assignments
    from branchwork.model.mesh_results import inputs_in_runs

    if not model.meshing:
        raise BranchworkError(f"The model was not fitted on a mesh. Give a table, not {folder}.")
    renamed = dict(assignments((inputs or "").split(",")))
    found, cases = inputs_in_runs(model, folder, {k: renamed.get(k, k) for k in model.inputs})
    meshes, each = zip(*((file.mesh, given) for file, given in cases), strict=True)
    paths = np.array([x.relative_to(found.folder).as_posix() for x in found.paths])
    return {k: [x[k][0] for x in each] for k in model.inputs}, list(meshes), {"file": paths}


def _write_meshes(model: "DeepONet", plan: "Plan", folder: Path, count: int) -> None:
    """Write the model's mesh with each run's fields, and a table of the other inputs."""
    from dataclasses import replace

    import numpy as np

    from branchwork.data.formats.meshes import MeshFile
    from branchwork.model.mesh_results import all_or_none, mesh_fields

    assert model.meshing
    fields, file = model.meshing.fields, MeshFile.of(model.meshing.mesh)
    placed = all(np.array_equal(plan.sensors[k], file.mesh.places(x)) for k, x in fields.items())
    if not placed or len(set(fields.values())) > 1:
        raise BranchworkError("The fields lie at different places. Write to .h5 or .npz.")
    names = np.array([f"next_{k + 1}.vtu" for k in range(count)])
    with all_or_none([folder / name for name in ("runs.csv", *names)]) as (table, *drafts):
        for k, draft in enumerate(drafts):
            added = mesh_fields({(name, ""): plan.values[name][k] for name in fields})
            file.write(draft, added, any(fields.values()))
        others = {name: x for name, x in plan.values.items() if name not in fields}
        numbers = {"run": np.arange(1, count + 1)}  # A table needs a column of numbers.
        replace(plan, values=others, names={"file": names} | numbers).write_table(table)
