"""Inverses of a Jacobian plus multiples of the mass matrix, exact or good enough to iterate with.

`shifted(shifts)` gives a function that solves (shift·mass + Jacobian) z = r for (n, *nodes, shifts)
arrays, between the transforms `into` and `back`. Nodes that are not free come out as zero.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.linalg.blas import ztbsv
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import LinearOperator, gcrotmk, splu

from branchwork.numerics.arrays import Array
from branchwork.numerics.bases import robin_modes
from branchwork.numerics.elements import SpectralMesh
from branchwork.numerics.interpolation import along_axes
from branchwork.problems.boundaries import SIDES
from branchwork.solvers.elements.galerkin import Galerkin, Terms
from branchwork.solvers.refinement import WorkLimit

Solver = Callable[[Array], Array]
KRYLOV_TOL = 1e-5  # Of one solve. The iteration around it does the rest.
KRYLOV_WORK = 1e8  # Nodes times iterations, for one sample in one solve.
KRYLOV_CYCLE, KRYLOV_CYCLES = 20, 50  # The iterations between restarts, and the most restarts.


def first_choice(space: Galerkin, terms: Terms) -> "Separable | Factored":
    """Return the cheapest inverse that is likely to do. It leaves out any nonlinearity."""
    if len(space.meshes) == 1:
        ratios = terms.diffusion[0] / space.weights, terms.reaction / space.mass
        level = all((np.ptp(r, axis=-1) <= 0.1 * np.abs(r).max(axis=-1)).all() for r in ratios)
        suits = level and not terms.flow and space.mass.size <= 400
        return Separable(space, terms) if suits else Factored(space, terms)
    if "cut" in space.problem.sides:
        return Factored(space, terms, over=(0, 1))
    return Separable(space, terms)


def last_resort(space: Galerkin, terms: Terms) -> "Iterated | Factored":
    """Return an inverse of the whole Jacobian, for when the separable one is too far from it."""
    return (Iterated if len(space.meshes) == 3 else Factored)(space, terms)


def _ends(space: Galerkin) -> list[tuple[float | None, ...]]:
    """The Robin coefficient at both ends of each axis, which is None at a Dirichlet end."""
    betas = [None if side in space.held else space.open.get(side, 0.0) for side in SIDES]
    return [tuple(betas[2 * k : 2 * k + 2]) for k in range(len(space.meshes))]


class Separable:
    """This inverts each sample's mean diffusion and reaction by fast diagonalisation.

    The inverse of A + shift·M is `back(shifted(into(values)))`, in each axis's own eigenvectors.
    """

    def __init__(self, space: Galerkin, terms: Terms) -> None:
        def mean(values: Array) -> Array:
            totals = values.reshape(len(values), -1).sum(axis=1) / values.shape[1]
            return totals.reshape(-1, *[1] * len(space.axes)) / space.mass.sum()

        spectra, self.bases = zip(*map(_eigen, space.meshes, _ends(space)), strict=True)
        self.spectrum = mean(terms.diffusion[0]) * sum(np.ix_(*spectra)) + mean(terms.reaction)

    def into(self, values: Array) -> Array:
        """Transform a right-hand side to the eigenvectors."""
        return along_axes([basis.T for basis in self.bases], values, -len(self.bases))

    def back(self, values: Array) -> Array:
        """Transform coefficients of the eigenvectors to nodal values."""
        return along_axes(self.bases, values, -len(self.bases))

    def shifted(self, shifts: Array) -> Solver:
        """Return the solver for A + shift·M, with one shift for each entry of the last axis."""
        return functools.partial(np.multiply, 1 / (self.spectrum[..., None] + shifts))


class Balanced(Separable):
    """This is the separable inverse for a steady problem whose diffusion d varies smoothly.

    In terms of √d·u the diffusion is constant, but for a reaction that is left to the iteration.
    """

    def __init__(self, space: Galerkin, terms: Terms) -> None:
        nodal = _nodal_diffusion(space, terms)
        unit = space.mass[None, None]
        super().__init__(space, terms._replace(diffusion=[unit], reaction=terms.reaction / nodal))
        self.scale = nodal**-0.5

    @staticmethod
    def suits(space: Galerkin, terms: Terms) -> bool:
        nodal = _nodal_diffusion(space, terms)
        flat = nodal.reshape(len(nodal), -1)
        if (flat.max(axis=1) < 2 * flat.min(axis=1)).all() or space.meshes[0].degree == 1:
            return False
        # A jump shows as a difference between the elements that share a node.
        for k, mesh in zip(space.axes, space.meshes, strict=True):
            own = terms.diffusion[k] / space.assemble(space.weights, but=k)
            if (own < 0.8 * mesh.gather(nodal, k)).any():
                return False
        return True

    def into(self, values: Array) -> Array:
        return super().into(self.scale * values)

    def back(self, values: Array) -> Array:
        return self.scale * super().back(values)


def _nodal_diffusion(space: Galerkin, terms: Terms) -> Array:
    return space.meshes[0].assemble(terms.diffusion[0], space.axes[0]) / space.mass


class Iterated:
    """This inverts by a Krylov method (GCROT), in 3D, where LU factors would fill the memory.

    Its preconditioner diagonalises the diffusion a(x)·b(y)·c(z) that is nearest in logarithm, so
    layers and thin walls cost few iterations. The terms are averaged over the times.
    """

    def __init__(self, space: Galerkin, terms: Terms) -> None:
        mean: Any = functools.partial(np.mean, axis=1, keepdims=True)
        self.space, self.bases, spectra, masses = space, [], [], []
        self.terms = Terms([*map(mean, terms[0])], [*map(mean, terms[1])], *map(mean, terms[2:]))
        for k, mesh, ends in zip(space.axes, space.meshes, _ends(space), strict=True):
            own = self.terms.diffusion[k] / space.assemble(space.weights, but=k)
            logs = np.moveaxis(np.log(own + 1e-12 * own.max() + 1e-100), k, 0)
            logs = logs.reshape(len(logs), -1).mean(axis=1)
            profile, level = np.exp(logs - logs.mean()), np.exp(logs.mean())
            betas = [beta and beta * profile[-end] for end, beta in enumerate(ends)]
            weights, slope = mesh.weights * profile, mesh.slope @ np.eye(mesh.size)
            values, modes = robin_modes(slope, weights, mesh.assemble(weights, -1), betas)
            self.bases.append(modes)
            spectra.append(level * values)
            masses.append(mesh.mass @ modes**2)
        self.stiffness, self.mass = sum(np.ix_(*spectra)), math.prod(np.ix_(*masses))
        self.rate = np.abs(terms.reaction / space.mass).mean()

    def into(self, values: Array) -> Array:
        """Return the values unchanged, as this inverse works on the nodes."""
        return values

    back = into

    def shifted(self, shifts: Array) -> Solver:
        """Return the solver for A + shift·M, with one shift for each entry of the last axis."""
        return lambda values: np.stack(
            [self._solve(values[:, None, ..., j], s)[:, 0] for j, s in enumerate(shifts)], -1
        )

    def _solve(self, right: Array, shift: Any) -> Array:
        space, spectrum = self.space, self.stiffness + (self.rate + shift) * self.mass

        def precondition(values: Array) -> Array:
            modes = along_axes([basis.T for basis in self.bases], values, 2) / spectrum
            return along_axes(self.bases, modes, 2).ravel()

        def apply(flat: Array) -> Array:
            u = flat.reshape(right.shape)
            total = shift * space.mass * u + space.linear(self.terms, u.real)
            if np.iscomplexobj(u):
                total += 1j * space.linear(self.terms, u.imag)
            return precondition(total)

        if not np.isfinite(start := precondition(right)).all():
            return right * np.nan
        cycles = min(int(KRYLOV_WORK / KRYLOV_CYCLE / space.mass.size), KRYLOV_CYCLES)
        operator = LinearOperator((right.size, right.size), apply, dtype=start.dtype)
        solution, failed = gcrotmk(operator, start, rtol=KRYLOV_TOL, maxiter=cycles, m=KRYLOV_CYCLE)
        if failed:
            raise WorkLimit
        return solution.reshape(right.shape)


class Factored:
    """This inverts by LU factors of matrices averaged `over` the times, or the samples too.

    The matrices lie along the diagonal of a single one: banded in 1D, and sparse in 2D.
    """

    def __init__(self, space: Galerkin, terms: Terms, over: tuple[int, ...] = (1,)) -> None:
        self.free, self.mass = space.free, (space.mass * space.free).ravel()
        rows, columns, entries = _entries(space, terms, over)
        self.count, size = len(entries), len(self.mass)
        # Going out from both ends in turn keeps a periodic matrix banded.
        folded = np.argsort(np.minimum(np.arange(size), size - 0.5 - np.arange(size)))
        self.banded = len(space.meshes) == 1
        self.order = folded if self.banded and space.meshes[0].periodic else slice(None)
        place = np.argsort(np.arange(size)[self.order])
        rows, columns = place[rows], place[columns]
        offsets = size * np.arange(self.count)[:, None]
        if self.banded:
            self.reach = int(np.abs(rows - columns).max())
            height = 3 * self.reach + 1
            spots = (columns + offsets) * height + 2 * self.reach + rows - columns
            totals = np.bincount(spots.ravel(), entries.ravel(), self.count * size * height)
            self.matrix: Any = totals.reshape(-1, height).T
        else:
            self.matrix = csc_array(
                (entries.ravel(), ((rows + offsets).ravel(), (columns + offsets).ravel()))
            )

    def into(self, values: Array) -> Array:
        """Set the right-hand side to zero at the Dirichlet nodes."""
        return values * self.free

    def back(self, values: Array) -> Array:
        """Return the solution unchanged, as it is nodal already."""
        return values

    def shifted(self, shifts: Array) -> Solver:
        """Factor A + shift·M for each shift, and return the solver for all of them."""
        diagonal = np.tile(self.mass[self.order], self.count)
        factor = self._banded if self.banded else self._sparse
        solvers = [factor(shift * diagonal) for shift in shifts]

        def solve(values: Array) -> Array:
            flat = values.reshape(len(values), -1, len(shifts))
            result = np.empty_like(flat)
            for j, solver in enumerate(solvers):
                right = np.ascontiguousarray(flat[:, self.order, j]).reshape(-1, len(diagonal))
                result[:, self.order, j] = solver(right.T).T.reshape(len(values), -1)
            return result.reshape(values.shape)

        return solve

    def _banded(self, diagonal: Array) -> Solver:
        band, reach = self.matrix.astype(diagonal.dtype, order="F"), self.reach
        band[2 * reach] += diagonal
        factor, solve = get_lapack_funcs(("gbtrf", "gbtrs"), (band,))
        if self.count > 1 and np.iscomplexobj(band):
            # A time step needs no pivoting, and two triangular sweeps then take half as long. The
            # similar matrix whose k-th subdiagonal is 256^k times smaller keeps LAPACK from it.
            tilt = 256.0 ** np.arange(2 * reach, -reach - 1, -1).clip(max=reach)[:, None]
            factors, pivots, _ = factor(band * tilt, reach, reach, overwrite_ab=True)
            if (pivots == np.arange(len(pivots))).all():
                parts = slice(reach, 2 * reach + 1), slice(2 * reach, None)
                upper, lower = (np.multiply(factors[k], 1 / tilt[k], order="F") for k in parts)
                sweep = functools.partial(ztbsv, reach)
                return lambda right: sweep(upper, sweep(lower, right[:, 0], lower=1, diag=1))
        factors, pivots, _ = factor(band, reach, reach, overwrite_ab=True)
        return lambda right: solve(factors, reach, reach, right, pivots)[0]

    def _sparse(self, diagonal: Array) -> Solver:
        matrix = (self.matrix + eye_array(len(diagonal)) * diagonal).tocsc()
        try:
            return splu(matrix, "MMD_AT_PLUS_A", 0.001, options={"SymmetricMode": True}).solve
        except RuntimeError:  # The matrix is singular, and NaN tells the iteration so.
            return lambda right: right * np.nan


Inverse = Separable | Iterated | Factored


@functools.lru_cache(maxsize=16)
def _eigen(mesh: SpectralMesh, ends: tuple[float | None, ...]) -> tuple[Array, Array]:
    """The modes of −d²/dx². Each end has its Robin coefficient, or None if it is Dirichlet."""
    return robin_modes(mesh.slope @ np.eye(mesh.size), mesh.weights, mesh.mass, ends)


def _entries(space: Galerkin, terms: Terms, over: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The Jacobian's rows, columns and (samples, entries), with the identity at held nodes."""

    def mean(values: Array) -> Array:
        return values.mean(axis=over, keepdims=True)[:, 0]

    nodes, free = np.arange(math.prod(space.shape)).reshape(space.shape), space.free.ravel()
    rows, columns, blocks = [nodes], [nodes], [mean(terms.reaction + terms.boundary)]
    for k, mesh in zip(space.axes, space.meshes, strict=True):
        index = np.moveaxis(nodes, k, -1)[..., mesh.index]
        slope, widths = mesh.unit_slope, mesh.widths[:, None]
        diffusion = np.moveaxis(mean(terms.diffusion[k]), k, -1).reshape(-1, *index.shape)
        block = np.tensordot(diffusion / widths**2, slope[:, :, None] * slope[:, None], 1)
        if terms.flow:
            flow = np.moveaxis(mean(terms.flow[k]), k, -1).reshape(-1, *index.shape) / widths
            carried = flow[..., None] * slope
            block = block + (-carried.swapaxes(-1, -2) if space.conservative else carried)
        rows.append(np.broadcast_to(index[..., None], block.shape[1:]))
        columns.append(np.broadcast_to(index[..., None, :], block.shape[1:]))
        blocks.append(block)
    row, column = (np.concatenate([part.ravel() for part in parts]) for parts in (rows, columns))
    count = max(map(len, blocks))
    entries = np.hstack(
        [np.broadcast_to(b.reshape(len(b), -1), (count, b[0].size)) for b in blocks]
    )
    entries *= free[row] & free[column]
    entries[:, : len(free)] += ~free
    return row, column, entries
