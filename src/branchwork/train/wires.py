"""What a user's branch needs of the graph, gathered for `branchwork.train` to export."""

from branchwork.circuits import recording as rec
from branchwork.circuits.backends.eager import run
from branchwork.circuits.graph import Wire

__all__ = ["Wire", "rec", "run"]
