"""A batch's "row": the manifest's columns, each a list of texts."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import ANYWHERE, KIND
from roicrop.geometry.arrays import Ints
from roicrop.outcomes import Placement
from roicrop.planning.for_store import manifest_rows
from roicrop.planning.frames import Frames
from roicrop.planning.patches import patches_of
from roicrop.planning.randomness.anywhere_rows import columns_of_boxes
from roicrop.planning.sampling import plan_sampling
from roicrop.records.manifest import PLACEMENT
from roicrop.store.manifest_rows import placement_cells
from roicrop.training.boxes import Boxes

Columns = dict[str, list[str]]


class DrawnPatches(NamedTuple):
    """The patches that were planned together. It holds no voxels."""

    boxes: Ints
    copy_numbers: Ints
    ids: list[str]
    frames: Frames
    fills: list[float | None]


# Some rows of each.
Parts = list[tuple[DrawnPatches, slice]]


class Rows(Mapping[str, list[str]]):
    """Columns that are worked out only if asked for, since that outlasts a GPU's cutting.

    `later` gives the named column, and any that come with it.
    """

    def __init__(self, names: list[str], known: Columns, later: Callable[[str], Columns]) -> None:
        self._names, self._known, self._later = names, known, later

    def __getitem__(self, name: str) -> list[str]:
        if name not in self._known and name in self._names:
            self._known = self._later(name) | self._known
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[type, tuple[Columns]]:
        return dict, (dict(self),)


class RowMaker:
    """Makes the rows of a sampler's batches. They name no files, and `message` is empty."""

    def __init__(self, boxes: Boxes) -> None:
        self._boxes, self._manifest = boxes, manifest_rows(boxes.plan)

    def drawn(
        self, boxes: Ints, copies: Ints, frames: Frames, fills: list[float | None]
    ) -> DrawnPatches:
        ids = self._boxes.plan.matches.ids[self._boxes.rows[boxes]].tolist()
        return DrawnPatches(boxes, copies, ids, frames, fills)

    def of(self, parts: Parts) -> Rows:
        ids = [id_ for drawn, rows in parts for id_ in drawn.ids[rows]]
        return Rows(self._manifest.columns, {"id": ids}, partial(self._columns, parts))

    def _columns(self, parts: Parts, name: str) -> Columns:
        boxes = np.concatenate([drawn.boxes[rows] for drawn, rows in parts])
        if name in PLACEMENT:
            frames = Frames.joined([drawn.frames.take(rows) for drawn, rows in parts])
            fills = [fill for drawn, rows in parts for fill in drawn.fills[rows]]
            return self._placement(boxes, frames, fills)
        columns = {one: [""] * len(boxes) for one in self._manifest.columns if one not in PLACEMENT}
        of_boxes = self._manifest.box_columns(self._boxes.rows[boxes])
        copies = np.concatenate([drawn.copy_numbers[rows] for drawn, rows in parts])
        if (anywhere := self._boxes.lie_anywhere(boxes, copies)).any():
            of_boxes[KIND][anywhere] = ANYWHERE
            for column in columns_of_boxes(self._boxes.plan):
                of_boxes[self._manifest.carried_names[column]][anywhere] = ""
        columns |= {one: cells.tolist() for one, cells in of_boxes.items()}
        return columns | {"status": ["ok"] * len(boxes)}

    def _placement(self, boxes: Ints, frames: Frames, fills: list[float | None]) -> Columns:
        patches, inside = patches_of(frames), np.empty(len(boxes))
        for own, main in self._boxes.by_volume(boxes):
            grid, interp = main.volume.header.grid, main.options.interp
            inside[own] = plan_sampling(patches.take(own), grid, interp, None).inside
        each = (patches.patch_to_world, patches.size, inside.tolist(), patches.covered.tolist())
        placements = map(Placement, *each, patches.box_in_patch, fills)
        cells = zip(*map(placement_cells, placements), strict=True)
        return dict(zip(PLACEMENT, map(list, cells), strict=True))
