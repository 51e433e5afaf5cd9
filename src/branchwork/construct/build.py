"""`build` and `count`."""

from dataclasses import dataclass, replace
from typing import Any

from branchwork.construct.choice import candidates, choose
from branchwork.construct.design import Design, Request
from branchwork.construct.operators.simulator import announced
from branchwork.construct.planning import sensing
from branchwork.construct.planning.estimation import Margin
from branchwork.construct.planning.probes import ProbeSet
from branchwork.construct.verification import Comparison, search
from branchwork.errors import BranchworkError
from branchwork.model.budget import Budget
from branchwork.model.deeponet import DeepONet
from branchwork.model.domain import Box, Mask
from branchwork.model.inputs.admissible import OutOfRange, sensors_of
from branchwork.model.inputs.specs import InputSpec
from branchwork.model.sizes import NetworkPair
from branchwork.numerics import grids
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.loading import as_problem, to_table
from branchwork.runtime import progress
from branchwork.solvers.refinement import NotConverged

DEFAULT_TOL = 1e-2  # of the solution's size
SIZING_PROBES = 6  # the solutions from which that size is taken
MOST_COUNT = 2**24
SEEDS = 0, 2, 3, 4  # of the final check in each attempt; 1 is that of the estimates
NEAR = 0.85  # The search can miss the worst input, so an error this near an estimate raises it.
WIDENING = 4  # of the gadgets' estimated ranges, each time that an input leaves them


@dataclass(frozen=True, eq=False, repr=False)
class Count(NetworkPair):
    """The sizes and the budget of the network that `build` would give, without its weights.

    `m`, `p`, `size`, `width` and `depth` mean what they do for a `DeepONet`.
    """

    method: str
    budget: Budget
    details: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        """Return the sizes and the budget as plain values, ready for JSON."""
        names = "method", "m", "p", "size", "width", "depth", "details"
        return {name: getattr(self, name) for name in names} | {"budget": self.budget.summary()}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{k} {getattr(self, k):,}" for k in ("m", "p", "size", "width", "depth"))
        return f"{self.method}: {sizes}\n{self.budget}"


def build(
    problem: Any,
    tol: float | None = None,
    method: str = "auto",
    m: int | None = None,
    p: int | None = None,
    levels: int | None = None,
    trunk: str | None = None,
    paths: int | None = None,
) -> DeepONet:
    """Build a ReLU DeepONet for a problem, with a bound on its error. Nothing is trained.

    The bound, `model.budget`, holds for every input within the limits of the problem's `Input`s.
    Before the model is returned, a search for its worst input tests it against the solver.

    Args:
        problem: A problem with an `Input`, its name, or its TOML file.
        tol: The absolute error allowed. Whatever else is not given is chosen to meet it. With
            none of `tol`, `m` and `p`, it is 1 % of the solution's size.
        method: "auto" for the smallest valid construction, "paper", or a construction's name.
        m: The number of sensors. Where the Input fixes those, the cells of the inner grid.
        p: The number of trunk functions. With no `tol`, either of `m` and `p` stands for both.
        levels: The sawtooth levels of the gadgets. Each one divides their error by 4.
        trunk: The kind of trunk, where a construction has several.
        paths: The number of Brownian paths of a Monte Carlo construction.

    Returns:
        The model. It takes the (m,) readings at `model.sensors`, or (n, m) for n samples.

    Raises:
        BranchworkError: No construction can meet the request. The message says what would work.

    Example:
        >>> import branchwork as bw
        >>> velocity = bw.Input(-1, 1, sensors=5)
        >>> problem = bw.AdvectionDiffusion((0, 1), velocity=velocity, source=1)
        >>> model = bw.build(problem, tol=1e-2)
        >>> model.budget.kind, model.budget.total <= 1e-2
        ('proved', True)
        >>> u = model.predict([0, 0, 0, 0, 0], points=[0.5])  # −u″ = 1 has u(1/2) = 1/8
        >>> bool(abs(u - 0.125).max() <= model.budget.total)
        True
    """
    return checked(as_request(problem, tol, m, p, levels, trunk, paths), method)[0]


def count(
    problem: Any,
    tol: float | None = None,
    method: str = "auto",
    m: int | None = None,
    p: int | None = None,
    levels: int | None = None,
    trunk: str | None = None,
    paths: int | None = None,
) -> Count:
    """Return the budget, size, width and depth that `build` would give, without making weights.

    It works for networks far too large to build. It runs no final check, so `build` may end with a
    larger network. The arguments are those of `build`.

    Example:
        >>> import branchwork as bw
        >>> counted = bw.count("darcy-1d", m=40, p=20)
        >>> counted.method, counted.m, counted.p
        ('reciprocal', 40, 20)
    """
    request = replace(as_request(problem, tol, m, p, levels, trunk, paths), counting=True)
    name, design = choose(_with_default(request, method), method)[0]
    return Count(design.branch, design.trunk, name, design.budget, design.details)


