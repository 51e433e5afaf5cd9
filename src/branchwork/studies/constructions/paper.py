"""The experiments for the paper's theorems, topic by topic."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from branchwork.construct.choice import candidates
from branchwork.construct.design import Request
from branchwork.numerics.arrays import Array
from branchwork.problems import checks
from branchwork.problems.base import Problem
from branchwork.problems.equations import Operator
from branchwork.problems.inputs import Input
from branchwork.problems.loading import as_problem
from branchwork.studies.constructions.built import SweepPlanner
from branchwork.studies.slopes import Claim
from branchwork.studies.subjects import Subject
from branchwork.studies.sweeps import Plan

MILD = "viscosity=0.5", "time=0.5"  # which the paper's network can take in float64
WAVES = 'initial.interpolation="fourier"', "initial.sensors=9"
DOUBLING = (8, 16, 32, 64, 128, 256), ()
PLANAR = (8, 12, 16, 24, 32), ()


@dataclass(frozen=True)
class Topic:
    """Makes the plans of one figure."""

    name: str
    q: float | None
    seed: int

    def case(self, name: str, problem: str | Problem, *overrides: str) -> Subject:
        """Return a subject. Its title can be its key, as it changes only with the package."""
        title = f"{self.name}, {name}" if name else self.name
        subject = Subject.of(as_problem(problem, overrides), title)
        return replace(subject, key=subject.key or title)

    def __call__(self, subject: Subject, method: str, **options: Any) -> SweepPlanner:
        construction = candidates(Request(subject.problem), method)[0]
        return SweepPlanner(subject, construction, self.q, self.seed, **options)


def _burgers(topic: Topic) -> Iterator[Plan]:
    subject = topic.case("", "burgers", *MILD)
    yield from topic(subject, "paper").plans()
    for method in "shared-exp", "windowed":
        yield from (topic(subject, method).sensors(), topic(subject, method).branch())


def _burgers_inputs(topic: Topic) -> Iterator[Plan]:
    smooth = topic.case("smooth inputs", "burgers", *MILD)
    kinked = smooth.kinked()
    assert kinked
    yield topic(smooth, "shared-exp").sensors()
    yield topic(replace(kinked, name=f"{topic.name}, kinked inputs"), "shared-exp").sensors()
    analytic = topic.case("analytic inputs", "burgers", *MILD, *WAVES)
    exact = topic(analytic, "shared-exp", cell_counts=((6, 8, 10, 12, 14, 16), ())).sensors()
    yield _with_sizes(exact, levels=24)
    yield topic(topic.case("viscosity 0.05", "burgers", "viscosity=0.05"), "windowed").sensors()
    size, *_ = topic(replace(smooth.fixed, name=f"{topic.name}, 8 fixed sensors"), "paper").growth()
    yield replace(_with_sizes(size, p=8), claim=Claim(1, "Remark 4.4", logs=2))


def _burgers_dirichlet(topic: Topic) -> Iterator[Plan]:
    subject = topic.case("", "burgers-dirichlet")
    yield from topic(subject, "paper").plans()
    yield from (topic(subject, "shared-exp").sensors(), topic(subject, "shared-exp").branch())


def _burgers_forced(topic: Topic) -> Iterator[Plan]:
    subject = topic.case("", "burgers-forced")
    for method in "monte-carlo", "quasi-monte-carlo":
        yield from (topic(subject, method).paths(), topic(subject, method).branch())
    yield from (topic(subject, "strang").sensors(), topic(subject, "strang").branch())
    smooth = 'forcing.interpolation="fourier"', "forcing.sensors=9", *WAVES
    steps = topic(topic.case("steps, smooth", "burgers-forced", *smooth), "strang").sensors()
    yield _with_sizes(steps, levels=16)
    yield topic(replace(subject.fixed, name=f"{topic.name}, steps, kinked"), "strang").sensors()


def _paired(problem: str, sharper: Sequence[str], topic: Topic) -> Iterator[Plan]:
    """All sweeps of the paper's network, and those in which the sharper ones differ from it."""
    subject = topic.case("", problem)
    yield from topic(subject, "paper").plans()
    for method in sharper:
        yield from (plan for plan in topic(subject, method).plans() if plan.variable != "p")


