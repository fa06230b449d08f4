"""A data set's `label=`: the labels of its patches, and of the boxes in them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import ANYWHERE, KIND, blank_texts
from roicrop.boxes.tabular.cells import Cells
from roicrop.geometry.arrays import Bools
from roicrop.training.columns import column_of, label_needs_box, name_of, of_kind
from roicrop.training.item_boxes import ItemBoxes


class ItemLabels(NamedTuple):
    """Each is None where the column gives none."""

    of_patches: list[float] | None  # for each row that is kept
    of_boxes: NDArray[Any] | None  # for each row of patch_boxes.csv
    classes: list[str]


def label_items(
    manifest: Cells, kept: Bools, boxes: ItemBoxes | None, label: str, negative_label: str | None
) -> ItemLabels:
    name = name_of(manifest, label, "label")
    by_name = dict(zip(manifest.names, manifest.columns, strict=True))
    anywhere = of_kind(manifest, ANYWHERE)
    # Patches that lie anywhere have an empty cell in just those columns that describe a box.
    unlabelled = anywhere & (by_name[name][anywhere] == "").all()
    in_boxes = boxes.cells(name, manifest.names) if boxes else None
    if (unlabelled & kept).any() and in_boxes is None:
        raise label_needs_box(label)

    # One column of the patches' cells and then the boxes', so that both have the same classes.
    count, extra = int((~unlabelled).sum()), {}
    if boxes and in_boxes is not None:
        extra = {"id": boxes.ids, KIND: blank_texts(len(in_boxes)), name: in_boxes}
    columns = {
        key: np.concatenate([by_name[key][~unlabelled], extra.get(key, blank_texts(0))])
        for key in by_name.keys() & {"id", KIND, name}
    }
    rows = np.arange(len(columns["id"]))
    cells = Cells(manifest.path, "CSV", list(columns), list(columns.values()), rows + 2)
    column, every = column_of(cells, name, "label", negative_label), np.ones(len(rows), bool)

    of_patches = of_boxes = None
    if not (unlabelled & kept).any():
        of_patches = column.of(np.flatnonzero(kept[~unlabelled]), every).tolist()
    if boxes and extra:
        wanted = np.array([n for id_ in by_name["id"][kept] for n in boxes.rows_of(id_)], np.int64)
        own = column.of(count + wanted, every)
        of_boxes = np.zeros(len(boxes.ids), own.dtype)
        of_boxes[wanted] = own
    return ItemLabels(of_patches, of_boxes, column.classes)
