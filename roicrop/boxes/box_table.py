"""The boxes of a run, as columns, whatever format they came in."""

from dataclasses import MISSING, dataclass, field, fields, replace
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import BoxFileError
from roicrop.files.urls import spelled
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.records.manifest import FOLD
from roicrop.runtime.faults import Fault, FaultKind, Note

# Short strings lie in the array itself, so a million rows take megabytes and not gigabytes.
TEXT = np.dtypes.StringDType()
Texts = np.ndarray[Any, Any]

# The columns that planning adds to describe a row's patch. They are no part of its box.
FROM, KIND, UNDRAWN = "roicrop_from", "roicrop_kind", "roicrop_undrawn"
PATCH_COLUMNS = (FROM, KIND, UNDRAWN, FOLD)
# In the column KIND, a copy that has left its box.
ANYWHERE = "anywhere"


class Space(IntEnum):
    """What a row's numbers are measured in."""

    UNSTATED = 0
    VOXEL = 1
    LPS = 2
    RAS = 3
    NORMALIZED = 4


SPACES = {space.name.lower(): space for space in Space if space is not Space.UNSTATED}


class Shape(IntEnum):
    """How a row's numbers describe its box."""

    NONE = 0  # a row without coordinates
    CORNERS = 1
    SIZED = 2
    ROTATED = 3
    SPHERE = 4
    POINT = 5
    WHOLE = 6  # the whole volume


class ReadingOption(StrEnum):
    """An option that says what a file's numbers mean. A format that says so itself refuses it."""

    COLUMNS = "--columns"
    LAYOUT = "--layout"
    ONE_BASED = "--one-based"
    INCLUSIVE_END = "--inclusive-end"
    MIRROR = "--mirror"
    DRAWN_ON = "--drawn-on"


class Miss(NamedTuple):
    """What one `--where` found in a file that lost all its rows, for the warning about that."""

    keeps_some: bool  # by itself, without the other clauses
    values: set[str]  # of its column


@dataclass(eq=False)
class HowRead:
    """How a table's file was read, and how else it could be."""

    summary: str = ""  # in words, for the user
    # Whether --one-based and --inclusive-end have been applied to the numbers.
    one_based: bool = False
    inclusive_end: bool = False
    # For a plain table, each role's column as `--columns` would name it.
    columns: dict[str, str] = field(default_factory=dict)
    # The `--layout`s that the file's format offers, each with the roles of its six numbers.
    layouts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    refuses: frozenset[ReadingOption] = frozenset()  # by the file's format
    encodings: tuple[str, ...] = ()  # of the files that are not in UTF-8
    misses: dict[str, Miss] = field(default_factory=dict)  # of one file, by clause
    # Each `--where` on a column that the file lacks, and the error to raise if no stage adds it.
    untested: dict[str, BoxFileError] = field(default_factory=dict)


@dataclass(eq=False)
class MadeColumns:
    """What `planning/more_rows` adds to each row, where an option asks for it.

    A copy or a tile keeps its box's numbers, and differs only in where its patch lies.
    """

    tile_number: Ints | None = None  # from 1; 0 for a row that is no tile
    copy_number: Ints | None = None  # from 1
    draw_key: NDArray[np.uint64] | None = None  # with the copy's number, it fixes all its draws
    boxless: Bools | None = None  # a negative, or the row of a scan that has no box
    anchor_mm: Floats | None = None  # (N, 3), in LPS: the patch's centre; NaN for the box's own

    def take(self, rows: Ints | Bools) -> "MadeColumns":
        return MadeColumns(
            **{name: own[rows] for name, own in vars(self).items() if own is not None}
        )


