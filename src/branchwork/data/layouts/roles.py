"""What the names of a file's arrays say: their split, and which are inputs, outputs or coordinates.

Names only choose the arrays. How their axes line up is for `matching` to find.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from branchwork.data.formats.entry import Entries, Entry, listing
from branchwork.data.lazy import view
from branchwork.errors import BranchworkError, unknown

INPUTS = "inputs", "input", "in", "a", "coeff", "nu", "x"
OUTPUTS = "outputs", "output", "out", "u", "sol", "tensor", "y"
"""The conventional names, in pairs, in the order in which they are tried."""

TIME_FIRST = "tspan", "t-coordinate"
"""The files that use these names put time before space."""

SAMPLE = re.compile(
    r"(?:(?:sample|run|case|member|reali[sz]ation|scenario|sim|simulation|batch|ensemble)s?|n)"
    r"(?:[_ ]?(?:id|index|number))?",
    re.IGNORECASE,
)
_AXIS = re.compile(
    r"(?:grid_?)?([xyzt])(?:s|span|ime|imes|[-_]?(?:coordinates?|coords?|grid))?", re.IGNORECASE
)
_MESH = re.compile("grid|mesh|nodes|vertices|coords|coordinates|positions|pos|xyz?", re.IGNORECASE)
_SPLIT = re.compile(
    r"(?:^|[_/ -])(train|test|val)(?:ing|id|idation)?(?:$|(?=\d)|(?=[_/ -]))", re.IGNORECASE
)


Named = Sequence[tuple[str, Entry | None]]
"""Coordinates in the order in which a user named them. None leaves an axis its default."""

Shape = tuple[int, ...]
Shapes = Mapping[str, Shape]
"""The shape of one sample of each of a model's inputs. That of a scalar is ()."""


@dataclass(frozen=True)
class Roles:
    """`Roles` sorts a file's arrays by the part that they play in a data set.

    Attributes:
        points: The outputs' coordinates, if somebody named them.
        groups: The labels of the samples that belong together.
        spare: The arrays that are neither inputs, outputs nor groups. They may be coordinates.
        notes: What to tell the user about the reading, by subject.
    """

    inputs: Entries
    outputs: Entries
    points: Named = ()
    groups: Entry | None = None
    spare: Entries = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def arrays(self) -> list[tuple[str, Entry]]:
        """Return the inputs and then the outputs, with their names."""
        return [*self.inputs.items(), *self.outputs.items()]

    def mapped(self, change: Callable[[Entry], Entry]) -> "Roles":
        """Return a copy with `change` applied to every array."""
        tables = self.inputs, self.outputs, self.spare
        inputs, outputs, spare = ({k: change(x) for k, x in table.items()} for table in tables)
        points = [(name, entry and change(entry)) for name, entry in self.points]
        return Roles(
            inputs, outputs, points, self.groups and change(self.groups), spare, self.notes
        )

    def noting(self, subject: str, note: str) -> "Roles":
        """Return a copy with one more note, unless that is empty."""
        return replace(self, notes=self.notes | {subject: note}) if note else self


def assignments(texts: Iterable[str]) -> list[tuple[str, str]]:
    """Split each `INPUT=ARRAY` in two. The input is empty where only an array is given."""
    return [text.strip().rpartition("=")[::2] for text in texts if text]


def short(name: str) -> str:
    """Return a name without its group or sheet."""
    return name.rpartition("/")[2]


def letter(name: str) -> str:
    """Return x, y, z or t if the name is that of such a coordinate, and else an empty string."""
    found = _AXIS.fullmatch(short(name))
    return found[1].lower() if found else ""


def is_mesh(name: str) -> bool:
    """Return whether the name is one for a list of points."""
    return bool(_MESH.fullmatch(short(name)))


def is_role(name: str) -> bool:
    """Return whether a group's name is that of a split or of a role."""
    return name.lower() in (*INPUTS[:3], *OUTPUTS[:3], "sensors", "points") or not plain(name)


