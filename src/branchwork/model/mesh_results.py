"""Predictions as mesh files: each run's own file again, with the values and their bars added."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import units
from branchwork.data.formats import meshes
from branchwork.data.formats.meshes import MeshFile
from branchwork.data.io.model_inputs import InputSamples
from branchwork.data.io.runs import Runs
from branchwork.errors import BranchworkError, unknown
from branchwork.model import prediction
from branchwork.model.inputs import guards
from branchwork.model.parts import ModelParts
from branchwork.model.trust import bars
from branchwork.numerics.arrays import Array
from branchwork.runtime import files, progress

Cases = Iterator[tuple[MeshFile, dict[str, Any]]]
"""For each sample, the file that its results are added to, and its inputs."""


@dataclass
class MeshResults:
    """`MeshResults` writes a mesh model's predictions to a folder, or a single one to a file.

    No file appears before all are whole. Afterwards `written` lists the files, `fields` what was
    added to each, and `unfamiliar` those whose inputs or shape were unfamiliar.
    """

    model: ModelParts
    output: Path
    coverage: float | None = None
    simultaneous: bool = False
    extrapolate: bool = False
    written: list[Path] = field(default_factory=list, init=False)
    fields: list[str] = field(default_factory=list, init=False)
    unfamiliar: list[str] = field(default_factory=list, init=False)

    def of_runs(self, source: Path, renamed: dict[str, str]) -> None:
        """Predict for a folder of runs. `renamed` has the field or column of some inputs."""
        for name in renamed.keys() - self.model.inputs.keys():
            raise unknown("input (write INPUT=FIELD)", name, self.model.inputs)
        names = {name: renamed.get(name, name) for name in self.model.inputs}
        runs = Runs.find(source, list(names.values()))

        def reading(file: MeshFile, row: int, name: str) -> Any:
            column = None if names[name] in file.fields else runs.column(names[name])
            stated = column.unit if column else "", self.model.units.get(name, "")
            return units.convert(runs.value(file, row, names[name]), *stated, name)

        cases = ((x, {k: [reading(x, row, k)] for k in names}) for row, x in enumerate(runs))
        paths = [meshes.result_name(files.reading(x)).relative_to(runs.folder) for x in runs.paths]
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
        labels = {re.sub(r"^\.|[^\w.-]", "_", x).removesuffix(".vtu"): 0 for x in readings.labels}
        usable = len({x.casefold() for x in labels if x}) == len(readings)
        names = labels if usable else [f"sample_{k}" for k in range(len(readings))]
        paths, file = [Path(f"{x}.vtu") for x in names], MeshFile.of(self.model.meshing.mesh)
        self._write(((file, inputs) for inputs in readings.batches(1)), paths)

    def _write(self, cases: Cases, names: list[Path]) -> None:
        assert self.model.meshing
        if self.coverage is not None:
            bars.check_available(self.model, self.coverage)
        targets = self._targets(names)
        near = self.output if self.output.is_dir() else self.output.parent
        with tempfile.TemporaryDirectory(dir=near, prefix=".branchwork-") as folder:
            drafts = [Path(folder) / f"{k}{x.suffix}" for k, x in enumerate(targets)]
            for row, (file, inputs) in enumerate(cases):
                progress.report("Predicting", row / len(targets))
                try:
                    added = self._predicted(file, inputs, row, str(names[row]))
                except BranchworkError as error:
                    raise BranchworkError(f"Cannot predict {file.path}. {error}") from None
                file.write(drafts[row], added, self.model.meshing.on_cells)
            for draft, target in zip(drafts, targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                files.publish(draft, target)
        self.written, self.fields = targets, list(added)

    def _targets(self, names: list[Path]) -> list[Path]:
        """Where each result goes, checked before any work is spent on it."""
        output, kind = self.output, meshes.FORMATS.get(self.output.suffix.lower())
        if not output.is_dir() and kind in meshes.WRITERS and len(names) == 1:
            return [files.check_writable(output)]
        if not output.is_dir():
            if output.exists() or output.suffix[1:2].isalpha():
                raise BranchworkError(
                    f"{output} is no folder, and each run gets a mesh file of its own. Name a "
                    "folder, as in -o results/, or for a single run a .vtu file."
                )
            files.check_writable(output)
        targets = [output / name for name in names]
        return [files.check_writable(x) if x.parent.exists() else x for x in targets]

    def _predicted(self, file: MeshFile, inputs: Any, row: int, name: str) -> dict[str, Array]:
        model = self.model
        batch = prediction.gather(model, inputs, first=row, mesh=[file.mesh])
        with progress.listening(None):
            found = prediction.predict(model, batch, None, self.extrapolate, warn=False)
        self.unfamiliar += [name] * bool(
            guards.unfamiliar(model.guarded, batch.values, model.experience)[0]
        )
        kinds = {"": found.values}
        if self.coverage is not None:
            low, high = bars.interval(model, found, self.coverage, self.simultaneous)
            kinds |= {"_low": low, "_high": high}
        added: dict[str, Array] = {}
        for kind, values in kinds.items():
            named = model.as_given(values[0])
            named = named if isinstance(named, dict) else dict.fromkeys(model.outputs, named)
            for output, x in named.items():
                parts = {"_real": x.real, "_imag": x.imag} if np.iscomplexobj(x) else {"": x}
                added |= {output + part + kind: y for part, y in parts.items()}
        return added
