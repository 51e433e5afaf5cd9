"""Where a fitted model's error comes from, and what would lower it. Every part is an estimate.

The sources are taken to add in squares. The sensors, the trunk and noise in the outputs set a
floor. Training error above that floor is the branch's, and what held-out samples add is due to
lack of data. The parts are the sources' shares of the held-out error.
"""

import math

import numpy as np

from branchwork.data.thinning import through_fewer_nodes
from branchwork.model.budget import Budget
from branchwork.numerics.arrays import Array
from branchwork.numerics.scattered import radial_matrix
from branchwork.train.branches.catalogue import BASELINE
from branchwork.train.calibrate.validation import (
    Fold,
    Validated,
    has_large_steps,
    mean_error,
    probed,
)
from branchwork.train.candidate import Surrogate
from branchwork.train.clock import Clock
from branchwork.train.prepare.coarsening import lines_of
from branchwork.train.prepare.geometry import is_even
from branchwork.train.prepare.task import MOST_CENTRES, Task
from branchwork.train.race import GAINING, Race

EXACT = 2e-5  # Single precision leaves this error, so no advice would lower it.
MANY = 100  # Samples, with which a trained branch usually beats a direct one.
UNFITTED = 0.75  # Where runs are known not to be lacking, the branch gets this share of the rest.
LEAST_ORDER = 0.2  # At a lower power of their number, halving the error takes 32 times the runs.
MOST_ORDER = 1.5  # An error that fell more steeply up to now soon slows down to this.
FEW_PROBES = 8  # Samples whose sensors are thinned, where predictions are dear or time is up.
ALIKE = 4.0  # Noise is within this factor in most samples, in their units or relative to each.
SENSORS_SHARE = 0.1  # of the squared error: thinning shows less than the sensors really miss
ADVICE = {
    "sensors": "The inputs vary between their sensors: more sensors would help most.",
    "trunk": "The trunk cannot hold the outputs more closely: more trunk functions (p), with the "
    "trunk left at 'auto', would help most.",
    "widest trunk": "The outputs have more detail than this branch's trunk holds at its largest, "
    "so a larger p would not help.",
    "optimisation": "Training has not finished: more time for the "
    "optimisation (seconds), with the branch left at 'auto', would help most.",
    "branch": "This branch misses its own training samples nearly as much as new ones. Leave the "
    "branch at 'auto', to try the others.",
    "data": "The model fits its training samples better than new ones, so more runs would help "
    "most",
    "noise": "The outputs look noisy: cleaner data would help most.",
    "unknown": "The cause of the error is unknown: nothing that was measured points to more runs, "
    "sensors or time.",
    "nothing": "The fit is as good as exact, and nothing needs improving.",
}


def diagnose(winner: Validated, race: Race | None = None, trunk_chosen: bool = False) -> Budget:
    """Return the budget of the folds' held-out errors, with one piece of advice as its note.

    Without the `race`, training is taken to be unfinished. `trunk_chosen` says that the user named
    the trunk, or a `p` that limits it.
    """
    task, model, total = winner.task, winner.model, mean_error(winner.folds)
    unfinished, enough_data = _prospects(race) if race else (True, False)
    own, left = probed(task), total**2
    # Roughness far above the error was predicted, so it is not noise.
    floor, noisy = {}, noise(task, own)
    noisy *= noisy < 2 * total
    for name, estimate in (
        ("noise", noisy),
        ("trunk", math.sqrt(max(_trunk(task, model, own) ** 2 - 1.2 * noisy**2, 0))),
        ("sensors", _sensors(task, model, own, race.clock if race else Clock())),
    ):
        floor[name] = min(estimate**2, left)
        left -= floor[name]
    unfitted = float(np.clip(model.error(task, own) ** 2 - sum(floor.values()), 0, left))
    if enough_data:
        unfitted = max(unfitted, UNFITTED * left)
    untrained = unfinished and unfitted > left / 2
    order = None
    if total >= EXACT and left > max(floor.values()) and not untrained:
        order = winner.order()
    if order is not None:  # The learning curve has the last word on whether runs are lacking.
        unfitted = (
            min(unfitted, left / 4) if order >= LEAST_ORDER else max(unfitted, UNFITTED * left)
        )
    unread = not unfinished and floor["sensors"] > SENSORS_SHARE * total**2
    squares = {
        "sensors": floor["sensors"] + unread * unfitted,
        "trunk": floor["trunk"],
        "optimisation": (not unread) * unfitted,
        "data": left - unfitted + floor["noise"],
    }
    chief = max(squares, key=squares.__getitem__)
    chief = "noise" if chief == "data" and floor["noise"] > left - unfitted else chief
    if chief == "trunk" and not trunk_chosen:
        chief = "widest trunk"
    if chief == "optimisation" and not unfinished:
        chief = "unknown" if race and race.optional else "branch"
    chief = "nothing" if total < EXACT else chief
    note = _more_runs(order, task.split.count()) if chief == "data" else ADVICE[chief]
    if race and (linear := race.entrants.get(BASELINE.name)) and linear.best:
        folds = winner.folds if model.name == BASELINE.name else [Fold(race.task, linear.best)]
        note = f"A linear model's error is {mean_error(folds):.1e}. {note}"
    parts = {name: square / (total or 1.0) for name, square in squares.items()}
    errors = winner.ratio() * np.hstack([x.errors for x in winner.folds])
    return Budget(parts, "relative_l2", note=note).measured_on(errors, *winner.evidence)


