"""Linear and Hölder operators, and conservation laws. See docs/theory/operators.md."""

from branchwork.construct.operators import holder, lax_oleinik, linear

CONSTRUCTIONS = (*linear.CONSTRUCTIONS, lax_oleinik.CONSTRUCTION, *holder.CONSTRUCTIONS)
