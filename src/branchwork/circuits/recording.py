"""Array functions that record a graph, so that a network reads like its formula.

Use it as `from branchwork.circuits import recording as rec`. Arguments may be wires, NumPy arrays
or numbers. Operators, indexing, reshaping and reductions are methods of `Wire`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from branchwork.circuits.graph import Graph, Wire, node, placeholder, wire
from branchwork.circuits.ops import OPS
from branchwork.circuits.ops.shapes import Size, as_shape
from branchwork.numerics.arrays import Array

relu, maximum, square, sqrt = (partial(node, op) for op in ("relu", "maximum", "square", "sqrt"))
exp, log, cos, tanh, gelu = (partial(node, op) for op in ("exp", "log", "cos", "tanh", "gelu"))
sin, softplus = partial(node, "sin"), partial(node, "softplus")  # softplus(x) = log(1 + eˣ)
detach = partial(node, "detach")  # the same value, with no gradient
locate = partial(node, "locate")  # locate(x, knots): the index of the cell that holds x

DENSE_TRANSFORM = 128  # entries of an axis, up to which a matrix is quicker than a padded FFT


def trace(function: Callable[..., Any], *shapes: Sequence[Any]) -> Graph:
    """Record a function from arrays of these shapes to one array or a tuple of them.

    A name in a shape, as in ("nodes", 2), is a free size: the graph runs at any value of it.
    """
    inputs = tuple(map(placeholder, shapes))
    return Graph(inputs, _wires(function(*inputs)))


def call(graph: Graph, *args: Any) -> tuple[Wire, ...]:
    """Record all of `graph` again on other arguments, whose shapes give its free sizes."""
    wires, sizes = _wires(args), dict[str, Any]()
    if graph.free:
        wanted, given = [x.shape for x in graph.inputs], [x.shape for x in wires]
        for own, theirs in zip(wanted, given, strict=False):
            sizes |= {k: size for k, size in zip(own, theirs, strict=False) if k in graph.free}
        if [tuple(sizes.get(k, k) for k in own) for own in wanted] != given:
            raise ValueError(f"it takes the shapes {wanted}, and got {given}")
        if missing := set(graph.free) - set(sizes):
            raise ValueError(f"no input gives the size {min(missing)!r}")
    return _resized(graph, wires, sizes).outputs


def sized(graph: Graph, shapes: Iterable[Sequence[Any]]) -> Graph:
    """Return the graph with its free sizes fixed by the shapes of its inputs, if it has any."""
    return trace(partial(call, graph), *shapes) if graph.free else graph


def sized_attributes(x: Wire, sizes: dict[str, Any]) -> dict[str, Any]:
    """Return a node's attributes with these values for its free sizes."""
    attrs = dict(x.attrs)
    for name, kind in OPS[x.op].attributes.items() if x.op in OPS else ():
        if kind == list[Size]:
            attrs[name] = [sizes.get(k, k) for k in attrs[name]]
        elif kind == Size:
            attrs[name] = sizes.get(attrs[name], attrs[name])
    return attrs


def _resized(graph: Graph, inputs: Sequence[Wire], sizes: dict[str, Any]) -> Graph:
    new = dict(zip(graph.inputs, inputs, strict=True))
    for x in graph.nodes[len(inputs) :]:
        attrs, body = sized_attributes(x, sizes), x.body
        if body and body.free:
            own = [placeholder([sizes.get(k, k) for k in arg.shape]) for arg in body.inputs]
            body = _resized(body, own, sizes)
        new[x] = node(x.op, *map(new.get, x.args), body=body, **attrs) if x.args else x
    return Graph(tuple(inputs), tuple(new[x] for x in graph.outputs))


def weight(name: str, initial: Array) -> Wire:
    """Return a trainable leaf. Leaves of one name share their value."""
    initial = np.asarray(initial)
    return Wire("weight", (), initial.shape, {"name": name}, initial)


def einsum(spec: str, a: Any, b: Any) -> Wire:
    """Contract two arrays. Every index stands in at least two of the three places."""
    return node("einsum", a, b, spec=spec.replace(" ", ""))


def along(matrix: Any, x: Wire, axis: int = 0) -> Wire:
    """Apply a dense, deferred or SciPy sparse matrix along one axis."""
    axis %= x.ndim
    if not hasattr(matrix, "tocsr"):
        letters = "abcdefg"[: x.ndim]
        return einsum(
            f"z{letters[axis]},{letters}->{letters.replace(letters[axis], 'z')}", matrix, x
        )
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    counts = np.diff(rows.indptr)
    filled = np.arange(max(counts.max(), 1)) < counts[:, None]
    values, columns = np.zeros(filled.shape), np.zeros(filled.shape, dtype=np.int32)
    values[filled], columns[filled] = rows.data, rows.indices
    order = [axis, *(k for k in range(x.ndim) if k != axis)]
    return node("sparse", x.transpose(*order), values, columns).transpose(
        *np.argsort(order).tolist()
    )


