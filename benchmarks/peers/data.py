"""Any benchmark task as plain arrays, in the forms that the peers read.

A set of runs is a dict of arrays whose first axis is the run, but for those named in `COMMON`.
With n runs, q points and c output channels, they are:

    y       (n, q, c) outputs, or (n, frames, q, c) states
    vector  (n, m) all the inputs' values in a row
    grid    (n, channels, *shape) the inputs on the output's grid
    points  (n, q, d) nodes, scaled to the unit box; a shorter mesh repeats some of its nodes
    nodal   (n, q, features) the inputs at the nodes, and the way to each part of the boundary
    real    (n, q, 1) 1 at a node, and 0 at a repeated one
    drive   (n, frames, k) a trajectory's scalar inputs
    shape   the grid's shape
    scoring the frame from which a roll-out starts, and whether its mean is geometric

Inputs are standardised by the training runs.
"""

from argparse import Namespace
from itertools import combinations

import numpy as np
from scipy.spatial import KDTree

import branchwork as bw
from branchwork.numerics.axes import Line
from branchwork.numerics.interpolation import along
from branchwork.runtime import files

COMMON = "shape", "scoring"
LAYER = 0.05  # of the domain's size: the width of a feature that marks the nodes near a boundary


def some(runs, rows):
    """Return some of the runs."""
    return {key: x if key in COMMON else x[rows] for key, x in runs.items()}


def path_of(case, count, cache):
    return cache / f"peers-{case.task.replace('/', '-')}-{count}.npz"


def keep(case, count, options):
    """Write a task's training and test arrays to the cache, unless they are there."""
    if not (path := path_of(case, count, options.cache)).exists():
        parts = zip(("train", "test"), arrays(case, *loaded(case, count, options)), strict=True)
        named = {f"{part}.{key}": x for part, runs in parts for key, x in runs.items()}
        with files.atomic(path) as draft, draft.open("wb") as stream:
            np.savez(stream, **named)


def kept(path):
    """Return the training and test arrays that `keep` wrote."""
    with np.load(path) as held:
        return [
            {key.split(".")[1]: held[key] for key in held if key.startswith(part)}
            for part in ("train", "test")
        ]


def loaded(case, count, options, tested=True):
    """Return a task's training and test runs, from the script that gives them to `fit`.

    Unless `tested`, the training runs stand in for test runs that would be slow to generate.
    """
    import fitting
    import other_systems
    import steady
    import trajectories

    script, name = case.task.split("/")
    if script == "other_systems":
        return other_systems.runs_of(name, count)
    if script == "trajectories":
        train = trajectories.runs_of(name, count, 0, options.cache)
        return train, trajectories.runs_of(name, 10, 1, options.cache) if tested else train
    if script == "fitting" and name in fitting.PUBLIC:
        train, test = fitting.samples(name, Namespace(public=options.public))
        return train[:count], test
    if script == "fitting":
        train = bw.generate(name, count, seed=0)
        return train, bw.generate(name, fitting.TEST_SAMPLES, seed=1) if tested else train
    if tested or name in steady.PUBLIC:
        train, test, _ = steady.samples(f"{name}-{count}", options)
        return train, test if tested else train
    return 2 * steady.generated(name, count, 0, options.cache)[:1]


def arrays(case, train, test):
    """Return the arrays of the training runs, and those of the test runs."""
    if isinstance(train, bw.Trajectories):
        parts = [_trajectories(case, runs) for runs in (train, test)]
    elif train.mesh is None:
        parts = [_on_grid(runs, train) for runs in (train, test)]
    else:
        parts = [_on_meshes(runs, train) for runs in (train, test)]
    for key in {"nodal", "drive"} & parts[0].keys():
        known = parts[0][key]
        varies, scale = np.ptp(known, axis=(0, 1)) > 1e-9, _standardiser(known)
        for part in parts:
            part[key] = scale(part[key])[..., varies].astype("f4")
    return parts


def _standardiser(values):
    """Return the map that gives each component of (n, q[, c]) values mean 0 and variance 1."""
    mean, spread = values.mean(axis=(0, 1)), values.std(axis=(0, 1))
    return lambda other: (other - mean) / np.where(spread > 0, spread, 1)


def _outputs(runs):
    return np.dstack([field.flat for field in runs.output_fields.values()])


def _trajectories(case, runs):
    import other_systems
    import trajectories

    states, size = np.stack(list(runs.fields.values()), -1), (len(runs), runs.frames)
    drive = np.zeros((*size, len(runs.inputs)))
    for k, values in enumerate(runs.inputs.values()):
        drive[..., k] = np.reshape(values, (len(runs), -1))
    rules = trajectories.CASES.get(case.task.split("/")[1])
    return {
        "y": states.reshape(*size, -1, states.shape[-1]),
        "drive": drive,
        "shape": np.array(states.shape[2:-1]),
        "scoring": np.array(
            [rules.first, rules.geometric] if rules else [other_systems.HISTORY - 1, False]
        ),
    }


# Grids.


def _on_grid(runs, train):
    scaled = [
        (_standardiser(train.input_fields[name].flat)(field.flat), field)
        for name, field in runs.input_fields.items()
    ]
    return {
        "y": _outputs(runs).astype("f4"),
        "vector": np.hstack([x.reshape(len(runs), -1) for x, _ in scaled], dtype="f4"),
        "grid": np.hstack([_on_output_grid(x, f, runs.output) for x, f in scaled], dtype="f4"),
        "shape": np.array([*map(len, runs.output.axes)]),
    }


