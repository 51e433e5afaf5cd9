"""Formulas: parsed against an allow-list into straight-line programs, and never run as code."""

from __future__ import annotations

import ast
import functools
import importlib
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from branchwork.errors import BranchworkError, unknown
from branchwork.numerics.arrays import Array

MAX_LENGTH = 20_000
MAX_DEGREE = 64  # A higher polynomial is not expanded, which would lose all its digits.
CONSTANTS = {"pi": math.pi, "e": math.e}

# Each operation with its derivative in each argument. The arguments are a, b and c, the result
# is r, and d is the derivative of the argument in question.
FUNCTIONS = {
    "sin": ("cos(a)*d",),
    "cos": ("-sin(a)*d",),
    "tan": ("(1 + r*r)*d",),
    "asin": ("d/sqrt(1 - a*a)",),
    "acos": ("-d/sqrt(1 - a*a)",),
    "atan": ("d/(1 + a*a)",),
    "atan2": ("b*d/(a*a + b*b)", "-a*d/(a*a + b*b)"),
    "sinh": ("cosh(a)*d",),
    "cosh": ("sinh(a)*d",),
    "tanh": ("(1 - r*r)*d",),
    "exp": ("r*d",),
    "log": ("d/a",),
    "log10": ("d/(a*log(10))",),
    "sqrt": ("d/(2*r)",),
    "erf": ("2/sqrt(pi)*exp(-a*a)*d",),
    "erfc": ("-2/sqrt(pi)*exp(-a*a)*d",),
    "abs": ("sign(a)*d",),
    "sign": ("0",),
    "floor": ("0",),
    "min": ("(a < b)*d", "(a >= b)*d"),
    "max": ("(a > b)*d", "(a <= b)*d"),
    "where": ("0", "where(a, d, 0)", "where(a, 0, d)"),
}
_DERIVATIVES = FUNCTIONS | {
    "add": ("d", "d"),
    "sub": ("d", "-d"),
    "mul": ("b*d", "a*d"),
    "truediv": ("d/b", "-r*d/b"),
    "pow": ("b*a**(b - 1)*d", "r*log(a)*d"),
    "mod": ("d", "-floor(a/b)*d"),
    "neg": ("-d",),
    "pos": ("d",),
}
_ALIASES = {
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "ln": "log", "minimum": "min", "maximum": "max",
}  # fmt: skip
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.Mod: "mod", ast.USub: "neg", ast.UAdd: "pos", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt",
    ast.GtE: "ge", ast.And: "and", ast.BitAnd: "and", ast.Or: "or", ast.BitOr: "or",
    ast.Not: "not", ast.Invert: "not",
}  # fmt: skip
_COMPARISONS = ("lt", "le", "gt", "ge")

# A step is a constant, a variable's name, or an operation on the results of earlier steps.
Step = float | str | tuple[Any, ...]


