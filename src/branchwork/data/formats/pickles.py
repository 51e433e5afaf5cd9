"""Object arrays in NumPy files, read without running anything that they name.

Even NumPy's own constructors are unsafe on hostile arguments, so the few names allowed here stand
for inert records, and the arrays are made from plain bytes afterwards.
"""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from branchwork.errors import BranchworkError


class _Record:
    """The arguments and the state that a pickle would have given to a NumPy object."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            return type(name, (_Record,), {})
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: text.encode("latin1")
        raise BranchworkError(
            f"The file holds a pickled {module}.{name}, and loading that could run code. "
            "Save plain numeric arrays instead."
        )


_NUMPY_NAMES = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")


def load(content: bytes) -> Any:
    """Return the pickled tree of lists, dicts and records.

    `opened` turns a record into its value.
    """
    for opcode, argument, _ in pickletools.genops(content):  # This checks each stated length.
        if opcode.name.endswith("PUT") and (argument or 0) > len(content):
            raise ValueError("its pickle is damaged")
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()


def opened(item: Any) -> Any:
    """Return a record as an array, or as the objects that it holds. Anything else is unchanged."""
    if not isinstance(item, _Record):
        return item
    if type(item).__name__ == "_frombuffer":
        content, dtype, shape, order = item.arguments[:4]
    elif type(item).__name__ == "scalar":
        (dtype, content), shape, order = item.arguments, (), "C"
    else:
        shape, dtype, fortran, content = item.state[-4:]
        order = "F" if fortran else "C"
    if isinstance(content, list):
        return content if shape else content[0]
    if not re.fullmatch(r"[biufcSU]\d+", dtype.arguments[0]):
        return None
    content = content.encode("latin1") if isinstance(content, str) else content
    numbers = np.frombuffer(content, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))
    return numbers.reshape(shape, order=order)