def as_request(
    problem: Any, tol: Any, m: Any, p: Any, levels: Any, trunk: Any, paths: Any
) -> Request:
    """Check the arguments of `build`, and return them as a request."""

    def whole(name: str, value: Any, least: int, most: int) -> int | None:
        return None if value is None else checks.whole(name, value, least, most)

    return Request(
        as_problem(problem),
        None if tol is None else checks.positive("tol", tol),
        whole("m", m, 1, MOST_COUNT),
        whole("p", p, 2, MOST_COUNT),
        whole("levels", levels, 1, 40),
        None if trunk == "auto" else trunk,
        whole("paths", paths, 1, MOST_COUNT),
    )


def checked(request: Request, method: str) -> tuple[DeepONet, Comparison]:
    """Return the best model that keeps its budget against the solver, and that comparison."""
    try:
        return _refined_until_kept(_with_default(request, method), method)
    except NotConverged as error:  # Its own advice is about the solver's relative tolerance.
        raise BranchworkError(
            "Cannot build this network: the reference solver, which it is made from and checked "
            f"against, errs by {error.accuracy:.1e} of the solution on some inputs. Give a looser "
            "`tol`, narrow the bounds of the inputs, or use `fit`."
        ) from None


def _refined_until_kept(request: Request, method: str) -> tuple[DeepONet, Comparison]:
    """Design and search in turn.

    Where the search finds an estimate too low, the budget is raised by a factor. If it then passes
    the tolerance, the network is designed again for a tolerance that is so much smaller.
    """
    tol, factor, reached = request.tol, 1.0, list[float]()
    for attempt, seed in enumerate(SEEDS):
        if not (designs := choose(request, method, refuse=not attempt)):
            break
        name, design = designs[0]
        progress.report("Checking against the solver")
        model = assemble(request.problem, name, design)
        model = replace(model, budget=_raised(design.budget, factor))
        try:
            comparison = search(request.problem, design, model, seed)
        except OutOfRange:
            request = replace(request, headroom=WIDENING * request.headroom)
            continue
        budget = _covering(design.budget, factor, comparison)
        if tol is None or budget.total <= tol * (1 + 1e-12):
            return replace(model, budget=budget), comparison
        reached.append(budget.total)
        # An error that outlasts one refinement is taken to fall as the root of its estimate.
        factor = tol / design.budget.total * (budget.total / tol) ** min(len(reached), 2)
        request = replace(request, tol=tol / factor)
    if reached:
        raise BranchworkError(
            f"Cannot build this network: on its worst inputs {name} reaches {min(reached):.2g}, "
            f"and not {tol:.2g}. Give `m` and `p` in place of `tol`, for a budget that says what "
            "they reach, or narrow the bounds of the inputs."
        )
    remedy = "Give more `levels`" if request.levels else "Narrow the bounds of the inputs"
    raise BranchworkError(
        f"Cannot build this network: some admissible inputs take the gadgets of {name} outside "
        f"their ranges. {remedy}, or use `fit`."
    )


def _covering(designed: Budget, factor: float, comparison: Comparison) -> Budget:
    """Return the budget times `factor`, or times more if the worst error found is near that."""
    worst, proved = comparison.certain.max(), sum(designed.parts[k] for k in designed.proved)
    if worst > proved + NEAR * (factor * designed.total - proved):
        factor = Margin.SEARCH * float(worst) / designed.total
    budget = replace(_raised(designed, factor), measured=float(comparison.errors.max()))
    disproved = worst > proved and designed.kind == "proved"
    return replace(budget, proved=()) if disproved else budget


def _raised(budget: Budget, factor: float) -> Budget:
    if factor == 1:
        return budget
    parts = {name: factor * part for name, part in budget.parts.items()}
    note = f"Each part is {factor:.2g} times its first estimate, to cover the worst input found."
    return replace(budget, parts=parts, note=f"{budget.note} {note}".strip())


def assemble(problem: Problem, method: str, design: Design) -> DeepONet:
    """Return the model of a design, which has not been checked against the solver."""
    return DeepONet(
        design.branch,
        design.trunk,
        {name: InputSpec(x.shape, sensors_of(x.lines), x) for name, x in design.inputs.items()},
        Box.of(problem.output_axes, Mask.of(problem)),
        grids.flatten([line.nodes for line in design.lines]),
        tuple(len(line.nodes) for line in design.lines),
        design.budget,
        {"output": design.graph.outputs[0].shape[1:]},
        method,
        design.details,
        to_table(problem),
    )


def _with_default(request: Request, method: str) -> Request:
    """Give a request that fixes no accuracy a tolerance of 1 % of the solution's size."""
    if request.tol or request.m or request.p:
        return request
    candidates(request, method)
    problem = request.problem
    inputs = {name: sensing.admissible(problem.slots[name], 32) for name in problem.inputs}
    if problem.components > 1:  # Random components are no gradient, but their bounds hold u too.
        return replace(request, tol=DEFAULT_TOL * (max(x.largest for x in inputs.values()) or 1))
    lines = {name: found.lines for name, found in inputs.items()}
    points = tuple(grids.axis(axis.low, axis.high, 17) for axis in problem.output_axes)
    samples = ProbeSet.draw(problem, inputs, SIZING_PROBES, 0, lines)
    with announced(problem, SIZING_PROBES, "for the default tolerance"):
        values, _ = samples.solve(problem, points, 3e-2, at_worst=0.3)
    return replace(request, tol=float(f"{DEFAULT_TOL * (abs(values).max() or 1):.1e}"))
