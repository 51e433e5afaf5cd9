"""The baseline on differing meshes: least squares, node by node, on what is known at each node.

A node's features are its place, its nearness and direction to each part of the boundary, and the
fields there. The output is linear in those, with factors that are linear in the other inputs.
"""

import numpy as np

from branchwork.circuits import recording as rec
from branchwork.circuits.backends import eager
from branchwork.circuits.backends.runner import Runner
from branchwork.circuits.graph import Wire
from branchwork.train import trunks
from branchwork.train.candidate import Surrogate
from branchwork.train.prepare.components import Components
from branchwork.train.prepare.mesh_task import MeshTask
from branchwork.train.prepare.task import spread

REACHES = 0.04, 0.15, 0.5  # of the mesh's extent, over which a part's influence fades
MOST_NODES, MOST_ROWS = 2**18, 2**13  # whose features are found, and that are fitted
MOST_SCORES, RUNS_PER_SCORE = 6, 3  # of the inputs that are not fields on the mesh
DAMPING = 1e-4  # of the features' mean square. Nodes of one run are alike, so little is known.


def solve(task: MeshTask) -> Surrogate:
    """Return the fit to the training rows, or to as many of them as large meshes allow."""
    count = task.values.shape[1]
    rows = task.split.training[: max(MOST_NODES // count, 4)]
    geometry, nodal = task.geometry("distances", "directions"), task.nodal
    known = [x[rows] for x in task.inputs]
    levels = [(x.mean(axis=(0, 1)), x.std(axis=(0, 1)) + 1e-300) for x in known]
    others = Components.of([x for x, field in zip(known, nodal, strict=True) if not field])
    most = min(MOST_SCORES, len(rows) // RUNS_PER_SCORE)

    def features(*wires: Wire) -> tuple[Wire, Wire]:
        """Return the (batch, f, N) features of the nodes, and the (batch, s) of the samples."""
        domain, inputs = geometry.opened(*wires)
        places = ((domain.nodes - geometry.centre) / geometry.length).transpose(0, 2, 1)
        local = [domain.real[:, None], places]
        for reach in REACHES:
            near = rec.exp(domain.distances / -(reach * geometry.length))
            local += [near, *(near * domain.directions[:, :, k] for k in range(domain.dimension))]
        pairs = zip(inputs, levels, nodal, strict=True)
        local += [((x - mean) / size).transpose(0, 2, 1) for x, (mean, size), on in pairs if on]
        scores = others.each(*(x for x, field in zip(inputs, nodal, strict=True) if not field))
        whole = rec.concatenate([domain.real.max()[:, None], *scores], axis=1)
        return rec.concatenate(local, axis=1), whole[:, : 1 + most]

    some, terms, targets = spread(count, max(MOST_ROWS // len(rows), 16)), [], []
    runner = Runner(
        eager.for_one(features, [x.shape[1:] for x in task.arguments(rows[:1], geometry)])
    )
    runner.expect(0)
    for row in rows:
        local, whole = runner(task.arguments(row[None], geometry))
        kept = some[~np.isnan(task.truth[row, some]).all(axis=1)]
        terms.append(np.kron(whole, local[0][:, kept].T) / task.norms[row])
        targets.append(task.values[row, kept] / task.norms[row])
    matrix = np.vstack(terms)
    normal = matrix.T @ matrix
    normal += DAMPING * np.mean(normal.diagonal()) * np.eye(len(normal))
    factors = np.linalg.solve(normal, matrix.T @ np.vstack(targets))
    factors = factors.reshape(whole.shape[1], -1, task.channels)

    def branch(*wires: Wire) -> Wire:
        local, whole = features(*wires)
        return rec.einsum("bfn,bfc->bnc", local, whole @ factors)

    return Surrogate("linear", branch, trunks.splines(task), geometry=geometry)
