"""The plan of a run before any header is read: its inputs, and its rows with their volumes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from roicrop.boxes.box_table import BoxTable
from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.options.image_options import MAIN, MASK
from roicrop.options.settings import Options
from roicrop.outcomes import Outcome
from roicrop.planning import features
from roicrop.planning.matching import Group, Matches, partner_error, verdict_on
from roicrop.regions.box_regions import BoxRegions
from roicrop.runtime.faults import Note
from roicrop.runtime.schedule import Unreadable, each
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.planning.against.other_boxes import Against
    from roicrop.planning.given_boxes.drawn_on import DrawnOnVolume
    from roicrop.planning.joining.join import Join
    from roicrop.regions.labels import LabelNames
    from roicrop.regions.mask_finder import MaskFinder
    from roicrop.regions.mask_labels import MaskLabels, MaskNumbering
    from roicrop.volumes.transforms.finder import TransformFinder


@frozen(eq=False)
class Inputs:
    """What a run reads from. It stays the same whichever rows a plan makes or leaves out."""

    catalogs: dict[str, Catalog]  # by image name
    regions: BoxRegions
    masks: "MaskFinder | None" = None  # for `--mask PATH`
    drawn_on: "dict[Source, DrawnOnVolume]" = field(default_factory=dict)  # by the volume to cut
    against: "Against | None" = None
    transforms: "dict[str, TransformFinder]" = field(default_factory=dict)  # by image name
    join: "Join | None" = None

    @property
    def volumes(self) -> Catalog:
        """Those that the boxes lie in, as against masks and `--with` images."""
        return self.catalogs[MAIN]

    @property
    def cache_warnings(self) -> list[str]:
        """What went wrong with `--cache` so far. More can arise until the last volume is read."""
        cache = self.volumes.cache
        return cache.warnings if cache else []

    def partner(self, group: Group, name: str) -> Source:
        """Return the group's `--mask PATH`, or its `--with` image of that name."""
        with self.volumes.searching:
            if name == MASK and self.masks:
                return self.masks.find(group.source, group.reference)
            return self.catalogs[name].partner(group.source, group.reference, self.volumes)

    def own_mask(self, group: Group, box_files: list[str]) -> Source:
        """Return what `--mask self` is made from: the group's box files, or else its volume."""
        paths = self.region_paths(box_files)
        if not paths or self.regions.reader.in_memory:
            return group.source
        return FileSource(group.source.name, paths[0], paths=paths)

    def region_paths(self, box_files: list[str]) -> tuple[Path, ...]:
        return tuple(file.path for name in box_files for file in self.regions.files.get(name, []))

    def transform_file(self, group: Group, name: str) -> Source:
        try:
            with self.volumes.searching:
                is_only = not self.volumes.has_several_places
            return self.transforms[name].find(group.source, group.reference, is_only=is_only)
        except VolumeError as error:
            raise partner_error(f"--transform {name}", error) from error

    def drawn_on_header(self, group: Group) -> Header | None:
        other = self.drawn_on.get(group.source)
        return other.header if other else None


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
    def label_names(self) -> "LabelNames | None":
        """The names that number the mask: those of `--label-names`, or else of `--from`."""
        taken = self.options.taken.mask_numbers
        return features.read_label_names(taken) if taken else self.inputs.regions.label_names

    @cached_property
    def mask_numbering(self) -> "MaskNumbering":
        from roicrop.regions.labels import grouping_of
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
