"""Comparing a run's plan with what its output folder holds already, in three steps.

In a folder without finished patches they have little to do, and import nothing more.
"""

from pathlib import Path
from typing import Any

from roicrop.commands.resume.keys import PatchKeys
from roicrop.commands.resume.work import Resumable, Work
from roicrop.planning.for_store import manifest_rows, mask_names
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.records.lease import Lease
from roicrop.store.earlier import read_earlier
from roicrop.store.folder import refuse_renumbering


def check_resumable(out: Path, plan: Plan, record: dict[str, Any]) -> Resumable:
    """Raise if resuming would do harm. Nothing is changed."""
    rows = manifest_rows(plan)
    earlier = read_earlier(out, rows.columns)
    resumable = Resumable(out, plan, record, earlier, PatchKeys(plan, record, rows))
    refuse_renumbering(out, mask_names(plan))
    if earlier.finished:
        from roicrop.commands.resume.safeguards import refuse_harm

        refuse_harm(resumable)
    return resumable


def split_kept_and_pending(
    resumable: Resumable, groups: list[Group], *, first_shard: bool = True, read_files: bool = True
) -> Work:
    """Sort a shard's rows. Unless `read_files`, a file of the right size counts as whole.

    The first shard answers for the patches whose volumes are in no shard. Nothing is changed.
    """
    for group in groups:  # look at the inputs before any is cut, so that a later change shows
        resumable.patch_keys.files_digest(group)
    if not resumable.earlier.finished:
        return Work(resumable.earlier, patch_keys=resumable.patch_keys, pending=groups)
    from roicrop.commands.resume.sorting import sort_rows

    return sort_rows(resumable, groups, first_shard=first_shard, read_files=read_files)


def prepare_folder(out: Path, plan: Plan, work: Work, lease: Lease) -> list[str]:
    """Bring back the held files that serve again, and save edited ones. Return those saved."""
    if not work.earlier.finished:
        return []
    from roicrop.store.edits import differing_files, edited_among, save_copies
    from roicrop.store.held_files import bring_back, held_names

    if held := held_names(out):
        rows = work.kept | work.doubtful | work.waiting
        wanted = {name for finished in rows.values() for name in finished.files}
        bring_back(out, lease.checking(held & (wanted | work.edited.keys())))
    recorded_files = {file for finished in work.leaving for file in finished.recorded_files}
    differing = differing_files(out, recorded_files, plan.options.jobs, read_files=True)
    edited = sorted(edited_among(out, plan.options.format, differing))
    save_copies(out, edited, lease)
    return edited
