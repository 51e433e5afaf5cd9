"""Data-parallel training over the devices of this process, and of others joined to it.

Every process runs the same fit on the same data, and the devices share out each batch. Processes
wait for each other in every step, so they must decide alike: all read the first one's clock.
"""

import math
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from branchwork.errors import BranchworkError
from branchwork.runtime.checkpoints import fingerprint

Tree = TypeVar("Tree")

ACCELERATOR_SPEEDUP = 16  # over one core of a CPU: a cautious guess, which has not been measured


def join(coordinator: str, processes: int, process: int) -> None:
    """Become one of several processes. The first listens at `coordinator`, and nowhere else.

    Under Slurm, each process takes the one GPU of its rank on the node.
    """
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        coordinator_bind_address=coordinator,
        cluster_detection_method="slurm" if "SLURM_STEP_NODELIST" in os.environ else "deactivate",
    )


def leading() -> bool:
    """Return whether this is the first process, or the only one."""
    return jax.process_index() == 0


def lanes(wanted: int) -> int:
    """Return how many loops may run at once. Programs that span devices must start in one order."""
    return wanted if jax.device_count() == 1 else 1


def speedup() -> int:
    """Return how many times the arithmetic of one CPU core the devices are taken to do."""
    return 1 if jax.default_backend() == "cpu" else ACCELERATOR_SPEEDUP * jax.device_count()


def now() -> float:
    """Return the first process's `time.monotonic`."""
    return float(agreed(time.monotonic()))


def agreed(tree: Tree) -> Tree:
    """Return the first process's values for a tree of arrays and numbers, bit for bit."""
    if jax.process_count() == 1:
        return tree
    leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, tree))
    sent = np.frombuffer(b"".join(x.tobytes() for x in leaves), np.uint8)
    received = multihost_utils.broadcast_one_to_all(sent).astype(np.uint8)
    parts = np.split(received, np.cumsum([x.nbytes for x in leaves])[:-1])
    pairs = zip(parts, leaves, strict=True)
    found = [np.frombuffer(part.tobytes(), x.dtype).reshape(x.shape)[()] for part, x in pairs]
    return jax.tree.unflatten(structure, found)


def check_alike(tree: Any) -> None:
    """Refuse to train where the processes hold different numbers."""
    if jax.process_count() > 1:
        own = np.frombuffer(fingerprint(jax.tree.leaves(tree)).encode(), np.uint8)
        if (multihost_utils.process_allgather(own) != own).any():
            raise BranchworkError(
                "The processes prepared different numbers for training. Give each the same data "
                "and options, on machines with the same processor and libraries."
            )


def share(batch: int) -> int:
    """Return how many samples of a batch one device takes. Spare devices repeat others' work."""
    return batch // math.gcd(batch, jax.device_count())


class Sharing:
    """The arrangement of all devices by which they share out batches of one size."""

    def __init__(self, batch: int) -> None:
        devices = np.reshape(jax.devices(), (batch // share(batch), -1))
        self.mesh = Mesh(devices, ("samples", "repeats"))
        self.whole = NamedSharding(self.mesh, PartitionSpec())

    def replicated(self, tree: Tree) -> Tree:
        """Return a tree of the host's arrays with a whole copy of each on every device."""
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, self.whole, x.__getitem__), tree
        )

    def averaged(self, function: Callable[[Any, Any], Tree]) -> Callable[[Any, Any], Tree]:
        """Return `function(rows, common)` with its rows shared out and its results averaged."""
        return jax.shard_map(
            lambda rows, common: jax.lax.pmean(function(rows, common), "samples"),
            mesh=self.mesh,
            in_specs=(PartitionSpec("samples"), PartitionSpec()),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
