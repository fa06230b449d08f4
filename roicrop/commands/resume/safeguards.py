"""What a resume must not do to finished patches: lose them by accident, or swap their ids."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from roicrop.commands.resume.keys import PatchKeys
from roicrop.commands.resume.work import Resumable
from roicrop.errors import BoxFileError, OutputError, VolumeError
from roicrop.names import counted, safe_name
from roicrop.options.inputs import InMemory
from roicrop.planning.plan import Plan
from roicrop.records.manifest import FOLD
from roicrop.records.run_record import RECORD, moved_inputs, read_record
from roicrop.store.earlier import Finished
from roicrop.volumes.formats.volume_formats import is_volume_file

# What is added to an id that an earlier row has too.
_REPEAT = re.compile(r"_\d+$")


def refuse_harm(resumable: Resumable) -> None:
    """Raise if resuming would do harm to the folder's finished patches, of which it has some."""
    out, plan, record, earlier, keys = resumable
    finished = earlier.finished
    _refuse_no_boxes(out, plan, finished)
    _refuse_other_images(out, plan, finished)
    if (out / RECORD).exists() and moved_inputs(before := read_record(out), record):
        from roicrop.commands.resume.other_inputs import refuse_other_inputs

        refuse_other_inputs(out, plan, (before, record), keys, finished)
    _refuse_moved_ids(out, plan, keys, finished)
    _refuse_moved_folds(out, plan, keys, finished)


def _refuse_no_boxes(out: Path, plan: Plan, finished: list[Finished]) -> None:
    """An empty box file is far likelier a failed export than a wish to remove every patch."""
    if plan.options.boxes is not None and not any(patch.box_file for patch in finished):
        return  # the folder holds only negatives
    if not plan.given.table.is_box.any():
        boxes = plan.options.boxes
        raise BoxFileError(
            f"{boxes or '--foreground'} gives no box, so this run would remove the "
            f"{counted(len(finished), 'patch')} in {out}.",
            f"Restore the {'box file' if boxes else 'scans'}, or pass --overwrite to remove them.",
        )


def _refuse_other_images(out: Path, plan: Plan, finished: list[Finished]) -> None:
    """Images in memory have no path, so only their names show that they are another run's."""
    if not isinstance(plan.options.images[0].path, InMemory):
        return
    if not any(_is_present(plan, name) for name in {patch.volume for patch in finished}):
        raise OutputError(
            f"{out} holds the patches of other images, such as {finished[0].volume!r}.",
            "Give all the images in one dict, choose another folder, or pass --overwrite.",
        )


def _refuse_moved_ids(out: Path, plan: Plan, keys: PatchKeys, finished: list[Finished]) -> None:
    """Boxes that share an id are told apart by their order, which adding or removing one alters."""
    ids, own_ids = plan.matches.ids, plan.table.id
    if not (own_ids != "").any():
        return
    by_id, numbered = defaultdict(list), defaultdict(list)
    for earlier in finished:
        by_id[earlier.id.casefold()].append(earlier)
        if _REPEAT.search(earlier.id):
            numbered[_REPEAT.sub("", earlier.id).casefold()].append(earlier)
    names = [safe_name(own).casefold() if own else "" for own in own_ids.tolist()]
    # The copies, tiles or slices of one box all have its id, and do not count as sharing it.
    _, firsts = np.unique(plan.matches.as_given()[1], return_index=True)
    sharers = Counter(filter(None, (names[row] for row in firsts.tolist())))

    shared = [
        (group, row)
        for group in plan.matches.groups
        for row in group.rows.tolist()
        if sharers[names[row]] > 1 or names[row] in numbered
    ]
    unmoved = {
        row: holder
        for group, row in shared
        for holder in by_id.get(ids[row].casefold(), [])
        if keys.is_same_box(holder, group, row)
    }
    in_use, settled = {ids[row].casefold() for _, row in shared}, set(unmoved.values())
    loose = defaultdict(list)  # by volume and shared id, the patches that may have moved
    for name in {names[row] for _, row in shared}:
        for earlier in (*by_id.get(name, []), *numbered.get(name, [])):
            if earlier not in settled:
                loose[earlier.volume, name].append(earlier)

    for group, row in shared:
        if row in unmoved:
            continue
        volume, name, holders = group.source.name, names[row], by_id.get(ids[row].casefold(), [])
        # It takes an id from another volume's box, or it gives up the one that it had.
        takes = holders and sharers[name] > 1 and all(h.volume != volume for h in holders)
        if takes or any(
            (holders or earlier.id.casefold() in in_use) and keys.is_same_box(earlier, group, row)
            for earlier in loose[volume, name]
        ):
            raise OutputError(
                f"{plan.table.file[row]}, row {plan.table.row[row]}: boxes share the id "
                f"{own_ids[row]!r}, and this run would number them otherwise than in {out}, so "
                "that a finished patch's id would mean another box.",
                "Make the ids unique, keeping those in the manifest, or pass --overwrite.",
            )