def window(x: Wire, starts: Any, width: int) -> Wire:
    """Return the runs x[start : start + width], one row for each start."""
    return node("window", x, starts, width=int(width))


def broadcast_to(x: Any, shape: Sequence[Any]) -> Wire:
    """Repeat x along new axes and axes of length 1, as NumPy does."""
    x = wire(x)
    return x if x.shape == tuple(shape) else node("broadcast", x, to=list(as_shape(shape)))


def concatenate(arrays: Sequence[Any], axis: int = 0) -> Wire:
    """Join arrays along an axis that they have."""
    wires = [x for x in map(wire, arrays) if x.size]
    return wires[0] if len(wires) == 1 else node("concatenate", *wires, axis=axis % wires[0].ndim)


def stack(arrays: Sequence[Any], axis: int = 0) -> Wire:
    """Join arrays of one shape along a new axis."""
    axis %= wire(arrays[0]).ndim + 1
    return concatenate([wire(x)[(slice(None),) * axis + (None,)] for x in arrays], axis)


def pad(x: Wire, before: int, after: int, axis: int = 0) -> Wire:
    """Add zeros at the ends of one axis."""
    axis %= x.ndim
    shapes = [(*x.shape[:axis], count, *x.shape[axis + 1 :]) for count in (before, after)]
    ends = [broadcast_to(np.zeros([1 if isinstance(k, str) else k for k in s]), s) for s in shapes]
    return concatenate([ends[0], x, ends[1]], axis)


def roll(x: Wire, shift: int, axis: int = 0) -> Wire:
    """Shift the entries along an axis, cyclically."""
    lead, cut = (slice(None),) * (axis % x.ndim), -shift % x.shape[axis]
    return concatenate([x[(*lead, slice(cut, None))], x[(*lead, slice(cut))]], axis)


def minimum(a: Any, b: Any) -> Wire:
    """Return the smaller of a and b, entry by entry."""
    return -maximum(-a, -b)


def clip(x: Wire, low: Any, high: Any) -> Wire:
    """Limit each entry to [low, high]."""
    return minimum(maximum(x, low), high)


def sigmoid(x: Wire) -> Wire:
    """Return 1 / (1 + e⁻ˣ), in a form that never overflows."""
    return exp(-softplus(-x))


def softmax(x: Wire) -> Wire:
    """Return weights proportional to exp(x) that sum to 1 along the last axis."""
    powers = exp(x - detach(x).max()[..., None])
    return powers * (1 / powers.sum())[..., None]


def polyline(x: Wire, knots: Array, values: Array) -> Wire:
    """Join the values at increasing knots, and stay level beyond them: an exact ReLU layer."""
    even = np.allclose(np.diff(knots), (knots[-1] - knots[0]) / (len(knots) - 1), 1e-12, 0)
    return node("polyline", x, knots, values, spacing="even" if even else "any")


def gather(x: Any, index: Any, axis: int = 0) -> Wire:
    """Return x[index] along an axis, which the axes of `index` replace.

    The index may differ from sample to sample. One that is out of range reads the nearest end.
    """
    return node("take", x, node("integer", index), axis=axis % wire(x).ndim)


def segment_sum(x: Any, index: Any, count: Size) -> Wire:
    """Return y[k] = Σ x[i] over all i with index[i] = k, for 0 ≤ k < count.

    x is (*index.shape, ...) and y is (count, ...). Entries whose index is out of range are ignored.
    """
    return node("segment_sum", x, node("integer", index), count=as_shape([count])[0])


def solve(values: Any, rows: Any, columns: Any, side: Any) -> Wire:
    """Solve the sparse A x = side, where A[rows[k], columns[k]] is the sum of the values[k].

    `values`, `rows` and `columns` have one shape, such as (cells, 3, 3). Entries out of range are
    ignored. `side` and x are (n, ...), and one factorisation serves all columns and derivatives.
    A need not be symmetric. If it is singular, x is NaN.
    """
    return node("solve", values, node("integer", rows), node("integer", columns), side)


def element_solve(local: Any, cells: Any, diagonal: Any, side: Any) -> Wire:
    """Solve (A + diag) x = side as `solve` does, where each of n nodes has b unknowns.

    A is the sum of the (C, k, b, k, b) `local` matrices over the (C, k) `cells`. The `diagonal`,
    `side` and x are (n, b).
    """
    return node("element_solve", local, node("integer", cells), diagonal, side)


