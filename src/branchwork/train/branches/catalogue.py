"""The built-in branches, and the choice among them that a caller's `branch` makes."""

from collections.abc import Iterable

from branchwork.data.pairs import Pairs
from branchwork.errors import BranchworkError, unknown
from branchwork.train.branches import (
    implicit,
    kernel,
    linear,
    linear_step,
    mlp,
    rational,
    recurrent,
    unrolled,
    unrolled_step,
)
from branchwork.train.candidate import Branch
from branchwork.train.prepare.task import Task

BRANCHES: dict[str, Branch] = {
    x.BRANCH.name: x.BRANCH for x in (linear, kernel, rational, implicit, unrolled, recurrent, mlp)
}
"""In the order in which they start. An earlier one wins a tie."""

STEPS: dict[str, Branch] = {
    x.BRANCH.name: x.BRANCH for x in (linear_step, kernel, recurrent, unrolled_step)
}
"""Those that race as a step in time. Any other may be named."""

BASELINE = linear.BRANCH
"""The branch that always runs first, and with whose error the others are compared."""


def resolved(branch: str | Branch) -> Branch:
    """Return the built-in branch of this name, or a user's own after checking it."""
    if isinstance(branch, str):
        if branch not in BRANCHES:
            raise unknown("branch", branch, ("auto", *BRANCHES))
        return BRANCHES[branch]
    if isinstance(branch, type) or not isinstance(branch, Branch):
        raise BranchworkError(
            f"Got branch={branch!r}. Give a name, or an instance of a subclass of Branch that has "
            "a `name` and a `start`, as in branch=MyBranch()."
        )
    if BRANCHES.get(branch.name, branch) is not branch:
        raise BranchworkError(f"A built-in branch is called {branch.name!r}. Rename yours.")
    return branch


def suited(task: Task, chosen: Iterable[Branch] = ()) -> list[Branch]:
    """Return the chosen branches, which must all suit the task, or else all built-ins that do."""
    offered = STEPS if isinstance(task.data, Pairs) else BRANCHES
    chosen = [offered.get(x.name, x) for x in dict.fromkeys(chosen)]
    for branch in chosen:
        if reason := branch.why_unsuitable(task):
            raise BranchworkError(
                f"The {branch.name} branch does not suit this data: {reason}. "
                "Leave the branch at 'auto'."
            )
    return chosen or [x for x in offered.values() if not x.why_unsuitable(task)]
