"""The CPU time of the dearest kinds of generating and building.

    python benchmarks/slow_cases.py

Shocks in 2D are generated beside a plain NumPy peer: Rusanov fluxes with minmod slopes and Heun's
steps, on all samples at once. The peer is given the coarsest grid at which it errs no more than
`generate` does, and its search for that grid is not counted.
"""

import time

import numpy as np
from scipy import ndimage, signal

import branchwork as bw

SAMPLES, POINTS, END = 10, 32, 0.3
FINE = 1024  # Cells along a diagonal, for the truth.
SMOOTH = bw.Input(-1, 1, slope=2, curvature=4)
CHANNEL = {"left": "dirichlet", "right": "neumann"}
INFLOW = CHANNEL | {"left": bw.Dirichlet(bw.Input(0, 1, slope=3, curvature=20, over="time"))}
STEEP = bw.Input(0, 1, slope=4)
BUILDS = {
    "transport round a ring": bw.AdvectionDiffusion(
        (0, 1), 0, "1 + 0.5*sin(2*pi*x)", initial=STEEP, time=0.5, boundary="periodic"
    ),
    "transport of an inflow, over time": bw.AdvectionDiffusion(
        (0, 1), 0, 1, reaction=0.5, time=(0, 1), boundary=INFLOW
    ),
    "transport of a source": bw.AdvectionDiffusion(
        (0, 1), 0, "1 + x", source=STEEP, time=0.5, boundary=CHANNEL
    ),
    "forced Burgers, over time": bw.Burgers(0.1, (0, 1), SMOOTH, "0.5*sin(x)"),
    "the same, from the forcing too": bw.Burgers(0.2, (0, 1), SMOOTH, SMOOTH),
}


def timed(function, *arguments, **keywords):
    start = time.process_time()
    return function(*arguments, **keywords), time.process_time() - start


def resampled(readings, count):
    """The trigonometric interpolant of (n, m, m) readings on count × count nodes."""
    return signal.resample(signal.resample(readings, count, axis=1), count, axis=2)


def truth(readings):
    """With the flux (u²/2, u²/2) each diagonal is 1D Burgers, which Hopf's formula solves."""
    along, nodes = np.arange(FINE), np.arange(POINTS)
    exact, step = np.empty((len(readings), POINTS, POINTS)), FINE // POINTS
    feet = np.arange(-2 * FINE, 3 * FINE)
    speeds = (nodes[:, None] * step - feet) / (FINE * END)
    for sample, out in zip(readings, exact, strict=True):
        initial = resampled(sample[None], FINE)[0]
        for shift in nodes:
            u = initial[along, (along + shift * step) % FINE][feet % FINE]
            action = (u.cumsum() - u / 2) / FINE + END * speeds**2 / 2
            out[nodes, (nodes + shift) % POINTS] = speeds[nodes, action.argmin(axis=1)]
    return exact


def peer(readings, count):
    def rate(u):
        total = 0
        for axis in (1, 2):
            right = np.roll(u, -1, axis) - u
            left = np.roll(right, 1, axis)
            half = np.minimum(np.maximum(left, np.minimum(right, 0)), np.maximum(right, 0)) / 2
            a, b = u + half, np.roll(u - half, -1, axis)
            flux = (a * a + b * b) / 4 - np.maximum(abs(a), abs(b)) * (b - a) / 2
            total = total + (np.roll(flux, 1, axis) - flux) * count
        return total

    u, left = resampled(readings, count), END
    while left > 0:
        step = min(0.45 / count / abs(u).max(), left)
        ahead = u + step * rate(u)
        u, left = (u + ahead + step * rate(ahead)) / 2, left - step
    places = np.indices((POINTS, POINTS)) * count / POINTS
    return np.array([ndimage.map_coordinates(x, places, order=1, mode="grid-wrap") for x in u])


def shocks():
    field = {"kind": "rbf", "length": 0.2, "scale": 0.5}
    initial = bw.Input(sensors=16, interpolation="fourier", field=field)
    problem = bw.ConservationLaw(("u^2/2", "u^2/2"), END, initial, [(0, 1), (0, 1)])
    generate = bw.generate  # Importing it is not timed.
    data, seconds = timed(generate, problem, SAMPLES, points=POINTS)
    readings = data.inputs if isinstance(data.inputs, np.ndarray) else data.inputs["initial"]
    exact = truth(readings)

    def errors(values):
        return abs(values - exact).mean(axis=(1, 2)) / abs(exact).max(axis=(1, 2))

    ours = errors(data.outputs)
    print(f"shocks in 2D: {1000 * seconds / SAMPLES:.0f} ms a sample, error {ours.mean():.1e}")
    print(f"  the worst sample errs by {ours.max():.1e}, estimated {data.metadata['accuracy']:.1e}")
    for count in (48, 64, 80, 96, 112, 128, 160):
        values, spent = timed(peer, readings, count)
        if (error := errors(values).mean()) <= ours.mean():
            break
    print(f"  peer on {count}²: {1000 * spent / SAMPLES:.0f} ms a sample, error {error:.1e}")
    print(f"  generate takes {seconds / spent:.2f} of the peer's time")


def main():
    shocks()
    build = bw.build
    for name, problem in BUILDS.items():
        model, seconds = timed(build, problem)
        found = f"budget {model.budget.total:.1e}, worst error found {model.budget.measured:.1e}"
        print(f"{name}: {seconds:.1f} s by {model.method}, {found}", flush=True)


if __name__ == "__main__":
    main()
