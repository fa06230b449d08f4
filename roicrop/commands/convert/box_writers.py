"""Boxes as the bytes of a plain table, or of 3D Slicer markups."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import BoxTable, Shape, Space, texts
from roicrop.geometry.arrays import Bools, Floats
from roicrop.options.column_roles import (
    CENTER,
    FIRST,
    POINT,
    ROTATION,
    SECOND,
    SIZE,
    plain_name,
    role_of,
)
from roicrop.planning.for_store import carried_as_written
from roicrop.records.manifest import as_float, guarded

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
MARKUPS_SUFFIX = ".mrk.json"

# Slicer refuses a file without this name for its format. Nothing fetches it.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/"
    "Resources/Schema/markups-schema-v1.0.3.json#"
)
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Columns:
    """A table to write. A cell is text or a number, and NaN stands for an empty one."""

    cells: dict[str, NDArray[Any]]
    indices: set[str]  # the columns whose numbers are written as integers

    def rows(self) -> Iterator[tuple[str | float | None, ...]]:
        for start in range(0, len(self.cells["id"]), _ROWS_AT_ONCE):
            some = (
                column[start : start + _ROWS_AT_ONCE].tolist() for column in self.cells.values()
            )
            columns = ([None if value != value else value for value in own] for own in some)
            yield from zip(*columns, strict=True)

    def as_text(self) -> Iterator[list[str]]:
        """Yield the header and then each row, so that a spreadsheet runs no cell as a formula."""
        yield list(map(_cell, self.cells))
        are_indices = [name in self.indices for name in self.cells]
        yield from (list(map(_cell, row, are_indices)) for row in self.rows())


def columns_of(table: BoxTable) -> Columns:
    numbers = _number_columns(table)
    words = texts([space.name.lower() if space else "" for space in Space])
    spaces = words[np.where(table.shape == Shape.NONE, 0, table.space)]
    carried = zip(_carried_names(list(table.carried)), carried_as_written(table), strict=True)
    return Columns(
        {"volume": table.volume, "id": table.id, **numbers, "space": spaces, **dict(carried)},
        {name for name, column in numbers.items() if _holds_indices(table, name, column)},
    )


def table_bytes(table: Columns, suffix: str) -> bytes:
    if suffix in (".json", ".jsonl"):
        lines = [json.dumps(dict(zip(table.cells, row, strict=True))) for row in table.rows()]
        whole = "[\n" + ",\n".join(lines) + "\n]" if suffix == ".json" else "\n".join(lines)
        return f"{whole}\n".encode()

    text = io.StringIO()
    # With this line end, the csv module quotes both a line feed and a carriage return.
    writer = csv.writer(text, delimiter="\t" if suffix == ".tsv" else ",", lineterminator="\r\n")
    writer.writerows(table.as_text())
    return text.getvalue().encode()


def _holds_indices(table: BoxTable, name: str, column: Floats) -> bool:
    """Whether a column holds only whole slices or voxels, which are written as integers."""
    filled = ~np.isnan(column)
    counts_voxels = name == "slice" or (table.space[filled] == Space.VOXEL).all()
    return bool(counts_voxels and (column[filled] % 1 == 0).all())


def _cell(value: str | float | None, is_index: bool = False) -> str:
    if isinstance(value, str):
        # Text that has its apostrophe must not gain another with each conversion.
        return value if value.startswith("'") else guarded(value)
    text = "" if value is None else f"{value:.15g}"
    return text if is_index else as_float(text)


def _number_columns(table: BoxTable) -> dict[str, Floats]:
    """Return the columns that some row uses, with NaN in the other rows."""
    columns: dict[str, Floats] = {}

    def add(names: tuple[str, ...], values: Floats, rows: Bools) -> None:
        for n, name in enumerate(names):
            filled = rows & ~table.flat if n == 2 else rows
            if filled.any():
                columns[name] = np.where(filled, np.round(values[:, n], 9) + 0.0, np.nan)

    def of(*shapes: Shape) -> Bools:
        return np.isin(table.shape, shapes)

    add(FIRST, table.center - table.size / 2, of(Shape.CORNERS))
    add(SECOND, table.center + table.size / 2, of(Shape.CORNERS))
    add(CENTER, table.center, of(Shape.SIZED, Shape.ROTATED))
    add(SIZE, table.size, of(Shape.SIZED, Shape.ROTATED))
    if table.axes is not None:
        add(ROTATION, table.axes.reshape(-1, 9), of(Shape.ROTATED))
    add(POINT, table.center, of(Shape.SPHERE, Shape.POINT))
    add(("diameter",), table.size, of(Shape.SPHERE))
    add(("slice",), table.slice[:, None], table.flat)
    # A table with no columns for a box could not be read back.
    return columns or dict.fromkeys(FIRST + SECOND, np.full(len(table), np.nan))


def _carried_names(names: list[str]) -> list[str]:
    """Rename the columns that a reader would take for coordinates, or for the volume."""
    result: list[str] = []
    for name in names:
        if role_of(name) or plain_name(name) == "volume":
            while name in names or name in result:
                name = f"source_{name}"
        result.append(name)
    return result


@dataclass(frozen=True, eq=False)
class Markup:
    """An ROI in LPS mm, with its axes in columns; or a point, if its size is 0."""

    name: str
    center_mm: Floats
    size_mm: Floats
    axes: Floats


def markups_bytes(markups: list[Markup]) -> bytes:
    def numbers(values: Floats) -> list[float]:
        # Slicer takes 1.0, and not 1.
        rounded: list[float] = (np.round(values.ravel(), 9) + 0.0).tolist()
        return rounded

    def point(markup: Markup) -> dict[str, Any]:
        position = numbers(markup.center_mm)
        return {"label": markup.name, "position": position, "positionStatus": "defined"}

    common = {"coordinateSystem": "LPS", "coordinateUnits": "mm"}
    items: list[dict[str, Any]] = [
        {
            "type": "ROI",
            "name": markup.name,
            **common,
            "roiType": "Box",
            "center": numbers(markup.center_mm),
            # Reversing an axis leaves the box as it is, and makes a mirror a rotation.
            "orientation": numbers(markup.axes * [1, 1, np.sign(np.linalg.det(markup.axes))]),
            "size": numbers(markup.size_mm),
            "controlPoints": [point(markup)],
        }
        for markup in markups
        if markup.size_mm.any()
    ]
    if points := [point(markup) for markup in markups if not markup.size_mm.any()]:
        items.append({"type": "Fiducial", **common, "controlPoints": points})
    return (json.dumps({"@schema": _SCHEMA, "markups": items}, indent=2) + "\n").encode()
