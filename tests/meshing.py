"""Small meshes, and folders of runs on them, for the tests."""

import itertools

import meshio
import numpy as np


def box(*counts):
    """The nodes and the quadrilaterals or hexahedra of the unit box, in VTK's order."""
    axes = np.meshgrid(*(np.linspace(0, 1, n + 1) for n in counts), indexing="ij")
    number = np.arange(axes[0].size).reshape(axes[0].shape)
    steps = [(*xy, *z) for z in itertools.product((0, 1), repeat=len(counts) - 2) for xy in ROUND]
    corners = [number[tuple(map(slice, step, np.add(step, counts)))].ravel() for step in steps]
    return np.stack(axes, -1).reshape(-1, len(counts)), np.stack(corners, 1)


ROUND = (0, 0), (1, 0), (1, 1), (0, 1)


def triangles(*counts):
    points, quads = box(*counts)
    return points, np.r_[quads[:, :3], quads[:, [0, 2, 3]]]


def holed(n, corner):
    """The unit square in n × n squares, less the four at a `corner` (i, j)."""
    points, quads = box(n, n)
    place = np.stack(np.divmod(np.arange(n * n), n), 1) - corner
    quads = quads[~((place >= 0) & (place < 2)).all(axis=1)]
    used, quads = np.unique(quads, return_inverse=True)
    return points[used], quads.reshape(-1, 4)


def head(points, rate):
    return 1 + rate * points[:, 0] + points[:, 1]


def write_runs(folder, count=3, suffix=".vtu", own=True, first=0, **options):
    """Write runs with the field `head`, and their table in reverse order. Return their rates."""
    folder.mkdir(exist_ok=True)
    rates = np.random.default_rng(first).uniform(1, 2, count).round(3)
    for k, rate in enumerate(rates):
        points, cells = triangles(3 + k % 3 * own, 4)
        mesh = meshio.Mesh(np.pad(points, [(0, 0), (0, 1)]), [("triangle", cells)])
        mesh.point_data["head"] = head(points, rate)
        mesh.write(folder / f"run_{k + first}{suffix}", **options)
    rows = [f"run_{k + first}{suffix},{rate}" for k, rate in enumerate(rates)]
    (folder / "runs.csv").write_text("\n".join(["file,rate [m/s]", *rows[::-1], ""]))
    return rates
