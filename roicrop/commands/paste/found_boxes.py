"""Boxes that a model found in patches, read from a table or taken from its results."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_file import BoxFile, read_box_file
from roicrop.boxes.box_table import TEXT, BoxTable, Shape, Space, concatenate, empty_table, texts
from roicrop.boxes.tabular.python_tables import cells_of
from roicrop.boxes.tabular.roles import ColumnsError, NamedColumnError
from roicrop.errors import BoxFileError, OptionError
from roicrop.files.run import begin
from roicrop.geometry.axes import RAS_TO_LPS
from roicrop.geometry.grid import Grid
from roicrop.options.box_options import BoxOptions
from roicrop.options.inputs import InMemory
from roicrop.runtime.workers import Workers

PATCH_ID = "patch_id"
_WHAT_TO_GIVE = f"Give a table with the columns {PATCH_ID}, x1, y1, z1, x2, y2 and z2."
# What torchvision's and MONAI's detectors call a box's columns.
_PLURALS = {"scores": "score", "labels": "label", "labels_scores": "score"}


class PatchGrid(NamedTuple):
    """Where a patch was cut."""

    volume: str
    grid: Grid


def read_found(found: Path | InMemory) -> BoxTable:
    """Read the table as a box file whose volumes are patches."""
    path = found if isinstance(found, Path) else Path(str(found))
    cells = None if isinstance(found, Path) else cells_of(path, found.data)
    options = BoxOptions(preset="table", columns={"volume": PATCH_ID})
    begin()
    with Workers(1) as workers:
        try:
            table = read_box_file(BoxFile(path, options, workers, lambda _: None, cells=cells))
        except NamedColumnError as error:
            raise BoxFileError(f"{error.found}, which paste asks for.", _WHAT_TO_GIVE) from error
        except ColumnsError as error:
            raise BoxFileError(error.message, _WHAT_TO_GIVE) from error
    assert table is not None
    return table


def found_in_pairs(pairs: Iterable[tuple[Any, Any]]) -> tuple[BoxTable, dict[str, PatchGrid]]:
    """Take patches of `iter_patches`, each with its [K, 6] boxes or a dict of those and more."""
    parts, patches = [], dict[str, PatchGrid]()
    for patch, result in pairs:
        if patch.status != "ok":
            continue
        if patch.id in patches:
            raise OptionError(f"Two patches have the id {patch.id}.", "Paste each run on its own.")
        grid = Grid(patch.array.shape[-3:], RAS_TO_LPS @ patch.affine_ras)
        patches[patch.id] = PatchGrid(patch.row["volume"], grid)
        parts.append(
            _table_of(patch.id, result if isinstance(result, Mapping) else {"boxes": result})
        )
    return concatenate(parts or [empty_table(None, np.zeros(0, np.int64))]), patches


def _table_of(patch_id: str, result: Mapping[str, Any]) -> BoxTable:
    columns = {_PLURALS.get(name, name): _as_array(value) for name, value in result.items()}
    boxes = columns.pop("boxes", np.zeros(1))
    boxes = boxes if boxes.size else np.zeros((0, 6))
    fits = boxes.shape[1:] == (6,) and boxes.dtype.kind in "iuf"
    if not fits or any(cells.shape != boxes.shape[:1] for cells in columns.values()):
        shapes = {name: _as_array(value).shape for name, value in result.items()}
        raise OptionError(
            f"The prediction for {patch_id} has the shapes {shapes}.",
            "Give 'boxes' as [K, 6] numbers, x1 y1 z1 x2 y2 z2, and K values under any other key.",
        )
    table = empty_table(None, np.arange(len(boxes)) + 1)
    table.volume[:], table.shape[:], table.space[:] = patch_id, Shape.CORNERS, Space.VOXEL
    low, high = boxes[:, :3].astype(float), boxes[:, 3:].astype(float)
    with np.errstate(invalid="ignore"):  # such a row fails later
        table.center, table.size = (low + high) / 2, high - low
    table.carried = {name: texts(cells.astype(TEXT)) for name, cells in columns.items()}
    table.id = table.carried.pop("id", table.id)
    return table


def _as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):  # a tensor, on any device, of a type that NumPy may lack
        values = values.detach().cpu()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    return np.asarray(values)