@dataclass(eq=False)
class BoxTable:
    """One entry for each row. Numbers are in the row's own space.

    In voxels, a box's `center` is in edge coordinates, while a point's or a sphere's is an index.
    """

    file: Texts
    row: Ints  # as an editor numbers it
    volume: Texts
    # The volume's cell as it was written, for joining results back to the box file. To save
    # memory it may be the very array that `volume` is, so replace `volume` and do not write in it.
    key: Texts
    id: Texts
    shape: NDArray[np.int8]
    space: NDArray[np.int8]
    center: Floats  # (N, 3)
    size: Floats  # (N, 3); for corners the second minus the first, for a sphere mm
    flat: Bools  # a 2D box
    slice: Floats  # a 2D box's slice index; NaN if none is given
    # False where the format itself says that slices count by position.
    order_unstated: Bools
    # True where `volume` is the box file's own name, which pairs loosely with a volume's.
    paired: Bools
    kept: Bools  # False where a filter drops the row
    chosen: Bools  # False where an option for regions drops it, such as `--labels`
    fault: Texts  # why the row fails
    fault_kind: NDArray[np.int8]
    warning: Texts  # for a row without coordinates, the reason why it has none, if that is known
    axes: Floats | None = None  # (N, 3, 3), the axes in columns, if any box is rotated
    # Each row's StatedGrid or None, if the file says what any box was drawn on.
    stated_grid: NDArray[np.object_] | None = None
    # With `--mirror`, (N, 3): the axes along which each row counts from the far end.
    mirrored: Bools | None = None
    # With `--drawn-on`: each row's DrawnOnVolume, or None if it counts no voxels of one.
    drawn_on: NDArray[np.object_] | None = None
    # For each row that failed as it was read, its cells by role, as numbers or as text; else None.
    failed_cells: NDArray[np.object_] | None = None
    made: MadeColumns = field(default_factory=MadeColumns)
    carried: dict[str, Texts] = field(default_factory=dict)
    # Those of `carried` that roicrop added. They keep their `roicrop_` in the manifest.
    added_columns: tuple[str, ...] = ()
    # Those of `carried` in which 0 says that there is no finding. Negatives have 0 there.
    no_finding: frozenset[str] = frozenset()
    how_read: HowRead = field(default_factory=HowRead)
    notes: tuple[Note, ...] = ()  # the warnings of its readers that are about no one row

    def __len__(self) -> int:
        return len(self.row)

    @property
    def is_box(self) -> Bools:
        """Marks the rows that give a box, or that have failed and so may have been meant to."""
        is_box: Bools = (self.shape != Shape.NONE) | (self.fault != "")
        return is_box

    @property
    def is_boxless(self) -> Bools:
        """Marks the rows that planning made from no box."""
        return np.zeros(len(self), bool) if self.made.boxless is None else self.made.boxless

    def fail(
        self, rows: Bools | np.bool_ | int, message: str, kind: FaultKind = FaultKind.OTHER
    ) -> None:
        """Mark rows as failed; a row keeps its first fault."""
        chosen = np.flatnonzero(rows) if isinstance(rows, np.ndarray) else np.array([rows])
        if len(chosen):
            chosen = chosen[self.fault[chosen] == ""]
            self.fault[chosen], self.fault_kind[chosen] = message, kind

    @property
    def lies_outside(self) -> Bools:
        """The rows that failed for their place alone, and so still have one."""
        outside: Bools = self.fault_kind == FaultKind.OUTSIDE
        outside |= self.fault_kind == FaultKind.OUTSIDE_UNLESS_MIRRORED
        outside[outside] = self.fault[outside] != ""
        return outside

    def count_own_voxels(self, rows: Ints) -> None:
        """Say that these rows' numbers are new, and free of `--mirror` and `--drawn-on`."""
        if self.mirrored is not None:
            self.mirrored[rows] = False
        if self.drawn_on is not None:
            self.drawn_on[rows] = None
            if self.stated_grid is not None:  # which was that of the other volume
                self.stated_grid[rows] = None

    def fault_of(self, row: int) -> Fault:
        return Fault(self.fault[row], FaultKind(self.fault_kind[row]))

    def add_column(self, name: str, cells: Texts) -> None:
        """Add a column of roicrop's own. The box file's of that name gets `source_` before it."""
        free = name
        while free in self.carried:
            free = f"source_{free}"
        self.carried = {free if old == name else old: own for old, own in self.carried.items()}
        self.carried[name] = cells
        self.added_columns += (name,)

    def copy(self) -> "BoxTable":
        return self.take(np.arange(len(self)))

    def take(self, rows: Ints | Bools) -> "BoxTable":
        columns: dict[str, Any] = {
            item.name: value[rows] if isinstance(value, np.ndarray) else value
            for item in fields(self)
            if item.name != "key"
            for value in [getattr(self, item.name)]
        }
        columns["key"] = columns["volume"] if self.key is self.volume else self.key[rows]
        columns["carried"] = {name: column[rows] for name, column in self.carried.items()}
        columns["made"] = self.made.take(rows)
        columns["how_read"] = replace(self.how_read)
        return BoxTable(**columns)


