"""The sizes of `auto` and `paper` for the steady 2D problems, at one measured error.

Both read the same 9×9 sensors of each input. Each is shrunk, one setting at a time, for as long as
its worst error on extreme and random inputs stays within 1e-3 of the solution's size. The networks
run with their ReLU gadgets.
"""

import argparse
import json
import math
from bisect import bisect_left
from dataclasses import replace
from functools import cache

import numpy as np

from branchwork.construct.build import as_request, assemble
from branchwork.construct.choice import choose
from branchwork.construct.planning import probes, sensing
from branchwork.problems.loading import as_problem
from branchwork.solvers.solve import solve_batch

ERROR = 1e-3
PROBLEMS = ("reaction-2d", "advection-2d", "advection-reaction-2d", "divergence-2d")
SAMPLES = 6
FINE_TRUNK = 257  # nodes along an axis: next to no error, and next to nothing of the paper's size


def least(values, met):
    return values[bisect_left(values, True, hi=len(values) - 1, key=met)]


class Contest:
    def __init__(self, name):
        problem = as_problem(name)
        gauged = {k: replace(spec, sensors=9) for k, spec in problem.inputs.items()}
        self.problem = problem = problem.substitute(**gauged)
        found = {k: sensing.admissible(problem.slots[k], 9) for k in gauged}
        lines = {k: x.lines for k, x in found.items()}
        self.inputs = probes.ProbeSet.draw(problem, found, SAMPLES, 7, lines).values
        points = np.random.default_rng(0).uniform(*np.transpose(problem.domain), (4000, 2))
        self.points = points[problem.inside(*points.T)]
        self.truth = solve_batch(problem, self.inputs, lines, self.points, ERROR / 10)[0]
        self.errors = cache(self._errors)

    def _errors(self, method, cells, nodes, levels, samples=tuple(range(SAMPLES))):
        """Each sample's relative error, and the size. What is too large for `build` still runs."""
        request = as_request(self.problem, None, cells**2, nodes**2, levels, None, None)
        name, design = choose(replace(request, counting=True), method)[0]
        model, picks = assemble(self.problem, name, design), list(samples)
        found = model.predict({k: x[picks] for k, x in self.inputs.items()}, self.points)
        return abs(found - self.truth[picks]).max(axis=1) / abs(self.truth).max(), design.size

    def met(self, *settings):
        return self.errors(*settings)[0].max() <= ERROR

    def row(self, *settings):
        errors, size = self.errors(*settings)
        names = "cells", "trunk_nodes", "levels"
        return dict(zip(names, settings[1:], strict=True)) | {"error": errors.max(), "size": size}

    def coarsest(self):
        """The two share their scheme, so neither can do with fewer cells along an axis."""
        return least(range(8, 65), lambda cells: self.met("auto", cells, FINE_TRUNK, 20))

    def paper(self, cells):
        """It is slow to run, so the worst sample alone rules out the levels that are too few."""
        worst = (int(self.errors("auto", cells, FINE_TRUNK, 20)[0].argmax()),)
        settings = "paper", cells, FINE_TRUNK
        levels = least(range(5, 21), lambda n: self.met(*settings, n, worst))
        while levels < 24 and not self.met(*settings, levels):
            levels += 1
        return self.row(*settings, levels)

    def auto(self, cells):
        counts = [round(16 * 2 ** (k / 4)) + 1 for k in range(17)]
        levels = least(range(2, 10), lambda n: self.met("auto", cells, FINE_TRUNK, n))
        nodes = least(counts, lambda n: self.met("auto", cells, n, levels))
        return self.row("auto", cells, nodes, levels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS)
    for name in parser.parse_args().problems:
        contest = Contest(name)
        cells = contest.coarsest()
        rows = (contest.auto(math.ceil(cells * finer)) for finer in (1, 1.15))
        auto = min(rows, key=lambda row: (row["error"] > ERROR, row["size"]))
        paper = contest.paper(cells)
        ratio = round(paper["size"] / auto["size"])
        print(
            json.dumps({"problem": name, "auto": auto, "paper": paper, "ratio": ratio}), flush=True
        )


if __name__ == "__main__":
    main()
