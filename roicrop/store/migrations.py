"""Folders that earlier releases cut: which of their patches may differ today, and why.

Each journal line names the revision that cut its row. To mend what some input gives, raise
REVISION in `records/journal.py` if the present one has been released, and add a line to CHANGES. A
line may take in too much, which only costs time, but never too little. The first release recorded
no revision, and counts as 0.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from roicrop.boxes.formats import SUFFIXES
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Floats, Ints
from roicrop.records.journal import (
    Entry,
    cell,
    grids_of,
    journal_paths,
    read_lines,
    revision_of,
    row_of,
)
from roicrop.records.manifest import FLOAT_COLUMNS, FOLD, KEY, PLACEMENT, Row, as_float
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.formats.volume_formats import volume_suffix
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header


class Change(NamedTuple):
    """Patches that were cut before `revision`, and that `applies` to, are cut again."""

    revision: int
    why: str
    applies: Callable[["OldPatch"], bool]


# A patch is counted under the first line that applies. Those that look at the scan come last.
CHANGES = (
    Change(
        2,
        "masks and other images are sampled and lined up differently",
        lambda patch: patch.run_has("mask", "with", "transform", "drawn_on"),
    ),
    Change(
        2,
        "negatives keep clear of more findings",
        lambda patch: patch.run_has("negatives") and not patch.row["box_file"],
    ),
    Change(
        2,
        "regions give other boxes",
        lambda patch: patch.run_has("foreground") or patch.may_be_region,
    ),
    Change(
        2,
        "the fill of a scan that states no modality is judged from several slices",
        lambda patch: bool(patch.row["fill"]) and not patch.run_has("fill"),
    ),
    Change(
        2,
        "a run has one direction",
        lambda patch: patch.in_other_direction,
    ),
    Change(
        2,
        "three numbers in --size give a 2D box that depth",
        lambda patch: patch.is_thinner_than_asked,
    ),
    Change(
        2,
        "much that was only warned of is now mended or refused",
        lambda patch: bool(patch.entry["notes"]),
    ),
    Change(
        2,
        "a tar repeats its rows, whose numbers are written as floats",
        lambda patch: patch.folder.record["options"]["format"] == "tar",
    ),
    Change(
        2,
        "scans other than NIfTI files are read differently",
        lambda patch: patch.nifti is None,
    ),
    Change(
        1,
        "a patch of a 4D NIfTI file keeps its time step",
        lambda patch: patch.nifti is not None and patch.nifti.channels > 1,
    ),
)
# Why a patch is cut again that no line applies to.
PLANNED_OTHERWISE = "today's checks move it, warn of it or refuse it"


class OldFolder(NamedTuple):
    """What the table may ask of a folder."""

    record: dict[str, Any]
    direction: str | None  # the run's, unless --orient says otherwise
    nifti_header: Callable[[str], Header | None]  # by a volume's name

    def why_outdated(self, entry: Entry, columns: list[str]) -> str:
        """Return why a finished row is to be cut again, or "" if the table has no reason."""
        patch = OldPatch(self, entry, row_of(entry, columns))
        since = (change for change in CHANGES if revision_of(entry) < change.revision)
        return next((change.why for change in since if change.applies(patch)), "")


class OldPatch(NamedTuple):
    """What the table may ask of a finished row."""

    folder: OldFolder
    entry: Entry
    row: Row

    def run_has(self, *names: str) -> bool:
        """Whether run.json lists any of these inputs or options."""
        record = self.folder.record
        return any(name in record["inputs"] or name in record["options"] for name in names)

    @property
    def may_be_region(self) -> bool:
        name = self.row["box_file"].lower().removesuffix(".gz")
        return bool(name) and not name.endswith(tuple(SUFFIXES))

    @property
    def in_other_direction(self) -> bool:
        return self.folder.direction not in (None, self.entry["orientation"])

    @property
    def is_thinner_than_asked(self) -> bool:
        asked = self.folder.record["options"]["size"]
        if not isinstance(asked, list):
            return False
        _, (size,) = grids_of([self.entry], list(self.row))
        return bool(size.prod() < np.prod(asked))

    @property
    def nifti(self) -> Header | None:
        """Its volume's header, if that is a NIfTI file which can be opened."""
        return self.folder.nifti_header(self.row["volume"])


def nifti_headers(
    catalog: Catalog, source_named: Callable[[str], Source]
) -> Callable[[str], Header | None]:
    """Return an `OldFolder.nifti_header`. It opens no other kind of scan."""

    @cache
    def header(name: str) -> Header | None:
        with suppress(VolumeError):
            source = source_named(name)
            suffixes = {volume_suffix(path.name).removesuffix(".gz") for path in source.paths}
            if source.name == name and suffixes and suffixes <= {".nii", ".hdr"}:
                return catalog.open(source).header
        return None

    return header


def has_grid(entry: Entry, columns: list[str], patch_to_world: Floats, size: Ints) -> bool:
    """Whether a finished row's patch has this place and size."""
    (old_to_world,), (old_size,) = grids_of([entry], columns)
    return np.allclose(patch_to_world, old_to_world, rtol=0, atol=1e-6) and all(size == old_size)


def upgraded(row: Row) -> Row:
    """Return an earlier release's row as it is written today.

    Those wrote 1.0 as 1, and the first had no `roicrop_key`.
    """
    return {KEY: ""} | row | {name: as_float(row[name]) for name in FLOAT_COLUMNS & row.keys()}


def columns_of_held(entry: Entry, of_journal: list[str]) -> list[str]:
    """Name the cells of a `held` line that does not name them, as none of a release does.

    Its carried columns may not be those of its journal. Ours stand before and after them.
    """
    if len(entry["cells"]) == len(of_journal):
        return of_journal
    before = of_journal[: of_journal.index(PLACEMENT[-1]) + 1]
    after = [FOLD, KEY] if FOLD in of_journal else []
    unknown = range(len(before), len(entry["cells"]) - len(after))
    return [*before, *(f"roicrop_unknown_{n}" for n in unknown), *after]


def direction_in_journals(folder: Path) -> str | None:
    """Releases recorded no direction, but each row's. A run goes by its first volume's."""
    first = None
    for journal in journal_paths(folder):
        for _, item in read_lines(journal):
            if "start" in item:
                columns = item["start"]["columns"]
            elif item.get("orientation"):
                own = cell(cast("Entry", item), "volume", columns), item["orientation"]
                first = min(first or own, own)
    return first[1] if first else None
