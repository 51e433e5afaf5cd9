import pytest

from branchwork.train import race
from branchwork.train.optimise import devices


@pytest.fixture
def rounds(monkeypatch):
    """Sets the work of the race's rounds, so that a fit with no `seconds` is brief."""
    return lambda *work: monkeypatch.setattr(race, "ROUNDS", work)


@pytest.fixture
def stopped_clock(monkeypatch):
    """With it, a few `seconds` always allow the direct branches and never a trained one."""
    monkeypatch.setattr(devices, "now", lambda: 0.0)
