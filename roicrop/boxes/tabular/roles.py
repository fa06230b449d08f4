"""Which column holds what, and the ways in which a table's columns can describe a box."""

import re

from roicrop.boxes.box_table import Shape
from roicrop.boxes.tabular.cells import Cells
from roicrop.errors import BoxFileError
from roicrop.frozen import frozen
from roicrop.options.column_roles import (
    CENTER,
    FIRST,
    POINT,
    ROTATION,
    SECOND,
    SIZE,
    coord_axis,
    plain_name,
    role_of,
)

_ONE_SCAN = (
    *("volume", "volumeid", "volumename", "image", "imagepath", "imagefile", "imagename"),
    *("file", "filename", "filepath", "path", "seriesuid", "seriesinstanceuid", "imageid"),
    *("case", "caseid", "scan", "scanid"),
)
_PATIENT = ("patientid", "patient", "subject", "subjectid")
# Where a table has several of these, the first names the volume and the others are carried.
_VOLUME_NAMES = (*_ONE_SCAN, *_PATIENT)
# The same for a joined table. A row about one series or study is not about the patient's others.
SCAN_NAMES = (
    *_ONE_SCAN,
    *("seriesid", "studyinstanceuid", "studyuid", "studyid"),
    *(*_PATIENT, "participantid", "participant"),
)

_FROM_CORNER = {"xyzwhd": True, "xywh": True, "cccwhd": False, "ccwh": False}


def says_mm(name: str) -> bool:
    return plain_name(name).endswith("mm")


class ColumnsError(BoxFileError):
    """A column is missing or ambiguous, and an option such as `--columns` could name it."""


class NamedColumnError(ColumnsError):
    """An option names a column, and the table has none or several. `found` says which."""

    def __init__(self, message: str, hint: str | None = None, *, found: str = "") -> None:
        super().__init__(message, hint)
        self.found = found


def find_column(cells: Cells, wanted: str, option: str) -> int:
    """Return the column with this name, or else at this position, counted from 1."""
    found = [n for n, name in enumerate(cells.names) if name.strip() == wanted] or [
        n for n, name in enumerate(cells.names) if plain_name(name) == plain_name(wanted)
    ]
    if len(found) == 1:
        return found[0]
    if not found and wanted.isdecimal() and 1 <= int(wanted[:9]) <= len(cells.names):
        return int(wanted) - 1
    has = f"{cells.path} has {len(found) or 'no'} columns named {wanted!r}"
    raise NamedColumnError(
        f"{has}, which {option} asks for.", f"Its columns are: {listing(cells.names)}.", found=has
    )


def listing(names: list[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:30])
    return f"{shown}, ..." if len(names) > 30 else shown


def assign_roles(cells: Cells, stated: dict[str, str]) -> dict[str, int]:
    """Return each role's column: those `stated`, and then those that the names give."""
    roles = {role: find_column(cells, name, "--columns") for role, name in stated.items() if name}
    free = [n for n in range(len(cells.names)) if n not in roles.values()]
    # Once --columns gives a position one way, such as by corners, columns that would give it
    # another way, such as cx, are only carried.
    positions = {*FIRST, *SECOND, *CENTER, *POINT}
    replaced = set()
    if positions & roles.keys():
        groups = [{*FIRST, *SECOND}, set(CENTER), set(POINT)]
        replaced = positions.difference(*(group for group in groups if group & roles.keys()))
    for column in free:
        role = role_of(cells.names[column])
        if role is None or role in stated or role in replaced:
            continue
        _claim(cells, roles, role, column)
    roles |= _coord_columns(cells, roles, stated)

    if "volume" not in stated and (found := volume_column(cells, free, _VOLUME_NAMES)) is not None:
        roles["volume"] = found
    return roles


def volume_column(cells: Cells, free: list[int], names: tuple[str, ...]) -> int | None:
    """Return the one among the `free` columns whose name comes first in `names`."""
    named = {plain_name(cells.names[n]): n for n in reversed(free)}
    choices = [named[name] for name in names if name in named]
    if choices and _is_measurement(cells, choices):
        del choices[0]
    return next(iter(choices), None)


def _claim(cells: Cells, roles: dict[str, int], role: str, column: int) -> None:
    if role in roles:
        one, other = cells.names[roles[role]], cells.names[column]
        raise ColumnsError(
            f"{cells.path}: the columns {one!r} and {other!r} could both be {role}.",
            f"Say which, by name or position: --columns {role}={roles[role] + 1}",
        )
    roles[role] = column


def _coord_columns(cells: Cells, roles: dict[str, int], stated: dict[str, str]) -> dict[str, int]:
    """Take coordX, coordY and coordZ for x, y and z, unless other columns give a position."""
    axes = {n: axis for n, name in enumerate(cells.names) if (axis := coord_axis(name))}
    others = {role for role, n in roles.items() if n not in axes}
    if any(set(group[:2]) <= others for group in (FIRST, CENTER, POINT)):
        return {}
    found: dict[str, int] = {}
    for column, axis in axes.items():
        if axis not in stated and column not in roles.values():
            _claim(cells, found, axis, column)
    return found


