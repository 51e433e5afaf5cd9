"""`study`: how the error falls with each size, for built or for trained networks."""

import contextlib
import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from branchwork.data.dataset import Dataset
from branchwork.data.meshed import on_one_mesh
from branchwork.data.trajectories import Trajectories
from branchwork.errors import BranchworkError
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.loading import as_problem, is_problem
from branchwork.runtime import resources
from branchwork.runtime.files import PathLike
from branchwork.runtime.resources import one_blas_thread
from branchwork.studies import sweeps, targets
from branchwork.studies.output.results import Record, Study, prepared
from branchwork.studies.sweeps import Plan

if TYPE_CHECKING:
    from branchwork.train.candidate import Branch

KEPT = "points"  # the folder of finished points, within the study's
GENERATED = 400  # samples of a problem
MOST_SEEDS = 100


def study(
    problem_or_data: Problem | Dataset | Trajectories | PathLike | None = None,
    output: PathLike | None = None,
    *,
    paper: bool = False,
    trained: bool = False,
    methods: "str | Branch | Sequence[str | Branch]" = (),
    variables: str | Sequence[str] = (),
    norm: str | float | None = None,
    smoothness: bool = False,
    target: float | None = None,
    seed: int = 0,
    seeds: int = 3,
    effort: float = 1.5,
    samples: int | None = None,
    name: str | None = None,
    executor: Executor | None = None,
) -> Study:
    """Measure the orders of convergence, one size at a time, and set them beside the theorems'.

    Args:
        problem_or_data: A problem, its name or its TOML file, for built networks. A `Dataset`,
            `Trajectories` or the file of either, for trained ones.
        output: A folder for the results, the figures and the report. Finished points are kept
            there, so the same call goes on where it stopped.
        paper: Study every theorem of the paper instead.
        trained: Study networks trained on samples of the problem.
        methods: The constructions, the branches (by name, or a `Branch` of your own), or with
            `paper` the topics. By default the paper's construction and the sharper one, all
            branches that suit, or all topics.
        variables: Some of "m", "p", "size", "paths" and "samples". By default all that apply.
        norm: "sup", or q for L^q. By default that of the budget. Built networks only.
        smoothness: Also study inputs with kinks, by dropping the bound on their curvature.
        target: An error. The result's `target` says what reaching it would take.
        seed: The seed of the random inputs, or the first seed of the fits.
        seeds: How many times each fit is repeated.
        effort: The work of each trained fit, in nominal seconds.
        samples: How many to use of the data, or to generate for a problem.
        name: What to call the problem or the data in the results.
        executor: Where the points are measured. By default built networks are measured in this
            thread, and trained ones on two threads.

    Returns:
        A `Study`. Each of its `sweeps` has the sizes `x`, the `error` at each, the `observed` and
        the `claimed` order in error ∝ x^−order, and a `verdict`.

    Example:
        Hats interpolate the solution of Poisson's equation to second order in their number p.

        >>> import branchwork as bw
        >>> problem = bw.Operator("poisson", bw.Input(-1, 1, sensors=5), (0, 1))
        >>> (sweep,) = bw.study(problem, methods="linear", variables="p").sweeps
        >>> round(sweep.observed), sweep.verdict
        (2, 'agrees')
    """
    methods, variables = _listed(methods), _listed(variables)
    for variable in variables:
        checks.choice("variable", variable, targets.NOUNS)
    target = None if target is None else checks.positive("target", target)
    seed, q = checks.whole("seed", seed, 0), _exponent(norm)
    given = _loaded(problem_or_data, paper)
    trained = trained or isinstance(given, Dataset | Trajectories)
    _refuse_unused(paper, trained, norm=norm, smoothness=smoothness, target=target, samples=samples)
    name = name or _name(problem_or_data)
    folder = None if output is None else prepared(output)
    if trained:
        repeats = range(seed, seed + checks.whole("seeds", seeds, 1, MOST_SEEDS))
        effort = checks.positive("effort", effort)
        plans = _trained(_data(given, samples, seed, executor), name, methods, repeats, effort)
    else:
        plans = _built(given, name, list(map(str, methods)), q, seed, smoothness)
    if not (wanted := [plan for plan in plans if plan.variable in variables or not variables]):
        swept = ", ".join(dict.fromkeys(plan.variable for plan in plans))
        raise BranchworkError(f"Nothing here varies {', '.join(variables)}. Choose from: {swept}.")
    with one_blas_thread(), contextlib.ExitStack() as stack:
        if trained and executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(min(resources.cores(), 2)))
        found = sweeps.run(wanted, folder and folder / KEPT, executor)
    records = [Record(sweep.summary()) for sweep in found]
    result = Study(
        title=f"{'Trained' if trained else 'Built'} networks: {name}",
        kind="trained" if trained else "built",
        sweeps=[record for record in records if record.quantity == "error"],
        growth=[record for record in records if record.quantity != "error" and record.points],
        target=target and targets.advise(found, target),
    )
    if folder:
        result.save(folder)
    return result


