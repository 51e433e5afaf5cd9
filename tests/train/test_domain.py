"""The domain that branches work on, and what is guessed or stated about it."""

from dataclasses import replace

import numpy as np
import pytest
from exercises import RING, Waves, X

import branchwork as bw
from branchwork.circuits.backends import eager
from branchwork.numerics.axes import Line
from branchwork.numerics.modes import RIGID
from branchwork.train.branches.coding import FieldCoding
from branchwork.train.branches.latent import LatentGrid
from branchwork.train.domain import GridDomain
from branchwork.train.prepare.geometry import described
from branchwork.train.prepare.split import split
from branchwork.train.prepare.task import Task

# A channel that wraps round after 2, between a fixed wall at y = 0 and a free one at y = 3.
LINES = Line(2 * np.arange(48) / 48, 0, 2, True), Line(3 * np.linspace(0, 1, 61) ** 1.2, 0, 3)
CHANNEL = GridDomain(LINES, (0, 1), np.zeros(2), ((0, 0), (RIGID, 0)))
U, T = Waves(80), np.linspace(0, 1, 11)


def task_of(*data, **options):
    data = bw.Dataset(*data, **options)
    return Task(data, split(data, 0), 0)


def applied(function, field):
    return eager.run(function, [field[None]])[0][0]


def test_weights_integrate_over_the_domain_and_its_boundary_parts():
    x, y = CHANNEL.nodes.T
    field = np.cos(np.pi * x) ** 2 * (1 + y)
    assert CHANNEL.weights @ field == pytest.approx(7.5)
    parts = CHANNEL.boundaries
    found = {name: part.weights @ field for name, part in parts.items()}
    assert found == pytest.approx({"axis 1 low": 1, "axis 1 high": 4})
    np.testing.assert_allclose(parts["axis 1 high"].distance, 3 - y)
    assert [part.robin for part in parts.values()] == [RIGID, 0]


@pytest.mark.parametrize(
    "nodes", [np.linspace(0, 1, 9), np.arange(8) / 8, np.arange(1, 16, 2) / 16]
)
@pytest.mark.parametrize("periodic", [False, True])
def test_weights_sum_to_the_length_wherever_the_outer_nodes_lie(nodes, periodic):
    line = Line(nodes, 0, 1, periodic)
    assert GridDomain((line,), (0,), np.zeros(1)).weights.sum() == pytest.approx(1)


def test_slopes_are_derivatives_in_the_units_of_the_coordinates():
    x, y = CHANNEL.nodes.T
    found = applied(lambda u: CHANNEL.slopes(u)[0], np.sin(np.pi * x) * y)
    np.testing.assert_allclose(found, np.pi * np.cos(np.pi * x) * y, atol=0.03)
    found = applied(lambda u: CHANNEL.slopes(u)[1], np.sin(np.pi * x) * y)
    np.testing.assert_allclose(found, np.sin(np.pi * x), atol=1e-12)


def test_modes_and_their_eigenvalues_solve_poissons_equation():
    (x, y), modes = CHANNEL.nodes.T, CHANNEL.modes(9)
    u, rate = np.sin(2 * np.pi * x) * np.sin(np.pi * y / 2), 4.25 * np.pi**2
    found = applied(lambda f: modes.synthesise(modes.analyse(f) / modes.eigenvalues), rate * u)
    np.testing.assert_allclose(found, u, atol=2e-3)
    found = applied(lambda f: modes.synthesise(modes.analyse(f), slope=0), u)
    np.testing.assert_allclose(found, np.cos(2 * np.pi * x) * np.sin(np.pi * y / 2), atol=2e-3)


def test_a_coding_gives_back_the_outputs():
    task = task_of(U(RING), U.carried(RING, T))
    coding = FieldCoding.of(task, 1e-6, 64)
    assert coding.domain.periodic == (True,)
    (found,) = eager.run(lambda u: coding.decode(coding.target(u)), [task.gridded])
    np.testing.assert_allclose(found, task.gridded, atol=1e-4)


