"""The earlier names of `GridDomain` and `Placement`, until their last callers have moved."""

from typing import Any

from branchwork.train.domain import GridDomain
from branchwork.train.prepare.geometry import Placement

__all__ = ["Layout", "Placement"]


class Layout(GridDomain):
    domain = GridDomain.box

    def nodes(self) -> Any:  # type: ignore[override]
        return GridDomain(self.lines, self.active, self.corner).nodes