def _refuse_moved_folds(out: Path, plan: Plan, keys: PatchKeys, finished: list[Finished]) -> None:
    """A model that was trained on the folds as they are would be validated on its training data."""
    if not plan.options.more.folds:
        return
    # A volume is known by its name, or by its files if a namesake has renamed it.
    before: dict[str, dict[str, str]] = defaultdict(dict)
    for patch in finished:
        if fold := patch.row().get(FOLD):
            before[patch.volume][patch.id] = fold
            before[keys.files_digest_in(patch.origin or "")][patch.id] = fold
    table, ids = plan.table, plan.matches.ids
    for group in plan.matches.groups:
        old = before.get(group.source.name) or before.get(keys.files_digest(group), {})
        now = dict(zip(ids[group.rows].tolist(), table.carried[FOLD][group.rows], strict=True))
        # Where a volume's rows are in several groups, only their own ids tell which is which.
        named = ids[group.rows[table.id[group.rows] != ""]].tolist()
        pairs = {(old[id_], now[id_]) for id_ in named if id_ in old}
        if len(set(old.values())) == len(set(now.values())) == 1:
            pairs |= set(zip(old.values(), now.values(), strict=False))
        for was, will_be in (pair for pair in pairs if pair[0] != pair[1]):
            raise OutputError(
                f"This run would move {group.source.name} from fold {was} of {out} to fold "
                f"{will_be}, so a model that was trained on it would now be validated on it.",
                "Restore its group, choose another folder, or pass --overwrite and train again.",
            )


def left_by_absent_inputs(plan: Plan, keys: PatchKeys, finished: list[Finished]) -> list[Finished]:
    """Return the patches that no row asks for only because an input is away or unreadable."""
    in_use = {group.source.name for group in plan.matches.groups}
    # A scan that has lost its boxes may still give negatives.
    has_boxes = {group.source.name for group in plan.given.matches.groups}
    unused = [one for one in finished if one.volume not in (has_boxes if one.box_file else in_use)]
    absent = {name for name in {patch.volume for patch in unused} if not _is_present(plan, name)}
    # A volume's name can change when a namesake comes back. Its files are then still here.
    here = set(map(keys.files_digest, plan.matches.groups)) if absent else set()
    away = [
        patch
        for patch in unused
        if patch.origin is None or keys.files_digest_in(patch.origin) not in here
    ]
    if plan.options.boxes is None:
        left = unused if away else []
    else:
        left = _boxes_left(plan, [patch for patch in unused if patch.box_file], absent)
        # A negative has no row in a box file. It stays unless its scan's boxes were taken away.
        boxed = {patch.volume for patch in unused if patch.box_file}
        of_volumes = (absent - boxed) | {patch.volume for patch in left}
        left += [patch for patch in away if not patch.box_file and patch.volume in of_volumes]

    # Where negatives cannot be drawn, as from an unreadable scan, one failed row stands for all.
    table, failed = plan.table, plan.table.fault != ""
    undrawn = set(plan.matches.volume_names[failed & table.is_boxless].tolist())
    left += [patch for patch in finished if not patch.box_file and patch.volume in undrawn]
    return list(dict.fromkeys(left))


def _boxes_left(plan: Plan, unused: list[Finished], absent: set[str]) -> list[Finished]:
    """Of unused patches from box files, return those whose label map or `absent` scan is away."""
    gone = {name for name in {patch.box_file for patch in unused} if not Path(name).exists()}
    in_memory = isinstance(plan.options.boxes, InMemory)
    if in_memory:  # then only a label map can go, by being left out of its dict
        gone -= {str(plan.options.boxes), *map(str, plan.inputs.regions.reader.in_memory)}
    maps = {name for name in gone if in_memory or plan.options.mask or is_volume_file(name)}
    # If every row has its volume, the user has removed the rows of the absent scans on purpose.
    is_missed = plan.matches.without_volume.any()
    return [
        patch
        for patch in unused
        if patch.box_file in maps
        or (patch.volume in absent and (is_missed or patch.box_file in gone))
    ]


def _is_present(plan: Plan, name: str) -> bool:
    with suppress(VolumeError):
        return plan.inputs.volumes.resolve(name).name == name
    return False
