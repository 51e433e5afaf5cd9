"""How far an operator's output moves with its inputs: all that the generic networks know of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import pdist

from branchwork.construct.design import OutOfReach, Request, Unsuitable
from branchwork.construct.operators.expansions import HatExpansion, RieszExpansion
from branchwork.construct.operators.simulator import FINE_HATS, announced, resampled
from branchwork.construct.planning import sensing
from branchwork.construct.planning.cache import cached_on_problem
from branchwork.construct.planning.estimation import estimate, sufficient
from branchwork.construct.planning.planner import fewest
from branchwork.construct.planning.probes import SEED
from branchwork.model.inputs.admissible import Admissible
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.numerics.axes import SPACE
from branchwork.problems.base import Problem, scan
from branchwork.solvers.solve import solve_batch

MOST_TESTED = 2**14  # hats
MOST_WAVES = 2**10  # of a Hölder operator's trunk, which takes a dense map from as many nodes
MOST_PROBES = 32  # Calls of a user's function from which a trunk is sized.
SHORTFALL = 2  # The factor by which the solver may miss its tolerance, which the budget covers.
OFFSET = math.sqrt(2) - 1  # of a cell


@dataclass(frozen=True)
class ReadingCube:
    """The cube of the readings of all the inputs, each between its bounds.

    A subclass knows the operator's modulus of continuity, and from it the errors of a table over
    the cube, in its `norm`.
    """

    most_rows: ClassVar[int]  # of a table, each of which takes a run of the solver
    problem: Problem
    inputs: Mapping[str, Admissible]

    @property
    def sizes(self) -> list[int]:
        """The number of readings of each input."""
        return [math.prod(found.shape) for found in self.inputs.values()]

    @property
    def m(self) -> int:
        """The number of all readings, which is the cube's dimension."""
        return sum(self.sizes)

    @property
    def bounds(self) -> tuple[Array, Array]:
        """Each reading's lower bound and its span."""
        pairs = [(found.low, found.high - found.low) for found in self.inputs.values()]
        low, span = np.repeat(pairs, self.sizes, axis=0).T
        return low, span

    def hats(self, p: int) -> HatExpansion:
        """Return about p even hats on the output's domain."""
        return HatExpansion.even(self.problem.output_axes, p)

    def outputs(self, places: Array, grid: tuple[Array, ...], tol: float) -> Array:
        """Return the (len(places)^m, *grid) solutions, for readings at these places in [0, 1]."""
        return self._solved(grids.flatten([places] * self.m), grid, tol, "for the table")

    def _solved(self, rows: Array, grid: tuple[Array, ...], tol: float, purpose: str) -> Array:
        """The solutions on `grid` for (n, m) points of the unit cube."""
        low, span = self.bounds
        columns = np.split(low + span * rows, np.cumsum(self.sizes), 1)
        readings = dict(zip(self.inputs, columns, strict=False))
        lines = {name: found.lines for name, found in self.inputs.items()}
        with announced(self.problem, len(rows), purpose):
            values = solve_batch(self.problem, readings, lines, grid, tol, SHORTFALL * tol)[0]
        return values.reshape(-1, *map(len, grid))


def _moved(found: Admissible, share: Any) -> Any:
    """The largest change in an interpolant whose readings move by this share of their span."""
    lebesgue = math.prod(len(line.nodes) for line in found.lines if line.kind == "fourier") ** 0.5
    return lebesgue * (share * (found.high - found.low) + 2 * found.noise)