def is_coordinate(name: str, entry: Entry) -> bool:
    """Return whether an array's name and shape, or its file, mark it as coordinates."""
    listed = is_mesh(name) or short(name).lower() == "points" or "sensors" in name.lower()
    return listed or entry.declared or (bool(letter(name)) and len(entry.lengths) == 1)


def choose_split(
    entries: Entries, split: str | None, default: str, path: Path
) -> tuple[Entries, str]:
    """Return the arrays of one split under their plain names, with those that all splits share."""
    belongs = {name: split_of(name) for name in entries if plain(name)}
    splits = list(filter(None, dict.fromkeys(belongs.values())))
    chosen = split_of(split or default)
    if split is None and len(splits) < 2:
        chosen = next(iter(splits), "")
    elif chosen not in splits:
        choices = f"Choose from: {', '.join(splits)}." if splits else "It has no splits."
        raise BranchworkError(f"{path} has no split {split or default!r}. {choices}")
    shared = {name: entry for name, entry in entries.items() if not belongs.get(name)}
    own = {plain(name): entry for name, entry in entries.items() if belongs.get(name) == chosen}
    return shared | own, chosen or ""


def split_of(name: str) -> str | None:
    """Return the split that a name mentions."""
    found = _SPLIT.search(name)
    return found[1].lower() if found else None


def plain(name: str) -> str:
    """Return a name without its split: X0 for X_train0."""
    return _SPLIT.sub("", name).strip("_/ -") if _SPLIT.search(name) else name


def under(entries: Entries, name: str) -> Entries:
    """Find the array with this name, or all in a group of this name, or the one inside a group."""
    if name in entries:
        return {name: entries[name]}
    prefix = name.lower().strip("/") + "/"
    found = {key: entry for key, entry in entries.items() if f"{key.lower()}/".startswith(prefix)}
    within = {key: entry for key, entry in entries.items() if short(key) == name}
    return found or (within if len(within) == 1 else {})


def candidates(entries: Entries) -> Entries:
    """Return the arrays that could be samples: not text, single numbers or plainly coordinates.

    One that was passed over counts if its shape is known, so that no other is taken in its place.
    """
    return {
        name: entry
        for name, entry in entries.items()
        for numbers in [entry.values.dtype.kind in "biufc" and entry.values.size > 1]
        if entry.tabular or (numbers and not is_coordinate(name, entry))
    }


def recognise(entries: Entries, path: Path) -> Roles:
    """Return the roles in a file whose names are conventional."""
    if found := _deepxde(entries) or _pdebench(entries):
        return found
    possible = candidates(entries)
    for first, second in zip(INPUTS, OUTPUTS, strict=True):
        inputs, outputs = under(possible, first), under(possible, second)
        if inputs and outputs:
            output = next(iter(outputs.values()))
            others = {k: e for k, e in possible.items() if k not in inputs and k not in outputs}
            if not any(_rivals(name, entry, output) for name, entry in others.items()):
                return Roles(inputs, outputs)
    raise ambiguous(entries, path, "inputs and outputs")


def named(entries: Entries, inputs: Entries, outputs: Entries) -> Roles:
    """Return the roles of arrays that a user named. DeepXDE's keep their points."""
    usual = _deepxde(entries)
    same = usual and (list(usual.inputs), list(usual.outputs)) == (list(inputs), list(outputs))
    return usual if usual and same else Roles(inputs, outputs)


def remaining(entries: Entries, taken: Entries, role: str, path: Path) -> Entries:
    """Choose a role's arrays from those not `taken`: a table's other columns, or the one left."""
    used = [id(entry) for entry in taken.values()]
    left = {name: entry for name, entry in candidates(entries).items() if id(entry) not in used}
    counts = {entry.shape[:1] for entry in taken.values()}
    left = {name: entry for name, entry in left.items() if entry.shape[:1] in counts} or left
    whole = role == "inputs" or not any(id(entry) in used for entry in entries.values())
    if len(left) == 1 or (left and whole and all(entry.tabular for entry in left.values())):
        return left
    raise ambiguous(entries, path, role)


