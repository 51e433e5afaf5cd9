"""What the implicit branch asks of a discretisation, whether of a grid or of a mesh.

A scheme serves one sample, in lengths of which the domain spans about 1. Nodal fields are
(..., nodes). Fluxes lie on sites, which are a grid's edges or a mesh's cells, and fields on sites
are (..., rows, count).
"""

from dataclasses import dataclass
from typing import Any, Protocol

from branchwork.circuits.graph import Wire


@dataclass(frozen=True, eq=False)
class Coefficients:
    """The discrete problem −∇·(a K∇w) + v·∇w + r w = f, with a flux of g − β w at the boundary.

    Attributes:
        diffusion: a, on the sites.
        tensor: K, with its d × d components first, on the sites. None stands for the identity.
        velocity: v, with its d components first, on the sites. None stands for 0.
        upwinding: The (2,) factors on full upwinding, and on upwinding that fades where the nodes
            resolve the flow. None stands for 0.
        reaction: r, at the nodes. None stands for 0.
        source: f, at the nodes.
        robin: β at each node, times the node's share of the boundary.
        inflow: g at each node, times that share.
    """

    diffusion: Wire
    tensor: Wire | None
    velocity: Wire | None
    upwinding: Wire | None
    reaction: Wire | None
    source: Wire
    robin: Wire
    inflow: Wire


class Scheme(Protocol):
    """A second-order discretisation of `Coefficients`, with the features of fields it offers."""

    @property
    def weights(self) -> Any:
        """The (nodes,) quadrature weights."""

    @property
    def parts(self) -> Any:
        """The (parts, nodes) quadrature weights on each part of the boundary."""

    @property
    def places(self) -> Any:
        """The (d, nodes) coordinates, within about [−1, 1]."""

    def on_sites(self, fields: Wire) -> Wire:
        """Return the means of (k, nodes) fields on the sites."""

    def variation(self, fields: Wire | None) -> Wire | None:
        """Return features of each site, and of how (k, nodes) fields vary around it."""

    def roughness(self, fields: Wire) -> Wire:
        """Return about h²Δu at the nodes, by which a source's integral differs from its value."""

    def slopes(self, field: Wire) -> Wire:
        """Return the gradient of one (nodes,) field on the sites, with its d components first."""

    def solve(self, problem: Coefficients, name: str, fields: Wire | None) -> Wire:
        """Return the (nodes,) solution. A correction may learn from `fields`, under this name."""
