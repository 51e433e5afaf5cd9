"""Predictions for runs on meshes: each run's file again with values and bars added, or arrays."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import units
from branchwork.data.formats import meshes
from branchwork.data.formats.meshes import MeshFile
from branchwork.data.io import results, writing
from branchwork.data.io.model_inputs import InputSamples, read_on_meshes
from branchwork.data.io.runs import Runs
from branchwork.errors import BranchworkError, unknown
from branchwork.model import prediction
from branchwork.model.inputs import guards
from branchwork.model.parts import ModelParts
from branchwork.model.streaming import title
from branchwork.model.trust import bars
from branchwork.numerics.arrays import Array
from branchwork.runtime import files, progress

Cases = Iterator[tuple[MeshFile, dict[str, Any]]]
"""For each sample, the file that its results are added to, and its inputs."""


@dataclass
class MeshResults:
    """`MeshResults` writes a mesh model's predictions to a folder, or a single one to a file.

    An `output` such as .h5 or .csv gets arrays instead: the values at the `points`, or on the one
    mesh of the model, or else a group for each run.

    No file appears before all are whole. Afterwards `written` lists the files, `fields` what was
    added to each, and `unfamiliar` those whose inputs or shape were unfamiliar.
    """

    model: ModelParts
    output: Path
    coverage: float | None = None
    simultaneous: bool = False
    extrapolate: bool = False
    points: Array | None = None
    samples: int = field(default=0, init=False)
    written: list[Path] = field(default_factory=list, init=False)
    fields: list[str] = field(default_factory=list, init=False)
    unfamiliar: list[str] = field(default_factory=list, init=False)

    def of_runs(self, source: Path, renamed: dict[str, str]) -> None:
        """Predict for a folder of runs. `renamed` has the field or column of some inputs."""
        runs, cases = inputs_in_runs(self.model, source, self._names(renamed))
        self._write(cases, [files.reading(x).relative_to(runs.folder) for x in runs.paths])

    def of_arrays(self, source: Path, renamed: dict[str, str], split: str | None) -> None:
        """Predict for a file of arrays that has each run's mesh, such as HDF5."""
        meshing = self.model.meshing
        assert meshing
        names = self._names(renamed)
        found, entries, labels = read_on_meshes(source, [*names.values()], split)
        paths = _file_names(labels, len(found))

        def reading(row: int, name: str) -> Any:
            entry, on_cells = entries[names[name]], meshing.fields.get(name)
            values = np.asarray(entry.values[row])
            values = values if on_cells is None else values[: len(found[row].places(on_cells))]
            return units.convert(values, entry.unit, self.model.units.get(name, ""), name)

        cases = (
            (MeshFile.of(mesh, f"{path.stem} of {source}"), {k: [reading(row, k)] for k in names})
            for row, (mesh, path) in enumerate(zip(found, paths, strict=True))
        )
        self._write(cases, paths)

    def of_readings(self, readings: InputSamples) -> None:
        """Predict on the one mesh that the model was fitted on. Files are named for the labels."""
        assert self.model.meshing
        for name, sensors in readings.sensors.items():
            if not np.array_equal(sensors, self.model.inputs[name].sensors):  # type: ignore[arg-type]
                raise BranchworkError(
                    f"The input {name!r} lies at other places than the model's. Give a folder of "
                    "mesh files, or write to a file of arrays such as .h5."
                )
        paths = _file_names(readings.labels, len(readings))
        file = MeshFile.of(self.model.meshing.mesh)
        self._write(((file, inputs) for inputs in readings.batches(1)), paths)

    def _names(self, renamed: dict[str, str]) -> dict[str, str]:
        for name in renamed.keys() - self.model.inputs.keys():
            raise unknown("input (write INPUT=FIELD)", name, self.model.inputs)
        return {name: renamed.get(name, name) for name in self.model.inputs}

    def _write(self, cases: Cases, names: list[Path]) -> None:
        assert self.model.meshing
        if self.coverage is not None:
            bars.check_available(self.model, self.coverage)
        if holds_arrays(self.output):
            return self._write_arrays(cases, names)
        self.written = self._targets([meshes.result_name(name) for name in names])
        with all_or_none(self.written) as drafts:
            for draft, (file, found) in zip(drafts, self._predicted(cases, names), strict=True):
                added = mesh_fields(found)
                file.write(draft, added, self.model.meshing.on_cells)
        self.fields = list(added)

    def _write_arrays(self, cases: Cases, names: list[Path]) -> None:
        model, kinds = self.model, ("", "low", "high")[: 3 if self.coverage else 1]
        assert model.meshing
        titles = {(x, kind): title(model, x, kind) for kind in kinds for x in model.outputs}
        self.written, self.fields = [self.output], list(titles.values())
        writing.check_destination(self.output, len(titles))
        points = model.points if self.points is None and not model.meshing.own else self.points
        found = self._predicted(cases, names, points)
        labels = [name.with_suffix("").as_posix() for name in names]
        if points is not None:
            chunks = ({titles[k]: x[None] for k, x in arrays.items()} for _, arrays in found)
            legend = model.legend.for_arrays({text: x for (x, _), text in titles.items()})
            return writing.write_results(self.output, chunks, len(names), points, labels, legend)
        if self.output.suffix.lower() not in (".h5", ".hdf5", ".npz"):
            raise BranchworkError(
                f"Each run has nodes of its own, which {self.output} cannot hold. Give --points, "
                "or write to .h5, .npz or a folder."
            )
        with files.atomic(self.output) as draft, writing.creating(draft) as create:
            for label, (file, arrays) in zip(labels, found, strict=True):
                group = {writing.key(titles[k]): x for k, x in arrays.items()}
                group["points"] = file.mesh.places(model.meshing.on_cells)
                named = {f"{writing.key(label)}/{k}": x for k, x in group.items()}
                writing.fill(create, [named], len(group["points"]))

    def _targets(self, names: list[Path]) -> list[Path]:
        """Where each result goes, checked before any work is spent on it."""
        output, kind = self.output, meshes.FORMATS.get(self.output.suffix.lower())
        if not output.is_dir() and kind in meshes.WRITERS and len(names) == 1:
            return [files.check_writable(output)]
        if len(set(names)) < len(names):
            raise BranchworkError("Two runs differ only in their suffix. Rename one of them.")
        if not output.is_dir():
            if output.exists() or output.suffix[1:2].isalpha():
                raise BranchworkError(
                    f"{output} is no folder, and each run gets a mesh file of its own. Name a "
                    "folder, as in -o results/, or for a single run a .vtu file."
                )
            files.check_writable(output)
        return [output / name for name in names]

    def _predicted(
        self, cases: Cases, names: list[Path], points: Array | None = None
    ) -> Iterator[tuple[MeshFile, dict[tuple[str, str], Array]]]:
        """Yield each run's file, and its values by output and by kind: "", "low" or "high"."""
        model = self.model
        for row, (file, inputs) in enumerate(cases):
            progress.report("Predicting", row / len(names))
            try:
                batch = prediction.gather(model, inputs, first=row, mesh=[file.mesh])
                with progress.listening(None):
                    found = prediction.predict(model, batch, points, self.extrapolate, warn=False)
            except BranchworkError as error:
                raise BranchworkError(f"Cannot predict {file.path}. {error}") from None
            if guards.unfamiliar(model.guarded, batch.values, model.experience)[0]:
                self.unfamiliar.append(str(names[row]))
            kinds, arrays = {"": found.values}, dict[tuple[str, str], Array]()
            if self.coverage is not None:
                low, high = bars.interval(model, found, self.coverage, self.simultaneous)
                kinds |= {"low": low, "high": high}
            for kind, values in kinds.items():
                named = model.as_given(values[0])
                named = named if isinstance(named, dict) else dict.fromkeys(model.outputs, named)
                arrays |= {(output, kind): x for output, x in named.items()}
            self.samples = row + 1
            yield file, arrays


