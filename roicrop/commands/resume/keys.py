"""Digests of what a run and its patches are made from, which show a later run what changed.

Journals hold them, so their form is part of the output format. If it changes, the next resume of
every folder cuts all its patches in memory to compare them.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roicrop import files
from roicrop.errors import VolumeError
from roicrop.files.urls import is_url, spelled
from roicrop.files.walk import input_files
from roicrop.geometry.arrays import Ints
from roicrop.options.image_options import Stats, StatsOf
from roicrop.planning.for_store import numbering_stamp
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.records.journal import REVISION
from roicrop.records.manifest import AFTER_IMAGES, KEY, Row
from roicrop.store.earlier import Finished
from roicrop.store.formats import output_format
from roicrop.store.manifest_rows import ManifestRows
from roicrop.volumes.source import Source


def _digest(*parts: object) -> str:
    return _digest_of_json(json.dumps(parts, sort_keys=True))


def _digest_of_json(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def _box_numbers(plan: Plan, rows: Ints | slice) -> np.ndarray[Any, np.dtype[np.float64]]:
    table = plan.table
    columns = [table.shape, table.space, table.flat, table.order_unstated, table.center, table.size]
    parts = [column[rows] for column in columns] + [np.nan_to_num(table.slice[rows], nan=-0.5)]
    axes = np.zeros((len(parts[0]), 9)) if table.axes is None else table.axes[rows].reshape(-1, 9)
    anchors = [] if table.made.anchor_mm is None else [table.made.anchor_mm[rows].round(9)]
    numbers = np.column_stack([*parts, axes, *anchors]).astype(np.float64)
    return np.where(np.isnan(numbers), 0, numbers)


def _place_without_inode(path: Path) -> str:
    """Members of an archive share its inode, and URLs have none, so their names tell them apart."""
    if is_url(path):
        return spelled(path)
    archives = files.archives_in(path)
    return path.relative_to(archives[0]).as_posix() if archives else ""


def _is_dated(url: Path) -> bool:
    with suppress(OSError, VolumeError):
        return bool(files.status(next(input_files(url), url)).modified)
    return False


def plan_digest(plan: Plan, record: dict[str, Any], columns: list[str]) -> str:
    """Shards whose digests differ saw other boxes or are of two releases, and are not merged."""
    digest = hashlib.blake2b(_digest(REVISION, record["options"], columns).encode(), digest_size=12)
    table, matches = plan.table, plan.matches
    texts = [matches.ids, matches.volume_names, *table.carried.values()]
    for start in range(0, len(table), 1 << 14):
        some = slice(start, start + (1 << 14))
        digest.update(_box_numbers(plan, some).tobytes() + table.row[some].tobytes())
        digest.update(_digest(*(column[some].tolist() for column in texts)).encode())
    return digest.hexdigest()


def _json_list(items: Iterable[str]) -> str:
    """Join items that are JSON already. A DICOM folder's long stamp serves all its series."""
    return f"[{', '.join(items)}]"


class _OfVolume(NamedTuple):
    """What the digests of all a volume's rows share."""

    stamps: str  # a digest of the options, and of its files' names, sizes and times
    files: str  # a digest of its files' inodes and change times
    urls: list[Path]


