"""Arrays whose entries are affine forms in the neurons of a network that is being laid out.

Weights are counted without being made. The count is exact because no step ever adds two weights
on the same neuron: where one would, its argument first gets neurons of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from branchwork.circuits.graph import Deferred, realise
from branchwork.circuits.ops.shapes import Shape
from branchwork.circuits.relu.layers import BIAS, Block, LayerBuilder, Part, signed
from branchwork.numerics.arrays import Array


def nonzeros(constant: Any) -> int:
    """Count a constant's non-zero entries. All those of a deferred one count."""
    if isinstance(constant, Deferred):
        return math.prod(constant.shape)
    return int(np.count_nonzero(constant))


@dataclass(frozen=True, eq=False)
class AffineArray:
    """An array W·neurons + b, with W held as one part for each block of neurons."""

    builder: LayerBuilder
    shape: Shape
    parts: dict[Block, Part]
    even: bool = True  # every entry has equally many weights on each block
    apart: bool = True  # no two entries share a neuron

    @classmethod
    def of(cls, builder: LayerBuilder, value: Any) -> AffineArray:
        """Return an affine array as it is, or a constant as a bias."""
        if isinstance(value, AffineArray):
            return value
        count = nonzeros(value)
        matrix = sparse.csr_array(realise(value).reshape(-1, 1) * 1.0) if builder.expand else None
        parts = {BIAS: Part(count, matrix)} if count else {}
        return cls(builder, value.shape, parts, count in (0, math.prod(value.shape)), not count)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def terms(self) -> float:
        """The mean number of weights for each entry."""
        return sum(part.count for part in self.parts.values()) / self.size

    def relu(self) -> AffineArray:
        """Return ρ(x), on new neurons."""
        block = self.builder.relu(self.size, self.parts)
        return AffineArray(self.builder, self.shape, self.builder.identity(block))

    def stepped(self, weights: Array, bias: Array) -> AffineArray:
        """Return ρ(weights @ x + bias) along the last axis, where x is just its neurons."""
        (block,), copies = self.parts, self.size // self.shape[-1]
        made: list[Any] = [None, None]
        if self.builder.expand:
            each = sparse.kron(sparse.eye_array(copies), sparse.csr_array(weights), "csr")
            made = [each, sparse.csr_array(np.tile(bias, (copies, 1)))]
        parts = {
            block: Part(copies * nonzeros(weights), made[0]),
            BIAS: Part(copies * nonzeros(bias), made[1]),
        }
        return AffineArray(self.builder, (*self.shape[:-1], len(weights)), parts).relu()

    def settled(self) -> AffineArray:
        """Return the same values on new neurons, as ρ(x) − ρ(−x)."""
        both = {source: signed(part, sparse.vstack) for source, part in self.parts.items()}
        block = self.builder.relu(2 * self.size, both)
        unit = sparse.eye_array(self.size, format="csr") if self.builder.expand else None
        return AffineArray(
            self.builder, self.shape, {block: signed(Part(self.size, unit), sparse.hstack)}
        )

    def light(self) -> AffineArray:
        """Return the same values in a form that is cheap to use many times over."""
        return self if self.even and self.terms <= 3 else self.settled()

    def _mapped(
        self, shape: Shape, count: int, matrix: Callable[[], Any], **flags: Any
    ) -> AffineArray:
        """The product with a matrix of `count` non-zeros that merges no weights."""
        made = sparse.csr_array(matrix()) if self.builder.expand else None
        parts = {
            source: Part(
                part.count * count // self.size, None if made is None else made @ part.matrix
            )
            for source, part in self.parts.items()
        }
        return replace(self, shape=tuple(shape), parts=parts, **flags)

    def viewed(self, shape: Shape, pick: Callable[[Array], Array], repeats: bool) -> AffineArray:
        """Return the entries that `pick` takes from an array, which `repeats` some or none."""
        size = math.prod(shape)
        x = self.light() if size > self.size else self
        x = x if x.even or (size == x.size and not repeats) else x.settled()

        def matrix() -> Any:
            picked = pick(np.arange(x.size).reshape(x.shape)).ravel()
            return sparse.csr_array((np.ones(size), picked, np.arange(size + 1)), (size, x.size))

        return x._mapped(shape, size, matrix, apart=x.apart and not repeats)

    def broadcast(self, shape: Shape) -> AffineArray:
        if shape == self.shape:
            return self
        return self.viewed(shape, lambda x: np.broadcast_to(x, shape), math.prod(shape) > self.size)

    def mixed(self, shape: Shape, count: int, matrix: Callable[[], Any], even: bool) -> AffineArray:
        """Return the product with any matrix of `count` non-zeros, in `even` rows or not."""
        spreads = count > self.size
        x = (
            self
            if self.even and self.apart and not (spreads and self.terms > 2)
            else self.settled()
        )
        return x._mapped(shape, count, matrix, even=even, apart=False)

    def scaled(self, factor: Any) -> AffineArray:
        """Return the entrywise product with a constant."""
        x = self.broadcast(np.broadcast_shapes(self.shape, factor.shape))
        count = nonzeros(factor) * x.size // math.prod(factor.shape)
        x = x if x.even or count == x.size else x.settled()

        def matrix() -> Any:
            diagonal = np.broadcast_to(realise(factor), x.shape).ravel()
            return sparse.diags_array(diagonal, dtype=float)

        return x._mapped(x.shape, count, matrix, even=x.even and count == x.size)

    def __neg__(self) -> AffineArray:
        return self.scaled(np.asarray(-1.0))

    def __add__(self, other: Any) -> AffineArray:
        shape = np.broadcast_shapes(self.shape, other.shape)
        if not isinstance(other, AffineArray):
            other = _broadcast_constant(self.builder, other, shape)
            x = self.settled() if BIAS in self.parts and other.parts else self
        else:
            x, other = self._sized_for(shape), other._sized_for(shape)
            if x.parts.keys() & other.parts.keys():
                x, other = (x.settled(), other) if x.size < other.size else (x, other.settled())
        x, other = x.broadcast(shape), other.broadcast(shape)
        flags = x.even and other.even, x.apart and other.apart
        return AffineArray(self.builder, shape, x.parts | other.parts, *flags)

    def _sized_for(self, shape: Shape) -> AffineArray:
        return self.light() if math.prod(shape) > self.size else self


def _broadcast_constant(builder: LayerBuilder, constant: Any, shape: Shape) -> AffineArray:
    """As a bias, without the neurons that broadcasting an uneven form would need."""
    small, size = AffineArray.of(builder, constant), math.prod(shape)
    whole = (
        replace(small, even=True).broadcast(shape) if small.parts else replace(small, shape=shape)
    )
    return replace(whole, even=small.even, apart=small.apart or size == 1)


def concatenated(forms: Sequence[AffineArray], shape: Shape, axis: int) -> AffineArray:
    """Join affine arrays along an axis, into one of this shape."""
    builder, size = forms[0].builder, math.prod(shape)
    parts: dict[Block, Part] = {}
    start = 0
    for form in forms:
        span = slice(start, start := start + form.shape[axis])

        def matrix(span: slice = span) -> Any:
            rows = np.arange(size).reshape(shape)[(slice(None),) * axis + (span,)].ravel()
            places = rows, np.arange(len(rows))
            return sparse.coo_array((np.ones(len(rows)), places), (size, len(rows)))

        for source, part in form._mapped(shape, form.size, matrix).parts.items():
            if old := parts.get(source):
                part = Part(
                    old.count + part.count, old.matrix + part.matrix if builder.expand else None
                )
            parts[source] = part
    return AffineArray(builder, shape, parts, even=False, apart=False)
