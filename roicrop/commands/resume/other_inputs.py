"""When the inputs' paths have changed: whether they have only moved, or are another run's."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.commands.resume.keys import PatchKeys
from roicrop.cutting.cut_volumes import cut_volumes
from roicrop.errors import OutputError
from roicrop.kernels.backend import CpuBackend
from roicrop.outcomes import Outcome
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.records.manifest import PLACEMENT
from roicrop.records.run_record import lie_as_before, moved_inputs
from roicrop.store.earlier import Finished
from roicrop.store.formats import output_format
from roicrop.store.manifest_rows import placement_cells

_VOLUMES_TRIED, _ROWS_TRIED = 20, 4


def refuse_other_inputs(
    out: Path,
    plan: Plan,
    records: tuple[dict[str, Any], dict[str, Any]],
    keys: PatchKeys,
    finished: list[Finished],
) -> None:
    """Raise unless the inputs, whose paths have changed, still give one of the folder's patches.

    `records` are the folder's and this run's. It goes by the whole run, so all shards agree.
    """
    by_name = {(patch.volume, patch.id): patch for patch in finished if patch.files}
    ids, earlier = plan.matches.ids, {}
    for group in plan.matches.groups:
        rows, name = group.rows.tolist(), group.source.name
        if own := {row: by_name[name, ids[row]] for row in rows if (name, ids[row]) in by_name}:
            earlier[group] = own
    if not by_name or any(_is_unchanged(keys, group, own) for group, own in earlier.items()):
        return
    # A project that has moved as a whole is the same project, even if all its scans have changed.
    same_project = lie_as_before(*records)
    format = output_format(plan.options.format)
    for outcome, before in _cut_some(plan, earlier):
        row, patch = before.row(), outcome.arrays_czyx["patch"]
        if (
            "affine_ras" in row
            and _lies_alike(outcome, row["affine_ras"])
            and (same_project or format.holds_patch(out, row["patch"], patch))
        ):
            return
    raise OutputError(
        f"{out} holds a run on other inputs: {'; '.join(moved_inputs(*records))}. These give other "
        f"patches than those that are there, such as {next(iter(by_name.values())).id}.",
        "Choose another folder, or pass --overwrite to replace that run.",
    )


def _is_unchanged(keys: PatchKeys, group: Group, earlier: dict[int, Finished]) -> bool:
    """Whether a row has the same box and the very same files, as after a folder was renamed."""
    today, origins = keys.keys(group), keys.origins(group)
    return any((one.key, one.origin) == (today[row], origins[row]) for row, one in earlier.items())


def _cut_some(
    plan: Plan, earlier: dict[Group, dict[int, Finished]]
) -> Iterator[tuple[Outcome, Finished]]:
    """Cut a few rows in memory, one volume at a time, since the first will most often do."""
    for group in _spread(list(earlier), _VOLUMES_TRIED):
        some = replace(group, rows=np.array(_spread(list(earlier[group]), _ROWS_TRIED)))
        with closing(cut_volumes(plan, [some], CpuBackend(), {}, list, ordered=True)) as batches:
            outcomes = [outcome for batch in batches for outcome in batch if outcome.placement]
        yield from ((outcome, earlier[group][outcome.index]) for outcome in outcomes)


def _spread(items: list[Any], count: int) -> list[Any]:
    return items[:: -(-len(items) // count) or 1]


def _lies_alike(outcome: Outcome, affine_ras: str) -> bool:
    today = dict(zip(PLACEMENT, placement_cells(outcome.placement), strict=True))["affine_ras"]
    before = np.array(affine_ras.split(), float)
    return np.allclose(np.array(today.split(), float), before, atol=1e-3)
