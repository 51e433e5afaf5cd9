"""The search for a linear operator's sensors and trunk.

Each sensor costs a run of the solver. So the sizes are planned from the responses to a coarse set
of sensors, and only then confirmed with all.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from branchwork.construct.design import OutOfReach, Request, Unsuitable
from branchwork.construct.operators.expansions import HatExpansion, WaveExpansion
from branchwork.construct.operators.kernels import KernelNorms
from branchwork.construct.operators.responses import UnitResponses
from branchwork.construct.operators.simulator import FINE_HATS, resolves
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.corners import meeting_neighbours
from branchwork.construct.planning.planner import fewest, require_within
from branchwork.model.inputs.admissible import Admissible
from branchwork.problems.base import Problem
from branchwork.problems.boundaries import Dirichlet
from branchwork.problems.equations import Operator
from branchwork.problems.features import graded
from branchwork.problems.inputs import make_lines

SHARE = 0.88  # of the tolerance, for the sensors and the trunk together
ROUGH_SHARE = 0.5  # the same with a Neumann or Robin mask, where the solver is of first order
COARSE_SENSORS = {0: 1, 1: 48, 2: 7, 3: 4}  # sensors along each axis, by the number of axes
FIRST_HATS = {1: 12, 2: 6**2, 3: 4**3}
LOOSE = 1e-2  # the least accuracy asked of the solver
MOST_SENSORS = 2**13
# In 2D the solver takes about a minute to resolve the narrow responses to more sensors than this
# on a Dirichlet side, and then often falls short. With time it is a third of this.
MOST_SIDE_SENSORS = 48
MOST_SLOW_WAVES = 2**14  # where they converge at first order: about 2·10⁷ weights in their gadgets
MOST_VALUES = 2**26  # of all the responses on the test grid
MOST_WAVES = 2**10  # along an axis
MOST_MISMATCH = 1e-3  # of the output: a linear function with an inexact quadrature stays within it
NARROWEST = 1e-7  # of an axis: an error that outlasts such cells comes from a jump
COSINE = 800  # weights, about

Inputs = Mapping[str, Admissible]
Expansion = HatExpansion | WaveExpansion


@dataclass(frozen=True)
class LinearPlan:
    """A choice of sensors and trunk for a linear operator.

    `known` holds the trunk, and the responses that show its error: those of `inputs`, or those of
    the coarse sensors.
    """

    inputs: Inputs
    known: UnitResponses
    sensor_error: float

    @property
    def error(self) -> float:
        """The error of the sensors and the trunk together."""
        return self.sensor_error + self.known.trunk_error

    @property
    def size(self) -> int:
        """An estimate of the network's weights."""
        return _size(self.inputs, self.known.expansion)


