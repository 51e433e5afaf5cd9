"""Complex fields, categories and uneven points, from a data set through a model and its file."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import branchwork as bw

random = np.random.default_rng(0)
X = np.linspace(0, 1, 17)
MODES = np.cos(np.pi * np.arange(4)[:, None] * X)


def fitted(data, tmp_path):
    """A linear model of the data, after both have been through their files."""
    data.save(tmp_path / "data.h5")
    bw.fit(bw.read(tmp_path / "data.h5"), branch="linear").save(tmp_path / "m.bw")
    return bw.load(tmp_path / "m.bw")


def test_complex_fields_come_back_complex(tmp_path):
    a = (random.normal(size=(80, 4)) + 1j * random.normal(size=(80, 4))) @ MODES
    k = random.normal(size=80) + 1j * random.normal(size=80)
    u = (1 + 2j) * a + k[:, None] * X
    data = bw.Dataset({"a": a, "k": k}, {"u": u, "size": u.real}, X, X)
    assert_array_equal(data.inputs["k"], k)
    assert_array_equal(data[:3].outputs["u"], u[:3])
    model = fitted(data[:70], tmp_path)
    found = model.predict({"a": a[70:], "k": k[70:]})
    assert_allclose(found["u"], u[70:], atol=1e-6)
    assert found["size"].dtype == float
    real = model.predict({"a": a[:2].real, "k": [0.5, 0.25]}, [0.5])["u"]
    assert_allclose(real[:, 0], (1 + 2j) * a[:2, 8].real + [0.25, 0.125], atol=1e-6)
    assert_allclose(model({"a": a[0], "k": k[0]})["u"], u[0], atol=1e-4)
    assert bw.evaluate(model, data[70:]).relative_l2 < 1e-6


def test_categories_are_given_by_name(tmp_path):
    material, load = np.array(["steel", "brass", "oak"] * 20), random.uniform(1, 2, 60)
    offset = {"steel": 1.0, "brass": 5.0, "oak": 2.0}
    u = load[:, None] * X + np.array([offset[name] for name in material])[:, None]
    data = bw.Dataset({"load": load, "material": list(material)}, u, X, units={"load": "kN"})
    assert_array_equal(data[3:5].inputs["material"], ["steel", "brass"])
    model = fitted(data, tmp_path)
    assert model.units == {"load": "kN"}
    assert_allclose(model.predict({"load": 1.5, "material": "oak"}), 1.5 * X + 2, atol=1e-6)
    only_steel = bw.Dataset({"load": [1.5], "material": ["steel"]}, [1.5 * X + 1], X)
    assert bw.evaluate(model, only_steel).relative_l2 < 1e-6
    for wrong, message in ("stele", "Did you mean 'steel'"), ([0, 1, 0], "Unknown category"):
        with pytest.raises(bw.BranchworkError, match=message):
            model.predict({"load": 1.5, "material": wrong})


def test_time_on_scattered_points(tmp_path):
    times, places, p = np.array([0.0, 1, 3]), random.random((30, 2)), random.normal(size=(40, 2))
    u = p[:, :1, None] * times[:, None] + p[:, 1:, None] * places.sum(axis=1)
    data = bw.Dataset(p, u, (times, places))
    assert_array_equal(data.points[31], [1, *places[1]])
    model = fitted(data, tmp_path)
    assert_allclose(model.predict(p[:2]), u[:2], atol=1e-3)
    assert_allclose(model.predict(p[0], (times[1:], places[:4])), u[0, 1:, :4].ravel(), atol=1e-3)


def test_unequal_numbers_of_points(tmp_path):
    p = random.normal(size=(40, 2))
    points = [np.r_[0, 1, random.random(count)] for count in random.integers(10, 20, 40)]
    u = [a + b * x for (a, b), x in zip(p, points, strict=True)]
    model = fitted(bw.Dataset(p, u, points), tmp_path)
    for found, truth in zip(model.predict(p, points), u, strict=True):
        assert_allclose(found, truth, atol=1e-4)
    truth = [x + random.normal(size=len(x)) for x in u]
    pairs = zip(model.predict(p + 0.01, points), truth, strict=True)
    errors = [np.linalg.norm(found - x) / np.linalg.norm(x) for found, x in pairs]
    assert_allclose(bw.evaluate(model, bw.Dataset(p + 0.01, truth, points)).errors, errors)
