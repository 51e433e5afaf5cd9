"""The folder of a study: its files, its kept points, and running them elsewhere."""

import csv
import json
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import branchwork as bw
from branchwork.problems.loading import as_problem, named
from branchwork.studies.constructions.networks import BuiltMeasurement
from branchwork.studies.output.results import Study

QUICK = {"methods": "paper", "variables": "size"}
HOSTILE = '=1+<img src=x onerror="a">$\\frac$'


@pytest.fixture
def measured(monkeypatch):
    """The tasks that are measured. The third is interrupted if the list starts with None."""
    tasks, measure = [], BuiltMeasurement.measure
    monkeypatch.setattr(Study, "save", lambda *_: None)

    def recorded(task):
        if len(tasks) == 3 and tasks[0] is None:
            raise KeyboardInterrupt
        tasks.append(task)
        return measure(task)

    monkeypatch.setattr(BuiltMeasurement, "measure", recorded)
    return tasks


def test_the_command_writes_every_file_and_names_stay_text(cli, tmp_path):
    (tmp_path / f"{HOSTILE}.toml").write_bytes(named()["drift-1d"].read_bytes())
    printed = cli(
        "study", f"{HOSTILE}.toml", "-o", "a/b", "--method", "paper", "--variable", "m", "--json"
    )
    folder, (sweep,) = tmp_path / "a/b", printed["sweeps"]
    assert printed == json.loads((folder / "results.json").read_text())
    assert [sweep[k] for k in ("problem", "method", "variable", "claimed")] == [
        HOSTILE,
        "paper",
        "m",
        1,
    ]
    assert sweep["observed"] == pytest.approx(1, abs=0.1)
    assert len({len(sweep[k]) for k in ("x", "error", "size", "width", "depth", "points")}) == 1

    with (folder / "results.csv").open(encoding="utf-8") as stream:
        rows = [row for row in csv.DictReader(stream) if row["quantity"] == "error"]
    assert [float(row["error"]) for row in rows] == sweep["error"]
    assert {row["problem"] for row in rows} == {f"'{HOSTILE}"}

    page = (folder / "report.html").read_text("utf-8")
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    starts = {(folder / name).read_bytes()[:4] for name in printed["figures"]}
    assert (len(printed["figures"]), starts) == (6, {b"\x89PNG", b"%PDF"})


def test_an_interrupted_study_goes_on_and_other_settings_start_afresh(tmp_path, measured):
    measured.append(None)
    with pytest.raises(KeyboardInterrupt):
        bw.study("drift-1d", tmp_path, **QUICK)
    measured.clear()
    resumed = bw.study("drift-1d", tmp_path, **QUICK)
    assert len(measured) == len(resumed.sweeps[0].x) - 2
    measured.clear()
    assert bw.study("drift-1d", tmp_path, **QUICK) == resumed
    assert not measured
    doubled = bw.study(replace(as_problem("drift-1d"), source=2), tmp_path, **QUICK).sweeps[0]
    assert len(measured) == len(doubled.x)
    assert doubled.error[0] == pytest.approx(2 * resumed.sweeps[0].error[0], rel=0.02)


def test_points_of_python_functions_are_never_taken_for_each_other(tmp_path, measured):
    one, two = (replace(as_problem("drift-1d"), source=lambda x, c=c: c + 0 * x) for c in (1, 2))
    errors = [bw.study(x, tmp_path, **QUICK).sweeps[0].error[0] for x in (one, two)]
    assert errors[1] == pytest.approx(2 * errors[0], rel=0.05)


def test_a_point_that_crashes_does_not_stop_the_others(monkeypatch):
    measure = BuiltMeasurement.measure
    monkeypatch.setattr(
        BuiltMeasurement, "measure", lambda x: 1 / 0 if x.options["m"] == 32 else measure(x)
    )
    (sweep,) = bw.study("drift-1d", **QUICK).sweeps
    assert [point["failed"][:17] for point in sweep.failed] == ["ZeroDivisionError"]
    assert sweep.verdict == "better"


class Pickling(ThreadPoolExecutor):
    """Sends tasks as another process would get them."""

    def submit(self, *call):
        return super().submit(*pickle.loads(pickle.dumps(call)))


def test_an_executor_gives_the_same_results():
    u = np.random.default_rng(0).random((40, 8))
    trained = {"methods": "linear", "variables": "samples", "seeds": 1}
    with Pickling(2) as executor:
        for given, options in ("drift-1d", QUICK), (bw.Dataset(u, u.cumsum(axis=1)), trained):
            assert bw.study(given, executor=executor, **options) == bw.study(given, **options)


def test_a_new_study_replaces_only_its_own_figures_and_shows_in_a_notebook(tmp_path):
    u = np.random.default_rng(0).random((40, 8))
    (tmp_path / "mine.png").write_bytes(b"")
    for name in "old", "new":
        options = {"methods": "linear", "variables": "p", "seeds": 1, "name": name}
        result = bw.study(bw.Dataset(u, u.cumsum(axis=1)), tmp_path, **options)
    assert {x.name for x in tmp_path.glob("*.png")} == {"mine.png", "new-errors.png"}
    assert "data:image/png" in result._repr_html_()
    with pytest.raises(bw.BranchworkError, match="is a file"):
        bw.study("drift-1d", tmp_path / "mine.png")
