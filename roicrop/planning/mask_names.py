"""The names of a run's labels: their numbers, which must agree, and their sides."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count

import numpy as np

from roicrop.boxes.box_table import blank_texts
from roicrop.errors import OptionError, VolumeError
from roicrop.options.image_options import MASK
from roicrop.planning.checks import some_groups
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import plan_volume
from roicrop.records.manifest import FOLD
from roicrop.regions.labels import listed, names_in, require_names, shared_number
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.source import Source

# One mask's names, each with its number. A name may come several times.
_Pairs = tuple[tuple[str, int], ...]

_SIDES = {"left", "right", "l", "r", "lt", "rt"}
# Words end at punctuation and where the case changes. Digits stay on, so that L1 is no side.
_WORD = r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*"

UNDRAWN = "roicrop_undrawn"


def mask_names(plan: Plan) -> dict[str, int]:
    """Return what labels.json holds, in order of number. Only headers are read.

    Names may share a number. One that a mask gives to several regions is left out.
    """
    numbers = _numbers_by_name(_pairs(plan))
    single = [(min(found), name) for name, found in numbers.items() if len(found) == 1]
    if plan.options.mask_channels:  # each channel needs a name, to stand in their order
        unnamed = set(plan.mask_numbering.channels) - {number for number, _ in single}
        single += [(number, f"label_{number}") for number in unnamed]
    return {name: number for number, name in sorted(single)}


def require_mask_names(plan: Plan) -> None:
    """Refuse names that are mistyped or whose numbers disagree.

    It goes by all the run's masks, so every shard comes to the same verdict.
    """
    choice = plan.options.mask_labels
    # Where no volume has a mask, the rows say so.
    if names_in(choice) and plan.mask_labels:
        names = {one.name for labels in plan.mask_labels for one in labels.listed}
        names.update(plan.label_names.groups if plan.label_names else ())
        require_names("--mask-labels", choice, names - {""})
    if not plan.label_names:
        _require_one_meaning(_in_one_spelling(_named_masks(plan)))


def label_notes(plan: Plan) -> Iterator[Note]:
    """Warn of names that labels.json must lack, and of those whose sides `--flip` swaps."""
    numbers = _numbers_by_name(() if plan.label_names else chain(*_named_masks(plan)))
    if repeated := {name for name, found in numbers.items() if len(found) > 1}:
        yield Note(
            "these names stand for several regions in one mask, each with its own number, so "
            f"labels.json lacks them: {listed(repeated)}. Give each one number with --label-names",
            WarningKind.LABELS,
        )
    if plan.options.more.flip and (sided := _sided_names(plan)) and _flips_sides(plan):
        yield Note(
            f"--flip {plan.options.more.flip} mirrors left and right, and these names keep their "
            f"sides: {listed(sided)}. Leave that axis out, or give both sides one number with "
            "--label-names",
            WarningKind.LABELS,
        )


def _named_masks(plan: Plan) -> list[_Pairs]:
    """Return the names and numbers of each different mask of `--mask PATH`."""
    if not plan.inputs.masks:
        return []
    layer = plan.options.images[1].channel
    return [(one if layer is None else one.of_layer(layer)).names for one in plan.mask_labels]


def _in_one_spelling(masks: list[_Pairs]) -> list[_Pairs]:
    """Names that differ only in case are one name, unless some mask has both."""
    first: dict[str, str] = {}
    kept_apart = set()
    for pairs in masks:
        own: dict[str, str] = {}
        for name in (name.strip() for name, _ in pairs):
            first.setdefault(name.casefold(), name)
            if own.setdefault(name.casefold(), name) != name:
                kept_apart.add(name.casefold())

    def spelled(name: str) -> str:
        return name if name.casefold() in kept_apart else first[name.casefold()]

    return [tuple((spelled(name.strip()), number) for name, number in pairs) for pairs in masks]


def _require_one_meaning(masks: list[_Pairs]) -> None:
    if cause := _disagreement(masks):
        numbers = json.dumps(_agreed_numbers(masks), ensure_ascii=False)
        raise OptionError(
            f"The masks' numbers do not mean one thing throughout the run: {cause}.",
            "Save this in a file, give names that mean the same one number, and pass the file as "
            f"--label-names to every run on these data:\n{numbers}",
        )


def _disagreement(masks: list[_Pairs]) -> str:
    """A name that one mask gives to several regions, as to each lesion, goes by its lowest."""
    number_of: dict[str, int] = {}
    name_of: dict[int, str] = {}
    for pairs in masks:
        for name, numbers in _numbers_by_name(pairs).items():
            if (before := number_of.setdefault(name, min(numbers))) != min(numbers):
                return f"{name!r} is {before} in one mask and {min(numbers)} in another"
        for number, name in {number: name for name, number in pairs}.items():
            if (other := name_of.setdefault(number, name)) != name:
                return f"{number} is {other!r} in one mask and {name!r} in another"
    return ""


def _agreed_numbers(masks: list[_Pairs]) -> dict[str, int]:
    """Give each name a number of its own, which is one that it has where that is still free."""
    numbers = _numbers_by_name(pair for pairs in masks for pair in pairs)
    names: dict[int, str] = {}
    left = []
    for name in sorted(numbers, key=lambda name: len(numbers[name])):
        if own := numbers[name] - names.keys():
            names[min(own)] = name
        else:
            left.append(name)
    free = (number for number in count(1) if number not in names)
    names |= {next(free): name for name in left}
    return {name: number for number, name in sorted(names.items())}


def _sided_names(plan: Plan) -> set[str]:
    """Return those names, of the mask's labels and of the boxes, that say left or right."""
    names = {name for name, _ in _pairs(plan)}
    if "name" in (carried := plan.given.table.carried):
        names.update(carried["name"].tolist())
    return {n for n in names if not _SIDES.isdisjoint(map(str.lower, re.findall(_WORD, n)))}