def for_model(
    entries: Entries, shapes: Shapes, named: list[tuple[str, str]], path: Path
) -> Entries:
    """Return the array for each of a model's inputs.

    It is the one that a user `named` (see `assignments`), or else the one with the input's name,
    or else the only possible input that has the right number of values.
    """
    chosen = {}
    for name, key in named:
        if (name := name or ", ".join(shapes)) not in shapes:
            raise unknown("input (write INPUT=ARRAY)", name, shapes)
        if len(found := under(entries, plain(key))) != 1:
            raise unknown(f"array in {path}:", key, entries)
        (chosen[name],) = found.values()
    for name in shapes.keys() - chosen.keys():
        among = _without_coordinates(entries) if shapes[name] else entries
        alike = [e for key, e in among.items() if name.lower() in (key.lower(), short(key).lower())]
        if name in among or len(alike) == 1:
            chosen[name] = among.get(name) or alike[0]
    try:
        possible = recognise(entries, path).inputs
    except BranchworkError:
        possible = candidates(entries)
    left = [e for e in _without_coordinates(possible).values() if e not in chosen.values()]
    for name in [name for name in shapes if name not in chosen]:
        size, lone = math.prod(shapes[name]), len(left) == len(shapes) == 1
        fitting = [e for e in left if size in (e.values.size, math.prod(e.shape[1:]))]
        fitting = left if lone else fitting if shapes[name] else []
        rivals = [k for k in shapes if k not in chosen and shapes[k] == shapes[name]]
        if len(fitting) != 1 or len(rivals) != 1:
            raise BranchworkError(
                f"Cannot tell which array in {path} is the input {name!r}, which has {size} values "
                f"a sample. The file holds {listing(entries)}. "
                f"Give it that name, or choose with --inputs {name}=ARRAY."
            )
        chosen[name] = fitting[0]
    return {name: chosen[name].usable(name) for name in shapes}


def _without_coordinates(entries: Entries) -> Entries:
    """A row of a table is never coordinates, and nor is a file's only array."""
    rows = {name for name, entry in entries.items() if entry.tabular and entry.shape[1] > 1}
    return {k: e for k, e in entries.items() if k in rows or not is_coordinate(k, e)} or entries


def ambiguous(entries: Entries, path: Path, roles: str) -> BranchworkError:
    """Return the error that lists a file's arrays and the options that choose among them."""
    options = " and ".join(f"--{role}" for role in roles.split(" and "))
    keywords = " and ".join(f"{role}=" for role in roles.split(" and "))
    second = " --outputs also takes a second file." if len(entries) == 1 else ""
    return BranchworkError(
        f"Cannot tell which are the {roles} in {path}. It holds {listing(entries)}. "
        f"Name them with {options} ({keywords} in Python), or runs in time with --states.{second}"
    )


def _rivals(name: str, entry: Entry, output: Entry) -> bool:
    """Whether an array left over might be samples too. An x or a t is rather each sample's own."""
    return (letter(name) not in ("x", "t") or entry.tabular) and (
        entry.shape[:1] == output.shape[:1]
        or entry.lengths == output.shape[:1]
        or (len(entry.lengths) > len(output.lengths))
    )


def _deepxde(entries: Entries) -> Roles | None:
    """X0, X1, ... and y, where the last X holds the points."""
    names = sorted((n for n in entries if re.fullmatch(r"[Xx]\d", n)), key=str.lower)
    outputs = under(entries, "y")
    if len(names) < 2 or len(outputs) != 1 or entries[names[-1]].tabular:
        return None
    return Roles({k: entries[k] for k in names[:-1]}, outputs, [(names[-1], entries[names[-1]])])


def _pdebench(entries: Entries) -> Roles | None:
    """One `tensor` over time and space, whose first frame is the input."""
    tensor = entries.get("tensor")
    if tensor is None or "nu" in entries or "t-coordinate" not in entries:
        return None
    if len(tensor.shape) < 3 or 0 in tensor.shape:
        return None
    written = tensor.written[:1] + tensor.written[2:]
    frame = view(tensor.values, slice(None), 0)
    first = replace(tensor, values=frame, written=written, dimensions=())
    notes = {"layout": "the input is the first frame"}
    return Roles({"initial": first}, {"tensor": tensor}, notes=notes)
