"""The other ways in which a box file could be read, each with the options that ask for it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np

from roicrop.boxes.box_table import SPACES, BoxTable, ReadingOption, Shape, Space
from roicrop.boxes.tabular.cells_to_boxes import count_from_zero, mark_mirrored
from roicrop.boxes.tabular.roles import says_mm
from roicrop.geometry.arrays import Floats
from roicrop.options.box_options import BoxOptions
from roicrop.options.column_roles import CENTER, FIRST, POINT, SECOND, SIZE, role_of
from roicrop.options.patch_options import SliceOrder
from roicrop.options.settings import OPTIONS, Options

_MEANINGS = {
    "two corners": FIRST + SECOND,
    "a corner and a size": FIRST + SIZE,
    "a centre and a size": CENTER + SIZE,
}
_SWAPS = {
    "": (0, 1, 2),
    "x and y swapped": (1, 0, 2),
    "x and z swapped": (2, 1, 0),
    "y and z swapped": (0, 2, 1),
}
_MIRRORS = {
    "x": "x",
    "y": "y",
    "z": "z",
    "xy": "x and y",
    "xz": "x and z",
    "yz": "y and z",
    "xyz": "x, y and z",
}
_SPACE_TITLES = {
    Space.VOXEL: "voxels",
    Space.LPS: "LPS mm",
    Space.RAS: "RAS mm",
    Space.NORMALIZED: "fractions of the volume",
}


@dataclass(frozen=True)
class Alternative:
    """One way to read the rows, and how it differs from the given one.

    `roles` maps each role to the one that its numbers have now, and is empty if none moves.
    """

    reading: BoxOptions  # of which only `one_based`, `inclusive_end` and `mirror` may be new
    slice_order: SliceOrder | None
    space: Space | None = None
    roles: dict[str, str] = field(default_factory=dict)
    typed: tuple[str, ...] = ()  # the options to add or replace
    dropped: tuple[str, ...] = ()  # and those to leave out
    changes: tuple[str, ...] = ()  # in words, one for each mistake

    @property
    def options(self) -> str:
        without = f"without {' '.join(self.dropped)}" if self.dropped else ""
        return ", ".join(filter(None, [" ".join(self.typed), without]))

    @property
    def phrase(self) -> str:
        """Its options, to follow "the boxes fit"."""
        return self.options if self.dropped and not self.typed else f"with {self.options}"

    def adding(self, typed: str, *changes: str, **fields: Any) -> "Alternative":
        return replace(self, typed=(*self.typed, typed), changes=self.changes + changes, **fields)

    def dropping(self, option: str, *changes: str, **fields: Any) -> "Alternative":
        dropped = (*self.dropped, option)
        return replace(self, dropped=dropped, changes=self.changes + changes, **fields)

    def has_space(self, rows: BoxTable, *spaces: Space) -> bool:
        """Whether any of the rows is in one of these spaces, when read in this way."""
        return bool(np.isin(rows.space if self.space is None else self.space, spaces).any())

    def apply(self, rows: BoxTable, given: BoxOptions) -> BoxTable:
        """Return the rows as they would have been read with these options."""
        other = rows.copy()
        undo_counting(other, given)
        if self.roles:
            _reassign(other, self.roles)
        if self.space is not None:
            other.space[:] = self.space
        count_from_zero(other, self.reading)
        mark_mirrored(other, self.reading.mirror)
        return other


class _Arrangement(NamedTuple):
    """Another meaning for a file's columns. The first three fields are as in `Alternative`."""

    typed: str
    changes: tuple[str, ...]
    roles: dict[str, str]
    replaces_layout: bool = False  # the columns' new names say what `--layout` said


def as_given(options: Options) -> Alternative:
    return Alternative(options.reading, options.patch.slice_order)


