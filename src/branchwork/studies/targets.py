"""What reaching a target error would take, read off the sweeps, or the floor that prevents it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.studies.sweeps import Sweep

LEAST_ORDER = 0.1  # below which more of something does not help
FARTHEST = 1e12  # no larger count is worth stating
NOUNS = {
    "m": "sensors",
    "p": "trunk functions",
    "size": "weights in the branch",
    "paths": "paths",
    "samples": "training samples",
}
FLOORS = {
    "noise": "the noise in the outputs, about {:.1e}. It takes cleaner data",
    "sensors": "what the sensors miss, about {:.1e}. It takes more sensors, or an input that is "
    "now missing",
    "optimisation": "the error on the training samples themselves, about {:.1e}, which more "
    "samples do not lower. It takes more effort, another branch, or an input that is now missing",
    "data": "an error of about {:.1e}, which more samples do not lower. It takes more sensors, "
    "cleaner data, or an input that is now missing",
    "levelling": "an error of about {:.1e}, at which its sweeps level off",
}
Advice = dict[str, Any]


def needed(sweep: Sweep, target: float) -> dict[str, Any] | None:
    """Return the x at which the error meets the target, with a range, or None if it never will.

    Beyond the points the range spans the order's interval, and the order of the last step.
    """
    x, errors = np.array(sweep.column("x"), float), np.array(sweep.column("error"))
    if len(met := np.flatnonzero(errors <= target)):
        k = met[0]
        ends = np.log(np.maximum(errors[[k, k - 1]], 1e-300)), np.log(x[[k, k - 1]])
        guess = math.exp(np.interp(math.log(target), *ends)) if k else x[0]
        return _need(guess, x[k - 1] if k else 1, x[k], measured=True)
    slope = sweep.slope
    if slope is None or slope.floor or slope.order < LEAST_ORDER:
        return None

    def at(order: float) -> float:
        growth = math.log(errors[-1] / target) / max(order, 1e-9)
        return x[-1] * math.exp(min(growth, 100))

    orders = *slope.interval, slope.steps[-1]
    if at(slope.order) > FARTHEST:
        return None
    return _need(at(slope.order), at(max(orders)), at(min(orders)), measured=False)


def _need(estimate: float, low: float, high: float, measured: bool) -> dict[str, Any]:
    ends = [math.floor(low), math.ceil(high) if high <= FARTHEST else None]
    return {"estimate": math.ceil(round(estimate, 6)), "range": ends, "measured": measured}


def advise(sweeps: Sequence[Sweep], target: float) -> Advice:
    """Return the advice for the most promising method, with that for each under "methods"."""
    groups: dict[str, dict[str, Sweep]] = {}
    for sweep in sweeps:
        plan = sweep.plan
        if plan.quantity == "error" and sweep.points and plan.problem == sweeps[0].plan.problem:
            groups.setdefault(plan.label, {})[plan.variable] = sweep
    each = [
        (_trained if "samples" in group else _built)(group, target) for group in groups.values()
    ]
    if not each:
        return {"error": target, "reachable": False, "text": "No point was measured."}
    best = min(each, key=_rank)
    return {"error": target, **best, "methods": each}


def _rank(advice: Advice) -> tuple[bool, float]:
    cost = advice["needs"].get("samples") or advice["needs"].get("size") or {"estimate": 0}
    return not advice["reachable"], cost["estimate"] if advice["reachable"] else advice["least"]


def _built(sweeps: dict[str, Sweep], target: float) -> Advice:
    """The branch, with its sensors, and the trunk each get half of the target if they can."""
    needs = {k: needed(x, target / 2) or needed(x, target) for k, x in sweeps.items()}
    stuck = [min(sweeps[name].column("error")) for name, need in needs.items() if need is None]
    floor = ("levelling", max(stuck)) if stuck else None
    least = max(min(sweep.column("error")) for sweep in sweeps.values())
    return _advice(next(iter(sweeps.values())), target, least, needs, floor)


def _trained(sweeps: dict[str, Sweep], target: float) -> Advice:
    """The parts are shares of the error that add in squares, so each is √(part·error) by itself."""
    by_samples = sweeps["samples"]
    full, needs = by_samples.points[-1], {"samples": needed(by_samples, target)}
    error = full["error"]
    sizes = {name: math.sqrt(part * error) for name, part in full["parts"].items()}
    floor = None
    if error <= target:
        needs |= {name: needed(sweep, target) for name, sweep in sweeps.items()}
    elif min(full["noise"], error) > target:
        floor = "noise", min(full["noise"], error)
    elif sizes["sensors"] > target:
        floor = "sensors", sizes["sensors"]
        needs = {"m": needed(sweeps["m"], target)} if "m" in sweeps else {}
    elif needs["samples"] is None:
        floor = max(("optimisation", "data"), key=sizes.__getitem__), error
    elif "p" in sweeps:
        needs["p"] = needed(sweeps["p"], target)
    advice = _advice(by_samples, target, error, {} if floor and "m" not in needs else needs, floor)
    most = by_samples.plan.facts.get("most_samples", math.inf)
    if not floor and advice["needs"]["samples"]["estimate"] > most:
        advice["text"] += f" This branch uses only {most:,} samples, so it takes another kind too."
    return advice


def _advice(
    sweep: Sweep,
    target: float,
    least: float,
    needs: dict[str, Any],
    floor: tuple[str, float] | None,
) -> Advice:
    needs = {variable: need for variable, need in needs.items() if need}
    wanted = ", ".join(_worded(variable, need) for variable, need in needs.items())
    who = f"{target:.1e} with {sweep.plan.label}"
    if floor:
        text = f"A floor prevents {who}: {FLOORS[floor[0]].format(floor[1])}."
        text += f" The sweep suggests {wanted}." if floor[0] == "sensors" and wanted else ""
    elif all(need["measured"] for need in needs.values()):
        text = f"The study reached {who}. It takes {wanted}, each with the others ample."
    else:
        text = f"Reaching {who} would take {wanted}, if the measured orders hold."
    return {
        "method": sweep.plan.method,
        "reachable": floor is None,
        "least": least,
        "floor": floor and floor[0],
        "floor_error": floor and floor[1],
        "needs": needs,
        "text": text,
    }


def _worded(variable: str, need: dict[str, Any]) -> str:
    low, high = need["range"]
    if low <= 1:
        return f"at most {_rounded(high)} {NOUNS[variable]}"
    span = f"{_rounded(low)} or more" if high is None else f"{_rounded(low)} to {_rounded(high)}"
    return f"about {_rounded(need['estimate'])} {NOUNS[variable]} ({span})"


def _rounded(count: int) -> str:
    return f"{float(f'{count:.3g}'):,.0f}"
