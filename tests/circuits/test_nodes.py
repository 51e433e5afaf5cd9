"""Transforms, mesh nodes and free sizes, in every backend against NumPy and SciPy."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from onnx_runs import in_onnx
from scipy import fft, special
from scipy.sparse import linalg

from branchwork import BranchworkError
from branchwork.circuits import direct, storage
from branchwork.circuits import recording as rec
from branchwork.circuits.backends import onnx_graph
from branchwork.circuits.backends.interpreter import Interpreter
from branchwork.circuits.backends.jax_graph import compiled, evaluate
from branchwork.circuits.backends.onnx_arrays import Arrays, Tensor
from branchwork.circuits.backends.pruning import rows_only, without_table
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import wire
from branchwork.circuits.ops import kept_solvers
from branchwork.numerics import sparse_solvers

RNG = np.random.default_rng(0)


def reopened(graph):
    encoder = storage.Encoder(lambda array: array.tolist())
    encoder.place(graph)
    return storage.decode(json.loads(json.dumps(encoder.table)), np.array)[-1]


def check(function, truth, *inputs):
    """Both functions take one sample and return a list of arrays."""
    graph = reopened(rec.trace(function, *(x.shape[1:] for x in inputs)))
    samples = list(zip(*inputs, strict=True))
    expected = list(zip(*(truth(*one) for one in samples), strict=True))
    for found in (
        zip(*(direct.values(graph, one) for one in samples), strict=True),
        Interpreter(graph)(inputs),
        compiled(graph, False)(list(inputs), []),
        in_onnx(graph, inputs),
    ):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.array(ours), theirs, rtol=0, atol=1e-11, strict=True)


@pytest.mark.parametrize("axes", [(2,), (0,), (0, 1, 2), (2, 0)])
def test_fft_and_its_inverse(axes):
    def ours(x):
        spectrum = rec.rfft(x, axes)
        return spectrum, rec.irfft(spectrum, x.shape[axes[-1]], axes)

    def truth(x):
        spectrum = fft.rfftn(x, axes=axes)
        return np.stack([spectrum.real, spectrum.imag], -1), x

    check(ours, truth, RNG.normal(size=(2, 5, 3, 6)))


@pytest.mark.parametrize("dense", [0, 128])
def test_sine_and_cosine_transforms(monkeypatch, dense):
    monkeypatch.setattr(rec, "DENSE_TRANSFORM", dense)
    kinds = 1, 2, 3, 4
    check(
        lambda x: [f(x, (0, 1), kind) for f in (rec.dct, rec.dst) for kind in kinds],
        lambda x: [f(x, kind, norm="ortho") for f in (fft.dctn, fft.dstn) for kind in kinds],
        RNG.normal(size=(2, 5, 6)),
    )


def test_activations_and_their_slopes_at_zero():
    def ours(x):
        return rec.sin(x), rec.sigmoid(x), rec.softplus(x)

    x = np.array([[-900, -3, 0, 1e-3, 40, 900]])
    check(ours, lambda x: (np.sin(x), special.expit(x), -special.log_expit(-x)), x)
    slopes = jax.jacrev(lambda x: evaluate(rec.trace(ours, ()), [x]))(0.0)
    np.testing.assert_allclose(slopes, [1, 0.25, 0.5], rtol=1e-6)


def test_gather_and_segment_sum_with_indices_that_vary_by_sample():
    def ours(x, index):
        picked = rec.gather(x, index)
        return picked, rec.gather(x, index, 1), rec.segment_sum(picked, index, 4)

    def truth(x, index):
        picked = x.take(index, 0, mode="clip")
        sums = np.array([picked[index == k].sum(0) for k in range(4)])
        return picked, x.take(index, 1, mode="clip"), sums

    check(ours, truth, RNG.normal(size=(3, 5, 4, 2)), RNG.integers(-1, 6, (3, 7, 2)))


# A matrix of order 5 that is not symmetric, with repeated entries and two that are out of range.
ROWS = np.r_[np.arange(5), RNG.integers(0, 5, 13), -1, 2]
COLUMNS = np.r_[np.arange(5), RNG.integers(0, 5, 13), 1, 5]
VALUES = RNG.normal(size=(3, 20)) + 6 * (np.arange(20) < 5)
SIDES = RNG.normal(size=(3, 5, 2))
SOLVE = rec.trace(lambda values, side: rec.solve(values, ROWS, COLUMNS, side), [20], [5, 2])


def dense(values, rows=ROWS, columns=COLUMNS):
    return (np.eye(5)[rows[:18]].T * values[:18]) @ np.eye(5)[columns[:18]]


def test_solve_with_any_arguments_varying():
    def ours(values, rows, columns, side):
        return (
            rec.solve(values, rows, columns, side),
            rec.solve(VALUES[0], ROWS, COLUMNS, side),
            rec.solve(values, ROWS, COLUMNS, SIDES[0, :, 0]),
        )

    def truth(values, rows, columns, side):
        return (
            np.linalg.solve(dense(values, rows, columns), side),
            np.linalg.solve(dense(VALUES[0]), side),
            np.linalg.solve(dense(values), SIDES[0, :, 0]),
        )

    rows, columns = np.array([[ROWS, COLUMNS, ROWS], [COLUMNS, ROWS, COLUMNS]])
    check(ours, truth, VALUES, rows, columns, SIDES)


@pytest.mark.parametrize(("derivative", "x64"), [(jax.jacrev, True), (jax.jacfwd, False)])
def test_derivatives_of_a_solve_factorise_each_matrix_once(monkeypatch, derivative, x64):
    calls, solver_of = [], sparse_solvers.solver_of
    monkeypatch.setattr(sparse_solvers, "solver_of", lambda *a: calls.append(1) or solver_of(*a))
    values = VALUES + 0.1 * x64
    with jax.enable_x64(x64), jax.default_matmul_precision("highest"):  # for the truth on a GPU
        ours, theirs = (
            jax.tree.map(np.asarray, jax.jit(jax.vmap(derivative(f, (0, 1))))(values, SIDES))
            for f in (
                lambda a, b: evaluate(SOLVE, [a, b])[0],
                lambda a, b: jax.numpy.linalg.solve(dense(a), b),
            )
        )
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-12 if x64 else 1e-5, strict=True)
    assert len(calls) == len(values)


def test_factors_are_dropped_on_the_thread_that_made_them(monkeypatch):
    """Otherwise SciPy keeps their memory for ever."""
    same = []

    class Watched:
        def __init__(self, factors):
            self.nnz, self.solve, self.thread = factors.nnz, factors.solve, threading.get_ident()

        def __del__(self):
            same.append(self.thread == threading.get_ident())

    monkeypatch.setattr(linalg, "splu", lambda *a, f=linalg.splu, **k: Watched(f(*a, **k)))
    monkeypatch.setattr(sparse_solvers, "PLANAR_BAND", 0)
    monkeypatch.setattr(kept_solvers, "KEPT_ENTRIES", 0)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for k, caller in enumerate([first, second] * 10, 2):
            caller.submit(direct.values, SOLVE, [k * VALUES[0], SIDES[0]]).result()
    assert same
    assert all(same)


ON_ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.jax_graph import evaluate
k = np.arange(10**5)
graph = rec.trace(lambda a: rec.solve(a, k, k, a * a).sum(), k.shape)
assert np.allclose(jax.jit(jax.grad(lambda a: evaluate(graph, [a])[0]))(k + 1.0), 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets the process's cores")
def test_a_large_solve_does_not_hang_on_one_core():
    assert subprocess.run([sys.executable, "-c", ON_ONE_CORE], timeout=120).returncode == 0


def test_a_singular_matrix_gives_nan_for_its_sample_alone():
    (found,) = Runner(SOLVE)([VALUES * [[1], [0], [np.nan]], SIDES])
    assert np.isnan(found).all(axis=(1, 2)).tolist() == [False, True, True]


def poisson(x, cells):
    """Linear elements for −u″ = 1 with u = 0 at both ends, which are exact at the nodes."""
    ends = rec.gather(x, cells)
    lengths, nodes = ends[:, 1] - ends[:, 0], x.shape[0]
    stiffness = (1 / lengths)[:, None, None] * np.array([[1.0, -1], [-1, 1]])
    walls = 1e14 * (2 - rec.segment_sum(0 * ends + 1, cells, nodes))
    stiffness = stiffness + rec.gather(walls, cells)[:, :, None] * np.eye(2)
    rows, columns = (
        rec.broadcast_to(k, stiffness.shape) for k in (cells[..., None], cells[:, None])
    )
    load = rec.segment_sum(lengths[:, None] * [0.5, 0.5], cells, nodes)
    u = rec.solve(stiffness, rows, columns, load)
    (halved,) = rec.loop(lambda s: (s[:, None] / 2).reshape(-1) + 0 * s.mean(), [u], length=2)
    return rec.pad(4 * halved[:, None], 0, 1, axis=1), x.mean()


def test_one_stored_graph_runs_on_meshes_of_any_size():
    graph = reopened(rec.trace(poisson, ["nodes"], ["cells", 2]))
    runner = Runner(graph)
    assert graph.free == ["cells", "nodes"]
    for count in 3, 40:
        x = np.sort(np.c_[[0, 0], RNG.uniform(size=(2, count - 2)), [1, 1]])
        cells = np.arange(count - 1)[:, None] + [0, 1]
        with jax.enable_x64(True):
            in_jax = jax.jit(jax.vmap(lambda x, k=cells: evaluate(graph, [x, k])))(x)
        one = [y[None] for y in direct.values(graph, [x[0], cells])]
        for u, mean in runner([x], [cells]), runner([x, np.array([cells] * 2)]), in_jax, one:
            np.testing.assert_allclose(np.array(u)[..., 0], (x * (1 - x) / 2)[: len(u)], atol=1e-9)
            np.testing.assert_allclose(mean, x.mean(1)[: len(u)])
    with pytest.raises(BranchworkError, match="takes the shapes"):
        runner([x], [cells.T])


def test_free_sizes_are_fixed_by_the_inputs_in_onnx():
    graph, x = rec.trace(lambda x: x - x.mean(0), ["nodes", 2]), RNG.normal(size=(2, 7, 2))
    np.testing.assert_allclose(in_onnx(graph, [x])[0], x - x.mean(1, keepdims=True))
    with pytest.raises(BranchworkError, match="follow the mesh"):
        onnx_graph.write(xp := Arrays(), graph, [Tensor(xp, "x", ("nodes", 2), True)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[1:],
        lambda x, y: x[0],
        lambda x, y: x + y,
        lambda x, y: x.reshape(-1),
        lambda x, y: rec.concatenate([x, x]),
        lambda x, y: rec.rfft(x, [0]),
        lambda x, y: rec.loop(lambda s, row: s + row, [np.ones(2)], [x]),
    ],
)
def test_what_would_hold_at_one_size_only_is_refused_when_recorded(function):
    with pytest.raises(ValueError, match="nodes"):
        rec.trace(function, ["nodes", 2], ["cells", 2])


def test_rows_of_a_transform_are_pruned():
    graph, x = rec.trace(lambda x: rec.irfft(rec.rfft(x), 6), [40, 6]), RNG.normal(size=(2, 40, 6))
    pruned = rows_only(graph, 2)
    assert pruned.work < graph.work / 10
    np.testing.assert_allclose(compiled(pruned, False)([x], [np.array([9, 1])])[0], x[:, [9, 1]])


def test_a_table_is_split_off_whatever_the_letters():
    table = RNG.normal(size=(6, 3))

    def split(spec):
        return without_table(rec.trace(lambda w, k: rec.einsum(spec, w, wire(table)[k]), [3], [3]))

    assert split("a,ab->b")[1] is table
    assert split("a,ba->b") is None
