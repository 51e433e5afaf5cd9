"""A run's frames on a mesh: a .pvd, XDMF or Exodus with several times, or a file for each frame."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from branchwork.data import limits
from branchwork.data.formats import meshes, meshio_readers
from branchwork.data.formats.meshes import MeshFile
from branchwork.errors import BranchworkError
from branchwork.runtime import files


def frames(paths: dict[Path, float]) -> Iterator[tuple[float, MeshFile]]:
    """Yield each time in some files with its mesh and fields.

    A file of one frame has the time that it states, or else the one that `paths` gives it.
    """
    file = None
    for path, place in paths.items():
        limits.check(files.reading(path).stat().st_size, limits.MESH_BYTES, f"bytes in {path}")
        with limits.parsing(path, "a series of meshes"):
            for time, holder, source in _contents(path):
                file = meshes.read(holder, file, source)
                stated = (file.fields[k] for k in ("TimeValue", "TIME") if k in file.fields)
                yield float(next(stated, place) if time is None else time), file


def _contents(path: Path) -> Iterator[tuple[float | None, Path, Any]]:
    """Each frame's time, its file, and its content if that is only a part of the file."""
    kind = meshes.FORMATS.get(path.suffix.lower(), "pvd")
    parts: dict[float, list[Any]] = defaultdict(list)
    if kind == "exodus":
        yield from ((time, path, x) for time, x in meshio_readers.exodus_frames(path))
    elif kind == "pvd":
        for item in ElementTree.parse(path).iter("DataSet"):
            parts[float(item.attrib["timestep"])].append(item.attrib["file"])
        for time, names in sorted(parts.items()):
            if len(set(names)) > 1 or Path(names[0]).suffix.lower() not in meshes.FORMATS:
                raise BranchworkError(
                    f"{path} has frames in several parts, or in no mesh format ({names[0]}). Save "
                    "one .vtu for each time, as ParaView does after Merge Blocks."
                )
            yield time, meshio_readers.beside(path, names[0]), None
    elif kind == "xdmf" and (xdmf := meshio_readers.Xdmf(path)).tree.findall(".//Time[@Value]"):
        for grid in xdmf.tree.iter("Grid"):
            for item in grid.findall("Time[@Value]"):
                parts[float(item.attrib["Value"])] += grid.iter("Grid")
        yield from ((time, path, xdmf.joined(grids)) for time, grids in sorted(parts.items()))
    else:
        yield None, path, None
