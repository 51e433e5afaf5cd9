"""A sweep's results as a record, and as a row of the table that a study prints."""

from typing import Any

HEADER = (
    "problem",
    "method",
    "quantity",
    "against",
    "claimed",
    "observed",
    "95 % interval",
    "verdict",
)


class Record(dict[str, Any]):
    """A dict whose entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def order_text(order: float | None) -> str:
    """Format an order of convergence, or a dash for none."""
    return "-" if order is None else f"{order:z.2f}"


def row(sweep: Record) -> tuple[str, ...]:
    """Return the cells that describe a sweep, under `HEADER`."""
    interval = " to ".join(map(order_text, sweep.interval or [None]))
    orders = order_text(sweep.claimed), order_text(sweep.observed)
    verdict = sweep.verdict if sweep.points or not sweep.failed else "failed"
    verdict += f", levels off at {sweep.floor:.1e}" if sweep.floor else ""
    name = "".join(c if c.isprintable() else " " for c in sweep.problem)
    return name, sweep.label, sweep.quantity, sweep.variable, *orders, interval, verdict