class HolderBound(ReadingCube):
    """The cube of an Operator with holder=(C, α): ‖Gu − Gv‖ ≤ C·‖u − v‖^α in the sup norm."""

    norm, most_rows = "sup", 2**16
    most_functions, order = MOST_TESTED, 2  # of the trunk

    @classmethod
    def on(cls, problem: Problem, m: int) -> "HolderBound":
        """Return the cube of about m sensors, or refuse an operator with no declared bound."""
        if problem.holder is None:
            raise Unsuitable(
                "nothing is known of the operator. Declare linear=True or holder=(C, alpha), "
                "or use `fit`"
            )
        return cls(problem, {"input": sensing.spread(problem.slots["input"], m)})

    @property
    def proved(self) -> set[str]:
        """The budget's parts that are proved. A table from a solver, not a function, is inexact."""
        return {"sensors", "discretisation"} if self.problem.simulated else {"sensors"}

    def accuracy(self, request: Request) -> tuple[float, float]:
        """Return the solver's tolerance and its cost, which the trunk's estimate already covers."""
        return 1e-9, 0.0

    def _change(self, distance: Any) -> Any:
        constant, exponent = self.problem.holder
        return constant * distance**exponent

    def sensor_error(self) -> float:
        """Return C·ε^α, for the sensors' interpolation error ε."""
        return self._change(sensing.interpolation_error("input", self.inputs["input"]))

    def joined_error(self, cells: float) -> float:
        """Bound the error of interpolating a table with so many cells for each reading.

        The weighted mean distance to a simplex's corners is at most m/(m + 1) cells.
        """
        return self._change(_moved(self.inputs["input"], self.m / (self.m + 1) / cells))

    def nearest_error(self, cells: float) -> float:
        """Bound the error of taking the table's nearest row, which is within half a cell."""
        return self._change(_moved(self.inputs["input"], 0.5 / cells))

    @cached_property
    def probes(self) -> Array:
        """Points of the unit cube, as (n, m): five places for each reading, corners first.

        A user's function gets only the first `MOST_PROBES`.
        """
        rows = grids.flatten([np.linspace(0, 1, 5)] * self.m)
        rows = np.random.default_rng(SEED).permutation(rows)
        corners_first = rows[np.argsort((rows % 1).any(axis=1), kind="stable")]
        return corners_first[: MOST_PROBES if self.problem.simulated else None]

    def trunk_error(self, p: int) -> float:
        """Estimate the error of p trunk functions on the probes."""
        hats = self.hats(p)
        values = self._tested(hats)
        return estimate(hats.expand(values)[1], values) + 1e-8 * abs(values).max()

    def largest(self, hats: HatExpansion) -> float:
        """Bound the size of any output at the nodes of these hats."""
        return float(abs(self._tested(hats)).max()) + self.nearest_error(0.5)

    def _tested(self, hats: HatExpansion) -> Array:
        """Return the probes' outputs on a test grid. One round of calls serves all small grids."""
        fine = HatExpansion.even(self.problem.output_axes, FINE_HATS[len(hats.lines)])
        if self.problem.simulated and 4 ** len(hats.lines) * hats.p <= fine.p:
            return resampled(self._probed(fine), fine.grid, hats.grid)
        return self._probed(hats)

    def _probed(self, hats: HatExpansion) -> Array:
        """Return the probes' outputs on a test grid, and test the declared bound on them."""

        def solve() -> Array:
            values = self._solved(self.probes, hats.grid, 1e-9, "to size the trunk")
            apart = pdist(self.probes, "chebyshev")
            self._test(pdist(values.reshape(len(values), -1), "chebyshev"), apart, values)
            return values

        return cached_on_problem(self.problem, ("holder", self.m, hats.p), solve)

    def outputs(self, places: Array, grid: tuple[Array, ...], tol: float) -> Array:
        """Return the table, and test the declared bound on its neighbouring rows."""
        values = super().outputs(places, grid, tol)
        table = values.reshape(*[len(places)] * self.m, -1)
        moved = np.array([abs(np.diff(table, axis=k)).max(initial=0) for k in range(self.m)])
        self._test(moved, np.full(self.m, np.diff(places).max(initial=0)), values)
        return values

    def functions(self, allowed: float) -> int:
        """Return a number of trunk functions whose error is allowed."""
        axes = len(self.problem.output_axes)
        start = 8 if axes == 1 else 16
        return sufficient(self.trunk_error, allowed, start, self.most_functions, self.order / axes)

    def _test(self, moved: Array, apart: Array, values: Array) -> None:
        """Refuse outputs that moved too far for readings that are these shares of a span apart."""
        allowed = self._change(_moved(self.inputs["input"], apart))
        worst = (moved - allowed).argmax()
        if moved[worst] > allowed[worst] + 1e-6 * abs(values).max():
            raise Unsuitable(
                f"the operator breaks holder={self.problem.holder}: its output moved by "
                f"{moved[worst]:.3g} where that allows {allowed[worst]:.3g}. Give a larger C"
            )


class RieszBound(HolderBound):
    """The same cube, where the trunk is the Bochner–Riesz mean of the hats (Theorem 3.3)."""

    most_functions, order = MOST_WAVES, 1  # A slope at an end slows the waves to that order.

    def hats(self, p: int) -> RieszExpansion:
        """Return about p even nodes, and as many waves."""
        if p > MOST_WAVES:
            raise OutOfReach(
                f"it needs {p:,} waves, and a Hölder operator may have {MOST_WAVES:,}. Give "
                'trunk="hat"'
            )
        return RieszExpansion(super().hats(p).lines)


