"""The peers that train by gradient steps: each library's own network, with three settings.

A peer is built from its training runs (see `data.py`), a setting and the case. `tensors` puts a set
of runs on the device, `loss` is the relative L2 error of some of the `samples`, and `predict` gives
all outputs. No shape in `loss` depends on which samples it gets, so a GPU can replay it as a graph.
"""

import importlib
import importlib.util
import math
import os
import sys
from functools import cache, partial
from unittest import mock

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import nn

from peers.data import COMMON


def relative_errors(found, true, real=1):
    """Return the relative L2 error of each channel of (..., q, c) values."""
    misses, sizes = ((x * real).norm(dim=-2) for x in (found - true, true))
    return misses / sizes.clamp(min=1e-12)


class Peer(nn.Module):
    """A network for steady runs, whose output is scaled to the training runs' mean and spread."""

    def __init__(self, train, setting, device):
        super().__init__()
        self.device, self.batch, self.samples = device, setting.get("batch"), len(train["y"])
        y = train["y"]
        self.channels, self.centre = y.shape[-1], y.mean(axis=0 if "grid" in train else (0, 1))
        self.spread = np.sqrt(np.mean((y - self.centre) ** 2, axis=(0, 1)))
        self.shift, self.gain = self.tensor(self.centre), self.tensor(self.spread)

    def tensor(self, values):
        kind = torch.long if values.dtype.kind == "i" else torch.float32
        return torch.as_tensor(values, dtype=kind).contiguous().to(self.device)

    def tensors(self, runs):
        return {key: self.tensor(x) for key, x in runs.items()}

    def outputs(self, runs, rows):
        """Return some runs' (b, q, c) predictions, and those runs."""
        part = {key: x if key in COMMON else x.index_select(0, rows) for key, x in runs.items()}
        return self(part) * self.gain + self.shift, part

    def loss(self, runs, rows):
        found, part = self.outputs(runs, rows)
        return relative_errors(found, part["y"], part.get("real", 1)).mean()

    def predict(self, runs):
        batches = torch.arange(len(runs["y"]), device=self.device).split(self.batch)
        return torch.cat([self.outputs(runs, rows)[0] for rows in batches])


# Grids.


def fourier_operator(shape, inputs, outputs, setting, periodic, **options):
    """Return neuraloperator's FNO, padded on the axes that are not periodic."""
    from neuralop.layers.spectral_convolution import SpectralConv
    from neuralop.models import FNO

    class Centred(SpectralConv):
        """Undoes its `fftshift` by `ifftshift`.

        Version 2.0 shifts twice, which moves every mode by one along an axis of odd length.
        """

        def forward(self, *given, **named):
            shifts = iter((torch.fft.fftshift, torch.fft.ifftshift))
            with mock.patch.object(torch.fft, "fftshift", lambda x, dim: next(shifts)(x, dim)):
                return super().forward(*given, **named)

    padding = [0 if k in periodic else 1 / 16 for k in range(len(shape))]
    return FNO(
        n_modes=tuple(min(setting["modes"], length) for length in shape),
        in_channels=inputs,
        out_channels=outputs,
        hidden_channels=setting["width"],
        domain_padding=padding if any(padding) else None,
        conv_module=Centred,
        **options,
    )


