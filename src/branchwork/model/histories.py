"""New runs in the terms that a model of trajectories was fitted in."""

import numpy as np

from branchwork.data import units
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError
from branchwork.model.parts import ModelParts

SAME_GRID = 1e-3  # of its extent, as for coordinates that were written with few digits


def as_fitted(model: ModelParts, data: Trajectories) -> Trajectories:
    """Return runs in the model's units and in its mesh's numbering, and refuse another grid.

    A grid may be shifted. One that came without coordinates, in the fit or now, is trusted.
    """
    own = {name.removesuffix("(t)"): unit for name, unit in model.units.items()}
    data = data.on(model.meshing.mesh if model.meshing else None).in_units(own)
    frame, wanted = data.frame(), model.points
    if model.meshing or frame.output.defaulted or frame.points.shape != wanted.shape:
        return data
    stated, fitted = (x.axes(wanted.shape[1]) for x in (frame.legend, model.legend))
    given = units.convert_points(frame.points, stated, fitted, "the runs")
    extent = np.ptp(wanted, axis=0)
    counts = np.array(model.grid)
    defaults = np.isclose(extent, 1) | np.isclose(extent, 1 - 1 / counts)
    moved = np.ptp(given - wanted, axis=0) > SAME_GRID * extent
    if moved.any() and (wanted.min(axis=0).any() or not defaults.all()):
        k = moved.argmax()
        raise BranchworkError(
            f"The runs lie at other points than the model's: coordinate {k} goes from "
            f"{given[0, k]:g} to {given[-1, k]:g}, and the model's from {wanted[0, k]:g} to "
            f"{wanted[-1, k]:g}. Check its unit and its order, or interpolate to `model.points`."
        )
    return data
