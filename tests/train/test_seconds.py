"""What `seconds` covers. Whether a budget is kept is measured by benchmarks/timing.py."""

import subprocess
import sys
import time

import pytest

from branchwork.errors import BranchworkError
from branchwork.train.fit import seconds_left


def test_fit_is_called_before_the_slow_imports():
    code = "import sys, branchwork as bw; bw.fit; assert not {'jax', 'scipy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("seconds", "left"), [(None, None), (100, 96), (5, 2), (0.5, 0.5)])
def test_time_already_spent_counts_but_leaves_the_direct_branches_theirs(
    monkeypatch, seconds, left
):
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: 14.0)
        assert seconds_left(seconds, 10.0) == left


def test_a_budget_that_was_never_positive_is_refused():
    with pytest.raises(BranchworkError, match="positive"):
        seconds_left(-1, time.monotonic())
