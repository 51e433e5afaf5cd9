"""Steady problems on an interval, with proved bounds. See docs/theory/steady.md."""

from branchwork.construct.steady import cyclic, divergence, elimination, factor, rational

CONSTRUCTIONS = (
    factor.CONSTRUCTION,
    cyclic.CONSTRUCTION,
    rational.CONSTRUCTION,
    *divergence.CONSTRUCTIONS,
    elimination.CONSTRUCTION,
)
