"""What a run has to do in its folder: the rows to keep, to compare and to cut."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from roicrop.commands.resume.keys import PatchKeys
from roicrop.frozen import frozen
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.store.earlier import Earlier, Finished, Reuse

# Why a row is cut again that has not changed itself. The summary says "3 since ...".
SHARED_TAR = "another sample of its tar has changed or gone"


class Resumable(NamedTuple):
    """A run that may go on in its folder, and what that holds. A new folder holds nothing."""

    out: Path
    plan: Plan
    record: dict[str, Any]  # the run.json that this run would write
    earlier: Earlier
    patch_keys: PatchKeys


@frozen
class Work(Reuse):
    """A shard's rows, sorted into those to keep and those to cut."""

    _: KW_ONLY
    patch_keys: PatchKeys
    # The volumes to cut, with their doubtful rows too.
    pending: list[Group]
    # Unchanged rows that share a tar with doubtful ones, and so stay only if those do.
    waiting: dict[int, Finished] = field(default_factory=dict)
    # How many patches of an earlier release are cut again, for each reason.
    outdated: Counter[str] = field(default_factory=Counter)
    # Patches that stay on disk although the manifest will not list them.
    of_absent_inputs: list[Finished] = field(default_factory=list)
    # The patches that this shard may replace, or leave for the merge to remove.
    leaving: list[Finished] = field(default_factory=list)

    def with_keys(self, group: Group) -> Group:
        """Return a pending volume, once its rows have their keys. Its voxels may then be read."""
        if int(group.rows[0]) not in self.keys:
            self.keys.update(self.patch_keys.keys(group))
            self.origins.update(self.patch_keys.origins(group))
        return group

    def after_comparing(self, plan: Plan, put_off: Mapping[int, str]) -> "Work":
        """Return what is left to do once the pending rows have been through the writer.

        `put_off` has the doubtful rows that it did not write: with "" if they are still right, and
        else with the reason why not.
        """
        right = self.waiting | {row: self.doubtful[row] for row, why in put_off.items() if not why}
        kept = with_whole_tars(dict(sorted(right.items())))
        reasons = dict.fromkeys(right.keys() - kept.keys(), SHARED_TAR)
        reasons |= {row: why for row, why in put_off.items() if why}
        going = [f for row, f in (self.doubtful | self.waiting).items() if row not in kept]
        gone = {name for finished in going for name in finished.files}
        return replace(
            self,
            kept=kept,
            pending=with_rows(plan.matches.groups, reasons),
            doubtful={},
            waiting={},
            reasons=reasons,
            edited={name: sums for name, sums in self.edited.items() if name not in gone},
            leaving=[f for f in going if not self.edited.keys().isdisjoint(f.files)],
        )


def with_whole_tars(rows: dict[int, Finished]) -> dict[int, Finished]:
    """Return the rows whose tar holds no rows but these, since a reader takes all of a tar."""
    users = Counter(file for finished in rows.values() for file in finished.recorded_files)
    return {
        row: finished
        for row, finished in rows.items()
        if all(users[file] == finished.sharing for file in finished.recorded_files)
    }


def with_rows(groups: list[Group], rows: Collection[int]) -> list[Group]:
    """Return the volumes that have any of these rows, with only those."""
    return [
        replace(group, rows=np.array(own))
        for group in (groups if rows else [])
        if (own := [row for row in group.rows.tolist() if row in rows])
    ]
