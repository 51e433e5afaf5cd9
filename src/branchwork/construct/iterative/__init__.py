"""Networks that solve a transport problem on a grid. See docs/theory/iterative.md.

`discretisation` holds the finite-volume scheme. `runs` solves it for the `probes`, to which
`search` adds the worst inputs, and `barriers` bounds it for all inputs. From those runs, `errors`
and `sensors` estimate the parts of the budget, and `sizing` chooses the counts. The two
constructions, `iteration` and `sherman_morrison`, then only record their own branch.
"""

from branchwork.construct.iterative import iteration, sherman_morrison

CONSTRUCTIONS = (iteration.CONSTRUCTION, sherman_morrison.CONSTRUCTION)