def test_the_guesses_are_reported():
    found = task_of(U(RING), U.carried(RING, T)).structure()
    assert described(found) == "axis 0 periodic, axis 1 time (guessed)"
    waves = np.sin(np.pi * np.outer([0.5, 1.5], np.linspace(0, 1, 200)))
    a = np.random.default_rng(0).normal(size=(40, 2))
    assert task_of(a, a @ waves).structure()["boundaries"] == [["dirichlet", "neumann"]]


def test_statements_replace_the_guesses():
    data = U(RING), U.carried(RING, T)
    task = task_of(*data, time_axis="none", boundaries=[("neumann", "Dirichlet"), None])
    assert (task.time, task.domain.periodic) == (None, (False, False))
    assert task.domain.robin[0] == (0, pytest.approx(RIGID))
    assert task.structure()["stated"] == ["time_axis", "boundaries"]
    assert task_of(*data, periodic=False, time_axis=0).time == 0


@pytest.mark.parametrize("x", [RING, np.linspace(0, 1, 33), np.random.default_rng(0).random(70)])
def test_a_stated_period_is_found_in_samples_too_rough_to_show_it(x):
    u = Waves(80, modes=15, decay=0)
    task = task_of(u(RING), u(x), x, RING, periodic=[True])
    assert task.domain.periodic == (True,)
    assert task.domain.lines[0].length == pytest.approx(1)


def test_statements_are_saved_sliced_and_fitted(tmp_path):
    data = bw.Dataset(U(RING), U(RING, 1 / U.k), periodic=[False]).stating(boundaries="neumann")
    data.save(tmp_path / "d.npz")
    again = bw.read(tmp_path / "d.npz")[:60]
    assert again.structure == data.structure
    assert bw.fit(again).details["periodic"] == [False]


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"periodic": [True, False]}, "one entry for each axis"),
        ({"periodic": [0]}, "True or False"),
        ({"periodic": "x"}, "True or False"),
        ({"time_axis": 1}, "an axis from 0 to 0"),
        ({"time_axis": False}, "or 'none'"),
        ({"boundaries": "dirichlett"}, "Did you mean 'dirichlet'"),
        ({"periodic": True, "time_axis": -1}, "cannot be time"),
    ],
)
def test_a_bad_statement_names_its_cause(stated, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.Dataset(U(X), U(X), **stated)


@pytest.mark.parametrize("fold", [0, 2])
def test_held_out_samples_do_not_shape_the_estimates_in_training_rows(fold):
    random = np.random.default_rng(0)
    a, u = (np.where(random.random(x.shape) < 0.1, np.nan, x) for x in (U(X), U.blended(X)))
    first = task_of(a, u)
    part = first.split.folds()[fold]
    a, u = a.copy(), u.copy()
    a[part.validation] **= 2
    u[part.validation] **= 2
    second = replace(first, data=bw.Dataset(a, u), fixed_scales=first.scales)
    first, second = first.with_split(part), second.with_split(part)
    np.testing.assert_array_equal(first.values[part.training], second.values[part.training])
    np.testing.assert_array_equal(first.inputs[0][part.training], second.inputs[0][part.training])


@pytest.mark.parametrize(("source", "level"), [(0, True), (0.02, False)])
def test_a_faint_fixed_source_is_not_levelled_away(source, level):
    u = Waves(200)
    outputs = u(RING, 8 / u.k) + 0.05 * u(RING) ** 2 + source * np.sin(2 * np.pi * RING)
    grid = LatentGrid.of(task_of(u(RING), outputs), 1e-4, [])
    assert (np.ptp(grid.mean) == 0) == level
    assert (len(grid.places([0])) == 1) == level


def test_a_fixed_wall_stays_fixed_on_a_coarser_grid():
    x = np.linspace(0, 1, 200)
    task = task_of(U(x), U(x) * np.tanh(40 * x * (1 - x)))
    assert LatentGrid.of(task, 0.1, []).domain.robin == ((RIGID, RIGID),)
