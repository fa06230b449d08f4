"""Checks on the names of a run's labels: their numbers, which must agree, and their sides."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count

import numpy as np

from roicrop.boxes.box_table import UNDRAWN, blank_texts
from roicrop.errors import OptionError, VolumeError
from roicrop.options.image_options import MASK
from roicrop.planning.checks import some_groups
from roicrop.planning.for_store import (
    NamePairs,
    mask_names,
    name_pairs,
    named_masks,
    numbers_by_name,
)
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import plan_volume
from roicrop.records.manifest import FOLD
from roicrop.regions.labels import listed, names_in, require_names, shared_number
from roicrop.runtime.faults import Note, WarningKind

_SIDES = {"left", "right", "l", "r", "lt", "rt"}
# Words end at punctuation and where the case changes. Digits stay on, so that L1 is no side.
_WORD = r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*"


def check_labels(plan: Plan) -> list[Note]:
    """Refuse labels that could mean two things, and return warnings.

    Under `--mask-channels`, the table gains the column UNDRAWN.
    """
    _require_names(plan)
    notes, has_channels = list(_label_notes(plan)), plan.options.mask_channels
    if plan.inputs.masks and (plan.mask_numbering.grouping.groups or has_channels):
        _require_distinct_numbers(plan)
        if has_channels:
            _add_undrawn(plan)
    return notes


def _require_names(plan: Plan) -> None:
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
        _require_one_meaning(_in_one_spelling(named_masks(plan)))


def _label_notes(plan: Plan) -> Iterator[Note]:
    """Warn of names that labels.json must lack, and of those whose sides `--flip` swaps."""
    numbers = numbers_by_name(() if plan.label_names else chain(*named_masks(plan)))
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


def _in_one_spelling(masks: list[NamePairs]) -> list[NamePairs]:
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


def _require_one_meaning(masks: list[NamePairs]) -> None:
    if cause := _disagreement(masks):
        numbers = json.dumps(_agreed_numbers(masks), ensure_ascii=False)
        raise OptionError(
            f"The masks' numbers do not mean one thing throughout the run: {cause}.",
            "Save this in a file, give names that mean the same one number, and pass the file as "
            f"--label-names to every run on these data:\n{numbers}",
        )


def _disagreement(masks: list[NamePairs]) -> str:
    """A name that one mask gives to several regions, as to each lesion, goes by its lowest."""
    number_of: dict[str, int] = {}
    name_of: dict[int, str] = {}
    for pairs in masks:
        for name, numbers in numbers_by_name(pairs).items():
            if (before := number_of.setdefault(name, min(numbers))) != min(numbers):
                return f"{name!r} is {before} in one mask and {min(numbers)} in another"
        for number, name in {number: name for name, number in pairs}.items():
            if (other := name_of.setdefault(number, name)) != name:
                return f"{number} is {other!r} in one mask and {name!r} in another"
    return ""


def _agreed_numbers(masks: list[NamePairs]) -> dict[str, int]:
    """Give each name a number of its own, which is one that it has where that is still free."""
    numbers = numbers_by_name(pair for pairs in masks for pair in pairs)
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
    names = {name for name, _ in name_pairs(plan)}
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


def _require_distinct_numbers(plan: Plan) -> None:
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


def _add_undrawn(plan: Plan) -> None:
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
    if FOLD in table.added_columns:  # it is the last of the added columns in every manifest
        table.carried[FOLD] = table.carried.pop(FOLD)
