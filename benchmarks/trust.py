"""How far a fitted model's budget, error bars, guards, gap filling and inversion can be trusted.

    python benchmarks/trust.py [--kinds KIND ...] [--sizes 20 50 1000] [--draws 10]
                               [--branch auto] [--workers 1] [--json FILE]
    python benchmarks/trust.py TASK ... [--models FOLDER] [--invert TASK ...] [--json FILE]

The first form fits each kind of data in `known_errors.py`, with each number of groups, to several
draws, and tests every fit on new groups. The hardest fifth of those are the ones on which the fits
to the other draws err most. It exits with 1 if a row misses a target.

In the second form each named task has one default fit. The first split keeps its calibration. The
others calibrate it again on as many new samples, and each is tested on the rest of those.
"""

import argparse
import json
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import kept
import known_errors
import numpy as np
from scipy.optimize import least_squares

import branchwork as bw
from branchwork.cli.display import table
from branchwork.model.scoring.metric import relative_errors
from branchwork.model.trust.calibration import calibrated
from branchwork.problems.loading import as_problem
from branchwork.solvers.sampling.generate import GenerationPlan
from branchwork.solvers.solve import solve_batch

SMOOTH = (
    "advection-1d",
    "burgers-fno",
    "burgers-stirred",
    "diffusion-reaction",
    "fisher-kpp",
    "river",
)
SAMPLES, SPLITS, HOLED = 300, 5, 30
INVERTED, MEASURED, NOISE = 5, 40, 0.01  # samples; points in each; of the outputs' size
MOST_MODES = 64
TESTED, TEST_SEED = 400, 10**6  # new groups


def one_fit(kind, size, branch, draw):
    """What one fit states, and for each new sample what it gets."""
    warnings.simplefilter("ignore")
    start = time.process_time()
    model = bw.fit(known_errors.samples(kind, size, draw), branch=branch)
    seconds, test = time.process_time() - start, known_errors.samples(kind, TESTED, TEST_SEED)
    between = known_errors.samples(kind, TESTED, TEST_SEED, known_errors.BETWEEN)

    def covered(data):
        low, high = model.interval(data.inputs, data.points, extrapolate=True)
        known = ~np.isnan(data.outputs + low)
        return np.mean((low <= data.outputs) & (data.outputs <= high), axis=1, where=known)

    found = bw.evaluate(model, test, extrapolate=True)
    return {
        "branch": model.details["branch"],
        "groups": model.details["groups"],
        "seconds": seconds,
        "budget": model.budget.total,
        "range": model.budget.range,
        "error": found.relative_l2,
        "width/rms": found.half_width / found.rms,
        "curves": found.simultaneous_coverage,
        "between": covered(between).mean(),
        "covered": covered(test),
        "errors": found.errors,
    }


def figures_of(fits, size):
    """The figures of one kind and size over its draws, and the targets that they miss."""
    column = {key: np.array([x[key] for x in fits]) for key in fits[0]}
    (low, high), error = column["range"].T, column["error"]
    errors = column["errors"] / error[:, None]
    others = errors.sum(axis=0) - errors * (len(fits) > 1)
    hardest = others >= np.quantile(others, 0.8, axis=1, keepdims=True)
    figures = {
        "groups found": int(np.median(column["groups"])),
        "error": np.median(error),
        "in range": np.mean((low <= error) & (error <= high)),
        "range high/low": np.median(high / low),
        "most error/budget": np.max(error / column["budget"]),
        "covered": column["covered"].mean(),
        "hardest fifth": column["covered"][hardest].mean(),
        "between": column["between"].mean(),
        "curves": column["curves"].mean(),
        "width/rms": column["width/rms"].mean(),
        "CPU s": column["seconds"].mean(),
    }
    met = {
        "most error/budget": figures["most error/budget"] <= 3,
        "covered": 0.92 <= figures["covered"] <= 0.98,
        "hardest fifth": figures["hardest fifth"] >= 0.88,
        "between": figures["between"] >= 0.88,
        "width/rms": figures["width/rms"] <= 3 or size < 50,
    }
    return figures | {"missed": ", ".join(name for name, ok in met.items() if not ok)}


def stated_errors(options):
    """Return a row for each kind and size, and whether all targets are met."""
    rows, context = [], multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(options.workers, context) as pool:
        each = pool.map if options.workers > 1 else map
        started = {
            (kind, size): each(partial(one_fit, kind, size, options.branch), range(options.draws))
            for kind in options.kinds
            for size in options.sizes
        }
        for (kind, size), results in started.items():
            fits = list(results)
            rows.append({"kind": kind, "groups": size} | figures_of(fits, size))
            rows[-1]["fits"] = [{k: v for k, v in x.items() if np.size(v) <= 2} for x in fits]
            print(f"{kind}, {size} groups: done", file=sys.stderr, flush=True)
    names = list(rows[0])[:-1]
    print(table(names, [[row[name] for name in names] for row in rows]))
    in_range = np.mean([row["in range"] for row in rows])
    print(f"The error lies in the budget's range in {in_range:.1%} of fits (target: 90 %).")
    return rows, in_range >= 0.9 and not any(row["missed"] for row in rows)


