"""Burgers' equation, through the Cole–Hopf formula."""

from branchwork.construct.burgers import (
    dirichlet,
    feynman_kac,
    planar,
    rational,
    shared_exp,
    strang,
    unforced,
    windowed,
)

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
