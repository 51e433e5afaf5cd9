"""The losses of `networks.py` as JAX functions of the same weights, for `compiled.py`.

Each function follows one layer of a library, and reads that layer's weights by their names in
PyTorch. Arrays have their channels first, as (c, ...), so that a pointwise layer is one matrix
product. A spectral weight is (*modes, inputs, 2, outputs), with its real and imaginary parts.
"""

import math
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np


@jax.custom_jvp
def gelu(x):
    """Return x·Φ(x), whose derivative Φ(x) + x·φ(x) reuses the normal distribution function Φ."""
    return 0.5 * x * (1 + jax.lax.erf(x / math.sqrt(2)))


@gelu.defjvp
def _(primals, tangents):
    (x,), (change,) = primals, tangents
    normal_cdf = 0.5 * (1 + jax.lax.erf(x / math.sqrt(2)))
    return x * normal_cdf, change * (
        normal_cdf + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    )


def linear(weights, name, x):
    matrix = weights[f"{name}.weight"]
    y = matrix.reshape(len(matrix), -1) @ x.reshape(len(x), -1)
    if f"{name}.bias" in weights:
        y += weights[f"{name}.bias"][:, None]
    return y.reshape(-1, *x.shape[1:])


def perceptron(weights, name, x, layers=(0, 1), activation=gelu):
    """Apply the linear layers with these numbers, and the activation between them."""
    for k in layers[:-1]:
        x = activation(linear(weights, f"{name}.{k}", x))
    return linear(weights, f"{name}.{layers[-1]}", x)


def relative_error(found, true, real=1):
    """Return the mean relative L2 error of values whose last axis is the points."""
    misses, sizes = (jnp.linalg.norm(x * real, axis=-1) for x in (found - true, true))
    return (misses / jnp.maximum(sizes, 1e-12)).mean()


def steady_loss(forward):
    """Return the loss of a network that gives (c, b, ...) outputs from a batch of runs."""

    def loss(peer, weights, runs, rows):
        part = {key: x[rows] for key, x in runs.items()}
        found = forward(peer, weights, part).reshape(peer.channels, len(rows), -1)
        shift = np.atleast_2d(peer.shift.numpy()).T[:, None]
        found = found * peer.gain.numpy()[:, None, None] + shift
        real = part["real"][..., 0] if "real" in part else 1
        return relative_error(found, part["y"].transpose(2, 0, 1), real)

    return loss


# Fourier operators.


def spectral_convolution(weights, name, x):
    """Apply neuraloperator's `SpectralConv` to (c, b, *shape), transforming the kept modes only."""
    kernel, (channels, batch, *shape) = weights[f"{name}.weight.tensor"], x.shape
    modes = kernel.shape[:-3]

    def waves(length, numbers):
        angles = 2 * np.pi * np.outer(np.arange(length), numbers) / length
        return np.cos(angles).astype("f4"), np.sin(angles).astype("f4")

    def along(z, dft, axis):  # The real and imaginary parts are the last axis but one.
        z = jnp.tensordot(z, dft, ((2 + axis, z.ndim - 2), (0, 1)))
        return jnp.moveaxis(z, (-2, -1), (2 + axis, -2))

    numbers, dft_matrices = np.arange(modes[-1]), []
    last = np.hstack(waves(shape[-1], -numbers))
    multiplicity = np.tile(np.where(2 * numbers % shape[-1], 2, 1), 2).astype("f4")
    for length, kept in zip(shape[:-1], modes, strict=False):
        cos, sin = waves(length, np.arange(kept) - kept // 2)
        dft_matrices.append(np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], 1))
    z = (x.reshape(-1, shape[-1]) @ (last / math.prod(shape))).reshape(*x.shape[:-1], 2, -1)
    for axis in reversed(range(len(dft_matrices))):
        z = along(z, dft_matrices[axis], axis)
    z = jnp.moveaxis(z, -2, 1).reshape(channels, 2 * batch, -1).T
    z = (z @ kernel.reshape(-1, channels, 2 * channels)).reshape(-1, 2, batch, 2, channels)
    z = jnp.stack([z[:, 0, :, 0] - z[:, 1, :, 1], z[:, 0, :, 1] + z[:, 1, :, 0]])
    z = jnp.moveaxis(z.transpose(3, 2, 0, 1).reshape(channels, batch, 2, *modes), 2, -2)
    for axis, dft in enumerate(dft_matrices):
        z = along(z, dft.transpose(2, 3, 0, 1), axis)
    y = z.reshape(-1, len(multiplicity)) @ (last * multiplicity).T
    return y.reshape(x.shape) + weights[f"{name}.bias"][:, None]


