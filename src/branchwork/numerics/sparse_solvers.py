"""Solvers for the sparse systems of a mesh, and the choice among them.

A small system is banded after reordering, and LAPACK factorises it. A large one in a plane goes to
SuperLU. In space the factors of n unknowns take n² operations, so a large system is iterated.
"""

import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph, linalg

from branchwork.numerics.arrays import Array
from branchwork.runtime import resources

Solver = Callable[[Array, bool], Array]
"""Takes (n, k) sides b, and whether A is to be transposed. Returns x, or NaN if there is none."""

PLANAR_NEIGHBOURS = 8  # By Euler's formula, a node of a planar mesh is tied to about 7 at most.
PLANAR_WIDTH = 4  # times √unknowns. A grid in space has as few ties, but a wider band.
# Limits on the unknowns times the half-width of the band. Up to the first two the band is the
# quickest in a plane and in space. Up to the last, SuperLU takes over if the iteration fails.
PLANAR_BAND, SOLID_BAND, LAST_RESORT = 2**18, 2**21, 2**25
PIVOT_THRESHOLD = 0.01  # A diagonal pivot may be this share of its column, which limits the fill.
STRONG_TIE = 0.02  # Multigrid keeps apart nodes with a weaker tie, as across a jump or a penalty.
MOST_ITERATIONS = 300  # Diffusion takes a few tens at most.


def solver_of(matrix: sparse.csr_array, unknowns: int, tolerance: float) -> tuple[Solver, int]:
    """Return a matrix's solver, and about how many numbers that holds.

    Each node has so many `unknowns` in a row. An iteration ends near the relative `tolerance`.
    """
    if not np.isfinite(matrix.data).all():
        return _unsolvable, 0
    size, counts = matrix.shape[0], np.diff(matrix.indptr)
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    rank = np.empty(size, int)
    rank[order] = np.arange(size)
    columns = rank.take(matrix.indices)
    offsets = rank.repeat(counts) - columns
    width = int(np.abs(offsets).max(initial=0))
    planar = matrix.nnz <= size + (PLANAR_NEIGHBOURS * unknowns - 1) * (counts > 1).sum()
    planar &= width <= PLANAR_WIDTH * (size * unknowns) ** 0.5
    planar |= unknowns == 2  # These are displacements in a plane, perhaps of quadratic elements.
    if size * width > (PLANAR_BAND if planar else SOLID_BAND):
        if planar or (unknowns > 1 and size * width <= LAST_RESORT):
            return _superlu(matrix)
        return _multigrid(matrix, unknowns, tolerance, size * width <= LAST_RESORT), 6 * matrix.nnz
    band = np.zeros((size, 3 * width + 1))
    band[columns, offsets + 2 * width] = matrix.data
    factors, pivots, singular = lapack.dgbtrf(band.T, width, width, overwrite_ab=True)

    def solve(sides: Array, transpose: bool) -> Array:
        return lapack.dgbtrs(factors, width, width, sides[order], pivots, transpose)[0][rank]

    return _unsolvable if singular else solve, band.size


def _unsolvable(sides: Array, transpose: bool) -> Array:
    return np.full(sides.shape, np.nan)


def _superlu(matrix: sparse.csr_array) -> tuple[Solver, int]:
    """Factorise the transpose, in an ordering that suits the symmetric pattern of a mesh.

    SciPy never frees factors that are dropped on another thread than the one that made them, and
    JAX calls from any of its threads. So one of our own threads does both.
    """
    owner, held = next(_owners(os.getpid())), []
    options = {"SymmetricMode": True, "PanelSize": 4, "Relax": 1}  # Small supernodes suit a mesh.

    def factorise() -> None:
        held.append(linalg.splu(matrix.T, "MMD_AT_PLUS_A", PIVOT_THRESHOLD, options=options))

    def solve(sides: Array, transpose: bool) -> Array:
        return held[0].solve(sides, "N" if transpose else "T")

    try:
        owner.submit(factorise).result()
    except RuntimeError:
        return _unsolvable, 0
    weakref.finalize(solve, owner.submit, held.clear).atexit = False
    return solve, held[0].nnz


@cache
def _owners(process: int) -> Iterator[ThreadPoolExecutor]:
    """Return some threads in turn. A forked process needs threads of its own."""
    return itertools.cycle([ThreadPoolExecutor(1) for _ in range(resources.threads())])


def _multigrid(matrix: sparse.csr_array, unknowns: int, tolerance: float, small: bool) -> Solver:
    """BiCGStab on M A x = M b, where M is a V-cycle of smoothed aggregation (Vaněk et al. 1996).

    M is near the inverse of A, so that residual is near the error, whatever the rows' scales.
    """
    import pyamg

    direct = cache(lambda: _superlu(matrix)[0] if small else _unsolvable)

    @cache
    def system(transpose: bool) -> tuple[Any, Any]:
        a = matrix.T.tocsr() if transpose else matrix
        levels = pyamg.smoothed_aggregation_solver(
            a.tobsr((unknowns, unknowns)) if unknowns > 1 else a,
            symmetry="symmetric",  # This only makes restriction the transpose of interpolation.
            strength=("symmetric", {"theta": STRONG_TIE}),
            smooth=("jacobi", {"weighting": "local"}),
            presmoother=("gauss_seidel", {"sweep": "forward"}),
            postsmoother=("gauss_seidel", {"sweep": "backward"}),
            improve_candidates=None,
            max_coarse=200,
        )
        return levels.aspreconditioner(), linalg.aslinearoperator(a)

    def solve(sides: Array, transpose: bool) -> Array:
        found = np.zeros(sides.shape)
        for x, side in zip(found.T, sides.T, strict=True):
            if not (scale := np.abs(side).max()):
                continue
            try:
                with np.errstate(all="ignore"):
                    cycle, a = system(transpose)
                    start = cycle @ (side / scale)
                    size = np.linalg.norm(start)
                    x[:], failed = linalg.bicgstab(
                        cycle @ a, start / size, rtol=tolerance, maxiter=MOST_ITERATIONS
                    )
            except ValueError:  # The coarsest matrix has overflowed.
                failed = True
            if failed:
                return direct()(sides, transpose)
            x *= scale * size
        return found

    return solve
