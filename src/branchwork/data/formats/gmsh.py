"""Gmsh files. meshio reads the mesh, and the values are put in their places by their tags here.

meshio 5.3 drops the tag before each value, which misplaces values that come in another order.
"""

import io
import re
import tempfile
from typing import Any

import meshio
import numpy as np

from branchwork.numerics.arrays import Array

DATA = re.compile(rb"^\$(Node|Element)Data\s*?\n(.*?)\$End\1Data", re.S | re.M)


def read(content: bytes) -> meshio.Mesh:
    """Return the mesh in a file's bytes, with the last time of each field. NaN fills its gaps."""
    version, binary = _section(content, b"MeshFormat").split()[:2]
    with tempfile.TemporaryFile() as stream:
        stream.write(DATA.sub(b"", content))
        stream.seek(0)
        mesh = meshio.gmsh.main.read_buffer(stream)
    ends = np.cumsum([len(block) for block in mesh.cells])
    widths = {meshio.gmsh.meshio_to_gmsh_type[x.type]: x.data.shape[1] for x in mesh.cells}
    places = {}
    for kind in {kind for kind, _ in DATA.findall(content)}:
        part = _section(content, kind + b"s").partition(b"\n")[2]
        tags: Any = (
            _binary_tags(part, kind, version, widths)
            if binary == b"1"
            else _text_tags(part, kind, version)
        )
        places[kind] = {int(tag): place for place, tag in enumerate(tags)}
    fields: dict[tuple[bytes, str], Array] = {}
    for kind, section in DATA.findall(content):
        name, tags, values = _values(section, binary == b"1")
        # Each part of a mesh may have a section of its own.
        empty = np.full((len(places[kind]), values.shape[1]), np.nan)
        fields.setdefault((kind, name), empty)[[places[kind][tag] for tag in tags]] = values
    mesh.point_data |= {name: x for (kind, name), x in fields.items() if kind == b"Node"}
    mesh.cell_data |= {k: np.split(x, ends[:-1]) for (on, k), x in fields.items() if on != b"Node"}
    return mesh


def _section(content: bytes, name: bytes) -> bytes:
    return content.partition(b"$" + name)[2].partition(b"$End" + name)[0]


def _text_tags(section: bytes, kind: bytes, version: bytes) -> list[bytes]:
    """The tags of a text file's nodes or elements. From version 4 they come in headed blocks."""
    lines = list(filter(None, map(bytes.split, section.splitlines())))
    if version.startswith(b"2"):
        return [words[0] for words in lines[1:]]
    tags, row = [], 1
    while row < len(lines):
        count = int(lines[row][3])
        tags += [words[0] for words in lines[row + 1 : row + 1 + count]]
        row += 1 + abs(count) * (2 if kind == b"Node" and version != b"4.0" else 1)
    return tags


def _binary_tags(section: bytes, kind: bytes, version: bytes, widths: dict[int, int]) -> list[int]:
    """The same for a binary file. `widths` has the number of nodes of each type of element."""
    stream, tags = io.BytesIO(section), list[int]()

    def take(dtype: str, count: int) -> list[int]:
        return np.frombuffer(stream.read(count * int(dtype[1])), dtype, count).tolist()

    if version.startswith(b"2"):
        total = int(stream.readline())
        while kind == b"Element" and len(tags) < total:
            element, count, labels = take("i4", 3)
            tags += take("i4", count * (width := 1 + labels + widths[element]))[::width]
        return tags or list(range(1, total + 1))  # meshio takes no other numbering of nodes.
    for _ in range(take("u8", 4)[0]):
        element, (count,) = take("i4", 3)[2], take("u8", 1)
        if kind == b"Node":  # Their coordinates follow all the tags.
            tags += take("u8", 4 * count)[:count]
        else:
            tags += take("u8", count * (1 + widths[element]))[:: 1 + widths[element]]
    return tags


def _values(section: bytes, binary: bool) -> tuple[str, Any, Array]:
    """A field's name, its tags and its values, which follow lists of texts, reals and integers."""
    stream = io.BytesIO(section)
    texts, _, integers = (
        [next(stream).strip() for _ in range(int(next(stream)))] for _ in range(3)
    )
    width, count = map(int, integers[1:3])
    name = texts[0].decode(errors="replace").strip('"')
    if binary:
        rows = np.frombuffer(stream.read(), [("tag", "i4"), ("values", "f8", (width,))], count)
        return name, rows["tag"].tolist(), rows["values"]
    table = np.array(stream.read().split(), float).reshape(count, 1 + width)
    return name, table[:, 0].astype(int).tolist(), table[:, 1:]
