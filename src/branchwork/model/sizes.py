"""The sizes of a branch and a trunk together, for models, designs and counts alike."""

from dataclasses import dataclass

from branchwork.circuits.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class NetworkPair:
    """The two networks of a DeepONet, whose output is Σₖ branchₖ(u) · trunkₖ(y)."""

    branch: Network
    trunk: Network

    @property
    def m(self) -> int:
        """The number of readings, over all inputs."""
        return sum(x.size for x in self.branch.graph.inputs)

    @property
    def p(self) -> int:
        """The number of trunk functions."""
        return self.branch.graph.outputs[0].shape[0]

    @property
    def size(self) -> int:
        """Non-zero weights and biases of the branch and the trunk together."""
        return self.branch.size + self.trunk.size

    @property
    def width(self) -> int:
        """Neurons in the largest hidden layer of the branch or the trunk."""
        return max(self.branch.width, self.trunk.width)

    @property
    def depth(self) -> int:
        """Hidden layers of the deeper of the branch and the trunk."""
        return max(self.branch.depth, self.trunk.depth)
