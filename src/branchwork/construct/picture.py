"""The picture of a built model beside the solver."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from branchwork.construct.verification import Comparison
from branchwork.model.budget import Budget
from branchwork.model.scoring import plots


def draw(comparison: Comparison, budget: Budget, path: Path) -> None:
    """Plot the first component for the worst and the median of the inputs that were tried."""
    points, order = comparison.points, np.argsort(comparison.errors)
    figure = Figure((10 if points.shape[1] == 1 else 13, 6), layout="constrained")
    bound = np.full(len(points), budget.total) if budget.norm == "sup" else None
    samples = {"Worst": order[-1], "Median": order[len(order) // 2]}
    places = figure.add_gridspec(2)
    for place, (label, k) in enumerate(samples.items()):
        row = figure.add_subfigure(places[place])
        row.suptitle(
            f"{label} of {len(order)} inputs: error {comparison.errors[k]:.1e}, "
            f"{budget.kind} bound {budget.total:.1e} ({budget.norm} norm)"
        )
        true, ours = (
            x[k].reshape(len(points), -1)[:, 0] for x in (comparison.truth, comparison.predicted)
        )
        plots.draw_row(row, points, true, ours, bound, "bound", "solver")
    plots.save(figure, path)
