import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import branchwork as bw
from branchwork.data import units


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