def _prospects(race: Race) -> tuple[bool, bool]:
    """Return whether more time is likely to help, and whether samples are not what is lacking.

    Time helps if the leader was still gaining, unless unlike branches agree on one error. Samples
    suffice if they agree on plentiful ones, or if a direct leader only stands in for branches that
    had no time to train.
    """
    leader, level, short, task = race.leader, race.level, race.cut_short, race.task
    trained = not short and not all(x.branch.direct for x in level)
    agreed = len(level) > 1 and (task.plentiful or trained)
    if len(leader.errors) > 1:
        gaining = leader.errors[-1] <= GAINING * leader.errors[-2]
    else:
        gaining = short or not leader.branch.direct
    stand_in = short and leader.branch.direct and len(task.split.training) >= MANY
    return gaining and not agreed, (agreed and task.plentiful) or stand_in


def _more_runs(order: float | None, runs: int) -> str:
    """Return the advice on data, if the error falls as the power `order` of the `runs`."""
    if order is None:
        return f"{ADVICE['data']}. A `study` of the data measures how many."
    if order < LEAST_ORDER:
        return ADVICE["unknown"]
    more = int(float(f"{max(runs * (2 ** (1 / min(order, MOST_ORDER)) - 1), 1):.0e}"))
    return f"{ADVICE['data']}: about {more:,} more would halve the error."


def noise(task: Task, rows: Array) -> float:
    """Return the outputs' relative white noise, from the median of high differences along an axis.

    Noise gives one level at every order. A level that falls belongs to a barely resolved field.
    So does one that only some samples have, as when a flow makes ever finer eddies.
    """
    if not task.on_grid:
        return 0.0
    values, norms = task.grid_values(rows), task.norms[rows]
    varying = values - values.mean(axis=0)

    def levels(fields: Array, axis: int, order: int) -> Array:
        sizes = np.abs(np.diff(fields, order, axis)).reshape(len(rows), -1)
        gain = 0.6745 * math.sqrt(math.comb(2 * order, order))  # the median for unit noise
        return np.median(sizes, axis=1) / gain

    def along(axis: int) -> float:
        sixth, tenth = (float(np.mean(levels(varying, axis, k) / norms)) for k in (6, 10))
        own = levels(values, axis, 10)
        low, high = np.quantile([own, own / norms], [0.1, 0.9], axis=1)
        return sixth if tenth > 0.75 * sixth and (high <= ALIKE * low).any() else 0.0

    lines = enumerate(task.domain.lines, 1)
    even = [axis for axis, line in lines if len(line.nodes) > 12 and is_even(line.nodes)]
    return min(map(along, even), default=0.0)


def _trunk(task: Task, model: Surrogate, rows: Array) -> float:
    """Return the error that is left with the best coefficients."""
    if model.trunk.gridded and not task.on_grid:
        return 0.0
    best = model.trunk.combine(task, model.trunk.coefficients(task, rows), rows)
    return float(task.errors(best, rows).mean())


def _sensors(task: Task, model: Surrogate, rows: Array, clock: Clock) -> float:
    """Extrapolate to all sensors how far predictions move with every second and every fourth."""
    rough = [k for k in range(len(task.inputs)) if not (task.on_mesh or _resolved(task, k))]
    if not rough:
        return 0.0
    if has_large_steps(task) or clock.is_up():
        rows = rows[:: math.ceil(len(rows) / FEW_PROBES)]
    moves, predicted = [], model.predict(task, rows)
    for stride in (2, 4):
        inputs = [
            _thinned(task, k, x[rows], stride) if k in rough else x[rows]
            for k, x in enumerate(task.inputs)
        ]
        change = model.predict(task, rows, inputs) - predicted
        moves.append(float(task.errors(task.values[rows] + change, rows).mean()))
    half, quarter = moves
    return half * min(half / quarter, 1.0) if 0 < quarter < math.inf else 0.0


def _resolved(task: Task, index: int) -> bool:
    """Whether an input is a scalar, or has clearly fewer degrees of freedom than sensors."""
    readings, sizes = task.inputs[index][task.probe], task.components.sizes[index]
    varying = int(np.count_nonzero(np.ptp(readings, axis=0)))
    rank = np.sum(sizes > 1e-5 * sizes[0])
    return readings.shape[1] < 3 or rank < min(varying, len(readings) - 1) - 1


def _thinned(task: Task, index: int, readings: Array, stride: int) -> Array:
    """Return the readings as interpolated from every `stride`-th sensor along each axis."""
    field, placement = list(task.fields.values())[index], task.placements[index]
    assert field.points is not None
    if field.axes is None:
        kept = np.arange(
            0, field.count, max(stride ** field.points.shape[1], field.count // MOST_CENTRES)
        )
        return radial_matrix(field.points[kept], field.points) @ readings[:, kept]
    return through_fewer_nodes(lines_of(field, placement), readings, stride)
