"""The FFT of a real array and its inverse. A spectrum has its two parts along a last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from branchwork.circuits.ops.declaration import Function, Op
from branchwork.circuits.ops.shapes import Shape, replaced, require
from branchwork.errors import BranchworkError

LONGEST_IN_ONNX = 2048  # entries of an axis, whose transform is then a matrix of 2²⁴ numbers


def _spectrum_shape(x: Shape, axes: list[int]) -> Shape:
    distinct = len(set(axes) & set(range(len(x)))) == len(axes) > 0
    return (*replaced(require(distinct, x), axes[-1], x[axes[-1]] // 2 + 1), 2)


def _signal_shape(spectrum: Shape, axes: list[int], length: int) -> Shape:
    signal = replaced(spectrum[:-1], axes[-1], length)
    return require(length > 0 and _spectrum_shape(signal, axes) == spectrum, signal)


def _rfft(xp: Any, x: Any, axes: list[int]) -> Any:
    spectrum = xp.fft.rfftn(x, axes=axes)
    return xp.stack([spectrum.real, spectrum.imag], axis=-1)


def _irfft(xp: Any, x: Any, axes: list[int], length: int) -> Any:
    lengths = [*(x.shape[axis] for axis in axes[:-1]), length]
    return xp.fft.irfftn(x[..., 0] + 1j * x[..., 1], lengths, axes)


def _by_matrices(xp: Any, x: Any, axes: Sequence[int], transform: Function) -> Any:
    """Apply a map of complex vectors along each of the axes, as a dense real matrix.

    ONNX runtimes differ in which lengths and precisions their own DFT takes, and all have Einsum.
    """
    for axis in axes:
        if x.shape[axis] > LONGEST_IN_ONNX:
            raise BranchworkError(
                f"ONNX cannot hold this network: it has an FFT of {x.shape[axis]:,} entries, which "
                f"is written as a matrix, and the limit is {LONGEST_IN_ONNX:,}. Use predict()."
            )
        images = transform(np.eye(x.shape[axis]) * np.array([1, 1j])[:, None, None])
        own = "abcdefghij"[: x.ndim - 1]
        spec = f"yx{own[axis]}z,{own}x->{own.replace(own[axis], 'z')}y"
        x = xp.einsum(spec, np.stack([images.real, images.imag]), x)
    return x


def _onnx_rfft(xp: Any, x: Any, axes: list[int]) -> Any:
    kept, x = x.shape[axes[-1]] // 2 + 1, x.reshape((*x.shape, 1)) * np.array([1.0, 0.0])
    x = _by_matrices(xp, x, axes[-1:], lambda z: np.fft.fft(z)[..., :kept])
    return _by_matrices(xp, x, axes[:-1], np.fft.fft)


def _onnx_irfft(xp: Any, x: Any, axes: list[int], length: int) -> Any:
    x = _by_matrices(xp, x, axes[:-1], np.fft.ifft)
    return _by_matrices(xp, x, axes[-1:], lambda z: np.fft.irfft(z, length)).sum(x.ndim - 1)


def _transform(shape: Function, value: Function, onnx: Function, **attributes: Any) -> Op:
    """Declare a transform over the attribute `axes`, which treats the other axes alike."""

    def batched(node: Any, _: Any) -> Function:
        attrs = {**node.attrs, "axes": [axis + 1 for axis in node.attrs["axes"]]}
        return lambda x: value(np, x, **attrs)

    return Op(
        shape,
        value,
        {"axes": list[int], **attributes},
        cost=lambda node: node.size * node.size.bit_length(),
        batched=batched,
        onnx=onnx,
        rows=lambda node: [] if 0 in node.attrs["axes"] else [0],
    )


OPS = {
    "rfft": _transform(_spectrum_shape, _rfft, _onnx_rfft),
    "irfft": _transform(_signal_shape, _irfft, _onnx_irfft, length=int),
}