def _flips_sides(plan: Plan) -> bool:
    """Whether, in a few of the volumes, a patch is flipped along its axis from right to left."""
    letters = plan.options.more.flip or ""
    for group in some_groups(plan):
        with suppress(VolumeError):
            patches = plan_volume(plan, group).patches
            steps_mm = patches.patch_to_world[:, :3, :3]
            across = np.abs(steps_mm[:, 0] / np.linalg.norm(steps_mm, axis=1)).argmax(axis=1)
            # A 2D box is never flipped out of its slice.
            if any("xyz"[axis] in letters for axis in set(across[~patches.flat | (across < 2)])):
                return True
    return False


def numbering_stamp(plan: Plan, sources: list[Source]) -> list[object]:
    """Return what a volume's mask depends on, beyond its files and the options in run.json.

    `sources` are the volume's. It is empty for a mask that a release without names could cut.
    """
    options, given = plan.options, plan.label_names
    if options.mask is None:
        return []
    if options.mask_is_self:
        return [given.pairs, *filter(None, [given.groups])] if given else []
    numbering = plan.mask_numbering
    if numbering.grouping.groups or options.mask_channels:
        labels = numbering.labels_of(sources[1])
        return [
            [(label.own, label.numbers) for label in labels.listed],
            labels.renumbered,
            numbering.grouping.groups,
            numbering.channels if options.mask_channels else (),
        ]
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


def _numbers_by_name(pairs: Iterable[tuple[str, int]]) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for name, number in pairs:
        numbers[name].add(number)
    return numbers


def _pairs(plan: Plan) -> Iterable[tuple[str, int]]:
    options, given = plan.options, plan.label_names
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
    grouping = plan.mask_numbering.grouping
    if given and given.pairs:
        alone = [(name, n) for name, n in given.pairs if grouping.takes_alone(n, name)]
    else:
        alone = [pair for pairs in _named_masks(plan) for pair in pairs]
    return [*alone, *((group.name, group.number) for group in grouping.groups)]


def require_distinct_numbers(plan: Plan) -> None:
    """Refuse a number with two meanings and, unless there are channels, a label with two."""
    from roicrop.regions.mask_labels import USE_CHANNELS

    numbering = plan.mask_numbering
    grouping = numbering.grouping
    by_number = {group.number: group for group in grouping.groups}
    typed = {n for group in grouping.groups for n in group.members if isinstance(n, int)}
    labels = [one for mask in plan.mask_labels for one in mask.listed]
    labels += [numbering.label_of(number) for number in sorted(typed | {*grouping.plain_numbers})]
    for label in labels:
        title = repr(label.name) if label.name else f"the label {label.own}"
        if label.number in by_number:
            raise shared_number("--mask-labels", by_number[label.number], title)
        if len(label.numbers) > 1 and not plan.options.mask_channels:
            places = [repr(group.name) for group in label.groups] + ["an entry of its own"]
            raise OptionError(
                f"In --mask-labels, {title} is in both {places[0]} and {places[1]}, and a voxel "
                "of a label map has one number.",
                USE_CHANNELS,
            )


def add_undrawn(plan: Plan) -> None:
    """Add the column that names the channels for which a row's mask lists no region."""
    channels = plan.mask_numbering.channels
    if not channels and plan.mask_labels:
        raise OptionError(
            "--mask-channels needs to know the channels, and the masks name no label.",
            "List them with --mask-labels, as in 1,2 or 'whole=1+2,core=2', or give --label-names.",
        )
    names = {number: name for name, number in reversed(mask_names(plan).items())}
    cells = blank_texts(len(plan.table))
    for group in plan.matches.groups:
        with suppress(VolumeError):  # its rows fail when it is opened
            labels = plan.mask_numbering.labels_of(plan.partner(group, MASK))
            drawn = {number for one in labels.listed for number in one.numbers}
            if labels.is_complete:
                cells[group.rows] = "; ".join(names[n] for n in channels if n not in drawn)
    table = plan.table
    table.add_column(UNDRAWN, cells)
    if FOLD in table.added_columns:  # it stays last, where `fold_of` looks for it in a journal
        table.carried[FOLD] = table.carried.pop(FOLD)