@dataclass(frozen=True)
class Formula:
    """A formula is a straight-line program, whose last step gives its value."""

    steps: tuple[Step, ...]

    @property
    def variables(self) -> frozenset[str]:
        """Return the names of the coordinates that the formula uses."""
        return frozenset(step for step in self.steps if isinstance(step, str))

    def __call__(self, xp: Any = np, **variables: Any) -> Any:
        """Evaluate with `numpy` or `jax.numpy`. Only the variables used shape the result."""

        def leaf(step: float | str) -> Any:
            return xp.asarray(variables[step]) if isinstance(step, str) else step

        return xp.asarray(self.run(leaf, functools.partial(apply, xp)))

    def run(self, leaf: Callable[[Any], Any], operation: Callable[..., Any]) -> Any:
        """Evaluate in any arithmetic.

        `leaf` gives the value of a constant or of a variable's name, and `operation` that of an
        operation's name and the values of its operands.
        """
        last_use = {k: i for i, step in enumerate(self.steps) for k in _arguments(step)}
        values: dict[int, Any] = {}
        with np.errstate(all="ignore"):
            for i, step in enumerate(self.steps):
                if isinstance(step, tuple):
                    values[i] = operation(step[0], *(values[k] for k in step[1:]))
                else:
                    values[i] = leaf(step)
                for k in set(_arguments(step)):
                    if last_use[k] == i:
                        del values[k]
        return values[len(self.steps) - 1]

    def polynomial(self, variable: str) -> Array | None:
        """Return the coefficients of 1, u, u², … for the variable u, or None if it has none."""
        if not self.variables <= {variable}:
            return None
        found = self.run(lambda x: Polynomial([0, 1] if x == variable else x), _on_polynomials)
        return None if found is None else found.coef

    def derivative(self, variable: str) -> Formula:
        """Return the exact derivative, away from any jumps."""
        return _derivative(self, variable)

    def positive(self) -> Formula:
        """Return the formula that is 1 where this one is positive, and 0 elsewhere."""
        last = len(self.steps) - 1
        return Formula((*self.steps, 0.0, ("gt", last, last + 1)))

    def regions(self) -> Iterator[Formula]:
        """Yield the indicator functions of its tests, and of the level sets that it joins."""
        program = _Program(self.steps)
        for i, step in enumerate(self.steps[:-1]):
            if isinstance(step, tuple) and step[0] in (*_COMPARISONS, "and", "or"):
                yield program.formula(i)
            elif isinstance(step, tuple) and step[0] in ("min", "max"):
                yield from (program.formula(k).positive() for k in step[1:])

    def switches(self) -> Iterator[Formula]:
        """Yield formulas that change sign wherever this one may have a jump or a kink."""
        program = _Program(self.steps)
        rules = dict.fromkeys((*_COMPARISONS, "min", "max"), "a - b")
        rules |= {"abs": "a", "sign": "a", "floor": "sin(pi*a)", "mod": "sin(pi*a/b)"}
        for step in self.steps:
            if isinstance(step, tuple) and step[0] in rules:
                names = dict(zip("ab", step[1:], strict=False))
                yield program.formula(program.read(rules[step[0]], names))


@functools.lru_cache(maxsize=256)
def parse(text: str, variables: tuple[str, ...] = ("x", "y", "z", "t", "u")) -> Formula:
    """Read arithmetic, comparisons and known functions of `variables`. `^` is a power."""
    if len(text) > MAX_LENGTH:
        raise BranchworkError(
            f"A formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "In Python, pass a function instead."
        )
    program = _Program(variables)
    try:
        return program.formula(program.read(text, {name: i for i, name in enumerate(variables)}))
    except BranchworkError as error:
        raise BranchworkError(f"Cannot read the formula {text!r:.80}. {error}") from None


@functools.lru_cache(maxsize=256)
def _derivative(formula: Formula, variable: str) -> Formula:
    program = _Program(formula.steps)
    slopes: dict[int, int] = {}
    for i, step in enumerate(formula.steps):
        if step == variable:
            slopes[i] = program.add(1.0)
        elif isinstance(step, tuple):
            names = dict(zip("abc", step[1:], strict=False), r=i)
            for k, rule in zip(step[1:], _DERIVATIVES.get(step[0], ()), strict=False):
                if k in slopes:
                    term = program.read(rule, names | {"d": slopes[k]})
                    slopes[i] = program.add(("add", slopes[i], term)) if i in slopes else term
    return program.formula(slopes.get(len(formula.steps) - 1, program.add(0.0)))


def _on_polynomials(name: str, *operands: Any) -> Polynomial | None:
    """An operation on polynomials, or None if its result is no polynomial."""
    if any(operand is None or operand.degree() > MAX_DEGREE for operand in operands):
        return None
    a, b = operands[0].coef, operands[-1].coef
    if not any(operand.degree() for operand in operands) or (name == "truediv" and len(b) == 1):
        return Polynomial(apply(np, name, *(operand.coef for operand in operands)))
    if name == "pow" and len(b) == 1 and b[0] in range(MAX_DEGREE + 1):
        return Polynomial(a) ** int(b[0])
    return apply(np, name, *operands) if name in ("add", "sub", "mul", "neg", "pos") else None


def _arguments(step: Step) -> tuple[int, ...]:
    return step[1:] if isinstance(step, tuple) else ()


