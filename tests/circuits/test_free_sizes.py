"""The one program for meshes of every size, against the plain walk over the graph."""

import numpy as np

from branchwork.circuits import direct
from branchwork.circuits import recording as rec
from branchwork.circuits.backends.free_sizes import MeshInterpreter


def test_it_agrees_with_the_walk_at_every_size():
    def function(u, cells):
        def step(x):
            corners = rec.gather(x, cells).transpose(2, 1, 0) * 1 + 0
            mixed = (np.array([[1, 2], [3, 4.0]]) @ corners).transpose()
            return rec.tanh(rec.segment_sum(mixed, cells, "nodes"))

        ones = rec.broadcast_to(1.0, ("nodes", 2))
        (end,) = rec.loop(step, [u * 2 + u * 2 + u * 3 + ones], length=2)
        return end, end[:, ::-1], end[None][0].mean(0), rec.gather(u, cells, 0).sum(1)

    graph, rng = rec.trace(function, ("nodes", 2), ("cells", 3)), np.random.default_rng(0)
    program = MeshInterpreter(graph)
    for nodes, cells in (7, 9), (4, 4), (1, 2):
        inputs = rng.normal(size=(nodes, 2)) / 9, rng.integers(-1, nodes + 2, (cells, 3))
        for ours, theirs in zip(program.one(inputs), direct.values(graph, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-13, strict=True)
