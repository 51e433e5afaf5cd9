"""The comparisons to make, most important first: a task, our runs, and the peers."""

from typing import NamedTuple

MOST_RUNS = 1000

GRID = "FNO", "POD-DeepONet"
MESH = "Transolver", "GINO"
SHARED_CELLS = *MESH, "POD-regression"
ROLLED = ("FNO-rolled",)


class Case(NamedTuple):
    """One task with one number of runs.

    Attributes:
        task: The script that defines the task, a slash, and the task's name there.
        runs: The training runs that `fit` has.
        peers: Those that can take such data.
        most: The most training runs that there are, beside the test runs.
        periodic: The periodic axes. The peers are told them, and `fit` is not.
        past: The frames that a step reads: at least as many as `fit` uses.
        seconds: The time that `fit` takes on two cores, which comes from the file of results.
    """

    task: str
    runs: int
    peers: tuple[str, ...]
    most: int = MOST_RUNS
    periodic: tuple[int, ...] = ()
    past: int = 1
    seconds: float = 0.0

    def runs_at(self, times):
        """Return the runs of a peer that has `times` times our allowance."""
        return min(times * self.runs, self.most)


CASES = [
    Case("steady/mould", 40, MESH),
    Case("steady/arrival", 40, MESH),
    Case("steady/horn", 40, SHARED_CELLS),
    Case("other_systems/hidden", 10, ROLLED, periodic=(0,), past=2),
    Case("other_systems/walls", 10, ROLLED, past=2),
    Case("other_systems/mesh", 10, ("POD-step",)),
    Case("steady/aquifer", 40, MESH),
    Case("steady/wake", 40, MESH),
    Case("steady/plate", 200, MESH),
    Case("steady/darcy", 20, GRID),
    Case("steady/darcy", 1000, GRID),
    Case("steady/darcy16", 20, GRID),
    Case("steady/darcy16", 1000, GRID),
    Case("steady/heat_3d", 50, GRID),
    Case("steady/graetz", 160, SHARED_CELLS, most=160),
    Case("steady/elastic_block", 400, SHARED_CELLS, most=400),
    Case("steady/holed_poisson", 36, SHARED_CELLS, most=36),
    Case("trajectories/ks", 5, ROLLED, periodic=(0,)),
    Case("trajectories/kdv", 5, ROLLED, periodic=(0,)),
    Case("trajectories/vorticity", 5, ROLLED, periodic=(0, 1)),
    Case("trajectories/vorticity-noisy", 5, ROLLED, periodic=(0, 1)),
    Case("trajectories/turbulence", 10, ROLLED, periodic=(0, 1), past=2),
    Case("trajectories/gray_scott", 10, ROLLED),
    Case("fitting/burgers-fno", 1000, GRID, periodic=(0,)),
    Case("fitting/burgers-sharp", 1000, GRID, periodic=(0,)),
    Case("fitting/advection-1d", 1000, GRID),
    Case("fitting/diffusion-reaction", 1000, GRID),
    Case("fitting/darcy", 1000, GRID),
    Case("fitting/river", 500, GRID),
    Case("fitting/fisher-kpp", 1000, GRID),
    Case("fitting/burgers-stirred", 1000, GRID, periodic=(0,)),
    Case("fitting/transport-2d", 1000, GRID),
    Case("fitting/antiderivative-public", 150, GRID, most=150),
    Case("fitting/burgers-16", 800, GRID, most=800, periodic=(1,)),
]