def fourier_blocks(net, weights, x):
    """Apply neuraloperator's `FNOBlocks` to (c, b, *shape) values."""
    name, count = "net.fno_blocks", net.fno_blocks.n_layers
    for k in range(count):
        activation = gelu if k < count - 1 else jnp.asarray
        y = spectral_convolution(weights, f"{name}.convs.{k}", x)
        y = activation(y + linear(weights, f"{name}.fno_skips.{k}.conv", x))
        gate = weights[f"{name}.channel_mlp_skips.{k}.weight"].swapaxes(0, 1)
        x = activation(perceptron(weights, f"{name}.channel_mlp.{k}.fcs", y) + gate * x)
    return x


def fourier_operator(net, weights, x):
    """Apply neuraloperator's `FNO` to (c, b, *shape) values: lift, pad, blocks, crop, project."""
    shape = x.shape[2:]
    if net.positional_embedding is not None:
        grid = np.meshgrid(*(np.arange(n, dtype="f4") / n for n in shape), indexing="ij")
        x = jnp.stack([*x, *(jnp.broadcast_to(axis, x.shape[1:]) for axis in grid)])
    shares = net.domain_padding.domain_padding if net.domain_padding else [0] * len(shape)
    margins = [round(share * n) for share, n in zip(shares, shape, strict=True)]
    x = perceptron(weights, "net.lifting.fcs", x)
    x = fourier_blocks(net, weights, jnp.pad(x, [(m, m) for m in (0, 0, *margins)]))
    inside = (slice(m, m + n) for m, n in zip(margins, shape, strict=True))
    return perceptron(weights, "net.projection.fcs", x[..., *inside])


def fno(peer, weights, runs):
    return fourier_operator(peer.net, weights, runs["grid"].swapaxes(0, 1))


def rolled_loss(peer, weights, runs, rows):
    """Return the loss of `RolledFno` on the windows of frames that `rows` numbers."""
    run, start = rows[:, None] // peer.starts, rows[:, None] % peer.starts
    states, drive = (runs[key][run, start + peer.window.numpy()] for key in ("y", "drive"))
    states = states.transpose(1, 3, 0, 2)
    shift, gain, change = (x.numpy()[:, None, None] for x in (peer.shift, peer.gain, peer.change))
    found = list(states[: peer.past])
    for k in range(peer.past, len(states)):
        changes = [(found[-j] - found[-j - 1]) / change for j in range(1, peer.past)]
        driven = drive[:, k - 1 : k + 1].reshape(len(rows), -1).T[..., None]
        driven = driven.repeat(states.shape[-1], -1)
        seen = jnp.concatenate([(found[-1] - shift) / gain, *changes, driven])
        step = fourier_operator(peer.net, weights, seen.reshape(*seen.shape[:2], *peer.shape))
        found.append(found[-1] + change * step.reshape(found[-1].shape))
    return relative_error(jnp.stack(found[peer.past :]), states[peer.past :])