def _on_output_grid(values, field, output):
    """An input's (n, m[, c]) values as (n, c, *output grid), constant along the axes it lacks."""
    shape = tuple(map(len, output.axes))
    values = np.moveaxis(values.reshape(len(values), field.count, -1), -1, 1)
    if field.scalar:
        values = values.reshape(len(values), 1, *[1] * len(shape))
    elif field.axes is None:
        nearest = KDTree(field.points).query(output.points[:, : field.points.shape[1]])[1]
        values = values[:, :, nearest].reshape(*values.shape[:2], *shape)
    else:
        values = values.reshape(*values.shape[:2], *map(len, field.axes))
        places = _matching_axes(field, output)
        for k, (nodes, place) in enumerate(zip(field.axes, places, strict=True)):
            wanted = output.axes[place]
            if k in field.defaulted or place in output.defaulted:
                wanted = np.interp(wanted, wanted[[0, -1]], nodes[[0, -1]])
            values = along(Line(nodes, nodes[0], nodes[-1]).matrix(wanted), values, k + 2)
        values = np.expand_dims(values, [k + 2 for k in range(len(shape)) if k not in places])
    return np.broadcast_to(values, (*values.shape[:2], *shape))


def _matching_axes(field, output):
    """The output axes, in order, whose ranges and then whose lengths are most like the input's."""

    def mismatch(places):
        pairs = [(nodes, output.axes[k]) for nodes, k in zip(field.axes, places, strict=True)]
        gap = sum(abs(a[[0, -1]] - b[[0, -1]]).sum() / np.ptp(b) for a, b in pairs)
        return round(gap * 4), sum(len(a) != len(b) for a, b in pairs)

    return min(combinations(range(len(output.axes)), len(field.axes)), key=mismatch)


# Meshes.


def _on_meshes(runs, train):
    corners = np.vstack([mesh.points for mesh in train.meshes])
    low, sides = corners.min(axis=0), np.ptp(corners, axis=0)
    nodal = [x.flat.reshape(len(runs), x.count, -1) for x in runs.input_fields.values() if x.mesh]
    vector = _parameters(runs, train)
    outputs, ways, found = _outputs(runs), {}, []
    for k, mesh in enumerate(runs.meshes):
        if id(mesh) not in ways:
            ways[id(mesh)] = _ways_to_boundary(mesh.matched(train.meshes[0]), sides.max())
        count = len(mesh.points)
        repeated = np.linspace(0, count - 1, outputs.shape[1] - count).astype(int)
        nodes = np.r_[np.arange(count), repeated]
        points = (mesh.points[nodes] - low) / sides
        waves = [wave(j * np.pi * points) for j in (2, 4) for wave in (np.cos, np.sin)]
        given = [*(x[k, nodes] for x in nodal), np.tile(vector[k], (len(nodes), 1))]
        features = np.hstack([*given, ways[id(mesh)][nodes], *waves])
        found.append((outputs[k, nodes], points, features, np.arange(len(nodes))[:, None] < count))
    y, points, features, real = map(np.array, zip(*found, strict=True))
    return {"y": y, "vector": vector, "points": points, "nodal": features, "real": real}


def _parameters(runs, train):
    """Return the (n, m) inputs that lie on no mesh, by their logarithm if they span a decade."""

    def table(data):
        columns = [x.flat.reshape(len(data), -1) for x in data.input_fields.values() if not x.mesh]
        return np.hstack([np.empty((len(data), 0)), *columns])

    known, values = table(train), table(runs)
    wide = (known.min(axis=0) > 0) & (known.max(axis=0) > 10 * known.min(axis=0))
    known[:, wide], values[:, wide] = np.log(known[:, wide]), np.log(values[:, wide])
    return _standardiser(known[:, None])(values)


def _ways_to_boundary(mesh, size):
    """Return each node's distance and direction to each part of the boundary, and the part's place.

    The direction is taken from a point a little inside, so that on the part it is the normal.
    """
    points, cells, d = mesh.points, mesh.cells, mesh.dimension
    inside = np.zeros_like(points)
    np.add.at(inside, cells, mesh.centres[:, None])
    inside = (points + inside / np.maximum(np.bincount(cells.ravel()), 1)[:, None]) / 2
    shares = np.array([x for x in np.ndindex(*[7] * d) if sum(x) == 6]) / 6
    features = []
    for rows in mesh.parts.values():
        if not len(rows):
            features.append(np.zeros((len(points), 2 * d + 3)))
            continue
        samples = (shares @ points[mesh.outline.facets[rows]]).reshape(-1, d)
        tree, centre = KDTree(samples), samples.mean(axis=0)
        distance = tree.query(points)[0][:, None] / size
        way = samples[tree.query(inside)[1]] - inside
        way /= np.linalg.norm(way, axis=1, keepdims=True) + 1e-12
        place = np.r_[centre, np.linalg.norm(samples - centre, axis=1).mean()]
        features += [distance, np.exp(-distance / LAYER), way, np.tile(place, (len(points), 1))]
    return np.hstack(features)
