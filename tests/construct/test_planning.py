"""The planner, the estimator by refinement and the probes, which all constructions share."""

import numpy as np
import pytest

import branchwork as bw
from branchwork.construct.design import OutOfReach, Request
from branchwork.construct.planning import sensing
from branchwork.construct.planning.estimation import RefinementEstimate
from branchwork.construct.planning.planner import Planner, fewest
from branchwork.construct.planning.probes import ProbeSet

FREE = bw.Operator("antiderivative", bw.Input(-1, 1, slope=4), (0, 1))
FIXED = bw.Operator("antiderivative", bw.Input(-1, 1, sensors=5), (0, 1))
SHARES = {"trunk": 1, "discretisation": 1}


def test_fewest_is_the_least_count_that_is_allowed():
    assert [fewest(lambda n: 1 / n, 1 / k, 3, 40) for k in range(1, 50)] == [
        min(max(k, 3), 40) for k in range(1, 50)
    ]


def test_what_one_part_leaves_goes_to_the_next():
    planner = Planner(Request(FREE, tol=0.1), SHARES)
    assert planner.choose_trunk(lambda p: 4.0**-p) == 3  # 1/64 of the 0.05 that it may take
    assert planner.choose_grid(lambda n: 1 / n) == 12  # 1/12 < 0.1 − 1/64 < 1/11
    with pytest.raises(OutOfReach, match="too few levels"):
        planner.spend("gadgets", 0.01)


@pytest.mark.parametrize(
    ("problem", "sizes", "given"),
    [
        (FREE, {"m": 9}, (9, 9, None)),
        (FREE, {"p": 7}, (7, 7, None)),
        (FREE, {"p": 7, "tol": 1}, (None, 7, None)),
        (FIXED, {"m": 9, "tol": 1}, (9, None, 9)),
    ],
)
def test_m_and_p_stand_for_each_other_only_without_a_tolerance(problem, sizes, given):
    request = Request(problem, **sizes)
    assert (request.given_m, request.given_p, request.given_cells) == given


@pytest.mark.parametrize(("true", "observed", "used"), [(1, True, 1), (3, True, 2), (1, False, 2)])
def test_refinement_extrapolates_with_the_lesser_of_two_orders(true, observed, used):
    measured = []
    estimate = RefinementEstimate(
        lambda n: measured.append(n) or n**-true, 8, 32, observed=observed
    )
    assert estimate.error(320) == pytest.approx(32**-true * 10**-used)
    assert max(measured) == 32


def test_probes_are_admissible_and_reach_both_bounds():
    inputs = {"input": sensing.admissible(FREE.slots["input"], 9)}
    probes = ProbeSet.draw(FREE, inputs, 12)
    values, (line,) = probes.values["input"], probes.lines["input"]
    assert (values.min(), values.max()) == pytest.approx((-1, 1))
    assert abs(np.diff(values) / np.diff(line.nodes)).max() == pytest.approx(4, rel=1e-6)
    assert np.allclose(probes.readings(inputs)["input"], values[:, ::4])
    assert np.array_equal((probes[:5] + probes[5:]).values["input"], values)
