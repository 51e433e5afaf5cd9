"""The picture of a model's median and worst sample."""

import itertools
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
from branchwork.model.scoring.maps import Section
from branchwork.model.trust import bars
from branchwork.numerics.arrays import Array
from branchwork.numerics.mesh import Mesh
from branchwork.runtime import files

MOST_CHANNELS = 4
WIDTH, MARGIN, TALLEST = 15, 1.3, 5  # Inches: the figure, what lies beside a map, and a map.
LONG = 0.45  # Maps that are lower than this for their width are set in two lines.


def check_format(path: Path) -> None:
    """Refuse a file name whose suffix is not that of a picture."""
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise BranchworkError(f"Cannot draw {path}. End the name in .png, .pdf or .svg.")


@rc_context({"text.parse_math": False, "text.usetex": False})  # Names and units are users' text.
def draw_samples(
    path: files.PathLike, model: ModelParts, data: Dataset, result: Evaluation, extrapolate: bool
) -> None:
    """Draw the data, the prediction, the error and the bars, for two samples and each channel.

    In 3D they are cut through the largest error: across each axis for a single channel, and else
    across the last.
    """
    channels, dimension = list(enumerate(channel_labels(model))), model.domain.dimension
    # Mesh files give a vector in the plane a third component, which is zero.
    blank = [not x.max_abs and not x.rms_of_mean for x in result.outputs.values()]
    channels = ([x for x in channels if not blank[x[0]]] or channels)[:MOST_CHANNELS]
    coordinates = coordinate_labels(model)
    planes = [[0, 1], [0, 2], [1, 2]] if (dimension, len(channels)) == (3, 1) else [[0, 1]]
    band = "bound" if model.built else f"{100 * result.asked:g} % error bars"
    figure, heights = Figure(layout="constrained"), list[float]()
    rows = figure.add_gridspec(2 * len(channels) * len(planes))
    for label, sample in ("Median", result.median_sample), ("Worst", result.worst_sample):
        one = comparison.on_own_mesh(model, data[sample : sample + 1].loaded())
        ((found, truth),) = comparison.compared(model, one, extrapolate)
        points = (model.points if found.points is None else found.points).reshape(-1, dimension)
        mesh = one.meshes[0] if one.meshes and model.meshing else None
        points = mesh.places(one.output.on_cells) if mesh else points
        arrays = [truth, found.values]
        if bars.available(model, result.asked):
            half = bars.half_width(model, found, result.asked, False)
            arrays.append(np.broadcast_to(half, truth.shape))
        name = one.files[0] if one.files else f"sample {sample}"
        error = f"relative L2 error {result.errors[result.samples == sample][0]:.2e}"
        for (k, channel), plane in itertools.product(channels, planes):
            row = figure.add_subfigure(rows[len(heights)])
            values: Any = [x[0, : len(points), k] for x in arrays]
            labels: Any = {"band": band, "quantity": channel, "coordinates": coordinates}
            heights.append(
                draw_row(row, points, *values, **labels | {"mesh": mesh, "plane": plane})
            )
            row.suptitle(f"{label}: {name}, {error} ({channel})")
    rows.set_height_ratios(heights)
    figure.set_size_inches(WIDTH if dimension > 1 else 12, sum(heights))
    save(figure, path)


def coordinate_labels(model: ModelParts) -> list[str]:
    """Return the name and unit of each coordinate."""
    dimension = model.domain.dimension
    names, units = model.legend.axis_names(dimension), model.legend.axis_units(dimension)
    usual = [f"coordinate {k}" for k in range(dimension)]
    if model.meshing or (model.stepping and dimension <= 3):
        dropped = model.meshing.mesh.dropped if model.meshing else ()
        usual = [x for k, x in enumerate("xyz") if k not in dropped]
    return [labelled(name or usual[k], units[k]) for k, name in enumerate(names)]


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
    mesh: Mesh | None = None,
    plane: Sequence[int] = (0, 1),
) -> float:
    """Draw one sample at (q, d) points: as curves in 1D, with a band of ± `half`, else as maps.

    `quantity` labels the values, and `coordinates` the axes. The points may be the nodes or the
    cells' centres of a `mesh`. Beyond 2D, the maps show the `plane` through the largest error.

    Returns:
        The height that the row needs, in inches.
    """
    coordinates = coordinates or [f"coordinate {k}" for k in range(points.shape[1])]
    if points.shape[1] > 1:
        through = points[np.argmax(np.nan_to_num(abs(ours - true), nan=-1))]
        cut = [f"{x} = {through[k]:.3g}" for k, x in enumerate(coordinates) if k not in plane]
        title = f"{truth} at {', '.join(cut)}" if cut else truth
        panels = {title: true, "prediction": ours, f"prediction − {truth}": ours - true}
        panels |= {} if half is None else {f"± {band}": half}
        section = Section.of(points, mesh, list(plane), through)
        return _maps(row, section, panels, quantity, [coordinates[k] for k in plane])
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
    return 3


def _maps(
    row: Any, section: Section, panels: dict[str, Array], quantity: str, labels: Sequence[str]
) -> float:
    """Draw the data, the prediction, the error and any bars, and return their height."""
    true, ours, error, *_ = map(section.carried, panels.values())
    shared = {"vmin": np.nanmin([true, ours]), "vmax": np.nanmax([true, ours])}
    signed = {"vmin": -np.nanmax(abs(error)), "vmax": np.nanmax(abs(error)), "cmap": "RdBu_r"}
    styles: Any = shared | {"edges": True}, shared, signed, {"vmin": 0, "cmap": "Oranges"}
    aspect = section.aspect or 0.8
    lines = 2 if aspect < LONG else 1
    columns = math.ceil(len(panels) / lines)
    for k, (title, values) in enumerate(panels.items()):
        frame = row.add_subplot(lines, columns, k + 1, title=title, xlabel=labels[0])
        frame.set(ylabel=labels[1] * (k % columns == 0))
        drawn = section.draw(frame, values, **styles[k])
        scale = row.colorbar(drawn, cax=frame.inset_axes([1.03, 0, 0.01 * columns, 1]))
        scale.ax.set_xlabel(quantity * (k < 2), labelpad=21)
        scale.formatter.set_powerlimits((-2, 4))
        scale.ax.yaxis.set_offset_position("left")
    return lines * (min(aspect * (WIDTH / columns - MARGIN), TALLEST) + 0.8) + 0.5