class Fno(Peer):
    """neuraloperator's FNO, with the inputs as channels on the output's grid."""

    packages = ("neuraloperator",)

    @staticmethod
    def settings(train):
        """Return a narrow, a middling and a wide network. Larger grids have smaller batches."""
        sizes = {
            1: [(16, 32), (32, 64), (64, 32)],
            2: [(12, 16), (20, 24), (32, 24)],
            3: [(8, 8), (12, 12), (20, 12)],
        }[len(train["shape"])]
        batch = int(np.clip(2**14 // math.prod(train["shape"]), 2, 16))
        return [
            {"width": width, "modes": modes, "batch": batch, "rate": rate}
            for (width, modes), rate in zip(sizes, (2e-2, 1e-2, 5e-3), strict=True)
        ]

    def __init__(self, train, setting, case, device):
        super().__init__(train, setting, device)
        shape, inputs = train["shape"].tolist(), train["grid"].shape[1]
        self.net = fourier_operator(shape, inputs, self.channels, setting, case.periodic)

    def forward(self, runs):
        return self.net(runs["grid"]).flatten(2).mT


class RolledFno(Peer):
    """An FNO that predicts the change to the next frame, trained through several steps."""

    packages = ("neuraloperator",)

    @staticmethod
    def settings(train):
        pairs = zip(Fno.settings(train), (4, 3, 2), strict=True)
        return [setting | {"through": through} for setting, through in pairs]

    def __init__(self, train, setting, case, device):
        y, self.shape = train["y"], train["shape"].tolist()
        super().__init__({"y": y.reshape(-1, *y.shape[2:])}, setting, device)
        self.past, self.first = case.past, int(train["scoring"][0])
        self.window = torch.arange(case.past + setting["through"], device=device)
        self.starts = y.shape[1] - len(self.window) + 1
        self.samples = len(y) * self.starts
        self.change = self.tensor(np.diff(y, axis=1).std(axis=(0, 1, 2)))
        inputs = case.past * self.channels + 2 * train["drive"].shape[-1]
        # The periodic systems in 1D are the same everywhere, and coordinates would hide that.
        options = (
            {"positional_embedding": None} if len(self.shape) == len(case.periodic) == 1 else {}
        )
        self.net = fourier_operator(
            self.shape, inputs, self.channels, setting, case.periodic, **options
        )

    def forward(self, states, drive):
        """Return the frames that follow the first `past` of (b, frames, q, c) states."""
        found = list(states[:, : self.past].unbind(1))
        for k in range(self.past, states.shape[1]):
            changes = [(found[-j] - found[-j - 1]) / self.change for j in range(1, self.past)]
            driven = drive[:, k - 1 : k + 1].flatten(1)[:, None].expand(-1, states.shape[2], -1)
            seen = torch.cat([(found[-1] - self.shift) / self.gain, *changes, driven], -1)
            step = self.net(seen.mT.unflatten(2, self.shape).contiguous())
            found.append(found[-1] + self.change * step.flatten(2).mT)
        return torch.stack(found[self.past :], 1)

    def loss(self, runs, rows):
        run, start = rows[:, None] // self.starts, rows[:, None] % self.starts
        states, drive = (runs[key][run, start + self.window] for key in ("y", "drive"))
        return relative_errors(self(states, drive), states[:, self.past :]).mean()

    def predict(self, runs):
        return self(*(runs[key][:, self.first + 1 - self.past :] for key in ("y", "drive")))


@cache
def deepxde_networks():
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    torch.set_default_device(None)  # DeepXDE makes a GPU the default, for every other peer too.
    return deepxde.nn


class PodDeepOnet(Peer):
    """DeepXDE's `PODDeepONet`, whose trunk is the training outputs' leading singular vectors.

    Its branch is dense or, as for images, convolutional.
    """

    packages = ("deepxde",)

    @staticmethod
    def settings(_):
        common = {"batch": 64, "rate": 2e-3}
        return [
            {"branch": "dense", "activation": "tanh", "width": 128, "modes": 32} | common,
            {"branch": "dense", "activation": "gelu", "width": 256, "modes": 128} | common,
            {"branch": "convolution", "activation": "gelu", "width": 128, "modes": 64, "batch": 16}
            | {"rate": 2e-3},
        ]

    def __init__(self, train, setting, _, device):
        super().__init__(train, setting, device)
        self.reads = "vector" if setting["branch"] == "dense" else "grid"
        self.net = self.network(train, setting)

    def network(self, train, setting):
        scaled = self.tensor((train["y"] - self.centre) / self.spread).flatten(1).double()
        count = min(setting["modes"], len(scaled) - 1, scaled.shape[1])
        modes = scaled.T @ torch.linalg.eigh(scaled @ scaled.T)[1][:, -count:]
        basis = nn.functional.normalize(modes, dim=0) * math.sqrt(len(modes) / count)
        branch = self.branch(train, setting, count)
        return deepxde_networks().PODDeepONet(basis, branch, setting["activation"], "Glorot normal")

    def branch(self, train, setting, modes):
        """Return the branch as DeepXDE takes it: the layers' widths, or a network."""
        width, inputs = setting["width"], train[self.reads].shape[1]
        if self.reads == "vector":
            return [inputs, width, width, width, modes]
        shape, layers = train["shape"], []
        convolution, kernel = getattr(nn, f"Conv{len(shape)}d"), 5 if len(shape) < 3 else 3
        for channels in 16, 32, 32:
            layers += [convolution(inputs, channels, kernel, 2, kernel // 2), nn.GELU()]
            inputs, shape = channels, (shape + 1) // 2
        dense = nn.Linear(inputs * int(shape.prod()), width), nn.GELU(), nn.Linear(width, modes)
        return [inputs, nn.Sequential(*layers, nn.Flatten(), *dense)]

    def forward(self, runs):
        return self.net((runs[self.reads], None)).unflatten(1, (-1, self.channels))


# Meshes.


@cache
def transolver_class():
    """Return PhysicsNeMo's `Transolver`, from that package's unchanged files.

    The package's `__init__` files import all its models, and with them Warp, TensorDict, Hydra and
    more, which this model does not use. They are left out, so `pip install --no-deps` is enough.
    """
    for name in "warp", "s3fs":
        if not importlib.util.find_spec(name):
            sys.modules[name] = mock.MagicMock(__spec__=importlib.machinery.ModuleSpec(name, None))
    for name in "physicsnemo.models", "physicsnemo.nn", "physicsnemo.nn.module":
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    for name, file in ("Mlp", "mlp_layers"), ("PositionalEmbedding", "embedding_layers"):
        layers = importlib.import_module(f"physicsnemo.nn.module.{file}")
        setattr(sys.modules["physicsnemo.nn"], name, getattr(layers, name))
    return importlib.import_module("physicsnemo.models.transolver").Transolver


class Transolver(Peer):
    """PhysicsNeMo's Transolver."""

    packages = ("nvidia-physicsnemo",)

    @staticmethod
    def settings(_):
        return [
            {"layers": 3, "width": 32, "slices": 16, "batch": 4, "rate": 1e-2},
            {"layers": 3, "width": 48, "slices": 24, "batch": 4, "rate": 5e-3},
            {"layers": 4, "width": 64, "slices": 32, "batch": 2, "rate": 3e-3},
        ]

    def __init__(self, train, setting, _, device):
        super().__init__(train, setting, device)
        self.net = transolver_class()(
            functional_dim=train["nodal"].shape[-1],
            out_dim=self.channels,
            embedding_dim=train["points"].shape[-1],
            n_layers=setting["layers"],
            n_hidden=setting["width"],
            n_head=4,
            mlp_ratio=2,
            slice_num=setting["slices"],
            use_te=False,
        )

    def forward(self, runs):
        return self.net(runs["nodal"], embedding=4 * runs["points"] - 2)


class KnownNeighbours(nn.Module):
    """Stands in for GINO's search, which would find a run's neighbours again at every step."""

    lists = None

    def forward(self, **_):
        return self.lists


def summed_segments(values, splits, **_):
    """Sum (b, edges, c) values between `splits`, as torch-scatter would.

    Without that extension, neuraloperator loops over the points in Python.
    """
    owners = torch.arange(splits.shape[1] - 1, device=values.device)
    owners = owners.repeat_interleave(splits[0].diff(), output_size=values.shape[1])
    sums = values.new_zeros(len(values), splits.shape[1] - 1, values.shape[2])
    return sums.index_add(1, owners, values)


class Gino(Peer):
    """neuraloperator's GINO. Its latent grid also gets the nearest node's features and distance."""

    packages = ("neuraloperator",)
    SIDES = "in", "out"

    @staticmethod
    def settings(train):
        """Return three sizes. Only runs on one and the same mesh can share a batch."""
        sizes = {
            2: [(24, 16, 12), (32, 24, 16), (48, 32, 16)],
            3: [(8, 16, 6), (12, 16, 8), (16, 24, 8)],
        }[train["points"].shape[-1]]
        batch = 1 if np.ptp(train["points"], axis=0).any() else 4
        return [
            {"grid": grid, "width": width, "modes": modes, "batch": batch, "rate": rate}
            for (grid, width, modes), rate in zip(sizes, (5e-3, 3e-3, 3e-3), strict=True)
        ]

    def __init__(self, train, setting, _, device):
        from neuralop.layers import integral_transform
        from neuralop.models import GINO

        super().__init__(train, setting, device)
        d, features = train["points"].shape[-1], train["nodal"].shape[-1]
        axis = np.linspace(0, 1, setting["grid"])
        self.grid = np.stack(np.meshgrid(*[axis] * d, indexing="ij"), -1)
        self.latent = self.tensor(self.grid)
        self.radius = axis[1] * (1.5 if d == 2 else 1.2)  # A node has about seven neighbours.
        self.net = GINO(
            in_channels=features,
            out_channels=self.channels,
            latent_feature_channels=features + 1,
            gno_coord_dim=d,
            in_gno_pos_embed_type="nerf",
            out_gno_pos_embed_type="nerf",
            gno_embed_channels=4,
            in_gno_channel_mlp_hidden_layers=[32, 32, features],
            out_gno_channel_mlp_hidden_layers=[64, 2 * setting["width"]],
            fno_in_channels=features,
            fno_n_modes=(setting["modes"],) * d,
            fno_hidden_channels=setting["width"],
            gno_use_open3d=False,
        )
        integral_transform.segment_csr = summed_segments
        for block in self.net.gno_in, self.net.gno_out:
            block.neighbor_search = KnownNeighbours()

    def tensors(self, runs):
        """Add each run's neighbour lists, padded to one length by edges that weigh nothing."""
        grid, found = KDTree(self.grid.reshape(-1, self.grid.shape[-1])), []
        for points, real in zip(runs["points"], runs["real"], strict=True):
            if self.batch > 1 and found:
                found.append(found[0])
                continue
            nodes = KDTree(np.clip(points[real[:, 0]], 0, 1))
            edges = grid.sparse_distance_matrix(nodes, self.radius, output_type="ndarray")
            found.append((edges, *nodes.query(grid.data)))
        edges, gaps, nearest = zip(*found, strict=True)
        added = {"gap": np.array(gaps)[..., None] / self.radius, "nearest": np.array(nearest)}
        length, count = max(map(len, edges)), runs["points"].shape[1]
        ends = ("i", "j", grid.n, count), ("j", "i", count, grid.n)
        for side, end in zip(self.SIDES, ends, strict=True):
            lists = zip(*(self.listed(x, *end, length) for x in edges), strict=True)
            names = (f"{side} {key}" for key in ("index", "splits", "weights"))
            added |= zip(names, map(np.array, lists), strict=True)
        return super().tensors(runs | added)

    def listed(self, edges, query, source, queries, sources, length):
        """Return each query's sources in a row, the rows' bounds, and smooth weights of sum 1."""
        edges = edges[np.argsort(edges[query], kind="stable")]
        weights = (1 - (edges["v"] / self.radius) ** 2) ** 2 + 1e-9
        weights /= np.bincount(edges[query], weights)[edges[query]]
        padding = np.arange(length - len(edges)) % sources
        splits = np.r_[np.searchsorted(edges[query], np.arange(queries)), length]
        return np.r_[edges[source], padding], splits, np.r_[weights, 0 * padding]

    def forward(self, runs):
        for side, block in zip(self.SIDES, (self.net.gno_in, self.net.gno_out), strict=True):
            block.neighbor_search.lists = {
                "neighbors_index": runs[f"{side} index"][0],
                "neighbors_row_splits": runs[f"{side} splits"][0],
                "weights": runs[f"{side} weights"][0],
            }
        nearest = runs["nodal"].index_select(1, runs["nearest"][0])
        features = torch.cat([nearest, runs["gap"].tanh()], -1).unflatten(1, self.grid.shape[:-1])
        points, edges = runs["points"][:1], runs["in index"].shape[1]
        # Told the number of edges, PyTorch need not wait for the GPU to count them.
        counted = partial(torch.repeat_interleave, output_size=edges)
        with mock.patch.object(torch, "repeat_interleave", counted):
            return self.net(points, self.latent[None], points, runs["nodal"], features)


NETWORKS = {
    "FNO": Fno,
    "FNO-rolled": RolledFno,
    "POD-DeepONet": PodDeepOnet,
    "Transolver": Transolver,
    "GINO": Gino,
}
