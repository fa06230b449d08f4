"""From cells with named columns to boxes. Every format ends here."""

import re

import numpy as np

from roicrop.boxes.box_table import SPACES, BoxTable, Shape, Space, Texts, empty_table
from roicrop.boxes.tabular.cells import Cells, Numbers, read_numbers
from roicrop.boxes.tabular.roles import ColumnLayout, assign_roles, find_layouts, says_mm
from roicrop.errors import BoxFileError
from roicrop.geometry.arrays import Bools, Floats
from roicrop.options.box_options import BoxOptions
from roicrop.options.column_roles import CENTER, FIRST, NUMERIC, POINT, ROTATION, plain_name
from roicrop.runtime.faults import FaultKind, Note, WarningKind

SHORT_ROW = "the row has fewer cells than the header; the last columns were taken to be empty"
_NEEDLESS_ONE_BASED = Note("--one-based has no effect: no box is in voxels", WarningKind.NO_EFFECT)
_NEEDLESS_INCLUSIVE_END = Note(
    "--inclusive-end has no effect: no box is two corners in voxels", WarningKind.NO_EFFECT
)

# After a row's space, this word keeps the row from being cut until someone has looked at it.
UNCONVERTED = "unconverted"
_LEFT_UNCONVERTED = (
    "check could not convert this row, so it has its old numbers. Correct them, as they would be "
    f"read with no options, and delete the word {UNCONVERTED!r} from its space."
)
_SPACE_WORDS = {
    **SPACES,
    **dict.fromkeys(["voxels", "pixel", "pixels", "ijk", "index"], Space.VOXEL),
    "normalised": Space.NORMALIZED,
    "": Space.UNSTATED,
}
_SPACE_TITLES = {
    Space.VOXEL: "voxels",
    Space.LPS: "LPS mm",
    Space.RAS: "RAS mm",
    Space.NORMALIZED: "fractions of the volume",
}


def boxes_from_cells(cells: Cells, options: BoxOptions, space: str | None = None) -> BoxTable:
    """`space` is the one that the file's format implies, if any."""
    roles = assign_roles(cells, options.columns)
    layouts = find_layouts(cells, roles, options.layout)
    cells.restore_rows({roles[role] for role in _coordinate_roles(roles, layouts)})
    table = empty_table(cells.path, cells.rows)
    for index, fault in cells.faults.items():
        table.fail(index, fault.message, fault.kind)
    if "volume" in roles:
        table.key = cells.columns[roles["volume"]]
        stripped = np.strings.strip(table.key)
        table.volume = table.key if (stripped == table.key).all() else stripped
        del stripped
    if "id" in roles:
        table.id = np.strings.strip(cells.columns[roles["id"]])
    if options.where:
        from roicrop.boxes.tabular.where import apply_where, lacking_columns

        table.how_read.untested = lacking_columns(cells, options.where, roles)
        clauses = tuple(clause for clause in options.where if clause not in table.how_read.untested)
        table.kept, table.how_read.misses = apply_where(cells, clauses, roles)

    reader = _Coordinates(cells, roles, table, layouts)
    titles = reader.read(layouts)
    _read_spaces(cells, roles, table, options.space, space)
    count_from_zero(table, options)
    mark_mirrored(table, options.mirror)
    used = {roles[role] for role in reader.used | ({"volume", "id", "space"} & roles.keys())}

    lengths = reader.used - {"diameter", "radius"}
    if in_mm := [name for role in sorted(lengths) if says_mm(name := cells.names[roles[role]])]:
        table.fail(
            np.isin(table.space, (Space.VOXEL, Space.NORMALIZED)) & (table.shape != Shape.NONE),
            f"The column {in_mm[0]!r} is in mm, but the row's space is not. Use lps or ras.",
        )
    for index in cells.short:
        if table.shape[index] != Shape.NONE:
            table.warning[index] = SHORT_ROW
    table.carried = carried_columns(cells, used)
    reader.keep_failed_cells()

    spaces = [title for code, title in _SPACE_TITLES.items() if (table.space == code).any()]
    table.how_read.summary = f"{cells.kind}: {', '.join(titles) or 'no boxes'}"
    table.how_read.summary += f", in {' and '.join(spaces)}" if spaces else ""
    if "volume" in roles and cells.names[roles["volume"]] != "volume":
        table.how_read.summary += f"; volumes from {cells.names[roles['volume']]!r}"
    return table


