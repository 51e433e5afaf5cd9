"""The picture of a model's median and worst sample."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from branchwork.data.dataset import Dataset
from branchwork.data.units import labelled
from branchwork.errors import BranchworkError
from branchwork.model.parts import ModelParts
from branchwork.model.scoring import comparison
from branchwork.model.scoring.evaluation import Evaluation
from branchwork.model.trust import bars
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.runtime import files

MOST_CHANNELS = 4


def check_format(path: Path) -> None:
    """Refuse a file name whose suffix is not that of a picture."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise BranchworkError(f"Cannot draw {path}. End the name in .png, .pdf or .svg.")


@rc_context({"text.parse_math": False, "text.usetex": False})  # Names and units are users' text.
def draw_samples(
    path: files.PathLike, model: ModelParts, data: Dataset, result: Evaluation, extrapolate: bool
) -> None:
    """Draw the data, the prediction and the error, in one row for each sample and channel."""
    channels, dimension = channel_labels(model)[:MOST_CHANNELS], model.domain.dimension
    coordinates = coordinate_labels(model)
    figure = Figure((12, 6 * len(channels)), layout="constrained")
    rows = iter(figure.subfigures(2 * len(channels), squeeze=False)[:, 0])
    for label, sample in ("Median", result.median_sample), ("Worst", result.worst_sample):
        ((found, truth),) = comparison.compared(model, data[sample : sample + 1], extrapolate)
        points = model.points if found.points is None else found.points
        points = points.reshape(-1, dimension)
        half = None
        if bars.available(model, result.asked):
            half = bars.half_width(model, found, result.asked, False)
        for k, channel in enumerate(channels):
            row, pair = next(rows), (truth[0, :, k], found.values[0, :, k])
            error = f"relative L2 error {result.errors[result.samples == sample][0]:.2e}"
            row.suptitle(f"{label}: sample {sample}, {error} ({channel})")
            band = "bound" if model.built else f"{100 * result.asked:g} % error bars"
            width = None if half is None else half[0, :, k]
            draw_row(row, points, *pair, width, band, quantity=channel, coordinates=coordinates)
    save(figure, path)


def coordinate_labels(model: ModelParts) -> list[str]:
    """Return the name and unit of each coordinate."""
    dimension = model.domain.dimension
    names, units = model.legend.axis_names(dimension), model.legend.axis_units(dimension)
    return [labelled(name or f"coordinate {k}", units[k]) for k, name in enumerate(names)]


def channel_labels(model: ModelParts) -> list[str]:
    """Return the name and unit of each real number that the model gives at a point."""
    found = []
    for name, shape in model.outputs.items():
        parts = ["Re ", "Im "] if name in model.legend.complex_outputs else [""]
        count = math.prod(shape) // len(parts)
        components = [f"{name}[{k}]" for k in range(count)] if count > 1 else [name]
        found += [labelled(p + x, model.units.get(name, "")) for x in components for p in parts]
    return found


def save(figure: Figure, path: files.PathLike) -> None:
    """Write a figure, which replaces an older file only once it is whole."""
    with files.atomic(path) as draft:
        figure.savefig(draft, dpi=110)


def draw_row(
    row: Any,
    points: Array,
    true: Array,
    ours: Array,
    half: Array | None = None,
    band: str = "",
    truth: str = "data",
    quantity: str = "",
    coordinates: Sequence[str] = (),
) -> None:
    """Draw one sample at (q, d) points: as curves in 1D, with a band of ± `half`, else as maps.

    `quantity` labels the values, and `coordinates` the axes.
    """
    coordinates = coordinates or [f"coordinate {k}" for k in range(points.shape[1])]
    if points.shape[1] > 1:
        return _maps(row, points, true, ours, truth, quantity, coordinates)
    order = np.argsort(points[:, 0])
    x, true, ours = points[order, 0], true[order], ours[order]
    left, right = row.subplots(1, 2, subplot_kw={"xlabel": coordinates[0], "ylabel": quantity})
    left.plot(x, true, color="0.7", linewidth=4, label=truth)
    left.plot(x, ours, label="prediction")
    right.plot(x, ours - true, color="C3", label=f"prediction − {truth}")
    if half is not None:
        right.fill_between(x, -half[order], half[order], alpha=0.2, label=band)
    left.legend()
    right.legend()


def _maps(
    row: Any,
    points: Array,
    true: Array,
    ours: Array,
    truth: str,
    quantity: str,
    coordinates: Sequence[str],
) -> None:
    """Beyond two dimensions, a grid is cut through the largest error."""
    axes, error = grids.axes_of(points), ours - true
    kept = np.ones(len(points), bool)
    if axes and len(axes) > 2:
        cut = points[np.nanargmax(np.abs(error)), 2:]
        kept = (points[:, 2:] == cut).all(axis=1)
        others = (f"{name} = {x:.3g}" for name, x in zip(coordinates[2:], cut, strict=True))
        row.supxlabel(f"Cut at {', '.join(others)}", size=10)
    shared = {"vmin": np.nanmin([true, ours]), "vmax": np.nanmax([true, ours])}
    signed = {"vmin": -np.nanmax(abs(error)), "vmax": np.nanmax(abs(error)), "cmap": "RdBu_r"}
    panels = (truth, true, shared), ("prediction", ours, shared), ("difference", error, signed)
    labels = {"xlabel": coordinates[0], "ylabel": coordinates[1]}
    for frame, (title, values, colours) in zip(row.subplots(1, 3), panels, strict=True):
        if axes:
            image = values[kept].reshape(len(axes[0]), len(axes[1])).T
            drawn = frame.pcolormesh(*axes[:2], image, rasterized=True, **colours)
        else:
            drawn = frame.scatter(*points.T[:2], c=values, s=12, **colours)
        frame.set(title=title, **labels)
        row.colorbar(drawn, label=quantity)