def kernel_integral(weights, side, runs, sources, queries, values):
    """Apply one of GINO's two graph layers to (c, b, sources) values."""

    def embedded(points):
        angles = points.T[:, None] * (np.pi * 2.0 ** np.arange(4, dtype="f4"))[:, None]
        return jnp.stack([jnp.sin(angles), jnp.cos(angles)], 2).reshape(-1, len(points)).T

    index, splits, shares = (runs[f"{side} {key}"][0] for key in ("index", "splits", "weights"))
    owners = jnp.zeros_like(index).at[splits[1:-1]].add(1, mode="drop").cumsum()
    pairs = jnp.hstack([embedded(sources)[index], embedded(queries)[owners]])
    name = f"net.gno_{side}.integral_transform.channel_mlp.fcs"
    layers = range(sum(key.startswith(name) for key in weights) // 2)
    kernel = perceptron(weights, name, pairs.T, layers) * shares
    terms = kernel.T[:, None] * values.T[index]
    return jax.ops.segment_sum(terms, owners, len(queries), indices_are_sorted=True).T


def gino(peer, weights, runs):
    *shape, dimension = peer.grid.shape
    grid, points = peer.latent.numpy().reshape(-1, dimension), runs["points"][0]
    nodal = runs["nodal"].transpose(2, 0, 1)
    x = kernel_integral(weights, "in", runs, points, grid, nodal)
    nearest = runs["nodal"][:, runs["nearest"][0]]
    features = jnp.concatenate([nearest, jnp.tanh(runs["gap"])], -1).transpose(2, 0, 1)
    x = perceptron(weights, "net.lifting.fcs", jnp.concatenate([x, features]))
    x = fourier_blocks(peer.net, weights, x.reshape(*x.shape[:2], *shape)).reshape(x.shape)
    x = kernel_integral(weights, "out", runs, grid, points, x)
    return perceptron(weights, "net.projection.fcs", x)


# POD-DeepONet.


def strided_convolution(weights, name, x):
    """Apply a padded convolution of stride 2 to (c, *shape, b), as a product with its patches."""
    size, halves = weights[f"{name}.weight"].shape[-1], [(n + 1) // 2 for n in x.shape[1:-1]]
    margins = [(size // 2, size // 2 + n % 2 + 2) for n in x.shape[1:-1]]
    x = jnp.pad(x, [(0, 0), *margins, (0, 0)])
    x = x.reshape(len(x), *(k for n in x.shape[1:-1] for k in (n // 2, 2)), -1)
    patches = []
    for offsets in product(range(size), repeat=len(halves)):
        pairs = zip(offsets, halves, strict=True)
        patches.append(x[:, *(k for o, n in pairs for k in (slice(o // 2, o // 2 + n), o % 2))])
    return linear(weights, name, jnp.stack(patches, 1).reshape(-1, *patches[0].shape[1:]))


def pod_deeponet(peer, weights, runs):
    x = jnp.moveaxis(runs[peer.reads], 0, -1)
    if peer.reads == "vector":
        activation = jnp.tanh if peer.net.branch.activation.__name__ == "tanh" else gelu
        x = perceptron(weights, "net.branch.linears", x, range(4), activation)
    else:
        for k in 0, 2, 4:
            x = gelu(strided_convolution(weights, f"net.branch.{k}", x))
        x = perceptron(weights, "net.branch", x.reshape(-1, x.shape[-1]), (7, 9))
    found = x.T @ peer.net.pod_basis.numpy().T
    return found.reshape(len(found), -1, peer.channels).transpose(2, 0, 1)


# Transolver.


def layer_norm(weights, name, x):
    x -= x.mean(0)
    x *= jax.lax.rsqrt((x * x).mean(0) + 1e-5)
    return x * weights[f"{name}.weight"][:, None] + weights[f"{name}.bias"][:, None]


def physics_attention(weights, name, x):
    """Apply attention between slices to (c, n) values, with successive linear maps multiplied."""
    own = {key.removeprefix(f"{name}."): w for key, w in weights.items() if key.startswith(name)}
    temperature = jnp.clip(own["temperature"].reshape(-1, 1, 1), 0.5, 5)
    heads, (channels, count) = len(temperature), x.shape
    to_x, to_fx = (own[f"in_project_{k}.weight"].reshape(heads, -1, channels) for k in ("x", "fx"))
    x_bias, fx_bias = (own[f"in_project_{k}.bias"].reshape(heads, 1, -1) for k in ("x", "fx"))
    to_slices = own["in_project_slice.weight"]
    matrix = (to_slices @ to_x / temperature).reshape(-1, channels)
    bias = (x_bias @ to_slices.T + own["in_project_slice.bias"]).mT / temperature
    shares = jax.nn.softmax((matrix @ x).reshape(heads, -1, count) + bias, 1).reshape(-1, count)
    totals = shares.sum(1).reshape(heads, -1, 1)
    tokens = (shares @ x.T).reshape(heads, -1, channels) @ to_fx.mT + totals * fx_bias
    queries, keys, values = jnp.split(tokens / (totals + 0.01) @ own["qkv_project.weight"].T, 3, -1)
    tokens = jax.nn.softmax(queries @ keys.mT / math.sqrt(keys.shape[-1])) @ values
    out = jnp.einsum("chd,hsd->chs", own["out_linear.weight"].reshape(channels, heads, -1), tokens)
    return out.reshape(channels, -1) @ shares + own["out_linear.bias"][:, None]


def transolver(peer, weights, runs):
    def one(x):
        x = perceptron(weights, "net.preprocess.layers", x.T, (0, 2))
        for k in range(len(peer.net.blocks)):
            name = f"net.blocks.{k}"
            x += physics_attention(weights, f"{name}.Attn", layer_norm(weights, f"{name}.ln_1", x))
            normed = layer_norm(weights, f"{name}.ln_mlp1.0", x)
            x += perceptron(weights, f"{name}.ln_mlp1.1.layers", normed, (0, 2))
        return linear(weights, f"{name}.ln_mlp2.1", layer_norm(weights, f"{name}.ln_mlp2.0", x))

    inputs = jnp.concatenate([4 * runs["points"] - 2, runs["nodal"]], -1)
    return jnp.stack([one(x) for x in inputs], 1)


LOSSES = {
    "Fno": steady_loss(fno),
    "RolledFno": rolled_loss,
    "PodDeepOnet": steady_loss(pod_deeponet),
    "Transolver": steady_loss(transolver),
    "Gino": steady_loss(gino),
}