def inputs_in_runs(model: ModelParts, source: Path, names: dict[str, str]) -> tuple[Runs, Cases]:
    """Return a folder's runs, and their inputs from the fields and columns with these `names`."""
    runs, meshing = Runs.find(source, list(names.values())), model.meshing
    found = (x.on(meshing.mesh) if meshing and not meshing.own else x for x in runs)
    return runs, (
        (x, {k: [runs.reading(x, row, own, model.units.get(k, ""))] for k, own in names.items()})
        for row, x in enumerate(found)
    )


@contextlib.contextmanager
def all_or_none(targets: list[Path]) -> Iterator[list[Path]]:
    """Yield a draft for each file. If the block succeeds they replace the files, in new folders."""
    near = next(x for x in targets[0].absolute().parents if x.is_dir())
    for target in targets:
        if target.parent.exists():
            files.check_writable(target)
    with tempfile.TemporaryDirectory(dir=near, prefix=".branchwork-") as folder:
        drafts = [Path(folder) / f"{k}{x.suffix}" for k, x in enumerate(targets)]
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            target.parent.mkdir(parents=True, exist_ok=True)
            files.publish(draft, target)


def holds_arrays(output: Path) -> bool:
    """Return whether an output is named as a file of arrays, and not as a mesh or a folder."""
    suffix = output.suffix.lower()
    return suffix in (*writing.SUFFIXES, *results.SUFFIXES)


def mesh_fields(arrays: dict[tuple[str, str], Array]) -> dict[str, Array]:
    """Name values by output and kind as a mesh file's real fields: `u`, `u_low`, `u_real_low`."""
    fields: dict[str, Array] = {}
    for (output, kind), x in arrays.items():
        parts = {"real": x.real, "imag": x.imag} if np.iscomplexobj(x) else {"": x}
        fields |= {"_".join(filter(None, (output, k, kind))): y for k, y in parts.items()}
    return fields


def _file_names(labels: Sequence[str], count: int) -> list[Path]:
    """A .vtu file for each sample, named for its label if all the labels are of use."""
    safe = [re.sub(r"^\.|[^\w.-]", "_", x).removesuffix(".vtu") for x in labels]
    usable = len({x.casefold() for x in safe if x}) == count
    return [Path(f"{safe[k] if usable else f'sample_{k}'}.vtu") for k in range(count)]
