"""The solve on a grid is right or NaN, whatever the contrast, in every backend."""

from dataclasses import replace

import numpy as np
import pytest
from onnx_runs import in_onnx
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

import branchwork as bw
from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.jax_graph import compiled
from branchwork.circuits.network import Network

N, TOLERANCE = 31, 1e-4
X = np.arange(1, N + 1) / (N + 1)
SINES = np.sin(np.pi * np.outer(X, X) * (N + 1)) * np.sqrt(2 / (N + 1))
LINE = 2 - 2 * np.cos(np.pi * X)
RADII = np.hypot(X[:, None] - 0.45, X - 0.55)
EXPONENTS = {
    "inclusions": ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(N, N)), 1.5) > 0.1,
    "layers": np.sin(20 * X)[:, None] + 0 * X > 0,
    "bump": np.exp(-((RADII / 0.3) ** 4)),
}


def problem(a, blur):
    """The bands and scales of −∇·(a∇u) = 1 between Dirichlet walls, and u by sparse LU."""
    wide = np.pad(a, 1, "edge")
    others = wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]
    ties, walls = np.array([2 * a * x / (a + x) for x in others]), np.zeros((N, N))
    for tie, end in zip(ties, [0, -1, np.s_[:, 0], np.s_[:, -1]], strict=True):
        walls[end], tie[end] = walls[end] + tie[end], 0
    up, down, left, right = -ties.reshape(4, -1)
    diagonals = (walls + ties.sum(0)).ravel(), up[N:], down[:-N], left[1:], right[:-1]
    matrix = sparse.diags_array(diagonals, offsets=[0, -N, N, -1, 1], format="csc")
    root = np.exp(-ndimage.gaussian_filter(np.log(a), blur) / 2)
    scales = np.array([root, 1 / (LINE[:, None] + LINE), root])
    return np.array([walls, *-ties]), scales, spsolve(matrix, np.ones(N * N)).reshape(N, N)


def solve(steps):
    def function(bands, scales):
        return rec.grid_solve(bands, np.ones((N, N)), scales, [SINES] * 2, TOLERANCE, steps)

    return rec.trace(function, (5, N, N), (3, N, N))


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("kind", EXPONENTS)
@pytest.mark.parametrize("blur", [1, 100])
def test_high_contrast_is_solved_or_gives_nan(kind, blur):
    for contrast in 1e2, 1e3, 1e4, 1e6, 1e8:
        *arguments, truth = problem(contrast ** EXPONENTS[kind], blur)
        (found,) = direct.values(solve(1000), arguments)
        assert error(found, truth) < 20 * TOLERANCE or (contrast > 1e3 and np.isnan(found).all())


def test_every_backend_gives_nan_for_the_samples_whose_steps_run_out():
    cases = [problem(contrast ** EXPONENTS["inclusions"], 1) for contrast in (4.0, 1e3)]
    (*arguments, truths), graph = map(np.array, zip(*cases, strict=True)), solve(20)
    for (found,) in compiled(graph, False)(arguments, []), in_onnx(graph, arguments):
        assert error(found[0], truths[0]) < 2 * TOLERANCE
        assert np.isnan(found[1]).all()


def test_predict_refuses_a_failed_solve_even_when_it_extrapolates():
    inputs = np.random.default_rng(0).uniform(1, 2, (20, 8))
    model = bw.fit(bw.Dataset(inputs, inputs), branch="linear")
    graph, first = model.branch.graph, np.zeros(1, int)

    def divided(a):  # by the first reading, as a system of order 1
        (coefficients,) = rec.call(graph, a)
        return rec.solve(a.reshape(-1)[:1], first, first, coefficients[None])[0]

    model = replace(model, branch=Network(rec.trace(divided, graph.inputs[0].shape)))
    assert np.allclose(model.predict(inputs[0]), inputs[0] / inputs[0, 0], rtol=0.05)
    with pytest.raises(bw.BranchworkError, match=r"sample 1.* could not be solved"):
        model.predict(inputs[:2] * [[1], [0]], extrapolate=True)
