"""The file of results as Markdown tables, and as a plot of the error against the runs."""

import math

from kept import US

from peers.cases import CASES


def short(error):
    """Return an error with two digits, as in 4.3e-4."""
    return f"{float(error):.1e}".replace("e-0", "e-").replace("e+0", "e")


def tables(results):
    """Yield a table for each script's tasks, with a line for each peer that has run."""
    found = {(x["task"], int(x["our_runs"]), x["peer"], int(x["times"])): x for x in results}
    header = "Task", "Runs", "Our error", "Our seconds", "Peer", "Its seconds", "Its error"
    header += "Its runs in ten times the time", "Its error then"
    lines = {}
    for case in CASES:
        script, name = case.task.split("/")
        ours = found.get((case.task, case.runs, US, 1))
        start = [f"`{name}`", f"{case.runs:,}"]
        start += [short(ours["error"]), ours["seconds"]] if ours else ["", ""]
        for peer in case.peers:
            same, tenfold = (found.get((case.task, case.runs, peer, times)) for times in (1, 10))
            if same or tenfold:
                cells = [same["seconds"], short(same["error"])] if same else ["", ""]
                cells += (
                    [f"{int(tenfold['runs']):,}", short(tenfold["error"])] if tenfold else ["", ""]
                )
                lines.setdefault(script, []).append([*start, peer, *cells])
                start = [""] * len(start)
    for script, body in lines.items():
        table = (f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *body))
        yield "\n".join([f"The tasks of `{script}.py`:\n", *table])


def plot(results, tasks, path):
    """Draw our error, and the best peer's with any allowance, at each number of runs."""
    from matplotlib.figure import Figure

    figure = Figure((3.5 * len(tasks), 3.4), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        own = [x for x in results if x["task"] == task and math.isfinite(float(x["error"]))]
        peers = sorted((x for x in own if x["peer"] != US), key=lambda x: -float(x["error"]))
        ours, best = (
            dict(sorted({int(x["runs"]): x for x in found}.items()))  # The last row counts.
            for found in ([x for x in own if x["peer"] == US], peers)
        )
        for label, points in (US, ours), ("the best peer", best):
            axes.loglog(
                list(points), [float(x["error"]) for x in points.values()], "o-", label=label
            )
        for runs, x in best.items():
            place, text = (runs, float(x["error"])), f"{x['peer']}\n{int(x['seconds']):,} s"
            axes.annotate(text, place, (0, 6), textcoords="offset points", ha="center", size=8)
        ticks = sorted(ours | best)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
        axes.set(title=task.split("/")[1], xlabel="training runs")
        axes.margins(0.26, 0.25)
    figure.axes[0].set_ylabel("mean relative L2 test error")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=110)