class L1Stability(ReadingCube):
    """The cube of a conservation law, whose solution is stable in L¹ (Example 3.2).

    For fluxes f and g, ‖u − v‖ ≤ ‖u₀ − v₀‖ + t·TV·Lip(f − g). Over a span of time, the norm
    integrates over that too.
    """

    norm, most_rows = "l1", 2**13

    @classmethod
    def on(cls, problem: Problem, m: int) -> "L1Stability":
        """Return the cube of about m sensors an input, averaging ones for the initial value."""
        kinds = {name: "average" if name == "initial" else "linear" for name in problem.inputs}
        inputs = {k: sensing.spread(problem.slots[k], m, kind) for k, kind in kinds.items()}
        for name in inputs.keys() - {"initial"}:
            if [line.kind for line in inputs[name].lines] != ["linear"]:
                raise Unsuitable(
                    f'{name} must be a continuous function of u. Give it interpolation="linear"'
                )
        return cls(problem, inputs)

    @property
    def proved(self) -> set[str]:
        """The budget's parts that are proved. A fixed initial value's variation is only scanned."""
        if "initial" not in self.inputs:
            return {"sensors"} if all(x.interpolant for x in self.inputs.values()) else set()
        return {"sensors", "trunk"} if len(self.problem.output_axes) == 1 else {"sensors"}

    @property
    def measure(self) -> float:
        """The volume of the output's domain."""
        return math.prod(axis.length for axis in self.problem.output_axes)

    def accuracy(self, request: Request) -> tuple[float, float]:
        """Return the solver's relative tolerance, and the error in L¹ that it may leave."""
        scale = self.measure * abs(scan(self.problem.slots["initial"])).max() or 1.0
        accuracy = float(np.clip((request.tol or 3e-2 * scale) / scale / 10, 1e-4, 3e-2))
        return accuracy, SHORTFALL * accuracy * scale

    @cached_property
    def variations(self) -> list[float]:
        """The total variation per unit length along each axis, of any initial value in the cube."""
        space = self.problem.space
        if found := self.inputs.get("initial"):
            counts = found.shape or [0] * len(space)
            return [n * _moved(found, 1) / a.length for n, a in zip(counts, space, strict=True)]
        nodes = np.ix_(*(grids.axis(a.low, a.high, 2 ** (14 // len(space)), True) for a in space))
        values = self.problem.slots["initial"](**dict(zip(SPACE, nodes, strict=False)))
        steps = (abs(values - np.roll(values, 1, k)).sum(axis=k).mean() for k in range(len(space)))
        return [float(total) / axis.length for total, axis in zip(steps, space, strict=True)]

    def _fluxes(self) -> list[tuple[str, float]]:
        """Each flux, with how far the solution moves when its speeds change by 1."""
        names = (name for name in self.problem.slots if name != "initial")
        moves = (self.measure * self.problem.axes[-1].high * one for one in self.variations)
        return list(zip(names, moves, strict=True))

    def sensor_error(self) -> float:
        """Bound the effect of what the sensors miss of the initial value and the fluxes."""
        error = 0.0
        if found := self.inputs.get("initial"):
            error += self.measure * sensing.interpolation_error("initial", found)
        for name, move in self._fluxes():
            if (flux := self.inputs.get(name)) and sensing.interpolation_error(name, flux):
                error += move * min(2 * flux.slope, flux.curvature * flux.lines[0].least_step / 2)
        return error

    def joined_error(self, cells: float) -> float:
        """Bound the error of interpolating a table with so many cells for each reading.

        In the weighted mean, one reading is half a cell from a simplex's corners, and the farthest
        m/(m + 1) cells.
        """
        return self._change(0.5 / cells, self.m / (self.m + 1) / cells)

    def nearest_error(self, cells: float) -> float:
        """Bound the error of taking the table's nearest row, which is within half a cell."""
        return self._change(0.5 / cells, 0.5 / cells)

    def _change(self, each: float, most: float) -> float:
        initial = self.inputs.get("initial")
        error = self.measure * _moved(initial, each) if initial else 0
        for name, move in self._fluxes():
            if flux := self.inputs.get(name):
                error += move * 2 * _moved(flux, most) / flux.lines[0].least_step
        return error

    def hats(self, p: int) -> HatExpansion:
        """Return about p hats whose nodes avoid round numbers, where jumps tend to lie."""
        lines = super().hats(p).lines
        moved = (replace(x, nodes=x.nodes + OFFSET * x.least_step * x.periodic) for x in lines)
        return HatExpansion(tuple(moved))

    def trunk_error(self, p: int) -> float:
        """Bound the error of p hats: ½·Σ variation × cell, and the like in time."""
        lines = self.hats(p).lines
        error = sum(x * line.least_step for x, line in zip(self.variations, lines, strict=False))
        if len(lines) > self.problem.dimension:
            error += np.dot(self.variations, self._speeds) * lines[-1].least_step
        return self.measure * float(error) / 2

    @cached_property
    def _speeds(self) -> list[float]:
        return [
            _moved(flux, 1) / flux.lines[0].least_step
            if (flux := self.inputs.get(name))
            else abs(scan(self.problem.slots[name].derivative("u"))).max()
            for name, _ in self._fluxes()
        ]

    def functions(self, allowed: float) -> int:
        """Return the fewest hats whose error is allowed."""
        return fewest(self.trunk_error, allowed, 2)
