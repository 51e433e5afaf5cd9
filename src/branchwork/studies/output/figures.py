"""Log-log figures of sweeps: errors with bounds and claimed slopes, their parts, and growth."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from branchwork.studies.output.table import Record as Sweep
from branchwork.studies.output.table import order_text

STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
}
COLOURS = "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7B3294", "#555555"
MARKERS = "osD^vP<>"
PARTS = "sensors", "discretisation", "trunk", "gadgets", "optimisation", "data"
PART_COLOURS = dict(zip(PARTS, COLOURS[1:], strict=False))
AXES = {
    "m": "sensors m",
    "p": "trunk functions p",
    "size": "branch size",
    "paths": "paths",
    "samples": "training samples",
}
# In inches: the width of a panel with its labels, the height of its frame, and a legend's row.
WIDTH, HEIGHT, LINE = 3.5, 2.4, 0.15
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def draw(sweeps: Sequence[Sweep]) -> Iterator[tuple[str, str, Figure]]:
    """Yield each figure's name, a safe and unique stem for its files, and the figure."""
    stems: set[str] = set()
    for name in dict.fromkeys(sweep.figure for sweep in sweeps):
        own = [sweep for sweep in sweeps if sweep.figure == name and sweep.points]
        errors = [sweep for sweep in own if sweep.quantity == "error"]
        growth = [sweep for sweep in own if sweep.quantity != "error"]
        kinds = {
            "errors": [curves(x, own) for x in _grouped(errors, "variable")],
            "parts": [_parts(sweep, _namer(own)(sweep)) for sweep in _split(errors)],
            "growth": [curves(x, own) for x in _grouped(growth, "quantity")],
        }
        base = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:60] or "study"
        base += f"-{len(stems)}" * (base in stems)
        stems.add(base)
        for kind, panels in kinds.items():
            if panels:
                yield name, f"{base}-{kind}", figure_of(panels)


Panel = Callable[[Axes], list[Line2D]]
"""Draws on a frame, and returns the entries of its legend."""


