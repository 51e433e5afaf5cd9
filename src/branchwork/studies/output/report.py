"""A study as one page of HTML that needs no other file."""

import base64
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader

from branchwork.studies.output.table import HEADER, Record, row


def render(study: Record, pictures: Sequence[tuple[str, bytes]], whole: bool) -> str:
    """Return a `whole` page, or a piece for a notebook, with (figure's name, PNG) pictures."""
    sections = [
        {
            "name": name,
            "sweeps": [(x, row(x)) for x in study.every if x.figure == name],
            "pictures": [_embedded(png) for own, png in pictures if own == name],
        }
        for name in dict.fromkeys(sweep.figure for sweep in study.every)
    ]
    loader = PackageLoader("branchwork.studies.output", ".")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return templates.get_template("report.html").render(
        study=study, sections=sections, header=HEADER, whole=whole
    )


def _embedded(png: bytes) -> tuple[str, int]:
    """The picture as text, and the width to show it at, from that in its header."""
    return base64.b64encode(png).decode(), round(0.62 * int.from_bytes(png[16:20]))
