"""The matrices in a MATLAB file older than version 7.3.

SciPy reads their values. Their headers are read here first, since SciPy's own listing fails on a
string, a datetime or a table, and since a wrong type tag would crash the process.
"""

import math
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import limits
from branchwork.data.formats.entry import unread

COMPRESSED, COMPLEX, OBJECT = 15, 0x800, 17
WIDTHS = dict(enumerate([8, 4, 1, 1, 2, 2, 4, 4, 8, 8], 6))  # The bytes of each numeric class.
OTHER_CLASSES = {1: "cell array", 2: "struct", 4: "text", 5: "sparse matrix"}
NUMERIC_TYPES = 1, 2, 3, 4, 5, 6, 7, 9, 12, 13
HEAD_BYTES = 1024  # enough for a matrix's flags, shape and name


def matrices(path: Path, skipped: Collection[str]) -> dict[str, Any]:
    """Return the numeric matrices by name, but for those `skipped`, and an `Entry` for all else."""
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    if matfile_version(path)[0] == 0:  # Version 4 has plain matrices only.
        return loadmat(path)
    kinds = dict(_variables(path, skipped))
    loaded = loadmat(path, variable_names=[name for name, kind in kinds.items() if not kind])
    return {
        name: unread(f"a MATLAB {kind}, which is not read") if kind else loaded[name]
        for name, kind in kinds.items()
    }


def _variables(path: Path, skipped: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each variable's name, and its kind unless it is a numeric matrix."""
    total = 0
    with path.open("rb") as stream:
        order = "<" if stream.read(128).endswith(b"IM") else ">"

        def first_bytes(count: int) -> bytes:
            stream.seek(start)
            content = stream.read(min(size, count + 64 * HEAD_BYTES + count // 8))
            return zlib.decompressobj().decompress(content, count)[8:] if packed else content

        while tag := stream.read(8):
            kind, size = struct.unpack(f"{order}II", tag)
            start, packed = stream.tell(), kind == COMPRESSED
            head = first_bytes(HEAD_BYTES)
            (flags,) = struct.unpack_from(f"{order}I", head, 8)
            form, rest, shape = flags & 0xFF, head[16:], b""
            if form != OBJECT:
                _, shape, rest = _element(rest, order)
            _, title, rest = _element(rest, order)
            name = title.decode("latin1")
            if name in skipped:
                yield name, "variable"
            elif name:  # The one without a name is MATLAB's own.
                if form in WIDTHS:
                    count = math.prod(map(int, np.frombuffer(shape, f"{order}u4")))
                    total += count * WIDTHS[form] * (2 if flags & COMPLEX else 1)
                    limits.check_expansion(total, path)
                    if flags & COMPLEX:  # The imaginary part's tag follows the whole real part.
                        rest = first_bytes(HEAD_BYTES + 8 * count)[len(head) - len(rest) :]
                        _check_type(_element(rest, order)[2], order)
                    _check_type(rest, order)
                yield name, "" if form in WIDTHS else OTHER_CLASSES.get(form, "object")
            stream.seek(start + size)


def _check_type(content: bytes, order: str) -> None:
    if _element(content[:8], order)[0] not in NUMERIC_TYPES:
        raise ValueError("a matrix has values of no known type")


def _element(content: bytes, order: str) -> tuple[int, bytes, bytes]:
    """The type and the bytes of the first element, and what follows it."""
    first, size = struct.unpack_from(f"{order}II", content)
    if first >> 16:  # Up to four bytes are packed into the tag.
        return first & 0xFFFF, content[4 : 4 + (first >> 16)], content[8:]
    return first, content[8 : 8 + size], content[8 + -(-size // 8) * 8 :]
