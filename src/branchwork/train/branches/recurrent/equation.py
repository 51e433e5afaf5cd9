"""A stepper's terms as an equation in the user's names and units."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.train.branches.recurrent.integrator import Integrator, Term
from branchwork.train.branches.recurrent.library import Factor
from branchwork.train.branches.recurrent.search import Search
from branchwork.train.branches.recurrent.transitions import Evolution

MOST_LEFT = 0.1  # An equation that leaves more of the change unexplained is not shown.
CHECKED = 16  # steps on which that share is measured


def described(search: Search, evolution: Evolution, rows: Array) -> dict[str, object]:
    """Return the equation for `model.details`, if it alone explains the steps of these rows."""
    integrator = search.equation
    uniform = integrator.basis.squares == 0
    levelled = [k for k, gain in integrator.gains.items() if (gain[uniform] == 0).any()]
    plain = replace(integrator, gains={}, filters={})
    plain = replace(plain, gains={k: plain.gain(k) * ~uniform for k in levelled})
    steps, c = evolution.transitions(rows)[0].some(slice(CHECKED)), len(plain.channels)
    change = np.stack(steps.after[:c]) - np.stack(steps.before[:c])
    squares = [
        np.mean(x.reshape(c, -1) ** 2, axis=1) for x in (search.missed(plain, steps), change)
    ]
    left, whole = np.maximum(squares - 2 * search.evidence.noise, 0)
    share = float(np.sqrt(np.max(left / (whole + 1e-300))))
    if not (share < MOST_LEFT and plain.terms and whole.all()):
        return {}
    lines = [_line(plain, evolution, k, k in levelled) for k in plain.channels]
    if evolution.interval is None:
        lines.append("The unit of time is that from the input to the output.")
    lines.append(f"These terms leave {100 * share:.2g} % of the change to the correction.")
    return {"equation": "\n".join(lines), "unexplained": share}


def _line(integrator: Integrator, evolution: Evolution, channel: int, levelled: bool) -> str:
    """The equation of one state. Fixed profiles are summed, and shown by their greatest size."""
    legend, domain = evolution.task.data.legend, evolution.task.domain
    numbers = (
        evolution.space if evolution.task.on_mesh else [domain.active[k] for k in evolution.space]
    )
    given = legend.axis_names(max(numbers) + 1)
    axes = [given[k] or x for k, x in zip(numbers, "xyz", strict=False)]
    variables, spacings = integrator.variables, integrator.basis.spacings

    def symbol(factor: Factor) -> str:
        name = variables[factor.variable].name
        name = {2: "Δ", 4: "Δ²"}.get(sum(factor.orders[len(axes) :]), "") + name
        if (level := variables[factor.variable].level) and not any(factor.orders):
            name = f"({name} {'−' if level > 0 else '+'} {abs(level):.10g})"
        slopes = "".join(axis * order for axis, order in zip(axes, factor.orders, strict=False))
        return (f"(Δ⁻¹{name})" if factor.potential else name) + "_" * bool(slopes) + slopes

    sums: dict[tuple[bool, str], Array | float] = {}
    own = [x for x in integrator.terms if x[0] == channel]
    for term in (x for x in own if not x[1].flux):
        powers, profile = Counter(map(symbol, term[1].factors)), term[1].profile
        words = [name + {1: "", 2: "²", 3: "³"}[power] for name, power in powers.items()]
        words += [] if profile is None else [f"f({', '.join(axes)})"]
        key = levelled and not integrator.is_linear(term), " ".join(words)
        value = _in_users_units(integrator, term, spacings) / (evolution.interval or 1)
        sums[key] = sums.get(key, 0.0) + value * (1 if profile is None else profile)
    texts = ["", ""]
    for (apart, label), whole in sorted(sums.items(), key=lambda item: len(item[0][1])):
        size = np.abs(whole).max() if np.ndim(whole) else whole
        texts[apart] += f" {'-' if size < 0 else '+'} {abs(size):.4g} {label}".rstrip()
    text = texts[0] + (
        f" + [{texts[1].removeprefix(' +').strip()}, less its mean]" * bool(texts[1])
    )
    text += " + fluxes through the boundary" * any(x.flux for _, x in own)
    note = ", where f is fixed and |f| ≤ 1" * any("f(" in words for _, words in sums)
    return f"{variables[channel].name}_t ={text.removeprefix(' +') or ' 0'}{note}"


def _in_users_units(integrator: Integrator, term: Term, spacings: Array) -> float:
    """A term's coefficient, without the scales of its variables and with the user's lengths."""
    variables, (channel, monomial) = integrator.variables, term
    units = (
        np.prod(spacings**x.orders) / spacings[0] ** (2 * x.potential) / variables[x.variable].scale
        for x in monomial.factors
    )
    return float(math.prod(units, start=integrator.terms[term] * variables[channel].scale))