def _coordinate_roles(roles: dict[str, int], layouts: list[ColumnLayout]) -> list[str]:
    wanted = {"slice", *ROTATION, *(role for layout in layouts for role in layout.roles)}
    return [role for role in NUMERIC if role in roles and role in wanted]


class _Coordinates:
    """Fills in a table's numbers. A row takes the first layout whose `marks` it has a value in."""

    def __init__(
        self, cells: Cells, roles: dict[str, int], table: BoxTable, layouts: list[ColumnLayout]
    ) -> None:
        self._cells, self._roles, self._table = cells, roles, table
        present = _coordinate_roles(roles, layouts)
        numbers = read_numbers(cells, [roles[role] for role in present])
        for column, own in numbers.items():
            if errors := cells.errors.get(column):
                broken = np.isin(cells.rows, list(errors))
                own.values[broken], own.bad[broken] = np.nan, True
        self._numbers: dict[str, Numbers] = {role: numbers[roles[role]] for role in present}
        self.used: set[str] = set()
        self._taken: list[tuple[ColumnLayout, Bools]] = []

    def read(self, layouts: list[ColumnLayout]) -> list[str]:
        """Return the titles of the layouts that rows took."""
        table, titles = self._table, []
        for layout in layouts:
            rows = self._any_filled(layout.marks) & (table.shape == Shape.NONE)
            if rows.any():
                with np.errstate(all="ignore"):
                    self._fill(layout, rows)
                titles.append(f"{layout.title} in 2D" if table.flat[rows].all() else layout.title)
        # Rows with only part of a box are read too, so that they fail and are not skipped.
        for layout in layouts:
            stray = self._any_filled(layout.roles) & (table.shape == Shape.NONE)
            if stray.any():
                self._fill(layout, stray)
        if not self.used:
            self.used.update(layouts[0].roles)
        if "r11" in self._numbers:
            self._rotate()
            if (table.shape == Shape.ROTATED).any():
                titles.append("rotated")
        return list(dict.fromkeys(titles))

    def keep_failed_cells(self) -> None:
        """Note what the failed rows said, under roles that need no option to be understood."""
        table, failed = self._table, self._table.fault != ""
        if not failed.any():
            return
        table.failed_cells = np.full(len(table), None)
        for layout, rows in self._taken:
            position = CENTER if layout.shape is Shape.SIZED else POINT
            position = FIRST if layout.from_corner or layout.shape is Shape.CORNERS else position
            meant = dict(zip(layout.position, position, strict=False))
            for index in np.flatnonzero(rows & failed).tolist():
                others = [r for r in ("slice", *ROTATION) if self._has(r, index)]
                own = {meant.get(r, r): self._cell(r, index) for r in (*layout.roles, *others)}
                if table.space[index] == Space.UNSTATED and "space" in self._roles:
                    own["space"] = self._cells.columns[self._roles["space"]][index]
                table.failed_cells[index] = own

    def _has(self, role: str, index: int) -> bool:
        return role in self.used and role in self._numbers and self._numbers[role].filled[index]

    def _cell(self, role: str, index: int) -> float | str:
        value = float(self._numbers[role].values[index])
        return value if np.isfinite(value) else self._cells.columns[self._roles[role]][index]

    def _any_filled(self, roles: tuple[str, ...]) -> Bools:
        filled: Bools = np.any([self._numbers[role].filled for role in roles], axis=0)
        return filled

    def _values(self, role: str, rows: Bools) -> Floats:
        """Return a column, and fail those of `rows` that lack a finite number in it."""
        self.used.add(role)
        values = self._numbers[role].values
        column = self._roles[role]
        errors = self._cells.errors.get(column, {})
        for index in np.flatnonzero(rows & ~np.isfinite(values)).tolist():
            text = self._cells.columns[column][index].strip()
            found = f"is {text[:40]!r}, which is not a finite number" if text else "is empty"
            found = errors.get(int(self._cells.rows[index]), found)
            self._table.fail(
                index, f"{self._cells.names[column].strip()} {found}.", FaultKind.NOT_A_NUMBER
            )
        return values

    def _fill(self, layout: ColumnLayout, rows: Bools) -> None:
        table = self._table
        self._taken.append((layout, rows))
        depth_roles = layout.position[2:] + layout.extent[2:]
        flat = rows.copy()
        if depth_roles:
            has_slice = self._any_filled(("slice",)) if "slice" in self._numbers else False
            flat &= ~self._any_filled(depth_roles) & has_slice
        table.shape[rows] = layout.shape
        table.flat |= flat
        if flat.any() and "slice" in self._numbers:
            table.slice[flat] = self._values("slice", flat & self._numbers["slice"].filled)[flat]

        for axis, role in enumerate(layout.position):
            here = rows & ~flat if axis == 2 else rows
            center = self._values(role, here)[here]
            if layout.shape is Shape.SPHERE:
                (role,) = layout.extent
                size = self._values(role, here)[here] * (2 if role == "radius" else 1)
            elif layout.extent:
                size = self._values(layout.extent[axis], here)[here]
            else:
                size = np.zeros_like(center)
            if layout.shape is Shape.CORNERS:
                size = size - center
            if layout.shape is Shape.CORNERS or layout.from_corner:
                center = center + size / 2
            table.center[here, axis], table.size[here, axis] = center, size

    def _rotate(self) -> None:
        table = self._table
        rows = self._any_filled(ROTATION) & (table.shape != Shape.NONE)
        table.fail(
            rows & ((table.shape != Shape.SIZED) | table.flat),
            "The row has a rotation, which needs a centre and a size in 3D.",
        )
        table.shape[rows] = Shape.ROTATED
        table.axes = np.stack([self._values(r, rows) for r in ROTATION], axis=1).reshape(-1, 3, 3)


