"""The numbers that a mask's regions have in its patches, known from headers alone."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from roicrop.errors import VolumeError
from roicrop.files import is_file
from roicrop.regions.box_regions import mask_name
from roicrop.regions.labels import Grouping, LabelGroup, LabelNames
from roicrop.regions.mask_finder import MaskFolder, StructureSource
from roicrop.regions.sources.slicer_segments import segments_of
from roicrop.volumes.formats.nifti import open_nifti
from roicrop.volumes.formats.volume_formats import volume_suffix
from roicrop.volumes.source import Source

if TYPE_CHECKING:
    from roicrop.volumes.formats.nrrd_segments import Segment

USE_CHANNELS = "Add --mask-channels, in which groups may overlap, or put each label in one group."


class MaskLabel(NamedTuple):
    """A region that a mask lists. `name` may be empty."""

    name: str
    own: int  # its number in its source; in a folder of masks, its file's place from 0
    number: int  # in the patches; 0 if it is left out, or only in groups
    is_unknown: bool = False  # `--label-names` lacks it, and only that leaves it out
    segment: "Segment | None" = None  # where its source is a .seg.nrrd
    groups: tuple[LabelGroup, ...] = ()

    @property
    def numbers(self) -> tuple[int, ...]:
        """All that it has in the patches. Several take `--mask-channels`."""
        return (*filter(None, [self.number]), *(group.number for group in self.groups))


class MaskLabels(NamedTuple):
    """A mask's regions. With `renumbered`, any label that is not among them becomes 0."""

    listed: tuple[MaskLabel, ...]
    renumbered: bool = False
    # False for a label map that does not list its labels, and so may hold any.
    is_complete: bool = True

    @property
    def names(self) -> tuple[tuple[str, int], ...]:
        """Those of the regions that keep a number of their own."""
        return tuple((one.name, one.number) for one in self.listed if one.name and one.number)

    def of_layer(self, layer: int) -> "MaskLabels":
        """A .seg.nrrd's layer keeps its stored values, which need not be its segments' numbers."""
        if not any(one.segment for one in self.listed):
            return self
        own = [
            one._replace(
                own=one.segment.value,
                number=one.number if self.renumbered or not one.number else one.segment.value,
            )
            for one in self.listed
            if one.segment and one.segment.layer == layer
        ]
        return self._replace(listed=tuple(own))


class MaskNumbering:
    """Numbers the masks of one run, which `masks` returns. Threads may share it."""

    def __init__(
        self,
        masks: Callable[[], Iterable[Source]],
        label_names: LabelNames | None,
        grouping: Grouping,
    ) -> None:
        self._masks, self.grouping = masks, grouping
        self._label_names = label_names if label_names and label_names.pairs else None

    @cached_property
    def channels(self) -> tuple[int, ...]:
        """The numbers that `--mask-channels` gives a channel, which are the same for all masks."""
        if given := self._label_names:
            labels = [self._chosen(name, number, number) for name, number in given.pairs]
        else:
            labels = [one for mask in self._masks() for one in self.labels_of(mask).listed]
        numbers = {one.number for one in labels} | {group.number for group in self.grouping.groups}
        return tuple(sorted((numbers | {*self.grouping.plain_numbers}) - {0}))

    def label_of(self, value: int) -> MaskLabel:
        """Return what becomes of a label map's value that has no name."""
        return self._chosen("", value, value)

    def labels_of(self, source: Source, found: Iterable[int] = ()) -> MaskLabels:
        """`found` are the numbers of a file's structures, of which its header may lack some."""
        given = self._label_names
        if isinstance(source, MaskFolder):
            names = map(mask_name, source.paths)
            order = {} if given else self._folder_numbers
            return self._numbered([(name, n, order.get(name, 0)) for n, name in enumerate(names)])
        if isinstance(source, StructureSource):
            # 0 is the background, so a structure of that number takes the next free one.
            pairs = source.file.label_names
            free = max((number for _, number in pairs), default=0) + 1
            listed = {own for _, own in pairs}
            unlisted = [own for own in found if own not in listed]
            # One that the list lacks gives way, since the run goes by the headers' numbers.
            last = max([free, *unlisted]) + 1
            taken = free if 0 in listed else 0
            return self._numbered(
                [(name, own, own or free) for name, own in pairs]
                + [("", own, last if own == taken else own) for own in unlisted]
            )
        segments, table = _names_in_header(source)
        if given and not segments and not given.knows_any(name for name, _ in table):
            named = tuple(self._chosen(name, own, own) for name, own in given.pairs)
            return MaskLabels(named, is_complete=False)
        if not segments:
            labels = self._numbered([(name, number, number) for name, number in table])
            return labels._replace(is_complete=bool(table))
        labels = self._numbered([(one.name, one.number, one.number) for one in segments])
        stored = zip(labels.listed, segments, strict=True)
        return labels._replace(listed=tuple(one._replace(segment=own) for one, own in stored))

    def _numbered(self, regions: list[tuple[str, int, int]]) -> MaskLabels:
        """Each is a name, its `own`, and the number that it has without `--label-names`."""
        if (given := self._label_names) is None:
            return MaskLabels(tuple(self._chosen(*region) for region in regions))
        listed = [self._chosen(name, own, given.number_of(name)) for name, own, _ in regions]
        return MaskLabels(tuple(listed), renumbered=True)

    def _chosen(self, name: str, own: int, number: int | None) -> MaskLabel:
        alone, groups = (
            self.grouping.takes_alone(number, name),
            self.grouping.groups_of(number, name),
        )
        is_unknown = alone and number is None and not groups
        return MaskLabel(name, own, (number or 0) if alone else 0, is_unknown, groups=groups)

    @cached_property
    def _folder_numbers(self) -> dict[str, int]:
        folders = (source for source in self._masks() if isinstance(source, MaskFolder))
        names = {mask_name(path) for folder in folders for path in folder.paths}
        in_order = sorted(names, key=lambda name: (name.casefold(), name))
        return {name: number for number, name in enumerate(in_order, 1)}


def _names_in_header(source: Source) -> "tuple[list[Segment], list[tuple[str, int]]]":
    """Return a .seg.nrrd's segments and a NIfTI's label table, without starting a worker."""
    with suppress(VolumeError, OSError):  # opening it will fail its rows
        for path in source.paths[:1]:
            if volume_suffix(path.name) in (".nii", ".nii.gz") and is_file(path):
                return [], list(open_nifti(path).header.label_names)
            return list(segments_of(path)), []
    return [], list(source.label_names())
