"""How many spectral nodes a problem needs, judged from its data and its physical scales."""

import math
from collections.abc import Mapping

import numpy as np

from branchwork.model.equations.residual import Residual
from branchwork.model.equations.terms import ProblemOnSensors
from branchwork.numerics.arrays import Array
from branchwork.numerics.spectral import SpectralNodes
from branchwork.problems.equations import Burgers
from branchwork.problems.scales import layer_width

# By space dimensions and whether time passes: the most nodes along a space axis, and in time.
MOST = {
    (1, False): (128, 0), (1, True): (96, 28),
    (2, False): (36, 0), (2, True): (21, 10),
    (3, False): (18, 0), (3, True): (12, 8),
}  # fmt: skip
DATA_TAIL = 1e-3  # The nodes must show all but this share of each coefficient's norm.
SETTLED = 2e-3  # A grid is fine enough if a finer one changes the first guess by less.
EARLY = 0.09  # The layers that the start leaves are resolved from this share of the time on.
PROBED = 32  # So many samples choose the grid.


def resolved(
    equation: ProblemOnSensors, readings: Mapping[str, Array], fineness: float = 1
) -> Residual:
    """Return the residual on a grid that suits such inputs, with `fineness` times the nodes."""
    problem, few = equation.problem, {name: x[:PROBED] for name, x in readings.items()}
    most = MOST[problem.dimension, problem.end is not None]
    finest = [SpectralNodes.of(x, most[x.name == "t"]) for x in problem.axes]
    probe = Residual(equation, finest, few)
    terms = probe.terms(few)
    waves = [_data_nodes(nodes, k, terms) for k, nodes in enumerate(probe.nodes, 1)]
    speed, rate, diffusion = _scales(probe, terms)
    start = layer_width(diffusion, time=EARLY * (problem.end or math.inf))
    layer = min(layer_width(diffusion, speed, rate), start)
    counts = []
    for axis, needed in zip(problem.space, waves, strict=False):
        walls = 0 if axis.periodic else 8 + 4.5 * math.sqrt(axis.length / layer)
        fronts = 5 * axis.length * math.sqrt(rate / diffusion)
        if isinstance(problem, Burgers):
            fronts = axis.length * speed / diffusion * (2 - axis.periodic)
        counts.append(min(max(1.3 * needed + 8, walls, fronts), most[0]))
    if problem.end is not None:
        passing = max(n * speed / x.length for n, x in zip(counts, problem.space, strict=True))
        counts.append(min(max(waves[-1] + 4, 12 + problem.end * (passing / 4 + rate)), most[1]))

    def with_nodes(factor: float, readings: Mapping[str, Array]) -> Residual:
        nodes = map(SpectralNodes.of, problem.axes, (round(factor * n) for n in counts))
        return Residual(equation, list(nodes), readings)

    factor = 1.0  # Data that disagree at a corner need more nodes than any scale shows.
    while factor < 2 and math.prod(1.5 * factor * n for n in counts) <= math.prod(probe.shape):
        if _change(with_nodes(factor, few), with_nodes(1.5 * factor, few), few) < SETTLED:
            break
        factor *= 1.5
    return with_nodes(fineness * factor, readings)


def _change(coarse: Residual, fine: Residual, readings: Mapping[str, Array]) -> float:
    """By how much a finer grid changes the first guess, relative to its size."""
    before, after = (x.first_guess(x.terms(readings)) for x in (coarse, fine))
    return float(fine.norms(coarse.moved(before, fine) - after).sum() / fine.norms(after).sum())


def _data_nodes(nodes: SpectralNodes, axis: int, terms: Mapping[str, Array]) -> int:
    """Return the number of nodes along an axis that shows every coefficient."""
    varying = (x for x in terms.values() if x.shape[axis] > 1)
    return max((int((nodes.tails(x, axis) > DATA_TAIL).sum()) for x in varying), default=0)


def _scales(probe: Residual, terms: Mapping[str, Array]) -> tuple[float, float, float]:
    """A large speed, a large rate of reaction and a small diffusion, none of them zero."""
    problem, rough = probe.problem, probe.first_guess(terms)
    flows = [x for name, x in terms.items() if name.startswith("velocity")] or [rough]
    rates = np.abs(terms.get("reaction", 0))
    if slot := problem.slots.get("nonlinearity"):
        rates = rates + np.abs(np.nan_to_num(slot.derivative("u")(u=rough)))
    speed = max(np.quantile(np.abs(x), 0.95) for x in flows)
    scales = speed, np.quantile(rates, 0.9), np.quantile(terms["diffusion"], 0.2)
    speed, rate, diffusion = (max(float(x), 1e-100) for x in scales)
    return speed, rate, diffusion
