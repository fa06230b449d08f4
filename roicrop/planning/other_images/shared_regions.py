"""A `--mask PATH` that is BOXES too, and so should show each box's own region."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from roicrop.boxes.box_table import Shape
from roicrop.options.inputs import InMemory
from roicrop.planning.images import Mask
from roicrop.planning.matching import Group
from roicrop.planning.other_images.own_regions import OwnVoxels, region_rows
from roicrop.planning.plan import Plan
from roicrop.regions.labels import is_chosen
from roicrop.regions.mask_labels import MaskLabel, MaskLabels
from roicrop.volumes.source import Source

# The numbers in the mask of which a region has one or more. None stands for all.
Numbers = tuple[int, ...] | None


@dataclass(eq=False, kw_only=True)
class SharedRegions(Mask):
    """Patches are cut from it as from any mask. It also knows the rows' regions."""

    by_row: Callable[[], dict[int, OwnVoxels]]  # finds their voxels, by their rows in the table
    numbers_by_row: Callable[[], dict[int, Numbers]]  # lacks those that the mask is to leave out
    channel_numbers: tuple[int, ...]  # under `--mask-channels`


def is_boxes_too(plan: Plan, group: Group, mask: Source) -> bool:
    """Whether the group's boxes are regions of this mask, and it is taken whole."""
    boxes, image = plan.options.boxes, plan.options.images[1]
    if image.channel is not None:
        return False
    if isinstance(boxes, InMemory):
        return isinstance(image.path, InMemory) and boxes.data is image.path.data
    paths = plan.inputs.region_paths(list(set(plan.table.file[group.rows].tolist())))
    return bool(paths) and set(map(Path.resolve, paths)) <= set(map(Path.resolve, mask.paths))


def numbers_by_row(plan: Plan, group: Group, mask: Source, *, is_4d: bool) -> dict[int, Numbers]:
    """A mask that `is_4d` is cut channel by channel as it is, and so has no numbers."""
    table, labels = plan.table, plan.mask_numbering.labels_of(mask)
    names = table.carried.get("name")
    regions = {
        row: (int(table.carried["label"][row]), "" if names is None else names[row])
        for row in region_rows(plan, group)
        if table.shape[row] != Shape.POINT  # a marker is in no mask
    }
    if is_4d or plan.options.reading.union:
        return {} if plan.options.mask_labels else dict.fromkeys(regions)
    numbers = {
        region: tuple(n for label in _labels_of(plan, labels, *region) for n in label.numbers)
        for region in set(regions.values())
    }
    return {row: numbers[region] for row, region in regions.items() if numbers[region]}


def _labels_of(plan: Plan, labels: MaskLabels, number: int, name: str) -> Iterator[MaskLabel]:
    """Yield the mask's labels that make up the region with this `label` and `name`."""
    group = next((g for g in plan.inputs.regions.groups if g[:2] == (number, name)), None)
    if group:
        listed = [x for x in labels.listed if is_chosen(group.members, x.number or x.own, x.name)]
        values = {member for member in group.members if isinstance(member, int)}
    else:
        listed = [x for x in labels.listed if x.name == name and (name or x.own == number)]
        values = set() if listed else {number}
    yield from listed
    if not labels.renumbered:
        yield from map(plan.mask_numbering.label_of, values - {x.own for x in labels.listed})