def rows_anywhere(rows: BoxTable, share: float | None) -> Bools:
    """Return which rows are copies that have left their box. `share` is `--anywhere`."""
    if not share or KIND not in rows.carried:
        return np.zeros(len(rows), bool)
    anywhere: Bools = rows.carried[KIND] == ANYWHERE
    return anywhere


def blank_texts(count: int) -> Texts:
    return np.zeros(count, dtype=TEXT)


def texts(values: Any) -> Texts:
    try:
        return np.array(values, dtype=TEXT)
    except UnicodeEncodeError:  # half of a surrogate pair, from JSON or a file's name
        return np.array([str(v).encode(errors="replace").decode() for v in values], dtype=TEXT)


def empty_table(path: Path | None, rows: Ints) -> BoxTable:
    """Return a table of rows without coordinates, to be filled in."""
    count = len(rows)
    return BoxTable(
        file=np.broadcast_to(texts([spelled(path or "")]), count),
        row=rows,
        volume=blank_texts(count),
        key=blank_texts(count),
        id=blank_texts(count),
        shape=np.zeros(count, np.int8),
        space=np.zeros(count, np.int8),
        center=np.zeros((count, 3)),
        size=np.zeros((count, 3)),
        flat=np.zeros(count, bool),
        slice=np.full(count, np.nan),
        order_unstated=np.zeros(count, bool),
        paired=np.zeros(count, bool),
        kept=np.ones(count, bool),
        chosen=np.ones(count, bool),
        fault=blank_texts(count),
        fault_kind=np.zeros(count, np.int8),
        warning=blank_texts(count),
    )


# What a row has in a column that only some tables have.
_BLANKS: dict[str, NDArray[Any]] = {
    "axes": np.zeros((3, 3)),
    "stated_grid": np.array(None),
    "mirrored": np.zeros(3, bool),
    "drawn_on": np.array(None),
    "failed_cells": np.array(None),
}


def _carried(table: BoxTable, name: str, negatives_are_0: bool) -> Texts:
    """Return a column of a table that may lack it."""
    if name in table.carried:
        return table.carried[name]
    cells = blank_texts(len(table))
    if negatives_are_0:
        cells[table.is_boxless] = "0"
    return cells


def concatenate(tables: list[BoxTable]) -> BoxTable:
    if len(tables) == 1:
        return tables[0]
    columns: dict[str, Any] = {
        item.name: np.concatenate([getattr(table, item.name) for table in tables])
        for item in fields(BoxTable)
        if item.default is MISSING and item.default_factory is MISSING
    }
    for name, blank in _BLANKS.items():
        parts = [getattr(table, name) for table in tables]
        if any(part is not None for part in parts):
            columns[name] = np.concatenate(
                [
                    np.broadcast_to(blank, (len(table), *blank.shape)) if part is None else part
                    for table, part in zip(tables, parts, strict=True)
                ]
            )
    no_finding = frozenset().union(*(table.no_finding for table in tables))
    return BoxTable(
        **columns,
        no_finding=no_finding,
        carried={
            name: np.concatenate([_carried(t, name, name in no_finding) for t in tables])
            for name in dict.fromkeys(name for table in tables for name in table.carried)
        },
        how_read=_how_all_were_read([table.how_read for table in tables]),
        notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
    )


def _how_all_were_read(files: list[HowRead]) -> HowRead:
    summaries = list(dict.fromkeys(file.summary for file in files))
    encodings = tuple(dict.fromkeys(name for file in files for name in file.encodings))
    more = "; ..." if len(summaries) > 3 else ""
    # The summaries that are left out may be the ones that name an encoding.
    more += f"; some in {', '.join(encodings)}" if more and encodings else ""
    return HowRead(
        summary=f"{len(files)} files: {'; '.join(summaries[:3])}{more}",
        one_based=any(file.one_based for file in files),
        inclusive_end=any(file.inclusive_end for file in files),
        columns=files[0].columns if all(file.columns == files[0].columns for file in files) else {},
        layouts=next((file.layouts for file in files if file.layouts), {}),
        refuses=frozenset().union(*(file.refuses for file in files)),
        encodings=encodings,
        untested={c: error for file in reversed(files) for c, error in file.untested.items()},
    )