def _drift(topic: Topic) -> Iterator[Plan]:
    yield from _paired("drift-1d", ["cyclic-reduction", "integrating-factor"], topic)
    varying = topic.case("varying source", "drift-1d", 'source="1 + sin(5*x)"')
    yield topic(varying, "cyclic-reduction").sensors()


def _plane(topic: Topic) -> Iterator[Plan]:
    """Each condition on the sides, and each coefficient."""
    neumann = 'boundary="neumann"', "reaction.low=1", 'source="10*cos(pi*x)*cos(pi*y)"'
    for subject in (
        topic.case("advection", "advection-2d"),
        topic.case("Neumann", "reaction-2d", *neumann),
        topic.case("Robin", "advection-reaction-2d"),
    ):
        yield topic(subject, "paper").sensors()
        yield topic(subject, "iteration", cell_counts=PLANAR).sensors()
    yield topic(topic.case("conductivity", "divergence-2d"), "iteration").sensors()
    yield topic(topic.case("nonlinear", "semilinear-2d"), "iteration").sensors()


def _dimensions(topic: Topic) -> Iterator[Plan]:
    """One reaction problem on the interval, the square and the cube: Remark 2.9 with r = s = 2."""
    interval = "domain=[0, 1]", 'source="10*sin(pi*x)"'
    problems = ("reaction-2d", *interval), ("reaction-2d",), ("reaction-3d",)
    cells = DOUBLING, PLANAR, ((6, 8, 12, 16, 24), ())
    for d, (problem, counts) in enumerate(zip(problems, cells, strict=True), 1):
        planner = topic(topic.case(f"d = {d}", *problem), "iteration", cell_counts=counts)
        for plan in planner.sensors(), planner.functions():
            yield replace(plan, claim=Claim(2 / d, "Remark 2.9, r = s = 2"))


def _rough(topic: Topic) -> Iterator[Plan]:
    """Jumps that no grid follows, and domains that a mask cuts."""
    tiles = 'reaction={ low = 0, high = 10, sensors = 3, interpolation = "constant" }'
    jumps = topic.case("jumps", "reaction-2d", tiles)
    yield topic(jumps, "iteration", cell_counts=((4, 8, 16, 32, 64), ())).sensors()
    for name, mask in ("disc", "x^2 + y^2 < 0.81"), ("L-shape", "(x < 0) | (y < 0)"):
        subject = topic.case(name, "disc", f'mask="{mask}"', "reaction.sensors=2")
        yield topic(subject, "iteration", cell_counts=PLANAR).sensors()


def _linear(topic: Topic) -> Iterator[Plan]:
    subject = topic.case("", "poisson-1d")
    for method in "paper", "linear":
        yield from topic(subject, method).plans()
    kinked = subject.kinked()
    assert kinked
    yield topic(kinked, "paper").sensors()
    level = Input(-1, 1, slope=4, interpolation="average")
    means = topic.case("identity, level sensors", Operator(_identity, level, (0, 1), linear=True))
    yield replace(topic(means, "linear").sensors(), claim=Claim(1, "its bound"))


def _bochner_riesz(topic: Topic) -> Iterator[Plan]:
    """The identity keeps its input's kinks, and heat makes them analytic."""
    zigzags = Input(-1, 1, slope=4, sensors=7)
    heat = {"name": "heat", "diffusion": 0.02, "time": 0.1}
    identity = Operator(_identity, zigzags, (0, 1), linear=True, periodic=True)
    for name, problem in ("kinked", identity), ("analytic", Operator(heat, zigzags, (0, 1))):
        subject = topic.case(f"{name} outputs", problem)
        order = 1 if name == "kinked" else 2
        mean = topic(subject, "paper", cell_counts=DOUBLING).functions()
        yield replace(mean, claim=Claim(order, "ω₂ in Theorem 3.5"))
        cell_counts = DOUBLING if name == "kinked" else ((8, 12, 16, 24, 32, 40), ())
        tapered = topic(subject, "linear", trunk="fourier", cell_counts=cell_counts).functions()
        yield replace(tapered, label="tapered", claim=Claim(order, "ω₂ in Theorem 3.5"))


