"""How the trained branches grow with the effort, the device and the data."""

from branchwork.train.candidate import Brief
from branchwork.train.optimise import devices
from branchwork.train.prepare.task import Task

USUAL_WORK = 43.0  # nominal seconds: the branches' constants suit this effort, and any smaller one
SAMPLES_PER_GROWTH = 30  # With fewer, a larger network only fits its own samples more closely.


def afforded(brief: Brief) -> float:
    """Return the effort as a multiple of the usual one, and at least 1."""
    return max(brief.work * devices.speedup() / USUAL_WORK, 1.0)


def growth(task: Task, brief: Brief) -> float:
    """Return G ≥ 1, the multiple of the usual effort for which a network should be sized.

    A branch raises its width, depth, grid and batch by small powers of G, so that the cost of a
    step grows more slowly than G. The rest of the effort buys more steps.
    """
    return max(min(afforded(brief), len(task.split.training) / SAMPLES_PER_GROWTH), 1.0)
