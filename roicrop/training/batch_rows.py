"""A batch's "row": the manifest's columns, each a list of texts."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from roicrop.geometry.arrays import Ints
from roicrop.planning.frames import Frames
from roicrop.planning.outcomes import Placement
from roicrop.planning.patches import patches_of
from roicrop.planning.sampling import plan_sampling
from roicrop.store.manifest import PLACEMENT
from roicrop.store.manifest_rows import ManifestRows, placement_cells
from roicrop.training.boxes import Boxes

Columns = dict[str, list[str]]


class Rows(Mapping[str, list[str]]):
    """Columns of which some are worked out only if asked for, since that outlasts a GPU's cutting.

    `later` gives those that are None in `columns`.
    """

    def __init__(self, columns: Mapping[str, Any], later: Callable[[], Columns] = dict) -> None:
        self._columns, self._later = dict(columns), later

    def __getitem__(self, name: str) -> list[str]:
        if self._columns[name] is None:
            self._columns |= self._later()
        cells: list[str] = self._columns[name]
        return cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[Columns]]:
        return dict, (dict(self),)


class RowMaker:
    """Makes the rows of a sampler's batches. They name no files, and `message` is empty."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes, self._manifest = boxes, ManifestRows(boxes.plan)

    def of(self, boxes: Ints, frames: Frames, fills: list[float | None]) -> Rows:
        rows = self._boxes.rows[boxes]
        columns: dict[str, Any] = {name: [""] * len(rows) for name in self._manifest.columns}
        columns |= {name: own.tolist() for name, own in self._manifest.box_columns(rows).items()}
        columns["status"] = ["ok"] * len(rows)
        columns |= dict.fromkeys(PLACEMENT)
        return Rows(columns, partial(self._placement, boxes, frames, fills))

    def _placement(self, boxes: Ints, frames: Frames, fills: list[float | None]) -> Columns:
        patches, inside = patches_of(frames), np.empty(len(boxes))
        for own, main in self._boxes.by_volume(boxes):
            grid, interp = main.volume.header.grid, main.options.interp
            inside[own] = plan_sampling(patches.take(own), grid, interp, None).inside
        each = (patches.patch_to_world, patches.size, inside.tolist(), patches.covered.tolist())
        placements = map(Placement, *each, patches.box_in_patch, fills)
        cells = zip(*map(placement_cells, placements), strict=True)
        return dict(zip(PLACEMENT, map(list, cells), strict=True))
