"""VerSe's vertebra centroids: voxel indices along the directions that the file states."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from roicrop.boxes.box_file import BoxFile, BoxFormat
from roicrop.boxes.box_records import BoxRecord, boxes_from_records, expect, fields_to_carry
from roicrop.boxes.box_table import BoxTable
from roicrop.errors import BoxFileError
from roicrop.geometry.axes import axes_of_code, code_of_axes
from roicrop.options.column_roles import POINT
from roicrop.regions.region import ReferredScan
from roicrop.runtime.faults import Fault
from roicrop.volumes.volume import Header

_NOT_ORIENTED = Fault(
    "Its volume states no orientation, so the file's directions mean nothing in it."
)


def _first_keys(file: BoxFile) -> set[str]:
    first = file.json.first if file.json and file.json.is_list else None
    return set(first) if isinstance(first, dict) else set()


def _states_direction(file: BoxFile) -> bool:
    return _first_keys(file) == {"direction"}


def _is_of_the_challenge(file: BoxFile) -> bool:
    """Whether it is a `_iso-ctd.json` or `_ctd.json` of the first releases, which state none."""
    name = file.path.name.lower().removesuffix(".gz")
    return name.endswith("ctd.json") and _first_keys(file) == {"label", "X", "Y", "Z"}


def _is_verse(file: BoxFile) -> bool:
    return _states_direction(file) or _is_of_the_challenge(file)


def _read(file: BoxFile) -> BoxTable:
    assert file.json
    if _is_of_the_challenge(file):
        raise BoxFileError(
            f"{file.path} is in the form of VerSe's challenge. It holds mm from the volume's "
            "corner, along axes that it does not state, so no --space fits it.",
            "Give the label map as BOXES, or the restructured release's _seg-subreg_ctd.json. "
            "If you have converted its numbers, pass --preset table.",
        )
    path, items = file.path, [item for _, item in file.json.items]
    expect(path, _states_direction(file), "VerSe", "the direction as its first item")
    letters = items[0]["direction"]
    code = "".join(map(str, letters)).upper() if isinstance(letters, list | str) else ""
    valid = len(code) == 3 and np.linalg.det(axes_of_code(code))
    expect(path, valid, "VerSe", 'a direction such as ["P", "I", "R"]')
    expect(path, all(isinstance(item, dict) for item in items), "VerSe", "an object for each point")
    scan = file.own_volume(ReferredScan())
    records = _records(code, items, scan.header if scan else None)
    return boxes_from_records(file, "VerSe", records, "voxel")


def _records(code: str, items: list[dict[str, Any]], volume: Header | None) -> Iterator[BoxRecord]:
    # `turn` takes the file's axes to the volume's. A reversed axis counts back from `last`.
    turn, last, fault = np.eye(3), np.zeros(3), None
    if volume:
        turn = axes_of_code(code_of_axes(volume.grid.axes)).T @ axes_of_code(code)
        last = np.array(volume.grid.shape) - 1.0
        fault = None if volume.oriented else _NOT_ORIENTED

    for number, item in enumerate(items[1:], 2):
        record, point = BoxRecord(row=number), [item.get(axis) for axis in "XYZ"]
        try:
            index = np.array([np.nan if value is None else float(value) for value in point])
        except (TypeError, ValueError, OverflowError):
            point, record.fault = [0, 0, 0], Fault("X, Y and Z are not all numbers.")
        else:
            if np.isfinite(index).all():
                point = (turn @ index + np.where(turn.sum(axis=1) < 0, last, 0)).tolist()
                record.fault = fault
        record.cells = dict(zip(POINT, point, strict=True)) | fields_to_carry(item, but=set("XYZ"))
        yield record


FORMAT = BoxFormat(_read, _is_verse)
