"""The picture of a roll-out: its error against the step, and some frames of the median run."""

from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from branchwork.data.trajectories import Trajectories
from branchwork.model.histories import as_fitted
from branchwork.model.parts import ModelParts
from branchwork.model.rollout import stepping_of
from branchwork.model.scoring import plots
from branchwork.model.scoring.forecasts import RolloutEvaluation, followed
from branchwork.runtime import files

FRAMES, MOST_CHANNELS = 3, 2


@rc_context({"text.parse_math": False, "text.usetex": False})  # Names and units are users' text.
def draw_frames(
    path: files.PathLike, model: ModelParts, data: Trajectories, result: RolloutEvaluation
) -> None:
    """Draw the errors, and then the data, the forecast and their difference at a few steps."""
    stepping, place = stepping_of(model), np.argsort(result.errors)[(len(result.errors) - 1) // 2]
    run, steps = result.samples[place], np.arange(1, len(result.by_step) + 1)
    lasting = steps[np.isfinite(result.by_run[place])]
    shown = np.unique(np.linspace(1, len(lasting), FRAMES * bool(len(lasting))).astype(int))
    channels = plots.channel_labels(model)[:MOST_CHANNELS]
    figure, heights = Figure(layout="constrained"), [3.0]
    rows = figure.add_gridspec(1 + len(shown) * len(channels))
    errors, shares = figure.add_subfigure(rows[0]).subplots(1, 2, subplot_kw={"xlabel": "step"})
    errors.semilogy(steps, result.by_step, label="forecast")
    errors.semilogy(steps, result.persistence, color="0.5", label="persistence")
    errors.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    errors.set_ylabel("mean relative L2 error")
    shares.plot(steps, result.coverage_by_step, label="within the bars")
    shares.axhline(result.asked, color="0.5", label="asked")
    shares.set(ylabel="share of the values", ylim=(0, 1.03))
    for frame in errors, shares:
        if stepping.horizon < len(steps):
            frame.axvline(stepping.horizon, color="0.5", linestyle=":", label="horizon")
        frame.xaxis.set_major_locator(MaxNLocator(integer=True))
        frame.legend()
    widths, band = stepping.half_widths(steps, result.asked), f"{100 * result.asked:g} % error bars"
    mesh, one = model.meshing.mesh if model.meshing else None, as_fitted(model, data[run : run + 1])
    march, frames = followed(model, stepping.layout, stepping.masses, one)
    for step, width, (found, truth) in zip(steps, widths, frames, strict=True):
        half = march.bars(width, result.asked)
        for k, channel in enumerate(channels if step in shown else ()):
            row, error = figure.add_subfigure(rows[len(heights)]), result.by_run[place, step - 1]
            row.suptitle(f"Median: run {run}, step {step}, relative L2 error {error:.2e}")
            values = truth[0, :, k], found[0, :, k], half[0, :, k]
            labels: Any = {"quantity": channel, "coordinates": plots.coordinate_labels(model)}
            heights.append(plots.draw_row(row, model.points, *values, band, mesh=mesh, **labels))
    rows.set_height_ratios(heights)
    figure.set_size_inches(plots.WIDTH, sum(heights))
    plots.save(figure, path)
