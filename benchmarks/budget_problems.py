"""Seeded problems for budgets.py: every family, side condition, interpolation and slot.

They are problems that a user might state: the ranges are wide, but the data do not jump where the
manual says that no network can follow. The seed's remainder picks the family, and the seeds from
300 to 339 are boxes in 3D.
"""

import dataclasses

import numpy as np

import branchwork as bw

CONTINUOUS = "smooth", "smooth", "slope", "radius", "averaging", "linear", "uneven", "fourier"
JUMPING = "constant", "average"
PLANAR = "smooth", "smooth", "linear", "uneven", "fourier", "constant", "average", "scalar"


class Draw:
    """Random choices, rounded so that a problem can be typed again from its description."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def scale(self, low, high):
        """A number whose logarithm is uniform."""
        return float(f"{low * (high / low) ** self.rng.random():.2g}")

    def some(self, names):
        """One of the names, or less often two."""
        return self.rng.permutation(names)[: self.pick(1, 1, 2)].tolist()

    def input(self, low, high, length, styles=(*CONTINUOUS, *JUMPING, "scalar"), axes=2, **keys):
        """An Input on (0, length) that can cross its range a few times."""
        style, rate = self.pick(*styles), self.scale(1, 8 if styles is not PLANAR else 3) / length
        slope, curvature = (float(f"{(high - low) * x:.2g}") for x in (rate, 3 * rate**2))
        count = self.pick(2, 3, 4) if styles is PLANAR else self.pick(2, 3, 5, 8, 12)
        places = tuple(round(length * x, 4) for x in (0.05, 0.2, 0.55, 0.9))
        own = {
            "smooth": {"slope": slope, "curvature": curvature},
            "slope": {"slope": slope},
            "radius": {"slope": slope, "curvature": curvature, "radius": length / 1e4},
            "averaging": {"slope": slope, "interpolation": "average"},
            "any": {"interpolation": "average"},
            "uneven": {"sensors": (places,) * axes if styles is PLANAR else places},
            "scalar": {"over": "scalar", "mean": None},
        }.get(style, {"sensors": count, "interpolation": style})
        return bw.Input(low, high, **keys | own)

    def history(self, low, high, end):
        """An Input that varies in time alone."""
        return self.input(low, high, end, CONTINUOUS, over="time")

    def side(self, value):
        return self.pick(bw.Dirichlet(value), bw.Dirichlet(value), bw.Neumann(value), None) or (
            bw.Robin(self.scale(0.3, 20), value)
        )

    def time(self, end):
        """One time, or a span that starts after 0."""
        return self.pick(end, end, (round(end * self.pick(0.2, 0.5), 6), end))


def periodic_burgers(draw):
    size, length = draw.scale(0.3, 3), draw.pick(1.0, 2.0, 6.0)
    low = draw.pick(-size, -size, 0.0, size)
    mean = draw.pick(None, round(low + size, 6))
    styles = (*CONTINUOUS, *JUMPING, "any")
    initial = draw.input(low, round(low + 2 * size, 6), length, styles, mean=mean)
    viscosity = draw.scale(size * length / 100, size * length / 3)
    time = draw.time(draw.scale(0.05 * length / size, 0.4 * length / size))
    return bw.Burgers(viscosity, time, initial, domain=(0, length))


def other_burgers(draw):
    """Between Dirichlet sides, on the line, or forced."""
    size, length = draw.scale(0.3, 2), draw.pick(1.0, 4.0)
    viscosity = draw.scale(size * length / 25, size * length / 3)
    end = draw.scale(0.1 * length / size, 0.4 * length / size)
    initial = draw.input(draw.pick(-size, 0.0), size, length, (*CONTINUOUS, *JUMPING))
    keys = {"domain": (0, length)}
    if draw.pick(True, False):
        left = bw.Dirichlet(draw.pick(0.0, 0.0, size / 2, f"{size / 2}*sin(2*t)"))
        sides = {"left": left, "right": "dirichlet"}
        return bw.Burgers(viscosity, draw.time(end), initial, boundary=sides, **keys)
    strength, wave = float(f"{size / end / 2:.2g}"), f"sin(2*pi*x/{length})"
    forcing = draw.pick(f"{strength}*{wave}", draw.input(-strength, strength, length, CONTINUOUS))
    if isinstance(forcing, bw.Input):
        initial = draw.pick(initial, f"{size}*{wave}")
    return bw.Burgers(
        viscosity, end, initial, forcing, boundary=draw.pick("periodic", "open"), **keys
    )


def planar_burgers(draw):
    size = draw.scale(0.2, 1)
    smooth = bw.Input(-size, size, slope=size, curvature=2 * size, mean=draw.pick(0, None))
    initial = draw.pick(smooth, bw.Input(-size, size, sensors=5, interpolation="fourier"))
    return bw.Burgers(draw.scale(size / 2, 2 * size), draw.scale(0.2, 1), (initial, initial))


def _ranges(draw, length, diffusion, peclet):
    """Bounds for each slot, in proportion to the diffusion over the domain."""
    speed, rate = (draw.scale(0.5, x) * diffusion / length for x in (peclet, 30 / length))
    speed, rate, source = (float(f"{x:.2g}") for x in (speed, rate, 8 * diffusion / length**2))
    return {
        "diffusion": (diffusion, float(f"{diffusion * draw.scale(1.5, 2 * peclet):.2g}")),
        "velocity": draw.pick((0, speed), (-speed, speed), (-speed, -speed / 2)),
        "reaction": (draw.pick(0, rate / 4), rate),
        "source": (draw.pick(0, -source), source),
        "initial": draw.pick((0, 1), (-1, 1), (1, 2)),
    }


def _fixed(draw, bounds, length, across="x"):
    """A number, a smooth formula, a bump or two layers within the bounds."""
    low, high = bounds
    span, place = f"{high - low:.3g}", round(length * draw.pick(0.25, 0.3, 0.5, 0.7), 6)
    return draw.pick(
        high,
        high,
        f"{low} + {span}*sin(pi*{across}/{length})^2",
        f"{low} + {span}*exp(-((x - {place})/{length * draw.pick(0.05, 0.2):.2g})^2)",
        bw.Piecewise([place], [high, (low + high) / 2]),
    )


def special_rod(draw):
    """The two steady problems that have constructions of their own."""
    length = draw.pick(1.0, 0.1, 20.0)
    ranges = _ranges(draw, length, draw.pick(1.0, 0.02), 20)
    name = draw.pick("velocity", "diffusion")
    styles = (*CONTINUOUS, *JUMPING, "scalar", "any" if name == "velocity" else "constant")
    keys = {"diffusion": ranges["diffusion"][0], name: draw.input(*ranges[name], length, styles)}
    keys["source"] = _fixed(draw, ranges["source"], length)
    sides = {"left": draw.side(draw.pick(0.0, 1.0)), "right": bw.Dirichlet(draw.pick(0.0, 0.5))}
    return bw.AdvectionDiffusion((0, length), boundary=sides, **keys)


def _rod(draw, end):
    length = draw.pick(1.0, 1.0, 3.0)
    diffusion = draw.scale(0.01, 0.3) * length**2 if end else draw.pick(1.0, 0.05)
    ranges = _ranges(draw, length, float(f"{diffusion:.2g}"), 8)
    slots = ["diffusion", "velocity", "reaction", "source", *["initial"] * bool(end)]
    keys = {name: _fixed(draw, ranges[name], length) for name in slots}
    keys |= {name: draw.pick(keys[name], 0.0) for name in ("velocity", "reaction")}
    keys["diffusion"] = draw.pick(keys["diffusion"], ranges["diffusion"][0])
    sides = {side: draw.side(draw.pick(0.0, 1.0)) for side in ("left", "right")}
    periodic = draw.rng.random() < 0.15
    if not end and (periodic or all(isinstance(x, bw.Neumann) for x in sides.values())):
        ranges["reaction"] = ranges["reaction"][1] / 4, ranges["reaction"][1]
        keys["reaction"] = ranges["reaction"][1]
    for name in draw.some(slots + ([] if periodic else list(sides))):
        if name in sides:
            value = draw.pick(draw.history(0, 1, end), bw.Input(0, 1)) if end else bw.Input(-1, 1)
            sides[name] = dataclasses.replace(sides[name], value=value)
        elif end and name != "initial" and draw.pick(True, False):
            both = draw.input(
                *ranges[name], min(length, end), ("smooth", "linear"), over="space-time"
            )
            keys[name] = draw.pick(draw.history(*ranges[name], end), both)
        else:
            keys[name] = draw.input(*ranges[name], length)
    rate = f"{draw.scale(1, 10) * diffusion / length**2:.2g}"
    keys["nonlinearity"] = draw.pick(None, None, None, f"{rate}*u^3", f"{rate}*tanh(u)")
    keys["conservative"] = not periodic and draw.rng.random() < 0.2
    keys["time"] = end and draw.time(end)
    return bw.AdvectionDiffusion((0, length), boundary="periodic" if periodic else sides, **keys)


def steady_rod(draw):
    return _rod(draw, None)


def evolving_rod(draw):
    return _rod(draw, draw.pick(0.3, 1.0, 2.0))


def growth(draw):
    """Unstable states: Fisher's and Allen and Cahn's equations, and linear growth."""
    rate = draw.scale(0.5, 4)
    low, keys = draw.pick(
        (0, {"nonlinearity": f"-{rate}*u*(1 - u)"}),
        (-1, {"nonlinearity": f"{rate}*(u^3 - u)"}),
        (0, {"reaction": draw.input(-rate / 2, rate / 2, 1.0)}),
    )
    time = draw.pick(1.0, (0.2, 1.0), (0, 1.0))
    initial = draw.input(low, 1, 1.0, ("smooth",) if time == (0, 1) else CONTINUOUS)
    keys |= {"initial": initial, "time": time, "boundary": draw.pick("neumann", "periodic")}
    return bw.AdvectionDiffusion((0, 1), draw.scale(0.01, 0.2), **keys)


def _plate(draw, end, mask=None):
    ranges = _ranges(draw, 1.0, draw.scale(0.1, 0.5) if end else 1.0, 4)
    keys = {"diffusion": ranges["diffusion"][0], "reaction": draw.pick(0.0, ranges["reaction"][1])}
    keys["source"] = _fixed(draw, ranges["source"], 1.0, "y")
    keys["velocity"] = draw.pick(0.0, (ranges["velocity"][1], ranges["velocity"][0]))
    sides = {side: draw.side(0.0) for side in ("left", "right", "bottom", "top")}
    sides["right"] = draw.pick(bw.Dirichlet(0.0), bw.Robin(2.0))
    if mask:
        sides = dict.fromkeys(sides, "dirichlet") | {"cut": draw.side(0.0)}
        sides["cut"] = bw.Robin(3.0) if isinstance(sides["cut"], bw.Neumann) else sides["cut"]
    elif draw.rng.random() < 0.15:
        sides |= {"bottom": "periodic", "top": "periodic"}
    slots = ["diffusion", "velocity", "reaction", "source"]
    name = draw.pick(*slots, *["initial"] * bool(end), "side")
    if name == "side" and mask:
        sides["cut"] = bw.Robin(2.0, bw.Input(0, 1, over="scalar"))
    elif name == "side":
        value = draw.input(0, 1, 1.0, ("smooth", "linear", "uneven", "scalar"))
        name = draw.pick("left", "left" if sides["top"] == "periodic" else "top")
        sides[name] = draw.side(value)
        if isinstance(sides[name], bw.Dirichlet):  # It must not meet other values at a corner.
            neighbours = ("left", "right") if name == "top" else ("bottom", "top")
            sides |= dict.fromkeys(neighbours, "neumann")
    else:
        keys[name] = draw.input(*ranges[name], 1.0, PLANAR)
    keys["nonlinearity"] = draw.pick(None, None, None, "u^3")
    keys["time"] = end and draw.time(end)
    return bw.AdvectionDiffusion(((0, 1), (0, 1)), boundary=sides, mask=mask, **keys)


def steady_plate(draw):
    return _plate(draw, None)


def evolving_plate(draw):
    return _plate(draw, draw.pick(0.2, 0.5))


def masked_plate(draw):
    disc, hole = "0.2 - (x - 0.5)^2 - (y - 0.5)^2", "(x - 0.4)^2 + (y - 0.5)^2 - 0.04"
    return _plate(draw, None, draw.pick(disc, hole, "x < 0.5 or y < 0.5", "1.3 - x - y"))


def _block(draw, end):
    ranges = _ranges(draw, 1.0, draw.scale(0.1, 0.5) if end else 1.0, 4)
    keys = {"diffusion": draw.pick(ranges["diffusion"][0], _fixed(draw, ranges["diffusion"], 1.0))}
    keys["reaction"] = draw.pick(0.0, _fixed(draw, ranges["reaction"], 1.0, "y"))
    keys["source"] = _fixed(draw, ranges["source"], 1.0, "z")
    keys["velocity"] = draw.pick(0.0, (ranges["velocity"][1], 0.0, ranges["velocity"][0]))
    sides = {side: draw.side(0.0) for side in ("left", "bottom", "top", "front", "back")}
    sides["right"] = draw.pick(bw.Dirichlet(0.0), bw.Robin(2.0))
    if draw.rng.random() < 0.15:
        sides |= {"bottom": "periodic", "top": "periodic"}
    name = draw.pick(
        "diffusion", "velocity", "reaction", "source", *["initial"] * bool(end), "back"
    )
    if name == "back":
        sides[name] = bw.Robin(2.0, draw.input(0, 1, 1.0, PLANAR))
    else:
        keys[name] = draw.input(*ranges[name], 1.0, PLANAR, axes=3)
    keys["nonlinearity"] = draw.pick(None, None, None, "u^3")
    return bw.AdvectionDiffusion([(0, 1)] * 3, boundary=sides, time=end, **keys)


def steady_block(draw):
    return _block(draw, None)


def evolving_block(draw):
    return _block(draw, draw.pick(0.2, 0.5))


def conservation_law(draw):
    flux = draw.pick("u^2/2", "u*(1 - u)", "exp(u)", "u^3/3 + u^2", "u^2/(u^2 + (1 - u)^2)")
    initial = draw.input(0, 1, 1.0, (*CONTINUOUS, *JUMPING))
    time = draw.scale(0.05, 0.5)
    # Only tables over a few readings serve a flux that is an input, or that bends both ways.
    if "/(" in flux:
        initial = bw.Input(0, 1, sensors=2, interpolation="average")
    elif draw.rng.random() < 0.15:
        flux, initial, time = bw.Input(0, 0.5, sensors=2), "0.5 + 0.3*sin(2*pi*x)", time / 4
    return bw.ConservationLaw(flux, time, initial, domain=(0, 1))


def running_mean(u, points):
    return u(points * np.linspace(0, 1, 401)).mean(axis=1)


def root(u, points):
    return np.sqrt(1 + u(points[:, 0]) ** 2)


def operator(draw):
    function = draw.pick(
        "antiderivative", "poisson", {"name": "heat", "time": 0.01}, running_mean, root
    )
    if function is root:
        return bw.Operator(root, bw.Input(0, draw.pick(0.5, 1), sensors=2), (0, 1), holder=(1, 1))
    styles = ("smooth", "linear") if callable(function) else (*CONTINUOUS, *JUMPING, "any")
    return bw.Operator(function, draw.input(draw.pick(-1, 0), 1, 1.0, styles), (0, 1), linear=True)


FAMILIES = (
    *(special_rod, periodic_burgers, steady_rod, evolving_rod, operator),
    *(steady_plate, other_burgers, growth, conservation_law, masked_plate),
    *(special_rod, periodic_burgers, steady_rod, evolving_rod, planar_burgers),
    *(steady_plate, other_burgers, steady_rod, evolving_rod, evolving_plate),
)
BOXES, BOX_SEEDS = (steady_block, steady_block, steady_block, evolving_block), range(300, 340)


def drawn(seed):
    """The family's name, and the problem."""
    families = BOXES if seed in BOX_SEEDS else FAMILIES
    family = families[seed % len(families)]
    return family.__name__, family(Draw(seed))


def described(value):
    """Python that states a problem again, after `from branchwork import *`."""
    if dataclasses.is_dataclass(value):
        given = ((x, getattr(value, x.name)) for x in dataclasses.fields(value) if x.repr)
        keys = (f"{x.name}={described(held)}" for x, held in given if held != x.default)
        return f"{type(value).__name__}({', '.join(keys)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {described(x)}" for k, x in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(described, value))}{',' * (len(value) == 1)})"
    return getattr(value, "__name__", None) or repr(value)
