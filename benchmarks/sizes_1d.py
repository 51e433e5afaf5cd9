"""The sizes of `auto` and `paper` at one measured error: periodic Burgers and 1D advection.

Each network is shrunk, one setting at a time, for as long as its worst error on extreme and random
inputs stays within 1e-3 of the solution's size. The networks run with their ReLU gadgets.
"""

import argparse
import json
import math
import sys
from dataclasses import replace
from functools import cache

import numpy as np

import branchwork as bw
from branchwork.circuits import direct
from branchwork.construct.build import as_request
from branchwork.construct.choice import choose
from branchwork.construct.planning import probes, sensing
from branchwork.construct.planning.planner import fewest
from branchwork.problems.loading import as_problem
from branchwork.solvers.solve import solve_batch

ERROR = 1e-3
TRUNK_SHARES = (0.05, 0.15, 0.4, 0.7)  # of the error, among which the least size is sought


class Contest:
    def __init__(self, problem):
        self.problem, (self.axis,), (self.name,) = problem, problem.space, problem.inputs
        found = sensing.admissible(problem.slots[self.name], 4096)
        self.lines, self.x = found.lines, np.linspace(self.axis.low, self.axis.high, 2001)
        lines = {self.name: self.lines}
        self.inputs = probes.ProbeSet.draw(problem, {self.name: found}, 9, 0, lines).values
        self.truth = solve_batch(problem, self.inputs, lines, self.x, 1e-6)[0]
        self.allowed = ERROR * abs(self.truth).max()
        self.measure = cache(self._measure)

    def hat_error(self, values):
        """Of hats with these values at even nodes, as a part of what is allowed."""
        if self.axis.periodic:
            values = np.c_[values, values[:, 0]]
        nodes = np.linspace(self.axis.low, self.axis.high, values.shape[1])
        return abs([np.interp(self.x, nodes, u) for u in values] - self.truth).max() / self.allowed

    def trunk_error(self, p):
        nodes = np.linspace(self.axis.low, self.axis.high, p, endpoint=not self.axis.periodic)
        return self.hat_error(np.array([np.interp(nodes, self.x, u) for u in self.truth]))

    def _measure(self, method, m=None, p=None, levels=None, tol=None):
        """The error as a part of what is allowed, the construction, and its design."""
        request = as_request(self.problem, tol, m, p, levels, None, None)
        try:
            name, design = choose(replace(request, counting=True), method)[0]
        except bw.BranchworkError:
            return math.inf, None, None
        readings = probes.read(design.inputs[self.name], self.lines, self.inputs[self.name])
        values = [direct.values(design.graph, [one], gadgets=True)[0] for one in readings]
        return self.hat_error(np.array(values)), name, design

    def row(self, method, **settings):
        error, name, design = self.measure(method, **settings)
        size = design.size if error <= 1 else math.inf
        return {"method": name, **settings, "error": error * ERROR, "size": size}

    def least(self, method, name, low, high, **settings):
        """The least value of one setting that keeps to the error, within 3 %."""
        while high > max(low + 1, 1.03 * low):
            middle = round(math.sqrt(low * high) + 0.01)
            met = self.measure(method, **settings, **{name: middle})[0] <= 1
            low, high = (low, middle) if met else (middle, high)
        return high

    def trunks(self):
        return [fewest(self.trunk_error, share, 8) for share in TRUNK_SHARES]

    def paper(self):
        """Its error is of first order in m, which aims the search."""
        m, rows = 1024, []
        for p in self.trunks():
            for _ in range(4):
                error = self.measure("paper", m=m, p=p, levels=24)[0]
                if 0.96 < error <= 1:
                    break
                m = math.ceil(m * min(error * 1.02, 30) ** 1.1)
            while 1 < self.measure("paper", m=m, p=p, levels=24)[0] < math.inf:
                m = math.ceil(1.05 * m)
            levels = self.least("paper", "levels", 6, 24, m=m, p=p)
            rows.append(self.row("paper", m=m, p=p, levels=levels))
        best = min(rows, key=lambda row: row["size"])
        for levels in best["levels"], best["levels"] + 1:  # Gadget errors may cancel others.
            m = self.least("paper", "m", best["m"] // 3, best["m"], p=best["p"], levels=levels)
            rows.append(self.row("paper", m=m, p=best["p"], levels=levels))
        return rows

    def by_bound(self):
        """For periodic Burgers: the loosest bound that keeps to the error thins the branch."""
        for p in self.trunks():
            tol = 1.0
            while self.measure("auto", m=400, p=p, tol=tol)[0] > 1 and tol > self.allowed:
                tol /= 2**0.25
            yield self.row("auto", m=400, p=p, tol=tol)

    def by_grid(self, method):
        """For advection: one grid holds the sensors, the sums and the trunk."""
        for levels in range(6, 11):
            p = self.least(method, "p", 8, 257, levels=levels)
            yield self.row(method, p=p, levels=levels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["burgers", "drift-1d"])
    parser.add_argument("--viscosity", type=float, default=0.5, help="of Burgers")
    options = parser.parse_args()
    for name in options.problems:
        problem = as_problem(name)
        if isinstance(problem, bw.Burgers):
            contest = Contest(replace(problem, viscosity=options.viscosity))
            searches = [contest.by_bound()]
        else:
            contest = Contest(problem)
            searches = [contest.by_grid("auto"), contest.by_grid("cyclic-reduction")]
        searches = [list(rows) for rows in (contest.paper(), *searches)]
        print(*(row for rows in searches for row in rows), sep="\n", file=sys.stderr)
        paper, *others = (min(rows, key=lambda row: row["size"]) for rows in searches)
        for row in paper, *others:
            print(json.dumps({"problem": name, **row, "ratio": paper["size"] / row["size"]}))


if __name__ == "__main__":
    main()
