"""The names of a run's mask labels, with their numbers."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from roicrop.planning.plan import Plan
from roicrop.regions.label_choice import is_chosen, listed, names_in, require_names
from roicrop.volumes.source import Source


def mask_names(plan: Plan) -> dict[str, int]:
    """Return what labels.json holds, in order of number. Only headers are read.

    Names may share a number. One that has several numbers in the run is left out.
    """
    numbers = _numbers_by_name(plan)
    single = [(min(found), name) for name, found in numbers.items() if len(found) == 1]
    return {name: number for number, name in sorted(single)}


def naming_warnings(plan: Plan) -> list[str]:
    """Say where a number in the masks does not mean one thing throughout the run."""
    if plan.options.label_names:
        return []
    numbers, sharers = _numbers_by_name(plan), defaultdict(set)
    for name, number in mask_names(plan).items():
        sharers[number].add(name)
    causes = {
        "have several numbers in the masks, so labels.json lacks them": {
            name for name, found in numbers.items() if len(found) > 1
        },
        "share a number with another in the masks": {
            name for names in sharers.values() if len(names) > 1 for name in names
        },
    }
    return [
        f"these names {cause}: {listed(names)}. Give each one number with --label-names"
        for cause, names in causes.items()
        if names
    ]


def require_mask_names(plan: Plan) -> None:
    choice = plan.options.mask_labels
    # Where no volume has a mask, the rows say so.
    if names_in(choice) and plan.mask_labels:
        names = {one.name for labels in plan.mask_labels for one in labels.listed}
        require_names("--mask-labels", choice, names - {""})


def numbering_stamp(plan: Plan, sources: list[Source]) -> list[object]:
    """Return what a volume's mask depends on, beyond its files and the options in run.json.

    `sources` are the volume's. It is empty for a mask that a release without names could cut.
    """
    options, given = plan.options, plan.regions.label_names
    if options.mask is None:
        return []
    if options.mask_is_self:
        return [given.pairs] if given else []
    from roicrop.regions.mask_finder import MaskFolder, StructureSource

    is_painted = isinstance(sources[1], MaskFolder | StructureSource)
    if not (given or is_painted):
        return []
    labels = plan.mask_numbering.labels_of(sources[1])
    if not (is_painted or labels.renumbered or options.mask_labels):
        return []
    return [
        [(label.own, label.number) for label in labels.listed],
        labels.renumbered and not is_painted,
    ]


def _numbers_by_name(plan: Plan) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for name, number in _pairs(plan):
        numbers[name].add(number)
    return numbers


def _pairs(plan: Plan) -> Iterable[tuple[str, int]]:
    options, given = plan.options, plan.regions.label_names
    if options.mask is None:
        return ()
    if options.mask_is_self:
        # Every region is 1, which so has a name only if they all have the same.
        cells, matches = plan.table.carried, plan.matches
        if "name" not in cells or not matches.groups:
            return ()
        rows = np.concatenate([group.rows for group in matches.groups])
        names = set(cells["name"][rows[cells["label"][rows] != ""]].tolist())
        return [(name, 1) for name in names if name and len(names) == 1]
    if given:
        return (pair for pair in given.pairs if is_chosen(options.mask_labels, pair[1], pair[0]))
    return (pair for labels in plan.mask_labels for pair in labels.names)
