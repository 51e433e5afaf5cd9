import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import branchwork as bw
from branchwork.cli import app
from branchwork.data import units
from branchwork.model.scoring import plots


@pytest.mark.parametrize(
    ("source", "target", "name", "expected"),
    [
        ("ft/s", "m/s", "v", [0, 3.048]),
        ("mg/L", "kg m-3", "c", [0, 0.01]),
        ("m²/s", "cm^2/s", "D", [0, 1e5]),
        ("W/(m² K)", "kW/m2/°C", "h", [0, 0.01]),
        ("µm", "mm", "L", [0, 0.01]),
        ("%", "-", "porosity", [0, 0.1]),
        ("rpm", "rad/s", "speed", [0, np.pi / 3]),
        ("°C", "K", "T", [273.15, 283.15]),
        ("degrees_Celsius", "°F", "T", [32, 50]),
        ("°C", "°F", "ΔT", [0, 18]),
        ("℃/min", "K/h", "heating", [0, 600]),
        ("", "m", "L", [0, 10]),
        ("sacks", "sacks", "load", [0, 10]),
    ],
)
def test_conversions(source, target, name, expected):
    assert_allclose(units.convert([0, 10], source, target, name), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("m", "s"),
        ("Hz", "rad/s"),
        ("dBm", "mW"),
        ("ton", "kg"),
        ("psig", "bar"),
        ("10^3 kg", "kg"),
        ("days since 2000-01-01", "days since 2010-01-01"),
        ("m**9**9**9", "m"),
        ("__import__('os')", "m"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_both_names(source, target):
    with pytest.raises(bw.BranchworkError) as error:
        units.convert([1], source, target, "v")
    assert f"{source!r} to {target!r}" in str(error.value)


PIECES = ["m", "km", "s", "°C", "K", "dB", "%", "nan", "_", *"/*^()-. 1239²"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


@settings(max_examples=200, deadline=None)
@given(TEXTS, TEXTS)
def test_any_two_units_convert_there_and_back_or_are_refused(first, second):
    try:
        there = units.convert([2.0], first, second, "v")
    except bw.BranchworkError:
        return
    assert_allclose(units.convert(there, second, first, "v"), [2.0])


def test_two_spellings_of_one_unit_do_not_import_pint():
    code = (
        "import sys; from branchwork.data.units import convert; "
        "assert convert(3, 'm**2/s', 'm2 s-1', 'D') == 3 and 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


X, T = np.linspace(0, 2, 5), np.array([0.0, 30, 60])


def plate(n, seed):
    """Speeds at three gauges, and a temperature in °C that is linear in them, at X and T."""
    v = np.random.default_rng(seed).uniform(1, 2, (n, 3))
    return v, 20 + (v @ [1, 2, 4])[:, None, None] * (1 + X[:, None]) + v[:, :1, None] * T / 60


def wide(path, v, temperature, metric=True):
    """In m/s, m, min and °C; or else in ft/s, cm, h and K, with the time first."""
    if metric:
        titles = [f"v({x} m) [m/s]" for x in range(3)]
        titles += [f"T(x={x} m t={t} min) [°C]" for x in X for t in T]
    else:
        v, temperature = v / 0.3048, temperature + 273.15
        titles = [f"v({100 * x} cm) [ft/s]" for x in range(3)]
        titles += [f"T(t={t / 60} h x={100 * x} cm) [K]" for x in X for t in T]
    rows = np.c_[v, temperature.reshape(len(v), -1)]
    np.savetxt(path, rows, delimiter=",", header=",".join(titles), comments="", encoding="utf-8")
    return path


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("units")
    bw.read(wide(folder / "past.csv", *plate(60, 0)), outputs="T").save(folder / "past.h5")
    bw.fit(bw.read(folder / "past.h5"), branch="linear").save(folder / "model.bw")
    return folder / "model.bw"


def test_units_pass_through_the_data_set_and_the_model_file_to_info(saved):
    text = command("info", saved)
    assert all(part in text for part in ("v [m/s]", "T [°C]", "[0, 2] m × [0, 60] min"))


def test_evaluate_converts_values_and_coordinates(saved, tmp_path):
    other = bw.read(wide(tmp_path / "other.csv", *plate(8, 1), metric=False), outputs="T")
    result = bw.evaluate(bw.load(saved), other)
    assert result.max_abs < 1e-3
    assert "T [°C]" in str(result)
    unlike = bw.Dataset(*plate(8, 1), (X, T), [0, 1, 2], units={"input": "kg"})
    with pytest.raises(bw.BranchworkError, match="'kg' to 'm/s'"):
        bw.evaluate(bw.load(saved), unlike)


def test_predict_converts_readings_sensors_and_points(saved, tmp_path):
    v, temperature = plate(4, 2)
    (tmp_path / "at.csv").write_text("t [h],x [cm]\n0.5,50\n1,200\n0,100")
    readings = wide(tmp_path / "today.csv", v, temperature, metric=False)
    command("predict", saved, readings, "--points", tmp_path / "at.csv", "-o", tmp_path / "T.npy")
    assert_allclose(np.load(tmp_path / "T.npy"), temperature[:, [1, 4, 2], [1, 2, 0]], atol=1e-3)


def test_invert_converts_measurements_and_their_points(saved, tmp_path):
    _, (temperature,) = plate(1, 3)
    found = []
    for header, rows in [
        ("x [m],t [min],T [°C]", lambda x, t, value: (x, t, value)),
        ("t [h],x [cm],T [K]", lambda x, t, value: (t / 60, 100 * x, value + 273.15)),
    ]:
        table = [rows(X[i], T[j], temperature[i, j]) for i, j in np.ndindex(5, 3)]
        path = tmp_path / "measured.csv"
        np.savetxt(path, table, delimiter=",", header=header, comments="", encoding="utf-8")
        command("invert", saved, path, "--noise", 0.01, "-o", tmp_path / "v.npz")
        found.append(np.load(tmp_path / "v.npz")["mean"])
    assert_allclose(*found, atol=1e-4)


def test_a_plot_shows_units_as_plain_text(saved, tmp_path):
    model, unit = bw.load(saved), r"$\bad{<b>$"
    model = replace(model, legend=replace(model.legend, units=model.units | {"T": unit}))
    data = bw.Dataset(*plate(3, 4), (X, T), [0, 1, 2])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plots.draw_samples(tmp_path / "plot.svg", model, data, bw.evaluate(model, data), False)
    texts = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {"x [m]", "t [min]", f"T [{unit}]"} <= texts