def _curse(topic: Topic) -> Iterator[Plan]:
    """One operator, as a table that knows nothing of it and as a network with its structure."""
    for m, cells in (2, (4, 8, 16, 32)), (3, (4, 6, 8, 12, 16)), (4, (4, 6, 8, 10)):
        table = Operator(_drift_solution, Input(0, 2, sensors=m), (0, 1), holder=(1, 1))
        yield topic(topic.case(f"m = {m}", table), "grid", cell_counts=(cells, ())).branch()
    for m in 5, 65:
        velocity = f"velocity={{ low = 0, high = 2, sensors = {m} }}"
        cell_counts = tuple((m - 1) * 2**k for k in range(1, 6)), ()
        subject = topic.case(f"m = {m}", "drift-1d", velocity)
        yield topic(subject, "cyclic-reduction", cell_counts=cell_counts).branch()


def _holder(topic: Topic) -> Iterator[Plan]:
    """Tables by hats and by bit extraction, up to the size at which float64's digits run out."""
    for m, cells, methods in (
        (1, (64, 256, 1024, 4096, 16384), ("grid", "paper")),
        (2, (8, 16, 32, 64, 128), ("grid", "paper")),
        (3, (2, 4, 8, 16), ("grid",)),
    ):
        rough = Operator(_weierstrass, Input(0, 1, sensors=m), (0, 1), holder=(20, 0.5))
        subject = topic.case(f"α = ½, m = {m}", rough)
        yield from (topic(subject, one, cell_counts=(cells, ())).branch() for one in methods)
    smooth = topic.case("smooth, m = 2", "holder")
    yield from (topic(smooth, method).branch() for method in ("grid", "paper"))


def _identity(u: Callable[[Array], Array], points: Array) -> Array:
    return u(points[:, 0])


def _drift_solution(a: Callable[[Array], Array], points: Array) -> Array:
    """Solve −u″ + a·u′ = 1 with zero ends, by the integrating factor."""
    x = np.linspace(0, 1, 769)

    def integral(f: Array) -> Array:
        return (f.cumsum() - (f[0] + f) / 2) * x[1]

    factor = np.exp(integral(a(x)))
    w, j = integral(factor), integral(factor * integral(1 / factor))
    return np.interp(points[:, 0], x, j[-1] * w / w[-1] - j)


def _weierstrass(u: Callable[[Array], Array], points: Array) -> Array:
    """A function of u(y) that is Hölder continuous with exponent ½ everywhere, and no better."""
    scales = 2.0 ** np.arange(24)
    return np.cos(np.pi * np.outer(u(points[:, 0]), scales)) @ scales**-0.5


def _with_sizes(plan: Plan, **sizes: int) -> Plan:
    """The plan with some arguments of `build` fixed."""
    tasks: Any = plan.tasks
    fixed = (replace(task, sizes=tuple((task.options | sizes).items())) for task in tasks)
    return replace(plan, tasks=tuple(fixed), spare=())


TOPICS: dict[str, Callable[[Topic], Iterator[Plan]]] = {
    "burgers": _burgers,
    "burgers-inputs": _burgers_inputs,
    "burgers-dirichlet": _burgers_dirichlet,
    "burgers-forced": _burgers_forced,
    "burgers-2d": partial(_paired, "burgers-2d", ["bilinear"]),
    "drift-1d": _drift,
    "darcy-1d": partial(_paired, "darcy-1d", []),
    "reaction-2d": partial(_paired, "reaction-2d", ["iteration"]),
    "plane": _plane,
    "dimensions": _dimensions,
    "rough-plane": _rough,
    "linear": _linear,
    "bochner-riesz": _bochner_riesz,
    "holder": _holder,
    "curse": _curse,
    "conservation-law": lambda topic: topic(
        topic.case("", "inviscid-burgers"), "lax-oleinik"
    ).plans(),
}


def plans(names: Sequence[str], q: float | None, seed: int) -> list[Plan]:
    """Return the plans of the named topics, or of all."""
    topics = [Topic(checks.choice("topic", name, TOPICS), q, seed) for name in names or TOPICS]
    return [replace(plan, figure=x.name) for x in topics for plan in TOPICS[x.name](x)]
