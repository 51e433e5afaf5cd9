"""The arrays of a mesh that a branch may take as arguments, and a few numbers for its shape."""

import numpy as np

from branchwork.numerics.arrays import Array
from branchwork.numerics.simplices import Simplices

AXES: dict[str, tuple[str, ...]] = {
    "nodes": ("nodes", ""),
    "weights": ("nodes",),
    "real": ("nodes",),
    "cells": ("cells", ""),
    "volumes": ("cells",),
    "gradients": ("cells", "", ""),
    "facets": ("facets", ""),
    "facet_parts": ("facets",),
    "facet_normals": ("facets", ""),
    "part_weights": ("", "nodes"),
    "pairs": ("pairs", ""),
    "cell_pairs": ("cells", ""),
    "pair_areas": ("", "pairs"),
    "distances": ("", "nodes"),
    "directions": ("", "", "nodes"),
    "eigenvalues": ("",),
    "eigenvectors": ("", "nodes"),
}
"""For each array of `Simplices`, the size of the mesh that each of its axes follows, if any."""


def geometry_array(elements: Simplices, name: str, modes: int) -> Array:
    """Return one of the arrays in `AXES`. `modes` is the number of eigenvalues and eigenvectors."""
    if name.startswith("eigen"):
        return elements.modes(modes)[name == "eigenvectors"]
    return np.asarray(getattr(elements, name))


def shape_numbers(elements: Simplices, length: float) -> Array:
    """Return numbers of order 1 that describe a shape, and hardly depend on how it is meshed.

    The first is the logarithm of its volume. Each part of the boundary then gives its centre over
    `length`, the logarithms of its area and its radius r, its covariance over r², and the mean of
    (distance from the centre)⁴ / r⁴, which tells a circle from a star.
    """
    corners, d = elements.nodes[elements.facets], elements.dimension
    places = np.concatenate([corners, corners.mean(axis=1, keepdims=True)], axis=1) / length
    rule = np.r_[np.full(d, 1 / d), d] / (d + 1)  # Simpson's, which is exact for quadratics.
    areas, rows = elements.mesh.outline.areas, elements.part_facets
    weights = np.array([np.bincount(x, areas[x], len(areas)) for x in rows])[..., None] * rule
    weights, points = weights.reshape(len(rows), -1), places.reshape(-1, d).T
    area = weights.sum(axis=1, keepdims=True) + 1e-300
    shares = weights / area
    centre = shares @ points.T
    away = np.ascontiguousarray(points) - centre[..., None]
    covariance = ((away * shares[:, None]) @ away.mT).reshape(len(rows), -1)
    square = covariance[:, :: d + 1].sum(axis=1, keepdims=True) + 1e-30
    fourth = (shares * (away**2).sum(axis=1) ** 2).sum(axis=1, keepdims=True) / square**2
    numbers = [centre, np.log(area), np.log(square) / 2, covariance / square, fourth / 4]
    return np.append(np.log(elements.volumes.sum() / length**d), np.hstack(numbers))
