"""The truth that budgets.py holds built networks to.

Every equation on an interval is solved here, by three-point finite volumes, and by implicit Euler
steps with Richardson's extrapolation. That shares nothing with the networks or with the solver that
`build` checks them against. 2D Burgers is tried on fields (u(x), v(y)), which are two such
problems. Other problems in 2D and 3D, and conservation laws, take the reference solver.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.linalg.lapack import dgtsv

import branchwork as bw
from branchwork.numerics.interpolation import along, on_grid
from branchwork.solvers.solve import solve_batch

CELLS, STEADY_CELLS, STEPS = 192, 2048, 64  # at level 0; each further level doubles them


def solutions(problem, lines, values, axes, level):
    """(n, *axis lengths[, 2]) solutions on a grid, for the inputs that are `values` on `lines`."""
    count, shape = len(next(iter(values.values()))), tuple(map(len, axes))
    if isinstance(problem, bw.Operator):
        return _operator(problem, lines["input"], values["input"], axes[0], level)
    if problem.dimension == 1 and not isinstance(problem, bw.ConservationLaw):
        return Rod(problem, lines, values, level).solved(*axes)
    if isinstance(problem, bw.Burgers):
        parts = []
        for k, name in enumerate(problem.inputs):
            rod = bw.Burgers(problem.viscosity, problem.time, bw.Input(), domain=problem.domain[k])
            given = {"initial": lines[name][k : k + 1]}, {"initial": values[name].mean(axis=2 - k)}
            parts.append(np.expand_dims(Rod(rod, *given, level).solved(axes[k]), 2 - k))
        return np.stack(np.broadcast_arrays(*parts), -1)
    found, _ = solve_batch(problem, values, lines, axes, 4e-3 / 3**level, at_worst=0.05)
    return found.reshape(count, *shape)


def _operator(problem, lines, values, x, level):
    if callable(problem.function):

        def function(sample):
            return lambda at: (lines[0].matrix(np.ravel(at)) @ sample).reshape(np.shape(at))

        return np.array([problem.function(function(sample), x[:, None]) for sample in values])
    if problem.function == "antiderivative":
        nodes = np.linspace(*problem.domain, 2**14 << level)
        sums = cumulative_trapezoid(on_grid(lines, values, (nodes,)), nodes, initial=0)
        return np.array([np.interp(x, nodes, one) for one in sums])
    slot, keys = "source", {}
    if problem.function != "poisson":
        slot, keys = "initial", {"boundary": "periodic", "time": problem.function["time"]}
    equation = bw.AdvectionDiffusion(problem.domain, **keys, **{slot: bw.Input()})
    return Rod(equation, {slot: lines}, {slot: values}, level).solved(x)


def _cut(places, count, level):
    """Nodes that hold the `places`, at most 1/count of their span apart, halved `level` times."""
    places = np.unique(np.round(places, 12))
    parts = np.ceil(np.diff(places) / np.ptp(places) * count - 1e-6).astype(int).clip(1) << level
    pieces = map(np.linspace, places[:-1], places[1:], parts + 1)
    return np.r_[np.concatenate([piece[:-1] for piece in pieces]), places[-1]]


class Rod:
    """u_t − (a u_x)_x + v u_x + r u + φ(u) = f, with v = u for Burgers. Arrays are (n, nodes)."""

    def __init__(self, problem, lines, values, level):
        self.problem, self.lines, self.values, self.level = problem, lines, values, level
        self.count, (self.axis,) = len(next(iter(values.values()))), problem.space
        places, cells = self.breaks("x", *problem.domain), CELLS if problem.end else STEADY_CELLS
        if problem.boundary == "open":
            places, cells = np.r_[places, places[:2] + [-2, 2] * np.diff(places[:2])], 4 * cells
        self.x = _cut(places, cells, level)
        self.h, self.held = np.diff(self.x), {}
        self.places = {
            "links": self.x[:-1] + self.h / 2,
            "halves": (self.x[:-1] + np.outer([0.25, 0.75], self.h)).ravel(),
            "ends": self.x[[0, -1]] + [1e-10, -1e-10],
        }
        self.volumes = self.gathered(self.h[None] / 2, self.h[None] / 2)

    def breaks(self, name, low, high):
        found = [[low, high]]
        for key, slot in self.problem.slots.items():
            if key in self.lines:
                pairs = zip(slot.input_axes, self.lines[key], strict=True)
                found += [line.breaks for axis, line in pairs if axis.name == name]
            else:
                found.append(slot.breaks(name))
        return np.concatenate(found)

    def sample(self, name, where, t):
        """A slot's (n or 1, places) values. An equation that lacks the slot has 0 there."""
        x, slot = self.places[where].clip(*self.problem.domain), self.problem.slots.get(name)
        if slot is None:
            return np.zeros((1, len(x)))
        if name not in self.lines:
            if (name, where) not in self.held or "t" in slot.variables:
                given = {k: v for k, v in {"x": x, "t": t}.items() if k in slot.variables}
                self.held[name, where] = np.broadcast_to(slot(**given), (1, len(x)))
            return self.held[name, where]
        lines = self.lines[name]
        if (name, where) not in self.held:
            spatial, values = "x" in slot.variables, self.values[name]
            self.held[name, where] = (
                along(lines[0].matrix(x), values, 1) if spatial else values[:, None]
            )
        values = self.held[name, where]
        if "t" in slot.variables:
            values = along(lines[-1].matrix(np.array([t])), values, 2)[..., 0]
        return np.broadcast_to(values, (self.count, len(x)))

    def gathered(self, to_left, to_right):
        """The sums at the nodes of what each link gives to its two ends."""
        total = np.zeros((max(len(to_left), len(to_right)), len(self.x)))
        total[:, :-1] += to_left
        total[:, 1:] += to_right
        return total

    def integral(self, name, t):
        """Over each node's volume."""
        values = self.sample(name, "halves", t)
        return self.gathered(*(half * self.h / 2 for half in np.split(values, 2, axis=1)))

    def step(self, u, t, rate):
        """The solution of rate·(w − u) + (the equation at t, linearised about u) = 0."""
        problem, burgers = self.problem, isinstance(self.problem, bw.Burgers)
        if burgers:
            a, v = np.full((1, len(self.h)), problem.viscosity), (u[:, 1:] + u[:, :-1]) / 2
        else:
            a, v = (self.sample(name, "links", t) for name in ("diffusion", "velocity"))
        upper, lower = (np.zeros_like(u) for _ in range(2))
        upper[:, :-1], lower[:, 1:] = v / 2 - a / self.h, -v / 2 - a / self.h
        conservative = not burgers and problem.conservative
        middle = -self.gathered(lower[:, 1:], upper[:, :-1]) if conservative else -upper - lower
        middle += self.integral("reaction", t) + rate * self.volumes
        load = self.integral("forcing" if burgers else "source", t) + rate * self.volumes * u
        if bend := problem.slots.get("nonlinearity"):
            slope = (bend(u=u + 1e-5) - bend(u=u - 1e-5)) / 2e-5
            middle += self.volumes * slope
            load += self.volumes * (slope * u - bend(u=u))
        for end, name in (0, "left"), (-1, "right"):
            if isinstance(side := problem.sides.get(name), bw.Dirichlet):
                middle[:, end], upper[:, end], lower[:, end] = 1, 0, 0
                load[:, end] = self.sample(name, "ends", t)[:, end]
            elif side:
                own, flow = (self.sample(k, "ends", t)[:, end] for k in ("diffusion", "velocity"))
                middle[:, end] += own * side.beta + conservative * flow * (1 if end else -1)
                load[:, end] += own * self.sample(name, "ends", t)[:, end]
        return (_cyclic if self.axis.periodic else _tridiagonal)(lower, middle, upper, load)

    def solved(self, x, times=None):
        """The values at x, as (n, len(x)), or with `times` as (n, len(x), len(times))."""
        end, u = self.problem.end, np.zeros((self.count, len(self.x)))
        if end is None:
            for _ in range(25 if self.problem.nonlinearity else 1):
                u, before = self.step(u, 0.0, 0.0), u
                if abs(u - before).max() < 1e-7 * abs(u).max():
                    break
            return self.at(u, x)
        wanted = np.array([end]) if times is None else times
        start = end / STEPS * 0.5 ** np.arange(8)  # Short first steps follow a rough start.
        places = np.r_[self.breaks("t", 0, end), wanted, start]
        coarse, fine = (self.march(_cut(places, STEPS, self.level + k), x, wanted) for k in (0, 1))
        found = 2 * fine - coarse
        return found[..., 0] if times is None else found

    def march(self, times, x, wanted):
        u = np.broadcast_to(self.integral("initial", 0.0) / self.volumes, (self.count, len(self.x)))
        kept, frames = np.searchsorted(times, wanted - 1e-11), {0: self.at(u, x)}
        for k, step in enumerate(np.diff(times), 1):
            u = self.step(u, times[k] - 1e-6 * step, 1 / step)
            if k in kept:
                frames[k] = self.at(u, x)
        return np.stack([frames[k] for k in kept], -1)

    def at(self, u, x):
        return np.array([np.interp(x, self.x, one) for one in u])


def _tridiagonal(lower, middle, upper, load):
    """All the samples as one system, in which the links between them are zero."""
    solution = dgtsv(lower.ravel()[1:], middle.ravel(), upper.ravel()[:-1], load.ravel())[3]
    return solution.reshape(load.shape)


def _cyclic(lower, middle, upper, load):
    """The two end nodes are one. The solutions for the end values 0 and 1 are combined."""
    ends, unit = [0, -1], np.zeros_like(load)
    unit[:, ends] = 1
    inner = lower * (1 - unit), middle * (1 - unit) + unit, upper * (1 - unit)
    base, response = _tridiagonal(*inner, load * (1 - unit)), _tridiagonal(*inner, unit)

    def balance(u):
        return middle[:, ends].sum(1) * u[:, 0] + upper[:, 0] * u[:, 1] + lower[:, -1] * u[:, -2]

    return base + response * ((load[:, ends].sum(1) - balance(base)) / balance(response))[:, None]
