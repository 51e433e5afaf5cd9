"""A model's summary as text, for the commands that make or open one."""

from collections.abc import Mapping
from typing import Any


def describe(summary: Mapping[str, Any]) -> str:
    """Return what `DeepONet.summary` holds as text, with the error budget last."""
    from branchwork.data.legend import coordinate_key
    from branchwork.data.units import labelled
    from branchwork.model.budget import Budget

    ranges, budget = summary["training_ranges"], summary["budget"]
    units, categories = summary["units"], summary["categories"]

    def quantity(name: str, shape: list[int], seen: list[float] | None = None) -> str:
        trained = ", trained on {:.3g} to {:.3g}".format(*seen) if seen else ""
        return f"{labelled(name, units.get(name, ''))} ({_shape(shape)}{trained})"

    inputs = [
        f"{name} (one of {', '.join(map(repr, categories[name]))})"
        if name in categories
        else quantity(name, shape, ranges.get(name))
        for name, shape in summary["inputs"].items()
    ]
    spans = [
        f"[{low:g}, {high:g}] {units.get(coordinate_key(k), '')}".rstrip()
        for k, (low, high) in enumerate(summary["domain"])
    ]
    rows = {
        "inputs": inputs,
        "outputs": [quantity(name, shape) for name, shape in summary["outputs"].items()],
        "domain": [" × ".join(spans)],
        "network": [", ".join(f"{k} {summary[k]:,}" for k in ("m", "p", "size", "width", "depth"))],
    }
    if (count := summary["calibration_samples"]) is not None:
        rows["error bars"] = [f"calibrated on {count:,} held-out runs" if count else "none"]
    if "stated" in summary["details"]:
        from branchwork.train.prepare.geometry import described

        rows["axes"] = [described(summary["details"])]
    for name, value in summary["details"].items():
        if isinstance(value, str | int | float) and name != "time_axis":
            text = f"{value:.3g}" if isinstance(value, float) else str(value)
            rows[name.replace("_", " ")] = [text]
    lines = [f"{summary['kind'].capitalize()} DeepONet: {summary['method']}"]
    for label, texts in rows.items():
        lines += [f"  {'' if k else label:<15} {text}" for k, text in enumerate(texts)]
    proved = tuple(name for name, kind in budget["kinds"].items() if kind == "proved")
    names = "parts", "norm", "measured", "note", "range", "runs"
    parts = Budget(proved=proved, **{name: budget[name] for name in names})
    return "\n".join([*lines, str(parts)])


def _shape(shape: list[int]) -> str:
    return "×".join(map(str, shape)) or "a number"