def grid_solve(
    bands: Any, side: Any, scales: Any, vectors: Sequence[Any], tolerance: float, steps: int = 1000
) -> Wire:
    """Solve A x = side on a grid of d axes, by at most `steps` steps of BiCGStab.

    `bands` is (2d + 1, *grid): (A x)ᵢ = bands₀ xᵢ + Σ bandsⱼ (xⱼ − xᵢ), over neighbours j before
    and after i along each axis in turn. The axes wrap round. The preconditioner is
    A⁻¹ r ≈ s₂ V (s₁ Vᵀ (s₀ r)), where s is the (3, *grid) `scales`, and V applies one square
    matrix of `vectors` along each axis. The steps end when the relative error of x is estimated
    to be about `tolerance`. If they run out first, x is NaN.
    """
    return node("grid_solve", bands, side, scales, *vectors, steps=steps, tolerance=tolerance)


def rfft(x: Wire, axes: Sequence[int] = (-1,)) -> Wire:
    """Return `numpy.fft.rfftn(x, axes=axes)`, with a new last axis for (real, imaginary).

    The last of the axes shrinks from n entries to n // 2 + 1.
    """
    return node("rfft", x, axes=[axis % x.ndim for axis in axes])


def irfft(spectrum: Wire, length: int, axes: Sequence[int] = (-1,)) -> Wire:
    """Invert `rfft`. The axes are those of the result, and the last of them gets this length."""
    return node("irfft", spectrum, axes=[k % (spectrum.ndim - 1) for k in axes], length=int(length))


def dct(x: Wire, axes: Sequence[int] = (-1,), type: int = 2, sine: bool = False) -> Wire:
    """Return the cosine transform `scipy.fft.dctn(x, type, axes=axes, norm="ortho")`.

    Types 1 and 4 are their own inverses, and types 2 and 3 invert each other. Along each axis
    yₖ = √(2/L) Σⱼ wⱼ wₖ xⱼ cos(π (j + a)(k + b) / L), with w = 1/√2 at 0 and L, and otherwise 1.
    """
    a, b = {1: (sine, sine), 2: (0.5, sine), 3: (sine, 0.5), 4: (0.5, 0.5)}[type]
    for axis in (axis % x.ndim for axis in axes):
        count = x.shape[axis]
        length = count + (type == 1) * (2 * sine - 1)
        j, k = np.arange(count) + a, np.arange(count) + b
        before, after = (np.where(place % length, 1, 0.5**0.5) for place in (j, k))
        after = after * (2 / length) ** 0.5 * (1j if sine else 1)  # sin θ = Re(i·exp(−iθ))
        if count <= DENSE_TRANSFORM:
            waves = np.exp(-1j * np.pi * np.outer(k, j) / length)
            x = along((after[:, None] * waves * before).real, x, axis)
            continue
        fine, rest = 2 if b == 0.5 else 1, [1] * (x.ndim - 1 - axis)
        padded = pad(x * before.reshape(-1, *rest), 0, 2 * fine * length - count, axis)
        bins = rfft(padded, [axis])[(slice(None),) * axis + ((fine * k).astype(int),)]
        turn = after * np.exp(-1j * np.pi * a * k / length)
        x = (bins * np.stack([turn.real, -turn.imag], -1).reshape(-1, *rest, 2)).sum()
    return x


def dst(x: Wire, axes: Sequence[int] = (-1,), type: int = 2) -> Wire:
    """Return the sine transform `scipy.fft.dstn(x, type, axes=axes, norm="ortho")`; see `dct`."""
    return dct(x, axes, type, sine=True)


def loop(
    step: Callable[..., Any],
    states: Sequence[Any],
    sliced: Sequence[Any] = (),
    length: int | None = None,
) -> tuple[Wire, ...]:
    """Repeat `step(*states, *one row of each sliced array)`, and keep the loop a loop.

    The step returns the new states and then anything to collect. The result is the final states
    and then the collected arrays, stacked. The step may use wires from outside; whatever does
    not change from step to step is computed once, before the loop.
    """
    states, sliced = _wires(tuple(states)), _wires(tuple(sliced))
    length = sliced[0].shape[0] if length is None else int(length)
    changing = [placeholder(x.shape) for x in states] + [placeholder(x.shape[1:]) for x in sliced]
    results = _wires(step(*changing))
    inside = set(changing)
    fixed: dict[Wire, None] = {}
    for x in Graph(tuple(changing), results).nodes:
        if inside.intersection(x.args):
            inside.add(x)
            fixed |= dict.fromkeys(arg for arg in x.args if arg not in inside)
    fixed |= dict.fromkeys(x for x in results if x not in inside)
    outer = [x for x in fixed if x.op != "number"]
    whole = node(
        "loop",
        *states,
        *sliced,
        *outer,
        body=Graph((*changing, *outer), results),
        length=length,
        states=len(states),
        sliced=len(sliced),
    )
    return tuple(node("item", whole, index=k) for k in range(len(results)))


def _wires(values: Any) -> tuple[Wire, ...]:
    return tuple(map(wire, values if isinstance(values, tuple | list) else [values]))