def apply(xp: Any, name: str, *values: Any) -> Any:
    """Return one operation of a formula, on arrays of `numpy` or `jax.numpy`."""
    if name in _COMPARISONS:
        return 1.0 * getattr(operator, name)(*values)
    if name == "not":
        return 1.0 * (values[0] == 0)
    if name in ("and", "or"):
        return 1.0 * getattr(xp, f"logical_{name}")(*values)
    if name in ("erf", "erfc"):
        special = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")
        return getattr(special, name)(*values)
    if name == "pow" and isinstance(values[1], float) and values[1] in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [values[0]] * int(values[1]))
    if name in FUNCTIONS:
        return getattr(xp, {"min": "minimum", "max": "maximum"}.get(name, name))(*values)
    return getattr(operator, name)(*values)


class _Program:
    """Steps being collected, with constants folded."""

    def __init__(self, steps: tuple[Step, ...]) -> None:
        self.steps = list(steps)

    def add(self, step: Step) -> int:
        values = [self.steps[k] for k in _arguments(step)]
        if isinstance(step, tuple) and all(isinstance(value, float) for value in values):
            with np.errstate(all="ignore"):
                step = float(apply(np, step[0], *np.array(values)))
        self.steps.append(step)
        return len(self.steps) - 1

    def formula(self, result: int) -> Formula:
        """Return the steps that `result` needs, renumbered."""
        needed = {result}
        for i in range(result, -1, -1):
            if i in needed:
                needed.update(_arguments(self.steps[i]))
        place = {old: new for new, old in enumerate(sorted(needed))}
        steps = (self.steps[old] for old in place)
        return Formula(
            tuple((s[0], *map(place.get, s[1:])) if isinstance(s, tuple) else s for s in steps)
        )

    def read(self, text: str, names: Mapping[str, int]) -> int:
        """Add the steps of an expression, without recursion, and return the last one's place."""
        pending: list[Any] = [_syntax_tree(text)]
        done: list[int] = []
        while pending:
            item = pending.pop()
            if isinstance(item, ast.AST):
                finish, operands = self._split(item, names)
                pending += [(finish, len(operands)), *reversed(operands)]
            else:
                finish, count = item
                start = len(done) - count
                done[start:] = [finish(*done[start:])]
        return done[0]

    def _split(self, node: ast.AST, names: Mapping[str, int]) -> tuple[Callable[..., int], list]:
        """A node's operands, and the function that adds its steps once theirs are added."""
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
                return lambda: self.add(float(value)), []
            case ast.Name(id=name):
                if name not in names and name not in CONSTANTS:
                    raise unknown("name", name, [*names, *CONSTANTS])
                return lambda: names[name] if name in names else self.add(CONSTANTS[name]), []
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return self._operation(_OPERATORS[type(op)]), [operand]
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
                return self._operation(_OPERATORS[type(op)]), [left, right]
            case ast.BoolOp(op=op, values=values):
                join = self._operation(_OPERATORS[type(op)])
                return lambda *places: functools.reduce(join, places), values
            case ast.Compare(left=left, ops=ops) if all(type(op) in _OPERATORS for op in ops):
                return functools.partial(self._chain, ops), [left, *node.comparators]
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._operation(_function(name, len(arguments))), arguments
        raise BranchworkError(
            f"It holds something other than arithmetic and known functions ({type(node).__name__})."
            f" Use numbers, + - * / ^ %, < <= > >=, and, or, not, and {', '.join(FUNCTIONS)}."
        )

    def _operation(self, name: str) -> Callable[..., int]:
        return lambda *places: self.add((name, *places))

    def _chain(self, comparisons: list[ast.cmpop], *places: int) -> int:
        names = (_OPERATORS[type(op)] for op in comparisons)
        links = [self.add(step) for step in zip(names, places, places[1:], strict=False)]
        return functools.reduce(self._operation("and"), links)


def _function(name: str, count: int) -> str:
    name = _ALIASES.get(name, name)
    if name not in FUNCTIONS:
        raise unknown("function", name, FUNCTIONS)
    if count != len(FUNCTIONS[name]):
        raise BranchworkError(f"{name} takes {len(FUNCTIONS[name])} argument(s), not {count}.")
    return name


def _syntax_tree(text: str) -> ast.expr:
    if "#" in text:
        raise BranchworkError("It holds a '#'. Remove the comment.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(text.replace("^", "**").split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise BranchworkError("Check its brackets, and write products with '*'.") from None
    except (RecursionError, MemoryError):
        raise BranchworkError("It is nested too deeply. Simplify it.") from None
