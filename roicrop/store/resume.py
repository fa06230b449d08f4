"""Which rows an earlier attempt has already cut, from the same box and the same volume."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.cutting.loaded_image import reading
from roicrop.planning.mask_names import mask_names
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.runtime.chunks import chunks
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import thread_pool
from roicrop.store.earlier import Earlier, Finished, read_earlier
from roicrop.store.files import checksum_of
from roicrop.store.labels_file import refuse_renumbering
from roicrop.store.manifest_rows import ManifestRows
from roicrop.store.patch_keys import PatchKeys
from roicrop.store.safeguards import (
    left_by_absent_inputs,
    refuse_moved_ids,
    refuse_no_boxes,
    refuse_other_images,
)
from roicrop.volumes.volume import READER_REVISION


@dataclass(frozen=True)
class Work:
    """A shard's rows, sorted into those to keep and those to cut."""

    earlier: Earlier
    patch_keys: PatchKeys
    # By row. In a new folder, they are filled in only as each volume's turn comes.
    keys: dict[int, str]
    origins: dict[int, str]
    kept: dict[int, Finished]
    # Today's warnings for those kept rows that an earlier release cut.
    rechecked: dict[int, list[str]]
    pending: list[Group]
    # Patches that stay on disk although the manifest will not list them.
    of_absent_inputs: list[Finished]
    # By volume, the patches that the new ones replace. They stay if it turns out unreadable.
    replaced: dict[str, list[Finished]]

    def with_keys(self, group: Group) -> Group:
        """Return a pending volume, once its rows have their keys. Its voxels may then be read."""
        if int(group.rows[0]) not in self.keys:
            _add_keys(self.keys, self.origins, self.patch_keys, group)
        return group


def _add_keys(
    keys: dict[int, str], origins: dict[int, str], patch_keys: PatchKeys, group: Group
) -> None:
    keys.update(zip(group.rows.tolist(), patch_keys.keys(group), strict=True))
    origins.update(zip(group.rows.tolist(), patch_keys.origins(group), strict=True))


def sort_work(
    out: Path, plan: Plan, record: dict[str, Any], groups: list[Group], *, read_files: bool = True
) -> Work:
    """Raise if resuming would do harm. Unless `read_files`, a file of the right size is whole."""
    rows = ManifestRows(plan)
    earlier, patch_keys = read_earlier(out, rows.columns), PatchKeys(plan, record, rows)
    refuse_renumbering(out, mask_names(plan))
    refuse_no_boxes(out, plan, earlier.finished)
    refuse_other_images(out, plan, earlier.finished)
    refuse_moved_ids(out, plan, patch_keys, earlier.finished)
    of_absent_inputs = left_by_absent_inputs(plan, patch_keys, earlier.finished)

    keys: dict[int, str] = {}
    origins: dict[int, str] = {}
    for group in groups:
        # The files are looked at now in any case, as they were when their headers were read.
        patch_keys.files_digest(group)
        if earlier.finished:
            _add_keys(keys, origins, patch_keys, group)
    by_key = {finished.key: finished for finished in earlier.finished}
    found = {
        row: finished
        for row, key in sorted(keys.items())
        if (finished := by_key.get(key)) and finished.origin in (None, origins[row])
    }
    rechecked, misread = _recheck(plan, groups, found)
    discarded = {found.pop(row) for row in misread}

    # A tar is kept only if all its rows are: a reader would see the stale ones too.
    claims = Counter(c for row in (*found.values(), *of_absent_inputs) for c in _claims(row))
    whole = set(_whole(out, {c for row in found.values() for c in _claims(row)}, plan, read_files))
    kept = {
        row: finished
        for row, finished in found.items()
        if all(c in whole and claims[c] == finished.sharing for c in _claims(finished))
    }
    pending = (
        [
            replace(group, rows=np.array(left))
            for group in groups
            if (left := [row for row in group.rows.tolist() if row not in kept])
        ]
        if kept
        else groups
    )
    replaced, settled = defaultdict(list), discarded.union(kept.values())
    for finished in earlier.finished:
        if finished not in settled:
            replaced[finished.volume].append(finished)
    return Work(
        earlier, patch_keys, keys, origins, kept, rechecked, pending, of_absent_inputs, replaced
    )


def _recheck(
    plan: Plan, groups: list[Group], found: dict[int, Finished]
) -> tuple[dict[int, list[str]], list[int]]:
    """Read the headers behind the rows that an earlier release cut, since it may have erred.

    Return today's warnings for the rows that still hold, and the rows that do not.
    """
    old = {row for row, finished in found.items() if finished.revision < READER_REVISION}
    to_check = [
        replace(group, rows=np.array(rows))
        for group in (groups if old else [])
        if (rows := [row for row in group.rows.tolist() if row in old])
    ]
    notes: dict[int, list[str]] = {}
    misread: list[int] = []

    def planned_with_revision(group: Group) -> tuple[VolumePlan, int]:
        planned = plan_volume(plan, group)
        with reading(planned.images[0]):
            return planned, max(image.volume.header.full_revision() for image in planned.images)

    for result in each(to_check, planned_with_revision, jobs=plan.options.jobs):
        if isinstance(result, Unreadable):
            # The files are unchanged, so unless the system withholds them, they are refused now.
            if not isinstance(result.error.__cause__, OSError):
                misread += result.item.rows.tolist()
            continue
        _, (planned, revision) = result
        misread += planned.faults
        for n, row in enumerate(planned.rows.tolist()):
            if found[row].revision < revision:
                misread.append(row)
            else:
                notes[row] = [text for text, applies in planned.warnings.items() if applies[n]]
    return notes, misread


def _claims(finished: Finished) -> list[tuple[Any, ...]]:
    """Return the path, size and CRC of each of its files."""
    return [(name, *sums) for name, sums in finished.files.items()]


def _whole(out: Path, claims: set[Any], plan: Plan, read_files: bool) -> Iterator[Any]:
    def holds(claim: tuple[str, int, int]) -> bool:
        name, size, crc = claim
        if read_files:
            return checksum_of(out / name) == (size, crc)
        return (out / name).is_file() and (out / name).stat().st_size == size

    with thread_pool(plan.options.jobs) as pool:
        for some in chunks(sorted(claims)):
            yield from (claim for claim, ok in zip(some, pool.map(holds, some), strict=True) if ok)