def _loaded(given: Any, paper: bool) -> Any:
    if paper != (given is None):
        raise BranchworkError("Give a problem or data to study, or else --paper, but not both.")
    if isinstance(given, str | os.PathLike):
        from branchwork.data.io.reading import read

        return as_problem(given) if is_problem(given) else read(given)
    if not paper and not isinstance(given, Problem | Dataset | Trajectories):
        raise checks.got("problem_or_data", given, "a problem, a Dataset, or the file of either")
    return given


def _name(given: Any) -> str:
    if isinstance(given, str | os.PathLike):
        return Path(given).stem
    return "the paper's theorems" if given is None else getattr(given, "equation", "data")


def _listed(given: Any) -> list[Any]:
    """Return one item or several as a list. Text may hold several names, with commas between."""
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    return [x for item in given for x in _listed(item)] if isinstance(given, Iterable) else [given]


def _exponent(norm: str | float | None) -> float | None:
    """Return the q of L^q, from "sup", "L2", "2" or a number."""
    if norm is None:
        return None
    text = str(norm).lower().removeprefix("l").removeprefix("^")
    with contextlib.suppress(ValueError):
        if (q := math.inf if text in ("sup", "max") else float(text)) >= 1:
            return q
    raise checks.got("norm", norm, '"sup", or a q of at least 1 for L^q, such as 2 or "L2"')


def _refuse_unused(paper: bool, trained: bool, **options: Any) -> None:
    if paper:
        unused, what = ["trained", "smoothness", "target", "samples"], "the paper's theorems"
    elif trained:
        unused, what = ["norm", "smoothness"], "trained networks"
    else:
        unused, what = ["samples"], "built networks"
    for option in unused:
        if (options | {"trained": trained})[option] not in (None, False):
            raise BranchworkError(f"A study of {what} has no use for `{option}`. Leave it out.")


def _built(
    problem: Problem | None,
    name: str,
    methods: list[str],
    q: float | None,
    seed: int,
    smoothness: bool,
) -> list[Plan]:
    from branchwork.studies.constructions import built, paper
    from branchwork.studies.subjects import Subject

    if problem is None:
        return paper.plans(methods, q, seed)
    subject = Subject.of(problem, name)
    found = built.constructions(problem, methods)
    plans = [plan for one in found for plan in built.SweepPlanner(subject, one, q, seed).plans()]
    if smoothness:
        if (kinked := subject.kinked()) is None:
            raise BranchworkError(
                "`smoothness` compares inputs with and without a bound on their curvature. Give "
                "an Input a `slope` and a `curvature`, and no `sensors`."
            )
        planners = (built.SweepPlanner(kinked, one, q, seed) for one in found if not one.sampled)
        plans += [replace(planner.sensors(), figure=name) for planner in planners]
    return plans


def _data(given: Any, samples: int | None, seed: int, executor: Executor | None) -> Dataset:
    from branchwork.solvers.sampling.generate import generate
    from branchwork.studies.trained import FEWEST_SAMPLES, MOST_SAMPLES, pairs_of

    if isinstance(given, Trajectories):
        return pairs_of(given[:samples], seed)
    if samples is not None:
        samples = checks.whole("samples", samples, FEWEST_SAMPLES, MOST_SAMPLES)
    if isinstance(given, Dataset):
        return on_one_mesh(given[:samples])
    return generate(given, samples or GENERATED, seed, executor=executor)


def _trained(
    data: Dataset, name: str, methods: list[Any], seeds: Sequence[int], effort: float
) -> list[Plan]:
    from branchwork.studies import trained

    samples = trained.Samples.of(data, name)
    branches = trained.branches(samples, methods)
    return [plan for branch in branches for plan in trained.plans(samples, branch, seeds, effort)]
