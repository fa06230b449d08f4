"""Which rows an earlier attempt has already cut, from the same box and the same volume.

A row whose digests are as the journal has them is kept unread. Where they differ, as after a copy
or a `chmod`, the row is *doubtful*: it is cut in memory, and its files stay if they come out alike.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from roicrop.commands.resume.safeguards import left_by_absent_inputs
from roicrop.commands.resume.work import SHARED_TAR, Resumable, Work, with_rows, with_whole_tars
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import plan_volume
from roicrop.records.journal import REVISION
from roicrop.runtime.schedule import Unreadable, each
from roicrop.store import migrations
from roicrop.store.earlier import Finished
from roicrop.store.edits import differing_files, edited_among

# Why a row that was finished is cut again without being compared. The summary says "3 since ...".
_LOST = "a file was gone or damaged"
_UNVERIFIED = "it was cut under --no-verify"
_UNRECORDED = "the folder has lost its records in .roicrop"
_OLD = "an earlier release cut it"


def sort_rows(
    resumable: Resumable, groups: list[Group], *, first_shard: bool, read_files: bool
) -> Work:
    """Return the `Work` for a folder that holds finished patches."""
    out, plan, record, earlier, patch_keys = resumable
    of_absent_inputs = left_by_absent_inputs(plan, patch_keys, earlier.finished)

    keys: dict[int, str] = {}
    origins: dict[int, str] = {}
    always_compared: set[int] = set()
    for group in groups:
        keys |= patch_keys.keys(group)
        origins |= patch_keys.origins(group)
        if not patch_keys.would_show_changes(group):
            always_compared.update(group.rows.tolist())
    outdated = _outdated(plan, record, groups, earlier.finished)
    by_key = {finished.key: finished for finished in earlier.finished if finished not in outdated}
    # A patch without an origin goes by its key alone.
    unchanged = {
        row: finished
        for row, key in sorted(keys.items())
        if (finished := by_key.get(key)) and finished.origin in (None, origins[row])
        if row not in always_compared
    }
    for row in _planned_otherwise(plan, groups, unchanged):
        outdated[unchanged.pop(row)] = migrations.PLANNED_OTHERWISE

    namesakes = _namesakes(plan, keys, earlier.finished)
    usable = unchanged | {
        row: finished
        for row, finished in namesakes.items()
        if row not in unchanged and finished.key and finished not in outdated
    }
    recorded_files = {file for finished in usable.values() for file in finished.recorded_files}
    differing = differing_files(out, recorded_files, plan.options.jobs, read_files=read_files)
    edited = edited_among(out, plan.options.format, differing)
    lost = differing - edited
    faults = {
        row: why
        for row, finished in (namesakes | unchanged).items()
        if (why := _why_unusable(finished, lost, outdated, verify=plan.options.verify))
    }
    sound = with_whole_tars({row: f for row, f in usable.items() if row not in faults})
    doubtful = {row: finished for row, finished in sound.items() if row not in unchanged}
    in_doubt = {name for finished in doubtful.values() for name in finished.files}
    kept = {row: f for row, f in sound.items() if row in unchanged and in_doubt.isdisjoint(f.files)}
    waiting = {row: f for row, f in sound.items() if row in unchanged and row not in kept}
    # A row that has lost one file keeps an edit of another, if it is known to be unchanged.
    editable = {name for f in (unchanged | sound).values() for name in f.files} & edited

    staying = {*kept.values(), *of_absent_inputs}
    undecided = {*doubtful.values(), *waiting.values()}
    replaced = defaultdict(list)
    for finished in earlier.finished:
        if finished not in staying:
            replaced[finished.volume].append(finished)
    own = {group.source.name for group in groups}
    if first_shard:
        own |= replaced.keys() - {group.source.name for group in plan.matches.groups}
    return Work(
        earlier,
        keys,
        origins,
        kept,
        patch_keys=patch_keys,
        pending=with_rows(groups, keys.keys() - {*kept, *waiting}) if kept or waiting else groups,
        doubtful=doubtful,
        waiting=waiting,
        reasons={row: faults.get(row, SHARED_TAR) for row in namesakes.keys() - sound.keys()},
        outdated=Counter(why for finished, why in outdated.items() if finished.files),
        edited={name: sums for name, *sums in recorded_files if name in editable},
        of_absent_inputs=of_absent_inputs if first_shard else [],
        replaced=replaced,
        leaving=[f for name in own for f in replaced.get(name, []) if f not in undecided],
    )


def _namesakes(plan: Plan, rows: Iterable[int], finished: list[Finished]) -> dict[int, Finished]:
    """Return, for each row that has one, the earlier patch with its volume's name and its id."""
    by_name = {(one.volume, one.id): one for one in finished if one.files}
    names, ids = plan.matches.volume_names, plan.matches.ids
    return {row: one for row in rows if (one := by_name.get((names[row], ids[row])))}


def _why_unusable(
    finished: Finished, lost: set[str], outdated: Collection[Finished], *, verify: bool
) -> str:
    """Return why a patch cannot stay, whatever its inputs hold; or "" if it can."""
    if finished in outdated:
        return _OLD
    if not finished.key:
        return _UNRECORDED
    if not lost.isdisjoint(finished.files):
        return _LOST
    return _UNVERIFIED if finished.unverified and verify else ""


def _outdated(
    plan: Plan,
    record: dict[str, Any],
    groups: list[Group],
    finished: list[Finished],
) -> dict[Finished, str]:
    """Return the shard's patches that `migrations` has a reason to cut again."""
    old = [patch for patch in finished if patch.key and patch.revision < REVISION]
    if not old:
        return {}
    sources = {group.source.name: group.source for group in groups}
    wanted = {(g.source.name, id_) for g in groups for id_ in plan.matches.ids[g.rows].tolist()}
    folder = migrations.OldFolder(
        record,
        plan.options.patch.direction,
        migrations.nifti_headers(plan.inputs.volumes, sources.__getitem__),
    )
    own = (patch for patch in old if (patch.volume, patch.id) in wanted)
    return {
        patch: why for patch in own if (why := folder.why_outdated(patch.entry(), patch.columns))
    }


def _planned_otherwise(plan: Plan, groups: list[Group], unchanged: dict[int, Finished]) -> set[int]:
    """Return the rows of an earlier release that today's plan moves, warns of or refuses.

    The table in `migrations` cannot foresee every new check. This reads only headers.
    """
    old = {row for row, finished in unchanged.items() if finished.revision < REVISION}
    for result in each(with_rows(groups, old), partial(plan_volume, plan), jobs=plan.options.jobs):
        if not isinstance(result, Unreadable):
            _, planned = result
            for n, row in enumerate(planned.rows.tolist()):
                grid = planned.patches.patch_to_world[n], planned.patches.size[n]
                is_warned_of = any(applies[n] for applies in planned.warnings.values())
                entry, columns = unchanged[row].entry(), unchanged[row].columns
                if migrations.has_grid(entry, columns, *grid) and not is_warned_of:
                    old.discard(row)
    return old
