"""NetCDF, Zarr and `xarray.Dataset`, whose axes have names. All decoding is left to xarray."""

import importlib
import json
import math
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from branchwork.data import lazy, limits
from branchwork.data.formats.entry import Entries, Entry, unread
from branchwork.data.lazy import LazyArray, Values
from branchwork.data.units import printable
from branchwork.errors import BranchworkError
from branchwork.numerics.arrays import Array

PACKING = frozenset({"scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"})
COMPLEX_PAIRS = ("r", "i"), ("real", "imag")  # NetCDF's and MATLAB's records for complex numbers
UNIT_NAMES = "units", "unit", "Units", "Unit"
ZARR_MARKS = "zarr.json", ".zgroup", ".zarray"
NETCDF3_ENGINES = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"CDF\x05": "netcdf4"}
"""By a file's first bytes. SciPy notices a cut file, where the NetCDF library would read zeros."""

_RAW = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
"""Values are unpacked as they are read. Times stay numbers, in the unit that the file states."""


def library(name: str, need: str = "", extra: str = "netcdf") -> Any:
    """Import an optional library, or say who has `need` of it and which extra installs it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        need = need or f"NetCDF, Zarr and packed arrays need {name}"
        remedy = f"Install it with: pip install 'branchwork[{extra}]'"
        raise BranchworkError(f"{need}. {remedy}") from None


def is_xarray(source: Any, kind: str = "Dataset") -> bool:
    """Return whether `source` is an xarray object of that kind. This imports nothing."""
    return isinstance(source, getattr(sys.modules.get("xarray"), kind, ()))


def is_zarr(path: Path) -> bool:
    """Return whether a folder is a Zarr store."""
    return any((path / mark).is_file() for mark in ZARR_MARKS)


def netcdf_entries(path: Path, engine: str) -> Entries:
    """Return the variables of all groups in a NetCDF file."""
    defaults = library("netCDF4").default_fillvals
    groups = _opened(path, engine=engine)
    variables = [x for group in groups.values() for x in group.variables.values()]
    for variable in variables:
        # What was never written holds NetCDF's default, which xarray masks only if it is stated.
        dtype = variable.dtype
        has_default = dtype.str[1:] in defaults and (dtype.kind == "f" or 1 < dtype.itemsize < 8)
        if has_default and not {"_FillValue", "missing_value", "_Unsigned"} & variable.attrs.keys():
            variable.attrs["_FillValue"] = dtype.type(defaults[dtype.str[1:]])
    with path.open("rb") as stream:
        plain = stream.read(4) in NETCDF3_ENGINES
    if plain and sum(x.nbytes for x in variables) > path.stat().st_size:
        raise ValueError("it is shorter than its arrays")
    return _grouped(groups, path)


def zarr_entries(path: Path) -> Entries:
    """Return the variables of all groups in a Zarr store."""
    library("zarr")
    _check_store(path)
    return _grouped(_opened(path, engine="zarr", consolidated=False), path)


def dataset_entries(dataset: Any, path: Path, prefix: str = "", ours: bool = False) -> Entries:
    """Return the variables of an `xarray.Dataset`.

    Its numbers are read only when they are asked for. If the file was opened by us, it is closed
    after each read, and so stays free for others.
    """
    entries, closing = {}, dataset if ours else nullcontext()
    for name, variable in dataset.variables.items():
        calendar = type(dataset.indexes.get(name)).__name__ == "CFTimeIndex"
        if variable.dtype.kind in "mM" or calendar:
            variable = library("xarray").conventions.encode_cf_variable(variable)
        key, kind = f"{prefix}{name}", variable.dtype.kind
        chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks") or ()
        chunks = tuple(chunks) if len(chunks) == variable.ndim else ()
        limits.check_stored(variable.nbytes, math.prod(chunks) * variable.dtype.itemsize, repr(key))
        if kind in "biufc" or variable.dtype.names in COMPLEX_PAIRS:
            read, selection = partial(_read, closing, variable), lazy.whole(variable.shape)
            stored = LazyArray(path, key, variable.dtype, selection, read, chunks)
            values = decoded(stored, variable.attrs)
        elif kind in "OSTU" and variable.size <= limits.TEXTS:
            values = np.asarray(variable.values, dtype=object)
        else:
            entries[key] = unread()
            continue
        dimensions = tuple(map(str, variable.dims))
        entries[key] = Entry(values, unit_in(variable.attrs), dimensions, name in dataset.coords)
    return entries


def decoded(values: Values, attributes: Mapping[str, Any]) -> Values:
    """Unpack packed values, and make fill values NaN, as the CF conventions define them."""
    if values.dtype.names:
        return lazy.by_sample(values, _complex)
    packing = {name: attributes[name] for name in PACKING.intersection(attributes)}
    if not packing:
        return values
    decode = partial(_decode, packing)
    return lazy.by_sample(values, decode) if values.ndim else decode(np.asarray(values))


def unit_in(attributes: Mapping[str, Any]) -> str:
    """Return the unit among an array's attributes, or nothing."""
    names = set(attributes)  # One listing of HDF5's attributes is quicker than several lookups.
    unit = np.ravel(next((attributes[name] for name in UNIT_NAMES if name in names), ""))
    text = unit[0] if len(unit) == 1 else ""
    return printable(text.decode(errors="replace") if isinstance(text, bytes) else str(text))


def _opened(path: Path, **options: Any) -> dict[str, Any]:
    """A resolved path is never taken for a URL, and without indexes nothing is loaded yet."""
    options |= _RAW | {"cache": False, "create_default_indexes": False}
    if options["engine"] == "scipy":  # NetCDF 3 has no groups.
        return {"": library("xarray").open_dataset(path.resolve(), **options)}
    return library("xarray").open_groups(path.resolve(), **options)


def _grouped(groups: dict[str, Any], path: Path) -> Entries:
    entries: Entries = {}
    for name, group in groups.items():
        with group:
            entries |= dataset_entries(group, path, f"{name.strip('/')}/".lstrip("/"), ours=True)
    return entries


def _read(closing: Any, variable: Any, keys: lazy.Keys) -> Array:
    with closing:  # xarray opens a file again when it must.
        return np.array(variable[keys].values)


def _decode(packing: dict[str, Any], raw: Array) -> Array:
    xarray = library("xarray")
    packed = xarray.Dataset({"values": (tuple(f"axis{k}" for k in range(raw.ndim)), raw, packing)})
    return xarray.decode_cf(packed)["values"].values


def _complex(pairs: Any) -> Array:
    real, imaginary = pairs.dtype.names
    return pairs[real] + 1j * pairs[imaginary]


def _check_store(path: Path) -> None:
    """Refuse a store with too many arrays, or whose codecs would unpickle its chunks."""
    folders, seen = [path], 0
    while folders:
        folder, is_array = folders.pop(), False
        limits.check(seen := seen + 1, limits.ARRAYS, f"or more entries in {path}")
        for file in filter(Path.is_file, (folder / mark for mark in ZARR_MARKS)):
            limits.check(file.stat().st_size, limits.HEADER_BYTES, f"bytes in {file}")
            header = json.loads(file.read_bytes())
            is_array |= "shape" in header
            codecs = [header.get(key) for key in ("codecs", "filters", "compressor")]
            if "pickle" in json.dumps(codecs).lower():
                raise BranchworkError(
                    f"{folder} holds pickled objects, and loading those could run code. "
                    "Save plain numbers or text instead."
                )
        if not is_array:
            folders += islice(filter(Path.is_dir, folder.iterdir()), limits.ARRAYS)
