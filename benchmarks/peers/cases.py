"""The comparisons to make, most important first: a task, our runs and seconds, and the peers."""

from typing import NamedTuple

MOST_RUNS = 1000
UNTIMED = 120  # seconds, for a task on which `fit` has no published time

GRID = "FNO", "POD-DeepONet", "DeepONet"
MESH = "Transolver", "GINO"
SHARED_CELLS = *MESH, "POD-regression"
ROLLED = ("FNO-rolled",)


class Case(NamedTuple):
    """One task with one number of runs.

    Attributes:
        task: The script that defines the task, a slash, and the task's name there.
        runs: The training runs that `fit` has.
        seconds: The time that `fit` takes with them on two cores.
        peers: Those that can take such data.
        most: The most training runs that there are, beside the test runs.
        periodic: The periodic axes. The peers are told them, and `fit` is not.
        past: The frames that a step reads: at least as many as `fit` uses.
    """

    task: str
    runs: int
    seconds: float
    peers: tuple[str, ...]
    most: int = MOST_RUNS
    periodic: tuple[int, ...] = ()
    past: int = 1

    def runs_at(self, times):
        """Return the runs of a peer that has `times` times our allowance."""
        return min(times * self.runs, self.most)


CASES = [
    Case("steady/mould", 40, UNTIMED, MESH),
    Case("steady/arrival", 40, UNTIMED, MESH),
    Case("steady/horn", 40, 25, SHARED_CELLS),
    Case("other_systems/hidden", 10, 28, ROLLED, periodic=(0,), past=2),
    Case("other_systems/walls", 10, UNTIMED, ROLLED, past=2),
    Case("other_systems/mesh", 10, 6, ("POD-step",)),
    Case("steady/aquifer", 40, 47, MESH),
    Case("steady/wake", 40, 79, MESH),
    Case("steady/plate", 200, 96, MESH),
    Case("steady/darcy", 20, 29, GRID),
    Case("steady/darcy", 1000, UNTIMED, GRID),
    Case("steady/darcy16", 20, 17, GRID),
    Case("steady/darcy16", 1000, 16, GRID),
    Case("steady/heat_3d", 50, 61, GRID),
    Case("steady/graetz", 160, 9, SHARED_CELLS, most=160),
    Case("steady/elastic_block", 400, 26, SHARED_CELLS, most=400),
    Case("steady/holed_poisson", 36, 17, SHARED_CELLS, most=36),
    Case("trajectories/ks", 5, 4, ROLLED, periodic=(0,)),
    Case("trajectories/kdv", 5, 3, ROLLED, periodic=(0,)),
    Case("trajectories/vorticity", 5, 15, ROLLED, periodic=(0, 1)),
    Case("trajectories/vorticity-noisy", 5, 25, ROLLED, periodic=(0, 1)),
    Case("trajectories/turbulence", 10, 151, ROLLED, periodic=(0, 1), past=2),
    Case("trajectories/gray_scott", 10, 116, ROLLED),
    Case("fitting/burgers-fno", 1000, 3, GRID, periodic=(0,)),
    Case("fitting/burgers-sharp", 1000, 3, GRID, periodic=(0,)),
    Case("fitting/advection-1d", 1000, 11, GRID),
    Case("fitting/diffusion-reaction", 1000, 2, GRID),
    Case("fitting/darcy", 1000, 35, GRID),
    Case("fitting/river", 500, 30, GRID),
    Case("fitting/fisher-kpp", 1000, 6, GRID),
    Case("fitting/burgers-stirred", 1000, 5, GRID, periodic=(0,)),
    Case("fitting/transport-2d", 1000, 18, GRID),
    Case("fitting/antiderivative-public", 150, 9, GRID, most=150),
    Case("fitting/burgers-16", 800, 9, GRID, most=800, periodic=(1,)),
]
