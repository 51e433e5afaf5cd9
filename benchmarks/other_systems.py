"""Roll-outs of three systems on which no branch was tuned, beside peers with ten times the runs.

    python benchmarks/other_systems.py [hidden] [walls] [mesh] [--peer-seconds 30]

`fit` has 10 runs and its defaults. On a grid the peer is neuraloperator's FNO, trained through four
steps, and on the mesh it is POD with a linear step. Each has 100 runs. The error is the mean
relative L2 error of 10 new runs, over all their frames after the first four.
"""

import argparse
import time

import numpy as np
import skfem as fem
import tasks
from scipy.integrate import solve_ivp
from scipy.sparse import diags

import branchwork as bw

FRAMES, HISTORY, THROUGH = 41, 4, 4


def solved(rate, first, interval):
    """Return the (runs, frames, ...) solution of y' = rate(t, y), from (runs, ...) values."""
    times = interval * np.arange(FRAMES)
    found = solve_ivp(
        lambda t, y: rate(t, y.reshape(first.shape)).ravel(),
        times[[0, -1]],
        first.ravel(),
        t_eval=times,
        rtol=1e-7,
        atol=1e-9,
    )
    return np.moveaxis(found.y.reshape(*first.shape, -1), -1, 1), times


def hidden(runs, seed):
    """A damped chain of pendulums, u_tt = u_xx − 0.1 u_t − sin u, whose velocity is not seen."""
    random, k = np.random.default_rng(seed), np.arange(33)
    first = np.fft.irfft(random.normal(size=(runs, 2, 33, 2)) @ [12, 12j] * (k < 5))

    def rate(_, y):
        bend = np.fft.irfft(-((2 * np.pi * k / 20) ** 2) * np.fft.rfft(y[:, 0]))
        return np.stack([y[:, 1], bend - 0.1 * y[:, 1] - np.sin(y[:, 0])], axis=1)

    states, times = solved(rate, first, 0.4)
    return bw.Trajectories(states[:, :, 0], times, np.arange(64) * 20 / 64)


def walls(runs, seed):
    """A solute in a column with Monod's uptake, a changing inflow, and a free outflow."""
    random, x = np.random.default_rng(seed), (np.arange(64) + 0.5) / 64
    tones, phases = random.uniform(2, 12, (runs, 3)), random.uniform(0, 7, (runs, 3))

    def inflow(t):
        return 1 + 0.3 * np.sin(tones * t + phases).sum(axis=1)

    def rate(t, c):
        padded = np.c_[2 * inflow(t) - c[:, 0], c, c[:, -1]]
        flux = (padded[:, 1:] + padded[:, :-1]) / 2 - 0.02 * 64 * np.diff(padded)
        return -64 * np.diff(flux) - 1.5 * c / (0.2 + c)

    bumps = random.normal(size=(runs, 4)) @ np.sin(np.pi * (np.arange(4)[:, None] + 0.5) * x)
    states, times = solved(rate, inflow(0)[:, None] * np.exp(0.3 * bumps), 0.04)
    return bw.Trajectories(states, times, x, inputs={"inflow": np.array([*map(inflow, times)]).T})


def mesh(runs, seed):
    """A population that spreads and grows logistically round an island, by linear elements."""
    region = tasks.holed(np.random.default_rng(0), np.array([0.5, 0.5]), 0.15, 0.5, n=18, around=24)
    basis, random = fem.Basis(region, fem.ElementTriP1()), np.random.default_rng(seed)
    spread = diags(2e-3 / tasks.UNIT.assemble(basis)) @ tasks.LAPLACE.assemble(basis)
    first = [1 / (1 + np.exp(3 - 1.5 * tasks.smooth_field(random)(region.p))) for _ in range(runs)]
    states, times = solved(lambda _, u: u * (1 - u) - (spread @ u.T).T, np.array(first), 0.1)
    return bw.Trajectories(states, times, mesh=bw.Mesh(region.p.T, region.t.T))


def error(found, test):
    true = test.states[:, HISTORY:]
    return float(np.mean(np.linalg.norm(found - true, axis=2) / np.linalg.norm(true, axis=2)))


