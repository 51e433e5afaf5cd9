"""The kernel branch finds logarithms, smoothness and linear inputs among a few parameters."""

import numpy as np
import pytest
from exercises import Waves, X

import branchwork as bw
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.jax_graph import evaluate
from branchwork.train.branches import kernel
from branchwork.train.branches.covariance import PROFILES, Columns, Covariance
from branchwork.train.candidate import Effort
from branchwork.train.prepare.split import Split
from branchwork.train.prepare.task import Task


def solved(inputs, outputs, count):
    """The fit to the first samples, and its error on the rest."""
    rows = np.arange(len(outputs))
    task = Task(bw.Dataset(inputs, outputs, X), Split(rows[:count], rows[count:], [], rows), 0)
    model = kernel.solve(task, Effort())
    return model, model.error(task, rows[count:])


def boundary_layer(diffusivity, speed, source):
    """−D u″ + v u′ = q, with u = 0 at both ends."""
    peclet = speed / diffusivity
    return source / speed * (X - np.expm1(peclet * X) / np.expm1(peclet))


@pytest.mark.parametrize("profile", PROFILES)
def test_the_gradient_is_that_of_differences(profile):
    random = np.random.default_rng(0)
    known = np.c_[np.exp(random.normal(size=(25, 2))), random.normal(size=(25, 4))]
    columns = Columns(known, np.array([0, 1, 2, 3, 3, 3]), wide=2, parameters=3)
    blocks = [np.arange(20).reshape(10, 2), np.arange(20, 25)[:, None]]
    tuning = kernel._Tuning(columns, random.normal(size=(25, 3)), np.ones(25), blocks)

    def objective(x):
        return tuning.objective(Covariance(columns, profile, x[1:]), np.exp(3 * x[0]))

    x = np.r_[-2, 0.4 * random.normal(size=len(columns.units))]
    steps = 1e-5 * np.eye(len(x))
    differences = [(objective(x + step)[0] - objective(x - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(objective(x)[1], differences, atol=1e-5)


def test_parameters_that_span_decades_take_logarithms_and_keep_single_precision():
    p = np.exp(np.random.default_rng(0).uniform([-3, -1, 0], [0, 1, 2], (140, 3)))
    model, error = solved(p, boundary_layer(*p.T[..., None]), 40)
    assert error < 5e-3  # On the parameters themselves, a kernel leaves 0.2.
    graph = eager.for_one(model.branch, [(3, 1)])
    (exact,) = eager.run(model.branch, [p[-1:, :, None]])
    (single,) = evaluate(graph, [p[-1, :, None].astype(np.float32)])
    assert np.linalg.norm(single - exact[0]) < 2e-3 * np.linalg.norm(exact)
    assert np.isfinite(eager.run(model.branch, [np.array([[[0.0], [-1], [1e6]]])])[0]).all()


def test_a_function_that_enters_linearly_multiplies_the_kernel():
    load, rate = Waves(160, modes=2, period=2.7), np.random.default_rng(1).uniform(1, 9, 160)
    outputs = load.integral(X) * np.cos(rate[:, None] * X)
    assert solved({"load": load(X), "rate": rate, "fixed": np.ones(160)}, outputs, 80)[1] < 1e-2


def test_a_kink_gets_a_rough_profile():
    p = np.random.default_rng(0).uniform(-1, 1, (160, 2))
    model, error = solved(p, np.maximum(p[:, :1] * X, 0.3 * p[:, 1:]) + 1, 60)
    assert model.details["kernel"].startswith("Matérn")
    assert error < 1e-2
