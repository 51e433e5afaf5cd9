"""Steady transport on an interval whose flow holds things in, as integrals of Green's function.

Such a solution grows like the exponential of the Péclet number, and so does the condition number of
any matrix for it. With Φ′ = velocity/diffusion the equation is −(p·w′)′ = g, where p is the
diffusion times exp(∓Φ). Its Green's function is made of positive integrals, so nothing cancels.
"""

import numpy as np

from branchwork.numerics import polynomials
from branchwork.numerics.arrays import Array
from branchwork.problems.boundaries import Dirichlet
from branchwork.solvers.functions import ProblemBatch, midpoints, peak
from branchwork.solvers.refinement import BatchTooLarge, Level, Levels
from branchwork.solvers.targets import Targets

ORDER = 8
MAX_NODES = 2**22
DEEP = 8.0  # A well in Φ of this depth costs a matrix method three or four digits.
STEEPEST = 690.0  # The range of Φ that float64 can hold.


def suits(batch: ProblemBatch) -> bool:
    """Return whether the problem is of this form, and some sample's Φ has a deep well."""
    problem = batch.problem
    held = [isinstance(side, Dirichlet) for side in problem.sides.values()]
    plain = problem.end is None and problem.nonlinearity is None and batch.is_zero("reaction")
    if not plain or held != [True, True] or not batch["velocity"].variables:
        return False
    (axis,) = problem.space
    x = midpoints(axis, 64)
    if (diffusion := batch["diffusion"].on(x=x)).min() <= 0:
        return False
    phi = _sign(batch) * np.cumsum(batch["velocity"].on(x=x) / diffusion, 1) * axis.length / len(x)
    before, after = np.maximum.accumulate(phi, 1), np.maximum.accumulate(phi[:, ::-1], 1)[:, ::-1]
    return (np.minimum(before, after) - phi).max() > DEEP and np.ptp(phi, 1).max() < STEEPEST


def levels(batch: ProblemBatch, targets: Targets, tol: float) -> Levels:
    """Yield the integral on Gauss panels between the targets and breaks, halved at each level."""
    (axis,), x = batch.problem.space, targets.points[:, 0]
    functions = batch.functions.values()
    cuts = np.concatenate([x, *(np.r_[f.edges(axis, tol), f.breaks("x")] for f in functions)])
    edges = polynomials.subdivide(np.unique(cuts), axis.length / 64)
    while len(edges) * ORDER <= MAX_NODES:
        BatchTooLarge.check(batch.count, 12 * ORDER * len(edges))
        u = _at_edges(batch, edges)
        batch = batch.take((yield Level(u[:, np.searchsorted(edges, x)], peak(u))))
        edges = np.union1d(edges, (edges[1:] + edges[:-1]) / 2)


def _sign(batch: ProblemBatch) -> int:
    return -1 if batch.problem.conservative else 1


def _at_edges(batch: ProblemBatch, edges: Array) -> Array:
    nodes, weights = polynomials.panels(edges, ORDER)
    partial = polynomials.integration(polynomials.gauss(ORDER)[0]).T

    def sample(name: str) -> Array:
        values = np.broadcast_to(batch[name].on(x=nodes.ravel()), (batch.count, nodes.size))
        return values.reshape(-1, *nodes.shape)

    def integral(values: Array, way: int = 1) -> tuple[Array, Array]:
        """From the left end, or with `way` −1 from the right, to the edges and to the nodes."""
        panels = (values * weights).sum(axis=2)[:, ::way]
        whole = np.pad(panels.cumsum(axis=1), ((0, 0), (1, 0)))
        within = (values * np.diff(edges)[:, None])[:, ::way, ::way] @ partial
        return whole[:, ::way], (whole[:, :-1, None] + within)[:, ::way, ::way]

    diffusion, source = sample("diffusion"), sample("source")
    batch.problem.check_diffusion(diffusion.min())
    at_edges, phi = integral(_sign(batch) * sample("velocity") / diffusion)
    middle = (at_edges.max(axis=1) + at_edges.min(axis=1))[:, None] / 2
    factor = np.exp(phi - middle[..., None])
    if batch.problem.conservative:
        u_over_w = np.exp(middle - at_edges)
    else:
        u_over_w, source = np.ones_like(at_edges), source / factor
    (left, left_inside), (right, right_inside) = (integral(factor / diffusion, k) for k in (1, -1))
    before = batch["left"].on(x=edges[:1]) / u_over_w[:, :1] + integral(left_inside * source)[0]
    after = batch["right"].on(x=edges[-1:]) / u_over_w[:, -1:]
    after = after + integral(right_inside * source, -1)[0]
    return u_over_w * (right / right[:, :1] * before + left / left[:, -1:] * after)
