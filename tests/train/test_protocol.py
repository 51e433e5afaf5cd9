"""A user's branch gets all that a built-in one gets, and the race treats any branch alike."""

import math

import numpy as np
import pytest
from exercises import Waves, X

import branchwork as bw
from branchwork import train
from branchwork.train.clock import Clock
from branchwork.train.optimise import devices
from branchwork.train.prepare.sources import prepare
from branchwork.train.race import Race

pytestmark = pytest.mark.filterwarnings("ignore::branchwork.model.inputs.guards.UnfamiliarInput")


def squares(count, seed=0):
    u = Waves(count, seed, modes=2)(X)
    return bw.Dataset(u, u + u**2 + 0.01 * u**3, X, X)


class Quadratic(bw.Branch):
    name, direct = "quadratic", True

    def start(self, task, brief):
        rows, trunk = task.split.training, train.trunks.pod(task)
        components = task.components.leading(8, 1e-6)

        def products(*inputs):
            x = train.with_ones(components.scores(*inputs))
            return (x[:, :, None] * x[:, None]).reshape(x.shape[0], -1)

        (features,) = train.run(products, [x[rows] for x in task.inputs])
        matrix, offset = train.ridge(
            features, trunk.coefficients(task, rows)[..., 0], task.norms[rows]
        )

        def branch(*inputs):
            return (products(*inputs) @ matrix + offset)[..., None]

        return train.Solved(
            lambda _: train.Surrogate(self.name, branch, trunk, details={"degree": 2})
        )


class Scripted(bw.Branch):
    """The base's fit times a factor for each round. It logs what it is given."""

    def __init__(self, name, *factors, least_work=0.0):
        self.name, self.factors, self.least_work = name, factors, least_work
        self.starts, self.works = [], []

    def start(self, task, brief):
        base, factors = brief.base(), iter(self.factors)
        self.starts.append((task, brief, base))

        def solve(effort):
            self.works.append(effort.work)
            factor = next(factors)
            return train.Surrogate("any", lambda *xs: factor * base.branch(*xs), base.trunk)

        return train.Solved(solve, finished=False)


def test_a_users_branch_gets_budget_bars_file_and_onnx(tmp_path):
    bw.fit(squares(60), branch=Quadratic()).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    found = bw.evaluate(model, squares(200, 1), extrapolate=True)
    assert (model.details["branch"], model.details["degree"]) == ("quadratic", 2)
    assert found.relative_l2 < model.details["validation_errors"]["linear"] / 10
    assert 0.5 < found.relative_l2 / model.budget.total < 2
    assert found.coverage > 0.88
    assert model.export(tmp_path / "m.onnx")["difference"] < 1e-10


def test_a_study_takes_a_users_branch():
    (sweep,) = bw.study(squares(120), methods=Quadratic(), variables="samples", seeds=1).sweeps
    assert sweep.method == "quadratic"
    assert sweep.error[-1] < sweep.error[0] / 10


def test_a_refit_gets_the_same_rounds_and_a_base_that_has_not_seen_its_fold(rounds):
    rounds(1.0, 2.0)
    branch = Scripted("mine", 0.5, 1.0, least_work=5.0)
    model = bw.fit(squares(10), branch=branch)
    (_, first, _), *refits = branch.starts
    assert model.details["branch"] == "mine"
    assert sorted(branch.works) == [2.0] * len(branch.starts) + [5.0] * len(branch.starts)
    assert (first.work, first.raced) == (7.0, None)
    for task, brief, base in refits:
        assert brief.raced
        assert len(base.trunk.modes.T) <= len(task.split.training)
    linear, new = bw.fit(squares(10), branch="linear"), squares(5, 1).inputs / 4
    np.testing.assert_allclose(model.predict(new), linear.predict(new))


def test_the_work_that_a_branch_is_promised_grows_with_the_seconds(stopped_clock):
    branches = [Scripted("mine", *[1.0] * 9) for _ in range(2)]
    for branch, seconds in zip(branches, (30, 300), strict=True):
        bw.fit(squares(300), seconds, branch=branch)
    assert [x.starts[0][1].work for x in branches] == pytest.approx([30, 300], rel=0.06)


@pytest.mark.parametrize("lanes", [1, 3])
def test_hopeless_branches_are_dropped_and_lanes_do_not_change_the_winner(lanes):
    u = Waves(60, modes=2)(X)
    good, bad = Scripted("good", 0.9, 0.99, 0.999), Scripted("bad", -5, -5, -5)
    race = Race(prepare(bw.Dataset(u, 2 * u), 0), Clock(lanes=lanes), [bad, good])
    assert race.run().name == "good"
    assert race.leader.errors == pytest.approx([0.1, 0.01, 0.001], rel=1e-4)
    assert len(bad.works) == 1


@pytest.mark.parametrize(
    ("many", "decisive", "starts"), [(10, True, 0), (10, False, 1), (1000, True, 1)]
)
def test_on_a_large_task_a_decisive_start_keeps_others_out(monkeypatch, many, decisive, starts):
    monkeypatch.setattr("branchwork.train.race.MANY_POINTS", many)
    monkeypatch.setattr(Quadratic, "direct", False)
    first, second, late = (Scripted(name, 1, 1, 1) for name in ("first", "second", "late"))
    branches = [first, Quadratic() if decisive else second, late]
    Race(prepare(squares(60), 0), Clock(), [], branches).run()
    assert len(late.starts) == starts


def test_time_that_a_late_branch_cannot_use_goes_to_the_leader(monkeypatch):
    u, first, late = Waves(60, modes=2)(X), Scripted("first", 0.9, 0.99), Scripted("late", 1.0)
    monkeypatch.setattr(devices, "now", lambda: 2.5 * len(first.works))
    race = Race(prepare(bw.Dataset(u, 2 * u), 0), Clock(5.0, lanes=1), [first], [late])
    monkeypatch.setattr(late, "floor", 0.0)
    race.run()
    assert (first.works, late.works) == ([2.5, 2.5], [])


def test_jobs_share_their_lanes_time(stopped_clock):
    efforts = Clock(12.0, lanes=2).efforts("", [12.0] * 5)
    assert [x.deadline for x in efforts] == pytest.approx([4, 6, 8, 12, 12])
    assert [x.work for x in efforts] == pytest.approx([4, 6, 4, 6, 4])


def test_a_job_that_fails_stops_the_others():
    clock = Clock(lanes=2)
    efforts, stopped = clock.efforts("", [1, 1]), []
    with pytest.raises(ZeroDivisionError):
        clock.run(lambda k: 1 / 0 if k else stopped.append(efforts[0].cancelled.wait(60)), efforts)
    assert stopped == [True]


@pytest.mark.parametrize(
    ("branch", "message"),
    [
        (Quadratic, r"branch=MyBranch\(\)"),
        (len, "subclass of Branch"),
        (Scripted("linear"), "Rename yours"),
        (Scripted("mine", *[math.nan] * 3), "not finite"),
    ],
)
def test_a_faulty_branch_is_named(branch, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.fit(squares(20), branch=branch)


def test_compare_is_told_the_finalists_in_order_with_their_errors_and_times(stopped_clock):
    told = []
    model = bw.fit(squares(40), seconds=2, compare=told.append)
    (finalists,) = told
    errors = model.details["validation_errors"]
    assert [x[:2] for x in finalists] == [(name, errors[name]) for name in ("kernel", "linear")]
    assert all(0 < x.milliseconds < math.inf for x in finalists)
