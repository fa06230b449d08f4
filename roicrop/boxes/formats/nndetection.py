"""nnDetection's predictions for one case, as a pickle or as JSON."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roicrop.boxes.box_file import BoxFile, BoxFormat
from roicrop.boxes.box_records import BoxRecord, StatedGrid, boxes_from_records, expect
from roicrop.boxes.box_table import BoxTable, ReadingOption
from roicrop.boxes.pickles import Array
from roicrop.errors import BoxFileError
from roicrop.runtime.faults import Note, WarningKind

# nnDetection indexes its arrays [k, j, i], so its first axis is our z.
_ORDER = ("z1", "y1", "z2", "y2", "x1", "x2")
# What a file says of its scan, and how many numbers each has.
_GRID_KEYS = {"original_size_of_raw_data": 3, "itk_spacing": 3, "itk_origin": 3, "itk_direction": 9}


def _is_nndetection(file: BoxFile) -> bool:
    return isinstance(file.document, dict) and "pred_boxes" in file.document


def _read(file: BoxFile) -> BoxTable:
    path, document = file.path, file.document
    file.require_preset("nndetection")
    expect(path, _is_nndetection(file), "nnDetection", "pred_boxes")
    if document.get("restore") is not True:
        raise BoxFileError(
            f"{path}: restore is not true, so its boxes lie on nnDetection's resampled grid and "
            "not on the scan's.",
            "Use the predictions that were restored to the original image.",
        )
    stated = {key: _numbers(document.get(key), count) for key, count in _GRID_KEYS.items()}
    shape_kji, spacing, origin, direction = (tuple(values or ()) for values in stated.values())
    grid = StatedGrid(shape_kji[::-1], spacing, origin, direction)
    records = _records(path, document, grid)
    table = boxes_from_records(
        file, "nnDetection", records, "voxel", takes=(ReadingOption.DRAWN_ON,)
    )
    for key, count in _GRID_KEYS.items():
        if stated[key] is None and document.get(key) is not None:
            text = (
                f"nnDetection's {key} is not {count} numbers, so the volume was not checked "
                "against it"
            )
            table.notes += (Note(text, WarningKind.MAY_BE_MISREAD),)
    return table


def _as_list(value: Any) -> list[Any] | None:
    value = value.values.tolist() if isinstance(value, Array) else value
    return list(value) if isinstance(value, list | tuple) else None


def _numbers(value: Any, count: int) -> list[float] | None:
    """Return `count` plain numbers. Nothing deeper is looked at: a pickle may refer to itself."""
    if isinstance(value, list | tuple) and len(value) != count:
        return None
    items = _as_list(value) or []
    plain = all(isinstance(n, float) or (isinstance(n, int) and abs(n) < 1e15) for n in items)
    return items if plain and len(items) == count else None


def _records(path: Path, document: dict[str, Any], grid: StatedGrid) -> Iterator[BoxRecord]:
    boxes = _as_list(document["pred_boxes"])
    expect(path, boxes is not None, "nnDetection", "a list as pred_boxes")
    boxes = boxes or []
    others = {
        name: _numbers(document[f"pred_{name}s"], len(boxes)) or []
        for name in ("score", "label")
        if f"pred_{name}s" in document
    }
    for name, values in others.items():
        expect(path, len(values) == len(boxes), "nnDetection", f"a number as each box's {name}")
    for n, box in enumerate(boxes):
        record = BoxRecord(stated_grid=grid)
        record.set_numbers(_ORDER, _numbers(box, len(_ORDER)))
        # A box runs from its first index minus 1 to its last plus 1.
        for low in ("x1", "y1", "z1"):
            record.cells[low] += 1
        record.cells |= {name: values[n] for name, values in others.items()}
        yield record


FORMAT = BoxFormat(_read, _is_nndetection)
