"""The options that state a data set's structure reach the data set."""

import numpy as np
import pytest
import typer

from branchwork import BranchworkError
from branchwork.cli.data_options import TrainingDataOptions


@pytest.fixture
def path(tmp_path):
    np.savez(tmp_path / "d.npz", a=np.ones((6, 8)), u=np.ones((6, 8, 5)))
    return tmp_path / "d.npz"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"periodic": "Yes,?"}, (True, None)),
        ({"periodic": "no"}, (False, False)),
        ({"time_axis": "0"}, 0),
        ({"time_axis": "None"}, "none"),
        ({"boundaries": "neumann"}, (("neumann", "neumann"),) * 2),
        ({"boundaries": "dirichlet/?, ?"}, (("dirichlet", None), (None, None))),
    ],
)
def test_statements_are_parsed(path, options, expected):
    structure = TrainingDataOptions(**options).read(path).structure
    assert getattr(structure, *options) == expected


def test_bad_statements_are_refused(path):
    with pytest.raises(typer.BadParameter, match="yes, no"):
        TrainingDataOptions(periodic="perhaps").read(path)
    with pytest.raises(BranchworkError, match="one entry for each axis"):
        TrainingDataOptions(boundaries="dirichlet/neumann").read(path)
