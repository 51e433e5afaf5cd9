"""Bars for whole outputs between the training points, where only the trunk errs."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.numerics import grids

PLACES = np.arange(1, 7)[:, None] * 0.618 % 1
SHAPES = {"kinks": np.abs, "jumps": np.sign}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("gridded", [True, False])
def test_whole_outputs_with_kinks_or_jumps_are_covered(shape, gridded):
    random, axes = np.random.default_rng(0), (np.linspace(0, 1, 20),) * 2
    points = grids.flatten(axes) if gridded else random.random((400, 2))
    new, weights = random.uniform(0.02, 0.98, (1500, 2)), random.normal(size=(400, 6))

    def field(x):
        return weights @ SHAPES[shape](x @ [0.625, 0.375] - PLACES)

    model = bw.fit(bw.Dataset(weights[:300], field(points)[:300], points), branch="linear")
    low, high = model.interval(weights[300:], new, simultaneous=True, extrapolate=True)
    truth = field(new)[300:]
    assert np.mean(((low <= truth) & (truth <= high)).all(axis=1)) >= 0.9
    low, high = model.interval(weights[300:], points, simultaneous=True, extrapolate=True)
    assert (high - low).max() < 1e-4  # At the points themselves the trunk adds nothing.