def pod_step(training, test, _):
    """The error of an affine step on the POD, whose rank is chosen on a fifth of the runs."""

    def forecast(known, new, rank):
        mean = known.states.mean(axis=(0, 1))
        modes = np.linalg.svd(np.vstack(known.states - mean), full_matrices=False)[2][:rank]
        scores = np.pad(
            (known.states - mean) @ modes.T, [(0, 0), (0, 0), (0, 1)], constant_values=1
        )
        step = np.linalg.lstsq(np.vstack(scores[:, :-1]), np.vstack(scores[:, 1:]))[0]
        found = [np.c_[(new.states[:, HISTORY - 1] - mean) @ modes.T, np.ones(len(new))]]
        for _ in range(FRAMES - HISTORY):
            found.append(found[-1] @ step)
        return error(np.stack(found[1:], axis=1)[..., :-1] @ modes + mean, new)

    rank = min((10, 20, 40, 80, 160), key=lambda k: forecast(training[20:], training[:20], k))
    return forecast(training, test, rank)


def fno(training, test, seconds):
    """The error of an FNO that predicts the change from two frames and any inflow."""
    import torch
    from neuralop.models import FNO

    torch.manual_seed(0)
    padding = 0.125 if training.inputs else None
    net = FNO(
        n_modes=(32,), in_channels=4, out_channels=1, hidden_channels=32, domain_padding=padding
    )
    optimiser = torch.optim.AdamW(net.parameters(), lr=3e-3, weight_decay=1e-4)
    change = float(np.diff(training.states, axis=1).std())

    def tensors(data):
        inflow = data.inputs.get("inflow", np.zeros((len(data), FRAMES)))
        given = data.states, np.broadcast_to(inflow[..., None], data.states.shape)
        return [torch.tensor(np.array(x), dtype=torch.float32) for x in given]

    def rolled(states, inflow):
        found = [states[:, 0], states[:, 1]]
        for k in range(1, inflow.shape[1] - 1):
            seen = found[-1], (found[-1] - found[-2]) / change, inflow[:, k], inflow[:, k + 1]
            found.append(found[-1] + change * net(torch.stack(seen, 1))[:, 0])
        return torch.stack(found[2:], 1)

    known, start = tensors(training), time.process_time()
    while (done := (time.process_time() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - done)
        runs, first = (torch.randint(n, (16, 1)) for n in (len(training), FRAMES - THROUGH - 1))
        states, inflow = (x[runs, first + torch.arange(THROUGH + 2)] for x in known)
        optimiser.zero_grad()
        misses = (rolled(states, inflow) - states[:, 2:]).norm(dim=2)
        (misses / states[:, 2:].norm(dim=2)).mean().backward()
        optimiser.step()
    with torch.no_grad():
        return error(rolled(*(x[:, HISTORY - 2 :] for x in tensors(test))).numpy(), test)


SYSTEMS = {"hidden": (hidden, fno), "walls": (walls, fno), "mesh": (mesh, pod_step)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("systems", nargs="*", default=list(SYSTEMS))
    parser.add_argument("--seconds", type=float, help="for fit; 0 runs the peers alone")
    parser.add_argument("--peer-seconds", type=float, default=120, help="of CPU; 0 leaves them out")
    options = parser.parse_args()
    for name in options.systems:
        make, peer = SYSTEMS[name]
        training, test = make(100, 0), make(10, 1)
        if options.peer_seconds:
            print(f"{name}: {peer.__name__} {peer(training, test, options.peer_seconds):.2e}")
        if options.seconds != 0:
            start, model = time.process_time(), bw.fit(training[:10], options.seconds)
            seconds, past = time.process_time() - start, model.details["past_frames"]
            result = bw.evaluate(model, test[:, HISTORY - past :])
            print(
                f"{name}: fit {result.relative_l2:.2e}, {model.details['branch']} branch, "
                f"{past} past frames, coverage {result.coverage_by_step.min():.2f}, "
                f"{seconds:.0f} CPU seconds, equation {model.equation}"
            )


if __name__ == "__main__":
    main()
