"""The implicit branch, which learns the coefficients of an elliptic problem and solves it.

docs/theory/implicit.md gives the method. `equation` is the network, over a `scheme` that `grid`
or `mesh` supplies. `setting` ties it to a task, `descent` fits one form, and `search` picks one.
"""

from branchwork.train.branches.implicit.search import BRANCH

__all__ = ["BRANCH"]
