"""Draws are compared with fresh samples of the distribution that the runs came from."""

from pathlib import Path

import numpy as np
import pytest
import toys
from scipy import ndimage, stats

import branchwork as bw
from branchwork.model.trust.calibration import with_experience

FIXTURES = Path(__file__).parent / "fixtures"
X = np.linspace(0, 1, 24)


def fitted(inputs):
    """A model of these inputs. What it predicts is of no interest here."""
    count = len(next(iter(inputs.values())))
    data = bw.Dataset(inputs, {"s": np.random.default_rng(0).normal(size=(count, 3))})
    return with_experience(toys.linear(data, legend=data.legend), data)


def parameters(count, seed):
    random = np.random.default_rng(seed)
    u = random.uniform(size=(8, count))
    material = np.array(["cork", "steel", "wax"])[random.choice(3, count, p=[0.5, 0.3, 0.2])]
    return {
        "speed": 1 + 2 * u[0],
        "viscosity": 10 ** (-6 + 3 * u[1]),
        "load": u[0] + 0.3 * u[2],
        "fins": random.integers(2, 20, count),
        "material": material,
        "heat": u[3] + 5 * (material == "steel"),
        "impedance": 1 + u[4] + 1j * u[5],
    }


def test_parameters_keep_their_joint_distribution(tmp_path):
    runs, truth = parameters(150, 0), parameters(4000, 1)
    fitted(runs).save(tmp_path / "m.bw")
    model = bw.load(tmp_path / "m.bw")
    drawn = model.draw(4000)
    for name in "speed", "viscosity", "load", "fins", "heat":
        assert stats.ks_2samp(drawn[name], truth[name]).statistic < 0.11
        assert runs[name].min() <= drawn[name].min() <= drawn[name].max() <= runs[name].max()
    together = [np.corrcoef(x["speed"], x["load"])[0, 1] for x in (drawn, truth)]
    assert together[0] == pytest.approx(together[1], abs=0.03)
    assert np.array_equal(drawn["fins"], drawn["fins"].round())
    assert np.mean(drawn["material"] == "cork") == pytest.approx(0.5, abs=0.08)
    assert np.mean((drawn["heat"] > 3) == (drawn["material"] == "steel")) > 0.99
    assert drawn["impedance"].mean() == pytest.approx(1.5 + 0.5j, abs=0.06)
    assert model.unfamiliar(drawn).mean() < 0.01
    assert np.isin(drawn["speed"], runs["speed"]).mean() < 0.01
    assert model.predict(drawn).shape == (4000, 3)
    assert np.array_equal(model.draw(5, 3)["load"], model.draw(5, 3)["load"])
    assert not np.isin(model.draw(5, 3)["load"], model.draw(5, 4)["load"]).any()


def test_exact_relations_and_orders_hold():
    random = np.random.default_rng(0)
    shares, radii = random.dirichlet([2, 2, 2], 40), np.sort(random.uniform(size=(40, 2)))
    speed, length = random.uniform(1, 9, (2, 40))
    runs = dict(zip("abc", shares.T, strict=True)) | {"inner": radii[:, 0], "outer": radii[:, 1]}
    drawn = fitted(runs | {"U": speed, "L": length, "Re": 70 * speed * length}).draw(500)
    np.testing.assert_allclose(drawn["a"] + drawn["b"] + drawn["c"], 1, atol=1e-9)
    np.testing.assert_allclose(drawn["Re"], 70 * drawn["U"] * drawn["L"], rtol=1e-9)
    assert (drawn["inner"] < drawn["outer"]).all()
    assert drawn["U"].std() > 0.75 * speed.std()


def test_parameters_on_a_curve_stay_near_it():
    x = np.random.default_rng(0).uniform(-1, 1, 60)
    drawn = fitted({"x": x, "y": x**2}).draw(500)
    assert np.quantile(abs(drawn["y"] - drawn["x"] ** 2), 0.95) < 0.05


def test_a_lognormal_field_stays_positive_and_follows_its_parameter():
    def samples(count, seed):
        level = np.random.default_rng(seed + 9).uniform(-2, 2, count)
        return {"k": np.exp(0.3 * toys.waves(count, seed) + level[:, None]), "level": level}

    model, truth = fitted(runs := samples(100, 0)), samples(1000, 1)
    drawn = model.draw(1000)
    logs = [np.log(x["k"]) - x["level"][:, None] for x in (drawn, truth)]
    assert logs[0].std() == pytest.approx(logs[1].std(), rel=0.15)
    assert np.diff(logs[0]).std() == pytest.approx(np.diff(logs[1]).std(), rel=0.15)
    assert model.unfamiliar(drawn).mean() < 0.01
    nearest = abs(np.log(drawn["k"][:, None] / runs["k"])).max(axis=2).min(axis=1)
    assert np.median(nearest) > 0.3


def test_phases_keep_their_values_their_shares_and_their_borders():
    def medium(count, seed):
        noise = np.random.default_rng(seed).normal(size=(count, 24, 24))
        return np.where(ndimage.gaussian_filter(noise, (0, 3, 3), mode="wrap") > 0.03, 12.0, 3.0)

    runs, truth = medium(60, 0), medium(300, 1)
    drawn = fitted({"a": runs}).draw(300)
    assert set(np.unique(drawn)) == {3.0, 12.0}
    assert drawn.mean() == pytest.approx(truth.mean(), rel=0.1)
    assert abs(np.diff(drawn)).mean() == pytest.approx(abs(np.diff(truth)).mean(), rel=0.25)
    assert np.median((drawn[:, None] != runs).mean(axis=(2, 3)).min(axis=1)) > 0.1


def test_masked_cells_and_fixed_values_stay():
    u = toys.waves(40, 0, X)[:, None] * np.sin(np.pi * X)[:, None] * toys.waves(40, 1, X)[..., None]
    u[:, 8:12, 8:12] = np.nan
    model = bw.fit(bw.Dataset(u, u.cumsum(axis=0)[:, 3]), branch="linear")
    drawn = model.draw(20)
    assert (np.isnan(drawn) == np.isnan(u[0])).all()
    assert not drawn[:, 0].any()
    assert np.isfinite(model.predict(drawn)).all()


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.bw")), ids=lambda x: x.stem)
def test_files_of_version_1_give_familiar_inputs(path):
    model = bw.load(path)
    assert model.unfamiliar(model.draw(200)).mean() <= (0 if model.built else 0.03)


@pytest.mark.parametrize("n", [0, -1, 2.5, "3", True, 10**12])
def test_a_bad_count_is_refused(n):
    with pytest.raises(bw.BranchworkError, match="Give a whole number from 1 to"):
        toys.fitted().draw(n)
