"""The ranges of the products, from the barriers, and the effect of the products' errors."""

import math

import numpy as np

from branchwork.circuits.relu.gadgets import SLACK
from branchwork.construct.iterative.discretisation.scheme import Scheme, bounds
from branchwork.construct.iterative.discretisation.stencils import Term
from branchwork.construct.iterative.survey import Survey

# The barriers' half-width is taken so many times: for the sweeps, which overshoot before they
# settle, and for the error of the coarse grid on which the barriers were found.
OVERSHOOT = 3.0
ROUNDING = 4e-6  # of a coefficient's size, for readings that pass the guard by its slack


def factors(survey: Survey, scheme: Scheme, term: Term, error: float) -> tuple[float, float]:
    """Bounds on a term's coefficient, less the reference's, and on its operand.

    The operand is linear in the state, whose entries lie between the barriers or in the range of
    a side's data, up to the gadgets' own `error`. So a slope is at most the solution's oscillation
    over the shortest link.
    """
    stencils, operand = scheme.stencils, term.operand
    ends = [survey.barriers.extent, *(bounds(scheme.problem.slots[x]) for x in stencils.data)]
    counts = [scheme.unknowns, *(len(places.picks) for places in stencils.data.values())]
    low, high = np.repeat(np.nan_to_num(ends, posinf=0, neginf=0), counts, axis=0).T
    if stencils.grid.pinned and term.name != "reaction" and term.kind not in ("walls", "links"):
        # A link that a mask cuts short carries no more flux than its node's other links bring.
        steepest = 1 / min(line.least_step for line in stencils.grid.lines)
        operand = operand.minimum(steepest).maximum(-steepest)
    size = abs(operand @ (low + high)) / 2 + OVERSHOOT * abs(operand) @ ((high - low) / 2 + error)
    coefficient = SLACK * scheme.swing(term.name) + ROUNDING * abs(scheme.middle(term.name))
    return coefficient, SLACK * float(size.max())


def gain(survey: Survey, term: Term) -> float:
    """How far the solution moves if each of a term's products errs by 1, with the worst sign.

    It is the stability constant for the source, times Σ|outᵀG| / ΣG for the reference's Green
    function G. That ratio is 1 for a term in the cells, and one over a length for a flux. The
    length shrinks with the square root of the diffusion.
    """
    green, pilot = survey.green, survey.pilot
    own = next((x for x in pilot.varying if x.key == term.key), None)
    spread = abs(own.out.T @ green).sum(axis=0).max() if own else abs(green).sum(axis=0).max()
    contrast = 1 if term.kind == "cells" else 1 / max(1 - pilot.relative_swing, 1e-6)
    return (
        survey.sensitivity("source") * spread / abs(green).sum(axis=0).max() * math.sqrt(contrast)
    )
