"""The plan of a run before any header is read: its boxes, their ids, and their volumes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from roicrop.boxes.box_table import BoxTable
from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.options.image_options import MASK
from roicrop.options.settings import Options
from roicrop.outcomes import Outcome
from roicrop.planning.inputs import Inputs
from roicrop.planning.matching import Group, Matches, partner_error, verdict_on
from roicrop.regions.labels import LabelNames, grouping_of, read_label_names
from roicrop.runtime.faults import Note
from roicrop.runtime.schedule import Unreadable, each
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.regions.mask_labels import MaskLabels, MaskNumbering


@frozen(eq=False)
class Plan:
    """What a run is to cut: its rows, matched to the volumes among its inputs."""

    options: Options
    inputs: Inputs
    matches: Matches
    notes: tuple[Note, ...]  # the warnings about the whole run
    # Why planning has given up on some volumes. Their rows fail as if they were unreadable.
    volume_faults: dict[Source, VolumeError] = field(default_factory=dict)

    @property
    def table(self) -> BoxTable:
        return self.matches.table

    @property
    def warnings(self) -> list[str]:
        """The notes as they are printed."""
        return [note.message for note in self.notes]

    def with_notes(self, notes: Iterable[Note]) -> "Plan":
        plan = copy(self)  # unlike `replace`, this keeps what has been read of the masks
        vars(plan)["notes"] = (*self.notes, *notes)
        return plan

    @property
    def given(self) -> "Plan":
        """The plan of the boxes as they were given: without copies, tiles, slices or negatives."""
        return replace(self, matches=self.matches.given[0]) if self.matches.given else self

    def sources_of(self, group: Group) -> list[Source]:
        """Return the group's volume, and then its mask and other images."""
        self._require_no_fault(group)
        sources = [group.source]
        for image in self.options.images[1:]:
            try:
                sources.append(self.partner(group, image.name))
            except VolumeError as error:
                option = "--mask" if image.name == MASK else f"--with {image.name}"
                raise partner_error(option, error) from error
        return sources

    def partner(self, group: Group, name: str) -> Source:
        """Return the group's mask, or its `--with` image of that name."""
        if name == MASK and self.options.mask_is_self:
            return self.inputs.own_mask(group, self._box_files(group))
        return self.inputs.partner(group, name)

    def label_maps_in_memory(self, group: Group) -> list[Source]:
        """Return those that the group's boxes come from."""
        held = self.inputs.regions.reader.in_memory
        paths = self.inputs.region_paths(self._box_files(group)) if held else ()
        return [held[path] for path in paths]

    def _box_files(self, group: Group) -> list[str]:
        return list(dict.fromkeys(self.table.file[self.whole_group(group).rows].tolist()))

    def whole_group(self, group: Group) -> Group:
        """Return all the rows of a volume, of which a resume or a sample may have only some."""
        return self._groups.get(group.source, group)

    @cached_property
    def _groups(self) -> dict[Source, Group]:
        return {group.source: group for group in self.matches.groups}

    @cached_property
    def label_names(self) -> LabelNames | None:
        """The names that number the mask: those of `--label-names`, or else of `--from`."""
        taken = self.options.taken.mask_numbers
        return read_label_names(taken) if taken else self.inputs.regions.label_names

    @cached_property
    def mask_numbering(self) -> "MaskNumbering":
        from roicrop.regions.mask_labels import MaskNumbering

        options, names = self.options, self.label_names
        grouping = grouping_of(
            "--mask-labels", options.mask_labels, names, may_overlap=options.mask_channels
        )
        return MaskNumbering(self._all_masks, names, grouping)

    @cached_property
    def mask_labels(self) -> "list[MaskLabels]":
        """The labels that the masks of `--mask PATH` list. Equal lists count once."""
        return list(dict.fromkeys(map(self.mask_numbering.labels_of, self._all_masks())))

    def _all_masks(self) -> Iterator[Source]:
        for group in self.matches.groups if self.inputs.masks else []:
            with suppress(VolumeError):
                yield self.partner(group, MASK)

    def header_of(self, group: Group) -> Header:
        """Raises unless the group's boxes can be placed, which may take `--drawn-on` too."""
        header = self.inputs.volumes.open(group.source).header
        self.inputs.drawn_on_header(group)
        self._require_no_fault(group)
        return header

    def _require_no_fault(self, group: Group) -> None:
        if error := self.volume_faults.get(group.source):
            raise type(error)(error.message, error.hint)

    def headers_of(self, groups: list[Group]) -> dict[Group, Header]:
        """Return the headers of those of the volumes that can be opened."""
        found = each(groups, self.header_of, jobs=self.options.jobs)
        return dict(pair for pair in found if not isinstance(pair, Unreadable))

    def outcomes_of(self, unreadable: Unreadable[Group]) -> Iterator[Outcome]:
        status, fault = verdict_on(unreadable.error, skip_missing=self.options.skip_missing)
        return (
            Outcome(row, status, fault, unreadable=True) for row in unreadable.item.rows.tolist()
        )
