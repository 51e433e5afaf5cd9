"""Burgers' equation, through the Cole–Hopf formula."""

from branchwork.construct.burgers.estimated import dirichlet, feynman_kac, strang, unforced
from branchwork.construct.burgers.proved import planar, rational, shared_exp, windowed

CONSTRUCTIONS = (
    shared_exp.CONSTRUCTION,
    windowed.CONSTRUCTION,
    rational.CONSTRUCTION,
    planar.CONSTRUCTION,
    *unforced.CONSTRUCTIONS,
    *dirichlet.CONSTRUCTIONS,
    strang.CONSTRUCTION,
    *feynman_kac.CONSTRUCTIONS,
)
