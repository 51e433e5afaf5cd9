"""The kinds of node, each declared once as an `Op`. docs/reference/adding-a-node.md shows how.

Model files hold the names and attributes of these nodes, so none ever changes its meaning.
"""

from branchwork.circuits.ops import elementwise, fourier, grid_solve, linear, mesh, views
from branchwork.circuits.ops.declaration import Op

OPS: dict[str, Op] = views.OPS | elementwise.OPS | linear.OPS | fourier.OPS | mesh.OPS
OPS |= grid_solve.OPS

__all__ = ["OPS", "Op"]