def alternatives_to(rows: BoxTable, given: Alternative) -> list[Alternative]:
    """Return `given`, and then every mix of another space and other columns that its file takes."""
    spaces = [given] + [
        given.adding(f"--space {space.name.lower()}", _SPACE_TITLES[space], space=space)
        for space in _spaces(rows)
    ]
    readings = []
    for one, arrangement in product(spaces, _arrangements(rows, given.reading)):
        typed, changes, roles, replaces_layout = arrangement
        other = one.adding(typed, *changes, roles=roles) if typed else one
        if roles and not typed:  # the columns' own names say it
            other = one.dropping("--columns", *changes, roles=roles)
        if replaces_layout and one.reading.layout:
            other = other.dropping("--layout")
        readings.append(other)
    return readings


def with_each_mirror(rows: BoxTable, one: Alternative) -> list[Alternative]:
    """Return `one`, and then the same with other axes counted from their far end."""
    if ReadingOption.MIRROR in rows.how_read.refuses or not one.has_space(
        rows, Space.VOXEL, Space.NORMALIZED
    ):
        return [one]
    has_z = not (rows.flat & np.isnan(rows.slice)).all() and one.slice_order != SliceOrder.NUMBER
    readings, now = [one], one.reading.mirror
    if now:
        unmirrored = replace(one.reading, mirror=None)
        readings.append(one.dropping("--mirror", "no axis mirrored", reading=unmirrored))
    for axes, words in _MIRRORS.items():
        if axes != now and (has_z or "z" not in axes):
            mirrored = replace(one.reading, mirror=axes)
            change = f"{words} counted from the far end"
            readings.append(one.adding(f"--mirror {axes}", change, reading=mirrored))
    return readings


def with_each_slice_order(rows: BoxTable, one: Alternative) -> list[Alternative]:
    """Return `one`, and then the same with the slices of a DICOM series counted in other ways."""
    counts_slices = rows.flat.any() or one.has_space(rows, Space.VOXEL, Space.NORMALIZED)
    if not (counts_slices and rows.order_unstated.any()) or one.slice_order is SliceOrder.NUMBER:
        return [one]
    return [one] + [
        one.adding(f"--slice-order {order}", f"slices counted by {order}", slice_order=order)
        for order in (SliceOrder.POSITION, SliceOrder.INSTANCE)
        if order is not one.slice_order
    ]


def with_each_count(rows: BoxTable, one: Alternative) -> list[Alternative]:
    """Return `one`, and then the readings that move its boxes' ends by a voxel."""
    if ReadingOption.ONE_BASED in rows.how_read.refuses or not one.has_space(rows, Space.VOXEL):
        return [one]
    readings = [one, _switched(one, "one_based", "counted from 1", "counted from 0")]
    if "x2" in one.roles if one.roles else (rows.shape == Shape.CORNERS).any():
        words = "the last voxel included", "the last voxel left out"
        readings += [_switched(each, "inclusive_end", *words) for each in readings]
    return readings


def _switched(one: Alternative, name: str, when_on: str, when_off: str) -> Alternative:
    flag, value = OPTIONS[name].flag, {name: not getattr(one.reading, name)}
    reading = replace(one.reading, **cast("dict[str, Any]", value))
    if value[name]:
        return one.adding(flag, when_on, reading=reading)
    return one.dropping(flag, when_off, reading=reading)


def _spaces(rows: BoxTable) -> Iterator[Space]:
    now = set(rows.space.tolist())
    # A format that is in voxels by definition refuses --space, as does a file of several spaces.
    if len(now) > 1 or (now == {Space.VOXEL} and not rows.order_unstated.all()):
        return
    lengths = (
        name for role, name in rows.how_read.columns.items() if role not in ("diameter", "radius")
    )
    in_mm = any(map(says_mm, lengths))
    for space in SPACES.values():
        if space not in now and not (in_mm and space in (Space.VOXEL, Space.NORMALIZED)):
            yield space