class PatchKeys:
    """A key and an origin for each row. A patch is kept unread if both are as before.

    The key covers the options, the box, and its files' sizes and times. It survives `cp -p` and
    `chmod`, so the safeguards know a box by it. The origin covers the files' inodes and change
    times, how the row names them, and the grid that it states. No volume is opened for either.
    """

    def __init__(self, plan: Plan, record: dict[str, Any], rows: ManifestRows) -> None:
        self._plan, self._options, self._rows = plan, record["options"], rows
        # The cell of `roicrop_key`, which is how the row names its volume, counts in the origin.
        self._columns = [column for column in rows.columns if column != KEY]
        self._holds_rows = output_format(plan.options.format).holds_rows
        # Whether a patch is scaled by the statistics of all the regions chosen in its volume.
        self._shares_regions = plan.options.mask_is_self and any(
            (image.stats, image.stats_of) == (Stats.VOLUME, StatsOf.MASK)
            for image in plan.options.images
        )
        self._digests: dict[Group, _OfVolume] = {}

    def keys(self, group: Group) -> dict[int, str]:
        ids, boxes = self._plan.matches.ids, _box_numbers(self._plan, group.rows)
        return {
            row: self._key(group, ids[row], box, partial(self._rows.of_box, row))
            for row, box in zip(group.rows.tolist(), boxes.tolist(), strict=True)
        }

    def is_same_box(self, finished: Finished, group: Group, row: int) -> bool:
        """Whether a finished patch was cut from this row's box, under whatever id."""
        (box,) = _box_numbers(self._plan, np.array([row])).tolist()
        return finished.key == self._key(group, finished.id, box, finished.row)

    def _key(self, group: Group, id_: str, box: list[float], read_row: Callable[[], Row]) -> str:
        repeated = self._holds_rows and self._repeated_in_files(read_row())
        return _digest(self._digests_of(group).stamps, id_, box, repeated)

    def _repeated_in_files(self, row: Row) -> list[object]:
        """A tar repeats each sample's row, so it is out of date when one of these cells changes."""
        carried = [row.get(name) for name in self._rows.carried_names.values()]
        return [self._columns, [row[name] for name in AFTER_IMAGES], carried]

    def origins(self, group: Group) -> dict[int, str]:
        table, of_files = self._plan.table, self.files_digest(group)
        # The volume's cell is written into a tar, and for a 2D box it can name the slice.
        cells = np.where(table.flat[group.rows] | self._holds_rows, table.key[group.rows], "")
        patch = self._plan.options.patch
        if patch.states_depth and patch.size and patch.size[2] > 1:
            # run.json gives 64 and 64,64,64 alike, and they differ only for a 2D box.
            cells = np.where(table.flat[group.rows], cells + " with a depth", cells)
        by_cell = {cell: f"{of_files} {_digest(cell)}" if cell else of_files for cell in set(cells)}
        origins = [by_cell[cell] for cell in cells.tolist()]
        if table.stated_grid is not None:  # a row fails where that is not its volume's grid
            grids = table.stated_grid[group.rows].tolist()
            by_grid = {grid: f" {_digest(astuple(grid))}" if grid else "" for grid in set(grids)}
            origins = [origin + by_grid[grid] for origin, grid in zip(origins, grids, strict=True)]
        return dict(zip(group.rows.tolist(), origins, strict=True))

    def files_digest(self, group: Group) -> str:
        """Return what tells a volume's files from others of the same name, size and time."""
        return self._digests_of(group).files

    def would_show_changes(self, group: Group) -> bool:
        """Whether the digests would show a change. Not if a server gives no version or time."""
        return all(map(_is_dated, self._digests_of(group).urls))

    @staticmethod
    def files_digest_in(origin: str) -> str:
        """Return the `files_digest` that an origin starts with."""
        return origin.partition(" ")[0]

    def _regions_of(self, group: Group) -> str:
        table, rows = self._plan.table, self._plan.whole_group(group).rows
        places = zip(table.file[rows].tolist(), table.row[rows].tolist(), strict=True)
        return json.dumps(sorted({(Path(file).name, row) for file, row in places if row}))

    def _digests_of(self, group: Group) -> _OfVolume:
        if group not in self._digests:
            sources = self._sources_of(group)
            stamps = [source.stamp_json() for source in sources]
            if sources and (numbering := numbering_stamp(self._plan, sources)):
                stamps.append(json.dumps(numbering, sort_keys=True))
            if sources and self._shares_regions:
                stamps.append(self._regions_of(group))
            options, name = json.dumps(self._options, sort_keys=True), json.dumps(group.source.name)
            paths = [path for source in sources for path in source.paths]
            identities = [source.identity_json() for source in sources]
            identities += map(json.dumps, filter(None, map(_place_without_inode, paths)))
            self._digests[group] = _OfVolume(
                stamps=_digest_of_json(_json_list([options, name, _json_list(stamps)])),
                files=_digest_of_json(_json_list([_json_list(identities)])),
                urls=list(filter(is_url, paths)),
            )
        return self._digests[group]

    def _sources_of(self, group: Group) -> list[Source]:
        """Return all that a volume's patches are read from; or nothing, if any of it is missing."""
        plan, inputs = self._plan, self._plan.inputs
        try:
            sources = plan.sources_of(group)
            sources += [inputs.transform_file(group, name) for name in inputs.transforms]
            if drawn_on := inputs.drawn_on.get(group.source):
                sources.append(drawn_on.source)
        except VolumeError:
            return []
        return sources + plan.label_maps_in_memory(group) if plan.options.mask_is_self else sources