def by_name(data):
    return {name: field.values for name, field in data.input_fields.items()}


def bars(model, pool, random):
    found, count = [bw.evaluate(model, pool)], len(model.calibration.worst)
    for _ in range(SPLITS - 1):
        order = random.permutation(len(pool))
        found.append(bw.evaluate(calibrated(model, pool, pool[order[:count]]), pool[order[count:]]))
    return {
        "error": found[0].relative_l2,
        "covered": np.mean([x.coverage for x in found]),
        "width/rms": np.mean([x.half_width / x.rms for x in found]),
        "curves covered": np.mean([x.simultaneous_coverage for x in found]),
        "curve width/rms": np.mean([x.simultaneous_half_width / x.rms for x in found]),
    }


def guards(model, pool, random):
    inputs, few = by_name(pool), pool[:HOLED]
    functions = [name for name, x in inputs.items() if x.ndim > 1]
    holed = by_name(few)
    for name in functions:
        holed[name] = np.where(random.random(holed[name].shape) < 0.1, np.nan, holed[name])
    errors = [relative_errors(model.predict(x), few.outputs).mean() for x in (holed, by_name(few))]
    return {
        "gaps cost": errors[0] / errors[1],
        "ordinary flagged": model.unfamiliar(inputs).mean(),
        "tripled flagged": model.unfamiliar(inputs | {k: 3 * inputs[k] for k in functions}).mean(),
    }


def inversion(task, model, pool, random):
    """The errors of one input, recovered with the same prior through the model and the solver."""
    problem, name = as_problem(task), "source" if task == "river" else list(model.inputs)[-1]
    lines, prior = GenerationPlan.of(problem, 1, 0, None, None).lines, model.inputs[name].statistics
    basis = np.sqrt(prior.variances)[:, None] * prior.modes
    basis = basis[prior.variances > 1e-5 * prior.variances[0]][:MOST_MODES]
    noise, errors = NOISE * np.sqrt(np.mean(pool.outputs**2)), []
    for k in range(INVERTED):
        known = {key: x[k] for key, x in by_name(pool).items()}
        truth, picks = known.pop(name), random.choice(len(pool.points), MEASURED, replace=False)
        points = pool.points[picks]
        observed = pool.outputs[k].ravel()[picks] + noise * random.normal(size=MEASURED)

        def misfits(z, known=known, points=points, observed=observed):
            readings = {key: np.repeat([x], len(z), axis=0) for key, x in known.items()}
            readings[name] = prior.mean + z @ basis
            values = solve_batch(problem, readings, lines, points, 1e-3, at_worst=1e-2)[0]
            return np.hstack([(values - observed) / noise, z])

        def jacobian(z):
            moved = misfits(z + 3e-2 * np.eye(len(z) + 1, len(z)))
            return (moved[:-1] - moved[-1]).T / 3e-2

        start = np.zeros(len(basis))
        best = least_squares(lambda z: misfits(z[None])[0], start, jacobian, method="lm", ftol=1e-2)
        ours = model.invert(name, observed, points, known, noise)
        found = np.array([ours.mean.ravel(), prior.mean + best.x @ basis])
        misses = np.linalg.norm(found - truth.ravel(), axis=1) / np.linalg.norm(truth)
        errors.append([*misses, np.mean(np.abs(ours.mean - truth) <= 2 * ours.std)])
    ours, solver, inside = np.mean(errors, axis=0)
    return {
        "input": name,
        "by model": ours,
        "by solver": solver,
        "ratio": ours / solver,
        "within 2 std": inside,
    }


def named_tasks(options):
    """Return a row for each task, with the figures of its inversion if that was asked for."""
    rows = []
    for task in options.tasks:
        model, random = bw.load(kept.fitted(task, options.models)), np.random.default_rng(0)
        pool = bw.generate(task, SAMPLES, seed=1)
        print(f"\n{task}: {model.method}")
        tables = [bars(model, pool, random) | guards(model, pool, random)]
        tables += [inversion(task, model, pool, random)] if task in options.invert else []
        for figures in tables:
            print(table(list(figures), [list(figures.values())]), flush=True)
        rows.append({"task": task} | tables[0] | tables[-1])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kept.add_options(parser, ())
    parser.add_argument("--invert", nargs="*", default=SMOOTH, help="the tasks to invert")
    parser.add_argument(
        "--kinds", nargs="+", choices=known_errors.KINDS, default=known_errors.KINDS
    )
    parser.add_argument("--sizes", nargs="+", type=int, default=(20, 50, 1000), help="of groups")
    parser.add_argument("--draws", type=int, default=10, help="fits of each kind and size")
    parser.add_argument("--branch", default="auto")
    parser.add_argument("--workers", type=int, default=1, help="processes that fit side by side")
    parser.add_argument("--json", type=Path, help="a file for all the figures")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, met = (named_tasks(options), True) if options.tasks else stated_errors(options)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1, default=float))
    sys.exit(not met)


if __name__ == "__main__":
    main()