def _arrangements(rows: BoxTable, given: BoxOptions) -> Iterator[_Arrangement]:
    yield _Arrangement("", (), {})
    if given.layout in rows.how_read.layouts:
        for layout, order in rows.how_read.layouts.items():
            if layout != given.layout:
                roles = dict(zip(order, rows.how_read.layouts[given.layout], strict=True))
                yield _Arrangement(f"--layout {layout}", (f"the order {', '.join(order)}",), roles)
        return

    named = _columns_in_use(rows, given)
    if not named:
        return
    now = tuple(named)
    meanings = _MEANINGS if len(now) == 6 else {"": now}
    for (meaning, new), (swap, axes) in product(meanings.items(), _SWAPS.items()):
        moved = [now[start + axis] for start in range(0, len(now), 3) for axis in axes]
        roles = dict(zip(new, moved, strict=True))
        if (new == now and not swap) or (rows.flat.any() and axes[2] != 2):
            continue
        pairs = {role: named[old] for role, old in roles.items() if named[old]}
        pairs |= {
            role: name
            for role, name in given.columns.items()
            if role not in (*FIRST, *SECOND, *CENTER, *SIZE, *POINT)
        }
        if new == now:  # columns that keep their meaning need no mention
            pairs = {role: name for role, name in pairs.items() if role_of(name) != role}
        options = "--columns " + shlex.quote(",".join(f"{r}={n}" for r, n in pairs.items()))
        yield _Arrangement(
            options if pairs else "",
            tuple(filter(None, [meaning if new != now else "", swap])),
            roles,
            replaces_layout=bool(pairs) and new != now,
        )


def _columns_in_use(rows: BoxTable, given: BoxOptions) -> dict[str, str]:
    """Return the column behind each of the rows' three or six numbers; "" for a 2D box's z."""
    shapes, columns = set(rows.shape.tolist()), rows.how_read.columns
    anchors: tuple[tuple[str, ...], ...]
    extent: tuple[str, ...]
    if shapes == {Shape.CORNERS}:
        anchors, extent = (FIRST,), SECOND
    elif shapes == {Shape.SIZED}:
        anchors, extent = (CENTER, FIRST, POINT), SIZE
    elif shapes <= {Shape.SPHERE, Shape.POINT}:
        anchors, extent = (POINT, CENTER), ()
    else:
        return {}
    anchor = next((group for group in anchors if group[0] in columns), None)
    if anchor is None:
        return {}
    meant = anchor
    if extent and anchor == POINT:
        meant = FIRST if given.layout in ("xyzwhd", "xywh") else CENTER
    pairs = zip(meant + extent, anchor + extent, strict=True)
    return {role: columns.get(column, "") for role, column in pairs}


def undo_counting(rows: BoxTable, given: BoxOptions) -> None:
    """Undo `count_from_zero`, which depends on the space and the shape."""
    voxels = rows.space == Space.VOXEL
    if given.one_based:
        rows.center[voxels] += 1
        rows.slice += 1
    if given.inclusive_end:
        corners = voxels & (rows.shape == Shape.CORNERS)
        rows.center[corners] -= 0.5
        rows.size[corners] -= 1


def _reassign(rows: BoxTable, roles: dict[str, str]) -> None:
    center, size = rows.center, rows.size
    groups = {
        FIRST: center - size / 2,
        SECOND: center + size / 2,
        CENTER: center,
        POINT: center,
        SIZE: size,
    }
    now = {role: values[:, n] for group, values in groups.items() for n, role in enumerate(group)}

    def taken(group: tuple[str, ...]) -> Floats:
        return np.column_stack([now[roles[role]] for role in group])

    if "x2" in roles:
        rows.shape[:], rows.size = Shape.CORNERS, taken(SECOND) - taken(FIRST)
    elif "size_x" in roles:
        rows.shape[:], rows.size = Shape.SIZED, taken(SIZE)
    if "x1" in roles:
        rows.center = taken(FIRST) + rows.size / 2
    else:
        rows.center = taken(CENTER if "cx" in roles else POINT)
