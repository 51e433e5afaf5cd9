import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from branchwork.errors import BranchworkError
from branchwork.problems.formulas import FUNCTIONS, MAX_LENGTH, parse

X = np.linspace(0.11, 0.93, 9)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 2*x**3", -(X**2) + 2 * X**3),
        ("2^-x^2", 2 ** -(X**2)),
        ("sin(pi*x) / e", np.sin(np.pi * X) / np.e),
        ("(x < 0.5) + (x < 0.7)", (X < 0.5) * 1 + (X < 0.7)),
        ("0.2 < x <= 0.6 and not x > 0.5", (X > 0.2) & (X <= 0.5)),
        ("(x < 0.2) | (x > 0.8)", (X < 0.2) | (X > 0.8)),
        (
            "where(x > 0.5, sqrt(x - 0.5), max(x, 0.3))",
            np.where(X > 0.5, abs(X - 0.5) ** 0.5, X.clip(0.3)),
        ),
        ("arctan(x)\n + ln(x) + x % 0.25", np.arctan(X) + np.log(X) + X % 0.25),
    ],
)
def test_formulas_mean_what_they_say(text, expected):
    np.testing.assert_allclose(parse(text)(x=X), expected, rtol=1e-14)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_match_differences(name):
    arguments = ["0.9*x^2", "1 - x/2", "x^x"][: len(FUNCTIONS[name])]
    formula = parse(f"x * {name}({', '.join(arguments)}) / (2 - x)")
    difference = (formula(x=X + 1e-6) - formula(x=X - 1e-6)) / 2e-6
    np.testing.assert_allclose(formula.derivative("x")(x=X), difference, rtol=1e-7, atol=1e-9)


def test_jax_traces_and_differentiates_a_formula():
    import jax

    formula = parse("erf(u)*u^3 + min(u, 0.5)")
    slopes = jax.vmap(jax.grad(lambda u: formula(jax.numpy, u=u)))(X)
    np.testing.assert_allclose(slopes, formula.derivative("u")(u=X), rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "arithmetic"),
        ("x.real", "arithmetic"),
        ("[x][0]", "arithmetic"),
        ("lambda: 1", "arithmetic"),
        ("'x'", "arithmetic"),
        ("1j", "arithmetic"),
        ("sinn(x)", "Did you mean 'sin'"),
        ("w", "Unknown name 'w'"),
        ("sin(x, x)", "takes 1"),
        ("2x", "products"),
        ("x # + 1", "comment"),
        ("", "brackets"),
        ("(" * 500 + "x" + ")" * 500, "formula"),
        ("x" + "+x" * MAX_LENGTH, "limit"),
    ],
    ids=lambda value: value[:12],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(BranchworkError, match=message):
        parse(text)


def test_long_sums_and_huge_powers_cost_nothing():
    assert parse("+".join(["x"] * 800))(x=1.0) == 800
    assert parse("9^9^9^9")() == np.inf


TOKENS = [
    *[
        "x",
        "t",
        "u",
        "0",
        "1",
        "2.5",
        "1e400",
        "+",
        "-",
        "*",
        "/",
        "^",
        "%",
        "<",
        ">=",
        "==",
        "&",
        "~",
        "(",
        ")",
        "(",
        ")",
        ",",
        ".",
        "[",
        "]",
        "'",
        ":",
    ],
    *FUNCTIONS,
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | st.text(max_size=12))
def test_any_text_gives_values_or_a_clean_error(text):
    try:
        formula = parse(text)
    except BranchworkError:
        return
    for one in (formula, formula.derivative("x"), *formula.switches()):
        assert one(x=X, y=X, t=X, u=X).dtype == float