def _is_measurement(cells: Cells, choices: list[int]) -> bool:
    """Tell whether "volume" is the lesion's, in mm³, and not a scan's name."""
    if plain_name(cells.names[choices[0]]) != "volume":
        return False
    values = [value.strip() for value in cells.columns[choices[0]][:100].tolist()]
    numeric = all(re.fullmatch(r"\d*[.,]?\d*", value) for value in values)
    return numeric and (len(choices) > 1 or not "".join(values).isdecimal()) and any(values)


@frozen
class ColumnLayout:
    """One way to give a box: the roles of its `position` and `extent`, in 2D or in 3D."""

    title: str
    shape: Shape
    position: tuple[str, ...]
    extent: tuple[str, ...] = ()
    from_corner: bool = False
    # A row takes the first layout in which one of these is filled.
    marks: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.position + self.extent


def find_layouts(cells: Cells, roles: dict[str, int], layout: str | None) -> list[ColumnLayout]:
    """Return the layouts that the columns allow, the most definite first."""

    def present(group: tuple[str, ...]) -> tuple[str, ...]:
        return group[: 3 if group[2] in roles else 2] if set(group[:2]) <= roles.keys() else ()

    first, second, center, size, point = map(present, (FIRST, SECOND, CENTER, SIZE, POINT))
    layouts = []
    if first and (second or not size):
        _need(cells, roles, (*FIRST[: max(len(first), len(second))], *SECOND[: len(first)]))
        layouts.append(ColumnLayout("corners", Shape.CORNERS, first, second, marks=first + second))
    anchor = center or (first if not layouts else ()) or point
    if size and anchor and not (layouts and anchor == point and layout is None):
        group = next(group for group in (CENTER, FIRST, POINT) if group[0] == anchor[0])
        _need(cells, roles, (*group[: len(size)], *SIZE[: len(anchor)]))
        from_corner = _from_corner(cells, anchor, layout)
        title = "a corner and a size" if from_corner else "a centre and a size"
        layouts.append(ColumnLayout(title, Shape.SIZED, anchor, size, from_corner, marks=size))
    elif layout:
        raise BoxFileError(
            f"{cells.path} has no position and size for --layout {layout} to describe.",
            f"Leave --layout out. The columns are: {listing(cells.names)}.",
        )

    if middle := point or center:
        layouts += [
            ColumnLayout("spheres", Shape.SPHERE, middle, (role,), marks=(role,))
            for role in ("diameter", "radius")
            if role in roles
        ]
        if not any(found.shape is Shape.SIZED and found.position == middle for found in layouts):
            layouts.append(ColumnLayout("points", Shape.POINT, middle, marks=middle))
    if not layouts:
        raise ColumnsError(
            f"{cells.path} has no coordinates that roicrop knows. "
            f"Its columns are: {listing(cells.names)}.",
            "Name them x1,y1,z1,x2,y2,z2 or cx,cy,cz,size_x,size_y,size_z or x,y,z; or say which "
            "is which, as in --columns 'x1=Start Column,...'.",
        )
    if roles.keys() & set(ROTATION):
        _need(cells, roles, ROTATION)
        if not any(
            len(x.extent) == 3 and x.shape is Shape.SIZED and not x.from_corner for x in layouts
        ):
            raise BoxFileError(
                f"{cells.path} has a rotation, r11 to r33, without a centre and a size.",
                "Give rotated boxes as cx,cy,cz,size_x,size_y,size_z.",
            )
    return layouts


def _need(cells: Cells, roles: dict[str, int], needed: tuple[str, ...]) -> None:
    if missing := [role for role in needed if role not in roles]:
        raise ColumnsError(
            f"{cells.path} has no column for {', '.join(missing)}. "
            f"Its columns are: {listing(cells.names)}.",
            f"Add it, or name it: --columns '{missing[0]}=NAME'",
        )


def _from_corner(cells: Cells, anchor: tuple[str, ...], layout: str | None) -> bool:
    corner, centre = ("xyzwhd", "cccwhd") if len(anchor) == 3 else ("xywh", "ccwh")
    named = {"x1": corner, "cx": centre}.get(anchor[0])
    allowed = [named] if named else [corner, centre]
    if layout is None and not named:
        raise BoxFileError(
            f"{cells.path}: {','.join(anchor)} beside a size could be a corner or a centre.",
            f"Pass --layout {corner} for a corner, or --layout {centre} for a centre.",
        )
    if layout is not None and layout not in allowed:
        raise BoxFileError(
            f"{cells.path}: --layout {layout} does not fit the columns {','.join(anchor)}.",
            f"Pass --layout {' or '.join(allowed)}.",
        )
    return _FROM_CORNER[layout or allowed[0]]
