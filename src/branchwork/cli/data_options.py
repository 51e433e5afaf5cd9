"""The options that choose a data set from a file, shared by the commands that read one."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from branchwork.model.deeponet import DeepONet

ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False, "?": None}


def _text(metavar: str, description: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=description)


Split = Annotated[str | None, _text("NAME", "train, test or val, in a file that holds several.")]


@dataclass(frozen=True)
class DataOptions:
    """These options choose arrays and samples. A command gets them by a parameter of this type."""

    inputs: Annotated[
        str | None, _text("NAMES", "The input arrays or columns, with commas between.")
    ] = None
    outputs: Annotated[
        str | None, _text("NAMES|FILE", "The output arrays or columns, or their file.")
    ] = None
    states: Annotated[
        str | None, _text("NAMES", "The fields that evolve, in a file of trajectories.")
    ] = None
    points: Annotated[
        str | None,
        _text("NAMES|FILE", "The outputs' coordinates: one array, or one for each axis."),
    ] = None
    sensors: Annotated[
        str | None, _text("NAMES|FILE", "The inputs' coordinates; INPUT=NAME for one input.")
    ] = None
    groups: Annotated[
        str | None, _text("NAME|FILE", "The array or column that labels samples of the same run.")
    ] = None
    split: Split = None
    stride: Annotated[
        str | None, _text("K[,K]", "Keep every K-th node of the grids, or one K for each axis.")
    ] = None
    samples: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Use only the first N samples.")
    ] = None

    @property
    def given(self) -> set[str]:
        """Return the names of the options that the user gave."""
        return {name for name, value in dataclasses.asdict(self).items() if value}

    def read(self, path: Path | str, model: "DeepONet | None" = None) -> Any:
        """Read training data, or test data for a `model`, and print what was taken."""
        from branchwork.data.io.reading import read, read_for_model

        options = self._keywords()
        options["default_split"] = "train" if model is None else "test"
        if model and model.stepping:
            data = _runs_for(model, path, self, options["stride"])
        elif model is None or self.inputs or self.outputs:
            data = read(path, self.inputs, self.outputs, **options)
        else:
            names = [*model.inputs], [*model.outputs]
            data = read_for_model(path, *names, model.legend, model.domain.dimension, **options)
        if self.samples and self.samples < len(data):
            data = data[: self.samples]
            data.description = data.description | {"samples": f"the first {self.samples:,}"}
        lines = [f"  {name:<16}  {text}" for name, text in data.description.items()]
        typer.echo("\n".join([f"Read {path}", *lines]), err=True)
        return data

    def _keywords(self) -> dict[str, Any]:
        try:
            stride = [int(step) for step in (self.stride or "1").split(",")]
        except ValueError:
            remedy = "give whole numbers, as in 4 or 2,8."
            raise typer.BadParameter(remedy, param_hint="--stride") from None
        names = "states", "points", "sensors", "groups", "split"
        return {name: getattr(self, name) for name in names} | {"stride": stride}


@dataclass(frozen=True)
class TrainingDataOptions(DataOptions):
    """These options also state the outputs' structure, in place of the fit's guesses."""

    periodic: Annotated[
        str | None,
        _text("yes|no|?[,..]", "Whether each axis of the outputs wraps round, as in yes,no."),
    ] = None
    time_axis: Annotated[
        str | None, _text("K|none", "The axis along which the outputs evolve, counted from 0.")
    ] = None
    boundaries: Annotated[
        str | None,
        _text("KIND[,..]", "The condition on each axis: dirichlet, neumann, LOW/HIGH or ?."),
    ] = None

    def _keywords(self) -> dict[str, Any]:
        periodic = [ANSWERS.get(word, word) for word in _words(self.periodic)]
        if any(isinstance(answer, str) for answer in periodic):
            raise typer.BadParameter("give yes, no or ? for each axis.", param_hint="--periodic")
        ends = ([None if x == "?" else x for x in _words(w, "/")] for w in _words(self.boundaries))
        boundaries = [pair[0] if len(pair) == 1 else pair for pair in ends]
        time = (self.time_axis or "").lower()
        keywords = super()._keywords()
        keywords["time_axis"] = int(time) if time.removeprefix("-").isdecimal() else time or None
        for name, axes in ("periodic", periodic), ("boundaries", boundaries):
            for_all = len(axes) == 1 and not isinstance(axes[0], list)
            keywords[name] = axes[0] if for_all else axes or None
        return keywords


NO_OPTIONS = TrainingDataOptions()


def _runs_for(model: Any, path: Path | str, choice: DataOptions, stride: list[int]) -> Any:
    """Read the states and inputs of a model of trajectories, by its names or by those given."""
    from branchwork.data.io.trajectory_reading import Wanted, read_trajectories
    from branchwork.model.histories import as_fitted

    layout, rank = model.stepping.layout, min(len(model.grid + x) for x in model.outputs.values())
    own = layout.states, layout.driven + layout.fixed, ()
    given = choice.states, choice.inputs, choice.points
    names = [text.split(",") if text else x for text, x in zip(given, own, strict=True)]
    data = read_trajectories(path, Wanted(names[0], names[1], names[2], rank=rank), stride)
    return as_fitted(model, data)


def _words(text: str | None, separator: str = ",") -> list[str]:
    return [word.strip().lower() for word in text.split(separator)] if text else []
