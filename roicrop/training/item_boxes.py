"""The boxes of a folder's patch_boxes.csv, for the items of its data set."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from roicrop.boxes.box_table import Texts, texts
from roicrop.errors import OutputError
from roicrop.records.disk import PATCH_BOXES
from roicrop.records.patch_boxes_file import FIRST_COLUMNS, own_column_names, read_patch_boxes


class ItemBoxes:
    """The file's rows, as arrays."""

    def __init__(self, out: Path) -> None:
        names, rows = read_patch_boxes(out)
        try:
            self._numbers = np.array([row[2 : len(FIRST_COLUMNS)] for row in rows], np.float32)
        except ValueError as error:
            raise OutputError(
                f"{out / PATCH_BOXES} has a box without its numbers: {error}.",
                "Run the crop command again; it writes that file anew.",
            ) from error
        self._numbers = self._numbers.reshape(len(rows), len(FIRST_COLUMNS) - 2)
        self.ids = texts([row[1] for row in rows])
        self._own = {
            names[n]: texts([row[n] for row in rows]) for n in range(len(FIRST_COLUMNS), len(names))
        }
        self._rows_of: dict[str, list[int]] = defaultdict(list)
        for n, row in enumerate(rows):
            self._rows_of[row[0]].append(n)
        self.labels: NDArray[Any] | None = None  # one for each row

    def cells(self, name: str, in_manifest: list[str]) -> Texts | None:
        """Return one of the manifest's columns, if the boxes have it."""
        carried = in_manifest[in_manifest.index("affine_ras") + 1 :]
        return self._own.get(own_column_names(carried).get(name, ""))

    def rows_of(self, patch_id: str) -> list[int]:
        return self._rows_of.get(patch_id, [])

    def of(self, patch_id: str) -> dict[str, Any]:
        rows = self.rows_of(patch_id)
        item = {
            "boxes": torch.from_numpy(self._numbers[rows, :6]),
            "box_ids": self.ids[rows].tolist(),
            "box_covered": torch.from_numpy(self._numbers[rows, 6]),
        }
        if self.labels is not None:
            item["box_labels"] = torch.from_numpy(self.labels[rows])
        return item