@rc_context(STYLE)
def figure_of(panels: Sequence[Panel]) -> Figure:
    """Draw panels in rows, with legends below. Matplotlib's own layout is much slower."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    figure = Figure()
    frames = [figure.add_axes((0, 0, 1, 1), xscale="log", yscale="log") for _ in panels]
    legends = [panel(frame) for panel, frame in zip(panels, frames, strict=True)]
    below = 0.6 + LINE * max(map(len, legends))
    step, width = 0.3 + HEIGHT + below, WIDTH * columns
    height = step * math.ceil(len(panels) / columns)
    figure.set_size_inches(width, height)
    for k, (frame, entries) in enumerate(zip(frames, legends, strict=True)):
        left, bottom = WIDTH * (k % columns) + 0.7, height - step * (k // columns + 1) + below
        frame.set_position((left / width, bottom / height, (WIDTH - 0.85) / width, HEIGHT / height))
        frame.legend(
            handles=entries, loc="upper left", bbox_to_anchor=(-0.22, -0.18), labelspacing=0.3
        )
        _ticks(frame)
    return figure


def png(figure: Figure, dpi: int = 160) -> bytes:
    """Return the figure as a PNG file."""
    return _saved(figure, format="png", dpi=dpi)


def pdf(figure: Figure) -> bytes:
    """Return the figure as a PDF file with no date in it."""
    return _saved(figure, format="pdf", metadata={"CreationDate": None})


@rc_context(STYLE)
def _saved(figure: Figure, **options: Any) -> bytes:
    with io.BytesIO() as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        figure.savefig(stream, **options)
        return stream.getvalue()


def _grouped(sweeps: Sequence[Sweep], key: str) -> list[list[Sweep]]:
    values = dict.fromkeys(sweep[key] for sweep in sweeps)
    order = sorted(values, key=[*AXES, "width", "depth"].index)
    return [[sweep for sweep in sweeps if sweep[key] == value] for value in order]


def _namer(sweeps: Sequence[Sweep]) -> Callable[[Sweep], str]:
    """Names by whatever differs among the sweeps: the method, the problem, or both."""
    if len({sweep.problem for sweep in sweeps}) == 1:
        return lambda sweep: sweep.label

    def case(sweep: Sweep) -> str:
        return sweep.problem.removeprefix(f"{sweep.figure}, ")

    if len({x.label for x in sweeps}) == 1 and all(x.problem != x.figure for x in sweeps):
        return case
    return lambda x: x.label if x.problem == x.figure else f"{x.label}, {case(x)}"


def _split(sweeps: Sequence[Sweep]) -> list[Sweep]:
    """The first sweep of each method whose error has several parts."""
    first: dict[tuple[str, str], Sweep] = {}
    for sweep in sweeps:
        parts = [point.get("parts", {}) for point in sweep.points]
        if all(parts) and any(np.count_nonzero(list(one.values())) > 1 for one in parts):
            first.setdefault((sweep.problem, sweep.label), sweep)
    return list(first.values())[:6]


def curves(sweeps: Sequence[Sweep], among: Sequence[Sweep], title: str = "") -> Panel:
    """Return the panel of sweeps in one variable, named and coloured apart from those `among`."""
    name, first = _namer(among), sweeps[0]
    labels = list(dict.fromkeys(map(name, among)))

    def panel(frame: Axes) -> list[Line2D]:
        keys: dict[str, Line2D] = {}
        entries = [_curve(frame, x, name(x), labels.index(name(x)), keys) for x in sweeps]
        norms = " or ".join(dict.fromkeys(sweep.norm for sweep in sweeps))
        what = f"error ({norms})" if first.quantity == "error" else f"branch {first.quantity}"
        frame.set(xlabel=_abscissa(sweeps), ylabel=what, title=title)
        return entries + list(keys.values())

    return panel


def _curve(frame: Axes, sweep: Sweep, name: str, k: int, keys: dict[str, Line2D]) -> Line2D:
    """Points outside the fitted range are hollow. `keys` collects the kinds of line drawn."""
    colour, marker = COLOURS[k % len(COLOURS)], MARKERS[k % len(MARKERS)]
    x, y = np.array(sweep.x, float), _positive(sweep[sweep.quantity])
    low, high = sweep.fitted or (math.inf, 0)
    used = (low <= x) & (x <= high)

    def aside(label: str, xs: Any, ys: Any, dashes: Any) -> None:
        if np.isfinite(ys).any():
            frame.plot(xs, ys, color=colour, linestyle=dashes, linewidth=0.9, alpha=0.7)
            keys.setdefault(label, Line2D([], [], color="0.3", ls=dashes, lw=0.9, label=label))

    aside("bound", x, _positive(sweep.get("bound", [None] * len(x))), "--")
    aside("ω₂(f, 1/R)", x, _positive([point.get("modulus") for point in sweep.points]), "-.")
    if sweep.claimed and used.any():
        sign = -1 if sweep.quantity == "error" else 1
        ends = x[used][[0, -1]]
        line = y[used][0] * (ends / ends[0]) ** (sign * sweep.claimed)
        aside("claimed slope", ends, line * 1.6, ":")
    if "errors" in sweep.points[0]:
        seeds = [point["errors"] for point in sweep.points]
        frame.fill_between(
            x, [*map(min, seeds)], [*map(max, seeds)], color=colour, alpha=0.18, lw=0
        )
    frame.plot(x, y, color=colour, marker=marker, markerfacecolor="white")
    frame.plot(x[used], y[used], color=colour, marker=marker, linestyle="none")
    label = name[:44] + ("" if sweep.observed is None else f": {order_text(sweep.observed)}")
    label += f" (claim {sweep.claimed:.2g})" if sweep.claimed else ""
    return Line2D([], [], color=colour, marker=marker, label=label)


def _parts(sweep: Sweep, name: str) -> Panel:
    def panel(frame: Axes) -> list[Line2D]:
        total = _positive(sweep.error)
        entries = frame.plot(sweep.x, total, color="0.75", linewidth=4, label="total")
        for k, part in enumerate(PARTS):
            sizes = _positive([point["parts"].get(part) for point in sweep.points])
            sizes[sizes < 1e-6 * total] = np.nan  # it would only stretch the axis
            if np.isfinite(sizes).any():
                style: Any = {"color": PART_COLOURS[part], "marker": MARKERS[k], "markersize": 3}
                entries += frame.plot(sweep.x, sizes, label=part, **style)
        frame.set(xlabel=_abscissa([sweep]), ylabel=f"error ({sweep.norm})", title=name[:44])
        return entries

    return panel


def _abscissa(sweeps: Sequence[Sweep]) -> str:
    names = ("inner grid m" if sweep.get("inner") else AXES[sweep.variable] for sweep in sweeps)
    return " or ".join(dict.fromkeys(names))


def _positive(values: Sequence[float | None]) -> Any:
    return np.array([x if x and x > 0 else np.nan for x in values], float)


def _ticks(frame: Axes) -> None:
    """Powers of ten as plain text, with 2 and 5 between them on a short axis."""
    for axis in frame.xaxis, frame.yaxis:
        low, high = axis.get_view_interval()
        short = high < 70 * low
        between = (
            (1, 1.2, 1.5, 2, 3, 4, 5, 6, 8) if high < 4 * low else (1, 2, 5) if short else (1,)
        )
        axis.set_major_locator(LogLocator(subs=between, numticks=7 if not short else 20))
        axis.set_major_formatter(FuncFormatter(partial(_number, low > 1e-3 and high < 1e4)))
        axis.set_minor_formatter(NullFormatter())
    frame.minorticks_off()
    frame.grid(color="0.92", linewidth=0.6)


def _number(plain: bool, value: float, _: Any) -> str:
    if plain:
        return f"{value:g}"
    power = math.floor(math.log10(value) + 1e-9)
    lead = f"{value / 10**power:.2g}"
    return f"{'' if lead == '1' else lead + '·'}10{str(power).translate(_SUPERSCRIPTS)}"
