import numpy as np
import pytest

from branchwork.problems import intervals
from branchwork.problems.formulas import FUNCTIONS, parse

UNARY = [f"{name}(x)" for name, rules in FUNCTIONS.items() if len(rules) == 1]
OTHERS = [
    "x*y - x/y", "x^2 + y^3", "x^-1", "x^-2", "x^0.5", "x^-1.5", "abs(x)^y", "2^x", "x^0", "x % y",
    "x % 0.7", "atan2(y, x)", "min(x, y) * max(x, -y)", "where(x < y, x, -y)", "where(x, 1, y)",
    "x <= y and not x > 1 or y >= 2", "x*x*exp(-x*y)", "atan(1/x)", "sin(40*x)/(1 + y^2)",
]  # fmt: skip


@pytest.mark.parametrize("text", UNARY + OTHERS)
def test_enclosures_hold_all_values_and_difference_quotients(text):
    rng, formula = np.random.default_rng(0), parse(text)
    low = rng.uniform(-4, 4, (2, 300)).round(1)
    high = low + rng.choice([0.01, 0.1, 1, 5], (2, 300))
    shares = rng.uniform(-0.2, 1.2, (2, 40, 300)).clip(1e-9, 1 - 1e-9)
    x, y = low[:, None] + (high - low)[:, None] * shares
    box, values = {"x": (low[0], high[0]), "y": (low[1], high[1])}, formula(x=x, y=y)
    for method in (intervals.enclose, intervals.enclose_tightly):
        bounds = method(formula, **box)
        assert not (np.isfinite(values) & ((values < bounds.low) | (values > bounds.high))).any()
    with np.errstate(invalid="ignore"):
        quotients = (formula(x=high[0], y=y) - formula(x=low[0], y=y)) / (high - low)[0]
    least, most = intervals.slope(formula, "x", **box)
    outside = (quotients < least - 1e-9) | (quotients > most + 1e-9)
    assert not (np.isfinite(quotients) & outside).any()


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [
        ("x*(1 - x)", 0, 0.25),
        ("exp(-((x - 0.3371)/1e-7)^2)", 0, 1),
        ("x*x*(1 - 2*x)", -1, 1 / 27),
        ("where((x - 0.3)^2 < 1e-8, 5, x)", 0, 5),
        ("3", 3, 3),
    ],
)
def test_extremes_are_safe_and_sharp(text, least, most):
    low, high = intervals.extremes(parse(text), 1e-4, "x", 0, 1)
    assert least - 1e-3 <= low <= least
    assert most <= high <= most + 1e-3


def test_only_the_branch_in_use_can_jump():
    formula = parse("where(x < 0, floor(x), abs(x - 1))")
    box = (np.array([-2.5, -0.8, -0.1, 0.5]), np.array([-1.5, -0.2, 0.1, 3]))
    assert intervals.may_jump(formula, x=box).tolist() == [True, False, True, False]


def test_polynomials_are_told_from_their_text():
    assert parse("u*(1 - u)/2 + u^3 - u*u*u").polynomial("u").tolist() == [0, 0.5, -0.5]
    assert parse("-(x + 2)^2").polynomial("x").tolist() == [-4, -4, -1]
    assert parse("sqrt(4)").polynomial("u").tolist() == [2]
    for text in ("u^2/2 + 1e-5*sin(8192*pi*u)", "u^0.5", "1/u", "abs(u)", "u*x", "(1 + u)^1e9"):
        assert parse(text).polynomial("u") is None
