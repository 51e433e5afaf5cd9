"""Quadrature rules and polynomial interpolation on the unit interval."""

import functools

import numpy as np
from numpy.polynomial import legendre

from branchwork.numerics.arrays import Array


@functools.cache
def gauss(count: int) -> tuple[Array, Array]:
    """Return the (count,) Gauss–Legendre nodes and weights, exact to degree 2·count − 1."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@functools.cache
def lobatto(degree: int) -> tuple[Array, Array]:
    """Return the degree + 1 Gauss–Lobatto nodes and weights, exact to degree 2·degree − 1."""
    last = legendre.Legendre.basis(degree)
    nodes = np.r_[-1, last.deriv().roots().real, 1]
    nodes = (nodes - nodes[::-1]) / 2
    return (nodes + 1) / 2, 1 / (degree * (degree + 1) * last(nodes) ** 2)


@functools.cache
def radau(count: int) -> Array:
    """Return 0 and then the `count` nodes of the Gauss–Radau rule, whose last is 1."""
    roots = (legendre.Legendre.basis(count) - legendre.Legendre.basis(count - 1)).roots().real
    return np.r_[0, (roots[:-1] + 1) / 2, 1]


def panels(edges: Array, count: int) -> tuple[Array, Array]:
    """Return the Gauss nodes and weights between each two `edges`, as (intervals, count)."""
    nodes, weights = gauss(count)
    widths = np.diff(edges)[:, None]
    return edges[:-1, None] + widths * nodes, widths * weights


def to_legendre(nodes: Array) -> Array:
    """Return the square map from values at `nodes` to their interpolant's Legendre coefficients."""
    return np.linalg.inv(legendre.legvander(2 * nodes - 1, len(nodes) - 1))


def interpolation(nodes: Array, x: Array) -> Array:
    """Return the (len(x), nodes) barycentric interpolation matrix, exact where x is a node."""
    gaps = x[:, None] - nodes
    terms = _barycentric(nodes) / np.where(gaps == 0, 1e-200, gaps)
    terms = np.where((gaps == 0).any(axis=1, keepdims=True), gaps == 0, terms)
    return terms / terms.sum(axis=1, keepdims=True)


def differentiation(nodes: Array) -> Array:
    """Return the square map from values at `nodes` to their interpolant's slope there."""
    weights, identity = _barycentric(nodes), np.eye(len(nodes))
    matrix = weights / weights[:, None] / (nodes[:, None] - nodes + identity) - identity
    return matrix - np.diag(matrix.sum(axis=1))


def integration(nodes: Array) -> Array:
    """Return the square map from values at `nodes` to their interpolant's integral from 0."""
    series = legendre.legint(to_legendre(nodes), lbnd=-1, scl=0.5)
    return legendre.legvander(2 * nodes - 1, len(nodes)) @ series


def subdivide(edges: Array, longest: float, least: int = 1) -> Array:
    """Cut each interval between `edges` into `least` or more equal parts, none above `longest`."""
    parts = np.ceil(np.diff(edges) / longest - 1e-9).clip(max(least, 1))
    return np.interp(np.arange(parts.sum() + 1), np.r_[0, parts.cumsum()], edges)


def _barycentric(nodes: Array) -> Array:
    """Return the barycentric weights 1/Πₖ (xⱼ − xₖ)."""
    return 1 / (nodes[:, None] - nodes + np.eye(len(nodes))).prod(axis=1)