@dataclass(frozen=True)
class LinearSearch:
    """Finds the `LinearPlan` for a request.

    `accuracy` is what the solver is asked for, relative to each response.
    """

    request: Request
    accuracy: float

    @property
    def spares_calls(self) -> bool:
        """Whether a user's function is called for the coarse sensors only: no network is made."""
        request = self.request
        return request.problem.simulated and (request.counting or request.first_feasible)

    @property
    def allowed(self) -> float:
        """The error left to the sensors and the trunk."""
        rough = not isinstance(self.request.problem.sides.get("cut", Dirichlet()), Dirichlet)
        return (ROUGH_SHARE if rough else SHARE) * (self.request.tol or 0)

    def planned(self, trunk: str, most: float = math.inf) -> LinearPlan:
        """Plan with this kind of trunk from the coarse sensors, unless the size passes `most`."""
        request, known = self.request, coarse_responses(self.request.problem)
        axes = request.problem.output_axes
        p = request.given_p
        if trunk != "hat":
            waves = WaveExpansion(
                axes, p or 2 ** len(axes), known.vanishes, tapered=trunk == "fourier"
            )
            _require_smaller({}, waves, most)
            if p is None and most == math.inf:
                self._refuse_jumps()
            known = self._solve(known, known.inputs, waves, True)
        elif p:
            known = self._solve(known, known.inputs, HatExpansion.even(axes, p), True)
        elif request.problem.simulated:
            known = known.resampled(_first_hats(request.problem))
        return self._refined(known, True, most)

    def confirmed(self, plan: LinearPlan) -> LinearPlan:
        """Plan again with all the sensors, unless those are too dear for a mere count."""
        too_dear = not _solvable(plan.inputs, plan.known.expansion)
        coarse = self.request.first_feasible or self.spares_calls or too_dear
        inputs = plan.known.inputs if coarse else plan.inputs
        return self._refined(self._solve(plan.known, inputs, plan.known.expansion, coarse), coarse)

    def _refuse_jumps(self) -> None:
        """Look for a jump with hats, in a few steps, before waves grow to their limit."""
        problem = self.request.problem
        tol = max(self.request.tol or 0, coarse_responses(problem).size / 5)
        loose = LinearSearch(Request(problem, tol, counting=True), LOOSE)
        with suppress(OutOfReach):
            cached_on_problem(problem, tol, lambda: loose.planned("hat").error)

    def _refined(self, known: UnitResponses, coarse: bool, most: float = math.inf) -> LinearPlan:
        """Choose sensors, refine the trunk and solve again, until both keep to the tolerance."""
        request = self.request
        while True:
            plan, expansion = self._sensed(known, coarse), known.expansion
            self._require_affordable(plan)
            if request.tol and plan.error > self.allowed * (0.95 if coarse else 1):
                require_within(self.allowed, "sensors", plan.sensor_error)
                allowed = (self.allowed - plan.sensor_error) * (0.9 if coarse else 1)
                if not request.p and known.trunk_error > allowed:
                    _require_continuous(known)
                    expansion = expansion.refined(known.expanded.errors, allowed)
            _require_smaller(plan.inputs, expansion, most)
            if not (coarse and request.counting):
                _require_solvable(plan.inputs, expansion)
            more = _readings(plan.inputs) > _readings(known.inputs)
            coarse &= request.problem.simulated or more
            inputs = known.inputs if coarse else plan.inputs
            if expansion is known.expansion and _shapes(inputs) == _shapes(known.inputs):
                return plan
            known = self._solve(known, inputs, expansion, coarse)

    def _require_affordable(self, plan: LinearPlan) -> None:
        """Refuse at once a 2D plan for a tolerance that would fail only after many dear solves."""
        request, problem, expansion = self.request, self.request.problem, plan.known.expansion
        if problem.dimension == 1 or not request.tol or request.counting:
            return
        most = MOST_SIDE_SENSORS // (3 if problem.end else 1)
        for name, found in plan.inputs.items():
            held = isinstance(problem.sides.get(name), Dirichlet)
            if held and not (request.m or found.interpolant) and max(found.shape) > most:
                raise OutOfReach(
                    f"it needs {max(found.shape)} sensors on the {name} side, and the solver "
                    f"resolves {most}. Lower that Input's `curvature` or `slope`"
                )
        if isinstance(expansion, WaveExpansion) and waves_are_slow(problem) and not request.p:
            needed = expansion.p * (plan.known.trunk_error / request.tol) ** len(expansion.axes)
            if needed > MOST_SLOW_WAVES:
                raise OutOfReach(f"it needs about {needed:.1g} waves to follow the boundary data")

    def _solve(
        self, known: UnitResponses, inputs: Inputs, expansion: Expansion, coarse: bool
    ) -> UnitResponses:
        """Return the responses of `inputs` for `expansion`, which `known` may already hold."""
        _require_solvable(inputs, expansion)
        if coarse and self.request.problem.simulated:
            fine = coarse_responses(self.request.problem)
            if self.request.first_feasible or resolves(fine.expansion.grid, expansion.grid):
                return fine.resampled(expansion)
        same_grid = all(map(np.array_equal, known.expansion.grid, expansion.grid))
        same_sensors = _shapes(inputs) == _shapes(known.inputs)
        if same_grid and same_sensors and known.accuracy <= self.accuracy:
            return known if expansion is known.expansion else replace(known, expansion=expansion)
        return UnitResponses.solve(self.request.problem, inputs, expansion, self.accuracy)

    def _sensed(self, known: UnitResponses, coarse: bool) -> LinearPlan:
        """Plan on the sensors that are asked for, or on the fewest that keep to their share."""
        request, inputs, total = self.request, {}, 0.0
        for name, found in known.inputs.items():
            slot = request.problem.slots[name]
            gain = known.gains[name] | coarse_responses(request.problem).gains[name]
            if request.given_m or found.interpolant:
                found = _admissible(request.problem, name, request.given_m or 2)
            else:
                allowed = self._allowance(known, name, gain)
                if coarse or gain.sensor_error(slot, found) > allowed * (1 if request.p else 1.2):
                    found = _fewest(known.problem, name, gain, allowed * (0.95 if request.p else 1))
            inputs[name], total = found, total + gain.sensor_error(slot, found)
        return LinearPlan(inputs, known, total)

    def _allowance(self, known: UnitResponses, name: str, gain: KernelNorms) -> float:
        """Return one input's share of the error. It is more at first order, which is dearer."""
        found, both = known.inputs[name], self.allowed
        allowed = both * (2 / 3 if found.curvature == math.inf else 1 / 2)
        if self.request.p:
            require_within(both, "trunk", known.trunk_error)
            allowed = both - known.trunk_error
        allowed /= sum(not one.interpolant for one in known.inputs.values())
        blur = gain.blur(found)
        if 0.8 * both < blur < math.inf:
            raise OutOfReach(
                f"means over balls of radius {found.radius:g} already lose {blur:.2g}. Give "
                f"{name} a smaller `radius`"
            )
        return max(allowed, blur + allowed / 8)


