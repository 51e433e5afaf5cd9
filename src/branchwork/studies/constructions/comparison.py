"""A built network beside the solver: its errors for given inputs, and their parts."""

import math
from functools import cached_property

import numpy as np

from branchwork.circuits import direct
from branchwork.construct.design import Design
from branchwork.model.trunks.trunk import Trunk, TrunkValues
from branchwork.numerics import grids
from branchwork.numerics.arrays import Array
from branchwork.problems.base import Problem
from branchwork.solvers.refinement import NotConverged
from branchwork.solvers.solve import solve_batch
from branchwork.studies.constructions.inputs import SearchSpace
from branchwork.studies.constructions.quadrature import ErrorQuadrature, indices, norms

SURE = 20  # the solver must err by this much less than the network
LOOSEST, TIGHTEST_ROUGH, TIGHTEST = 1e-2, 3e-5, 1e-11
SHIFTS = 4  # up to 1/R, in the modulus of continuity


class SolverComparison:
    """Compares a built network with the solver, in the L^q norm, on vectors of `inputs`.

    The solver's own error, at its latest run, is about `uncertainty`.

    Of a network whose branch gives values at the nodes of hats, one `part` is tried: the "branch"
    at the nodes, where hats add no error, or the "trunk" on the solver's values at its nodes. Any
    other network is tried "whole".
    """

    def __init__(self, problem: Problem, design: Design, part: str, q: float) -> None:
        self.problem, self.design, self.q = problem, design, q
        self._trunk = Trunk(design.trunk, design.p)
        self.hats = self._trunk.local
        self.part = part if self.hats and design.budget.norm == "sup" else "whole"
        resolved = not self.hats and len(design.lines) > 1  # those lines resolve the shortest wave
        at_nodes = self.part == "branch" or resolved
        self.quadrature = ErrorQuadrature.on(problem, design.lines, at_nodes)
        self.inputs = SearchSpace(problem, design.inputs)
        self.tol, self.uncertainty = LOOSEST, 0.0
        self._nodes = tuple(line.nodes for line in design.lines)
        self._known: dict[tuple[bytes, float], Array] = {}

    @property
    def rough(self) -> bool:
        """Whether digits cost the solver so dearly that only the worst input can have many."""
        return getattr(self.problem, "mask", None) is not None or self.design.budget.norm == "l1"

    @property
    def measure(self) -> float:
        """The norm of the function 1."""
        return math.pow(self.quadrature.weights.sum(), 1 / self.q)

    def errors(self, vectors: Array, gadgets: bool = True) -> Array:
        """Return the (n,) errors for (n, size) input vectors, at the present tolerance."""
        truth = self._truth(vectors)
        if self.part == "trunk":
            nodal = truth[:, indices(self.quadrature.axes, self._nodes)]
            predicted = self._basis.combine(nodal[:, self._basis.rows])
        else:
            predicted = self._predicted(vectors, gadgets)
        return self._norms(predicted - truth[:, self.quadrature.inside])

    def first_errors(self, vectors: Array) -> Array:
        """Return the errors, starting from a solver's tolerance that the budget suggests."""
        if self.rough:
            return self.errors(vectors)
        size = abs(self._truth(vectors[:1])).max() or 1.0
        self.tol = float(np.clip(self.design.budget.total / size / (30 * SURE), TIGHTEST, 1e-3))
        return self.sure_errors(vectors)

    def sure_errors(self, vectors: Array) -> Array:
        """Return the errors, with the solver's tolerance tightened as far as they need."""
        tightest = TIGHTEST_ROUGH if self.rough else TIGHTEST
        while True:
            asked, errors = self.tol, self.errors(vectors)
            if SURE * self.uncertainty <= errors.max() or self.tol > asked or asked <= tightest:
                return errors
            wanted = asked * errors.max() / (3 * SURE * self.uncertainty)
            self.tol = max(min(wanted, asked / 3), tightest)

    def parts(self, vector: Array) -> dict[str, float]:
        """Return the sizes of the steps from one input's solution to the network's output.

        The interpolant of a gradient is none, and has no solution. There the sensors' part counts
        as discretisation.
        """
        one, inside, steps = vector[None], self.quadrature.inside, {}
        if self.part == "trunk":
            return {"trunk": float(self.errors(one)[0])}
        truth = sensed = self._truth(one)[:, inside]
        if not all(x.interpolant or x.gradient for x in self.design.inputs.values()):
            sensed = self._solved(one, self.quadrature.axes, sensed=True)[:, inside]
            steps["sensors"] = sensed - truth
        exact = self._predicted(one, gadgets=False)
        steps["discretisation" if self.part == "branch" else "trunk"] = exact - sensed
        steps["gadgets"] = self._predicted(one, gadgets=True) - exact
        return {name: float(self._norms(step)[0]) for name, step in steps.items()}

    def modulus(self, vector: Array) -> float:
        """Return ω₂(f, 1/R) of one input's solution f, where p waves reach the wavenumber R."""
        (line,), p = self.design.lines, self.design.p
        x = grids.axis(line.low, line.high, round(SHIFTS * math.pi * p) + 1)
        f = self._solved(vector[None], (x,))
        bends = (f[:, 2 * k :] - 2 * f[:, k:-k] + f[:, : -2 * k] for k in range(1, SHIFTS + 1))
        return max(float(norms(y, np.full(y.shape[1], x[1] - x[0]), self.q)[0]) for y in bends)

    def _norms(self, values: Array) -> Array:
        return norms(values, self.quadrature.weights, self.q)

    def _truth(self, vectors: Array) -> Array:
        """Return the solutions on the quadrature's whole grid, and remember them."""
        if len(vectors) == 1 and (key := (vectors.tobytes(), self.tol)) in self._known:
            return self._known[key][None]
        found = self._solved(vectors, self.quadrature.axes)
        self._known |= {(x.tobytes(), self.tol): y for x, y in zip(vectors, found, strict=True)}
        return found

    def _solved(self, vectors: Array, axes: tuple[Array, ...], sensed: bool = False) -> Array:
        """Return (n, points, c) solutions for the inputs, or for their readings' interpolants."""
        values, lines = self.inputs.values(vectors), self.inputs.lines
        if sensed:
            values = self.inputs.readings(vectors)
            lines = {name: found.lines for name, found in self.design.inputs.items()}
        try:
            found, accuracy = solve_batch(self.problem, values, lines, axes, self.tol)
        except NotConverged as error:
            if not error.accuracy < 5 * LOOSEST:
                raise
            self.tol = 2 * error.accuracy
            return self._solved(vectors, axes, sensed)
        self.uncertainty = max(accuracy, 1e-14) * float(abs(found).max()) * self.measure
        return found.reshape(len(found), math.prod(map(len, axes)), -1)

    def _predicted(self, vectors: Array, gadgets: bool) -> Array:
        """The branch runs in NumPy: a few dozen runs do not repay compiling."""
        samples = zip(*self.inputs.readings(vectors).values(), strict=True)
        with np.errstate(all="ignore"):
            found = np.array([direct.values(self.design.graph, one, gadgets)[0] for one in samples])
        found = found.reshape(*found.shape[:2], -1)
        if self.part == "branch":
            return found[:, indices(self._nodes, self.quadrature.axes)[self.quadrature.inside]]
        basis = self._basis if gadgets or self.hats else self._exact_basis
        return basis.combine(found[:, basis.rows])

    @cached_property
    def _basis(self) -> TrunkValues:
        return self._trunk.at(self.quadrature.points)

    @cached_property
    def _exact_basis(self) -> TrunkValues:
        return Trunk(self.design.trunk, self._trunk.p, exact=True).at(self.quadrature.points)