def _read_spaces(
    cells: Cells, roles: dict[str, int], table: BoxTable, option: str | None, implied: str | None
) -> None:
    boxes = table.shape != Shape.NONE
    table.space[:] = SPACES[implied] if implied else Space.UNSTATED
    if "space" in roles:
        words = cells.columns[roles["space"]]
        codes = {word: _SPACE_WORDS.get(plain_name(word), -1) for word in set(words.tolist())}
        stated = np.array([codes[word] for word in words.tolist()], dtype=np.int8)
        table.space[stated > 0] = stated[stated > 0]
        for index in np.flatnonzero(boxes & (stated < 0)).tolist():
            if plain_name(words[index]).endswith(UNCONVERTED):
                table.fail(index, _LEFT_UNCONVERTED, FaultKind.UNKNOWN_SPACE)
            elif option is None:
                fault = f"Its space, {words[index]!r}, is none of {', '.join(SPACES)}."
                table.fail(index, fault, FaultKind.UNKNOWN_SPACE)
    if option is None:
        return

    unstated = table.space == Space.UNSTATED
    said = [name for name, code in SPACES.items() if (table.space[boxes] == code).any()]
    if (unstated & boxes).any():
        table.space[unstated] = SPACES[option]
    elif len(said) > 1:
        raise BoxFileError(
            f"{cells.path} gives each row a space ({', '.join(said)}), so --space has none to set.",
            "Leave --space out, or correct the file.",
        )
    elif said and said != [option]:
        table.space[:] = SPACES[option]
        text = f"--space {option} overrides the box file, which says {said[0]}"
        table.notes += (Note(text, WarningKind.MAY_BE_MISREAD),)


def count_from_zero(table: BoxTable, options: BoxOptions) -> None:
    voxels = table.space == Space.VOXEL
    corners = voxels & (table.shape == Shape.CORNERS)
    table.how_read.one_based, table.how_read.inclusive_end = (
        options.one_based,
        options.inclusive_end,
    )
    if options.one_based:
        table.center[voxels] -= 1
        table.slice -= 1
        if not voxels.any() and np.isnan(table.slice).all():
            table.notes += (_NEEDLESS_ONE_BASED,)
    if options.inclusive_end:
        table.center[corners] += 0.5
        table.size[corners] += 1
        if not corners.any():
            table.notes += (_NEEDLESS_INCLUSIVE_END,)


def mark_mirrored(table: BoxTable, axes: str | None) -> None:
    """Only a volume's header says where its far end is, so the numbers stay until then."""
    table.mirrored = np.tile([axis in axes for axis in "xyz"], (len(table), 1)) if axes else None


def carried_columns(cells: Cells, used: set[int]) -> dict[str, Texts]:
    carried: dict[str, Texts] = {}
    for n, (name, column) in enumerate(zip(cells.names, cells.columns, strict=True)):
        name = name.strip()
        unnamed = re.fullmatch(r"(Unnamed: \d+)?", name)
        # An unnamed first column is the index that pandas and R write.
        if n in used or (unnamed and (n == 0 or not (column != "").any())):
            continue
        name = name or f"column_{n + 1}"
        while name in carried:
            name += f"_{n + 1}"
        carried[name] = column
    return carried