def waves_are_slow(problem: Problem) -> bool:
    """Tell whether waves converge at first order, as at a mask or at Dirichlet data in 2D."""
    held = any(isinstance(problem.sides.get(name), Dirichlet) for name in problem.inputs)
    return "cut" in problem.sides or (held and problem.dimension > 1)


def _admissible(problem: Problem, name: str, m: int) -> Admissible:
    return meeting_neighbours(problem, name, sensing.spread(problem.slots[name], m))


def _fewest(problem: Problem, name: str, gain: KernelNorms, allowed: float) -> Admissible:
    on = partial(_admissible, problem, name)
    return on(fewest(lambda m: gain.sensor_error(problem.slots[name], on(m)), allowed, 2))


def coarse_responses(problem: Problem) -> UnitResponses:
    """Return the responses to a coarse set of sensors, from which the real sizes are planned.

    A user's function is called on a fine grid, so that no candidate trunk needs calls of its own.
    An Operator that proves not to be linear is refused.
    """

    def few(name: str) -> Admissible:
        found, axes = _admissible(problem, name, 2), problem.slots[name].input_axes
        side = COARSE_SENSORS[len(axes)]
        if found.interpolant and math.prod(found.shape) <= side ** len(axes):
            return found
        return replace(found, lines=make_lines(axes, side, found.lines[0].kind))

    def solve() -> UnitResponses:
        axes = problem.output_axes
        hats = (
            HatExpansion.even(axes, FINE_HATS[len(axes)])
            if problem.simulated
            else _first_hats(problem)
        )
        accuracy = 1e-5 if isinstance(problem, Operator) else LOOSE
        known = UnitResponses.solve(problem, {k: few(k) for k in problem.inputs}, hats, accuracy)
        gap = known.mismatch(1e-5) if isinstance(problem, Operator) else 0
        if gap > MOST_MISMATCH * known.size:
            raise Unsuitable(
                f"the operator is declared linear and is not: G(Σ cₖuₖ) and Σ cₖG(uₖ) differ by "
                f"{gap:.2g}. Remove linear=True, and give holder=(C, alpha) or use `fit`"
            )
        return known

    return cached_on_problem(problem, coarse_responses, solve)


def _first_hats(problem: Problem) -> HatExpansion:
    """Return a few even hats, and more where the test grid would miss a narrow feature."""
    axes = problem.output_axes
    lines = []
    for axis, line in zip(axes, HatExpansion.even(axes, FIRST_HATS[len(axes)]).lines, strict=True):
        edges = graded(np.union1d(line.nodes, axis.high), axis.name, problem.features, 1 / 2, 4)
        lines.append(replace(line, nodes=edges[:-1] if axis.periodic else edges))
    return HatExpansion(tuple(lines))


def _shapes(inputs: Inputs) -> list[tuple[int, ...]]:
    return [found.shape for found in inputs.values()]


def _readings(inputs: Inputs) -> int:
    return sum(map(math.prod, _shapes(inputs)))


def _size(inputs: Inputs, expansion: Expansion) -> int:
    own = 10 if isinstance(expansion, HatExpansion) else COSINE * 2 ** (len(expansion.axes) - 1)
    return expansion.p * (_readings(inputs) + own)


def _require_smaller(inputs: Inputs, expansion: Expansion, most: float) -> None:
    if _size(inputs, expansion) > most:
        raise OutOfReach("another trunk is smaller")


def _solvable(inputs: Inputs, expansion: Expansion) -> bool:
    if isinstance(expansion, WaveExpansion) and expansion.p > MOST_WAVES ** len(expansion.axes):
        return False
    m = _readings(inputs)
    return m <= MOST_SENSORS and m * math.prod(map(len, expansion.grid)) <= MOST_VALUES


def _require_solvable(inputs: Inputs, expansion: Expansion) -> None:
    if not _solvable(inputs, expansion):
        m = _readings(inputs)
        raise OutOfReach(
            f"it needs at least {m:,} sensors and {expansion.p:,} trunk functions, or "
            f"{m * expansion.p:.2g} weights. The solver supplies at most {MOST_SENSORS:,} sensors, "
            f"{MOST_WAVES:,} waves along an axis, and {MOST_VALUES:.2g} values"
        )


def _require_continuous(known: UnitResponses) -> None:
    """Refuse an output whose worst error stays where the hats are already very narrow."""
    grid = known.expansion.grid
    worst = np.unravel_index(known.expanded.errors.argmax(), known.expanded.errors.shape)
    pairs = list(zip(known.problem.output_axes, grid, worst, strict=True))
    if any(np.gradient(x)[k] < NARROWEST * axis.length for axis, x, k in pairs):
        place = ", ".join(f"{axis.name} = {x[k]:.4g}" for axis, x, k in pairs)
        raise Unsuitable(
            f"the output can jump near {place}, and no network is near a jump. Make the data "
            "continuous there, or if that is at t = 0, start the time later"
        )
