"""Problems solved on a grid by matrix updates, iteration or time steps."""

from branchwork.construct.iterative import iteration, sherman_morrison

CONSTRUCTIONS = (iteration.CONSTRUCTION, sherman_morrison.CONSTRUCTION)
