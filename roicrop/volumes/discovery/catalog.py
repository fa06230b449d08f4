"""The volumes under VOLUMES: which one a row means, and opening it."""

import logging
import math
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from roicrop.errors import VolumeError, reason
from roicrop.geometry.arrays import Floats
from roicrop.geometry.grid import transform
from roicrop.options.image_options import MAIN, ImageOptions
from roicrop.options.inputs import InMemory
from roicrop.options.settings import Options
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.name_index import (
    NameIndex,
    is_named_as_mask,
    output_names,
    real_place,
)
from roicrop.volumes.discovery.search import Location, find_locations, listed
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.source import SLAB_ENDING, MissingVolumeError, ReaderTools, Source
from roicrop.volumes.volume import Header, Volume

if TYPE_CHECKING:
    from roicrop.volumes.cache import Cache
    from roicrop.volumes.discovery.channel_files import Cases
    from roicrop.volumes.formats.dicom.records import Series
    from roicrop.volumes.formats.dicom.series.choice import SeriesChoice
    from roicrop.volumes.formats.dicom.series.folders import Folders
    from roicrop.volumes.formats.dicom.series.index import SeriesIndex
    from roicrop.volumes.formats.dicom.series.source import Candidate

_WORD = re.compile(r"[^\W_]+")

_log = logging.getLogger(__name__)


class VolumeReading(NamedTuple):
    """The options that decide which files make a volume, and how they are read."""

    series: str | None = None
    modality: str | None = None
    suv: bool = False
    stack: bool = False

    @property
    def picks_series(self) -> bool:
        return self.series is not None or self.modality is not None

    @classmethod
    def of(cls, image: ImageOptions, options: Options) -> Self:
        return cls(image.series, image.modality, options.suv, options.stack)

    @classmethod
    def recorded(cls, options: Mapping[str, Any]) -> Self:
        """Find a run's main volumes again by run.json's options. `suv` changes no grid."""
        series, modality = (
            value.get(MAIN) if isinstance(value, dict) else value
            for value in (options.get("series"), options.get("modality"))
        )
        return cls(series, modality, stack=bool(options.get("stack")))


_DEFAULT_READING = VolumeReading()


class Catalog:
    """Finds volumes by name. Names are tried before headers, which are slow to read."""

    def __init__(
        self,
        volumes: str | InMemory | Sequence[Source],
        workers: Workers,
        reading: VolumeReading = _DEFAULT_READING,
        *,
        bases: Sequence[Path] = (),
        cache: "Cache | None" = None,
        out: Path | None = None,
        shared: Path | None = None,
    ) -> None:
        """`volumes` is a path or pattern to search, images in memory, or one or more sources.

        Rows' paths may start from `bases`, the box files' folders. What roicrop wrote to `out`,
        the run's output folder, is never a volume. In `shared`, the shards of a run tell one
        another what they have found.
        """
        self.workers, self.cache, self.out = workers, cache, out
        # A search fills indexes as it goes, so a thread holds this while it finds a volume here,
        # or one of this catalog's partners in another.
        self.searching = threading.Lock()
        self._tools = ReaderTools(workers, cache, reading.suv)
        self._reading, self._shared = reading, shared
        self._of_screenshots: list[str] = []  # a warning, once the volumes have been listed
        self._resolved: set[Source] = set()
        self._opened: set[Source] = set()
        self._peeked: dict[Source, Volume] = {}
        found, self._passed_over = (
            find_locations(volumes, out) if isinstance(volumes, str) else ([], [])
        )
        self._cases = _cases_among(found)
        self._found = found
        self._may_hold_dicom = not found or any(location.is_dicom for location in found)
        bases = [*bases, Path()]
        # For images in memory: those that came in a dict, by their keys.
        self._by_key: dict[str, Source] | None = None
        if isinstance(volumes, str):
            self._entries = self._sources_at(found)
            self.volumes, bases = volumes, [found[0].root, *bases]
        elif isinstance(volumes, InMemory):
            from roicrop.volumes.memory.sources import sources_in

            held = sources_in(volumes)
            self.volumes, self._entries = str(volumes), list(held)
            self._by_key = {source.key: source for source in held if source.key}
        else:
            self.volumes, self._entries = "the given data", list(volumes)
        self._index = NameIndex(self._entries, bases)
        self._bases = bases

    # These three are made when first needed, so that other formats import no code for DICOM.
    @cached_property
    def _folders(self) -> "Folders":
        from roicrop.volumes.formats.dicom.series.folders import Folders

        return Folders(self.workers, self.cache, self._shared)

    @cached_property
    def _choice(self) -> "SeriesChoice":
        from roicrop.volumes.formats.dicom.series.choice import SeriesChoice

        series, modality = self._reading.series, self._reading.modality
        return SeriesChoice(self._folders, self._found, series=series, modality=modality)

    @cached_property
    def _series(self) -> "SeriesIndex":
        from roicrop.volumes.formats.dicom.series.index import SeriesIndex

        return SeriesIndex(self._entries, self._folders, self._choice, self._bases)

    def _sources_at(self, found: list[Location]) -> list[Source]:
        cases = self._cases.by_file if self._cases and self._reading.stack else {}
        places = list(dict.fromkeys(cases.get(location.path, location) for location in found))
        names = output_names([p if isinstance(p, Location) else p.location for p in places])
        return [
            self._source_at(place, name) if isinstance(place, Location) else place.source(name)
            for place, name in zip(places, names, strict=True)
        ]

    def _source_at(self, location: Location, name: str) -> Source:
        path, root, pattern_id, is_dicom = location
        if not is_dicom:
            return FileSource(name, root, paths=(path,), pattern_id=pattern_id)
        from roicrop.volumes.formats.dicom.series.source import DicomSource

        return DicomSource(
            name, root, self._folders, self._choice, paths=(path,), pattern_id=pattern_id
        )

    @property
    def warnings(self) -> list[str]:
        """Warnings of what is passed over. They are complete once the rows have been resolved."""
        unread = [*self._passed_over, *self._of_screenshots]
        if not self._cases:
            return unread
        if self._reading.stack:
            return [*unread, *self._cases.warn_of_unequal()]
        return [*unread, *self._cases.warn_of_passed_over(self._resolved)]

    @property
    def warnings_without_boxes(self) -> list[str]:
        """Further warnings, for a run that has no boxes and so cuts every volume."""
        return self._cases.warn_of_cut_apart() if self._cases and not self._reading.stack else []

    def resolve(self, reference: str, *, paired: bool = False) -> Source:
        """Return the one volume that a row's path, name, series UID or patient ID names.

        A `paired` reference is a box file's name, and so may have an ending such as `_boxes`.
        """
        source = self._resolve(reference, paired)
        self._resolved.add(source)
        return source

    def _resolve(self, reference: str, paired: bool) -> Source:
        if not reference:
            if self.has_several_places:
                raise VolumeError(f"The row names no volume, and {self.volumes} holds several.")
            if self._may_hold_dicom and self._reading.picks_series and len(self._entries) > 1:
                return self._only(self._entries, self.volumes)
            return self._sources[0]
        if self._by_key and reference in self._by_key:
            return self._by_key[reference]
        entries = self._index.find(reference)
        if not entries and paired:
            entries = self._index.find_alike(reference)
        if not (entries := self._descend_to_scans(entries)):
            files = self._series.find_file(reference)
            entries = [] if files and self._series.is_uid_of_slice(reference, files[0]) else files
        if entries:
            return entries[0] if len(entries) == 1 else self._only(entries, repr(reference))
        if tagged := self._series.find_tag(reference):
            return self._only(tagged, repr(reference), tag=reference)
        if part := self._part_named(reference):
            return part
        raise MissingVolumeError(
            f"No volume named {reference!r} is in {self.volumes}.",
            f"If that is the image, give it as {{{reference!r}: image}}."
            if self._by_key == {}
            else None,
        )

    def all_named(self, reference: str) -> list[Source]:
        """Return the files and folders that a name stands for, however many. No header is read."""
        if self._by_key and reference in self._by_key:
            return [self._by_key[reference]]
        found = self._index.find(reference)
        return found or (self._series.find_file(reference) if self._may_hold_dicom else [])

    def _part_named(self, name: str) -> Source | None:
        """Find one series of a folder, or one slab of a series."""
        series_name, is_slab, _ = name.rpartition(SLAB_ENDING)
        if name in self._scans_by_name or not is_slab:
            return self._scans_by_name.get(name)
        # Under --series, a folder's own name stands for the one series that counts.
        series = self._scans_by_name.get(series_name)
        wholes = [series] if series else self._index.find(series_name)
        return next((slab for whole in wholes for slab in whole.slabs() if slab.name == name), None)

    @cached_property
    def _scans_by_name(self) -> dict[str, Source]:
        return {scan.name: scan for scan in self._scans[0]}

    def slabs_of(self, sources: list[Source]) -> dict[Source, list[Source]]:
        """Return the slabs of those of the sources that are DICOM series of several."""
        has_dicom = any(location.is_dicom for location in self._found)
        return self._series.slabs_of(sources) if has_dicom else {}

    def _descend_to_scans(self, entries: list[Source]) -> list[Source]:
        """A patient's folder may hold only plans and structures, and the scan in one below it."""
        if len(entries) == 1 and entries[0].is_folder:
            below = self._index.below(entries[0].paths[0])
            if below and not self._series.candidates(entries) and self._series.candidates(below):
                return below
        return entries

    def partner_names(self, source: Source, reference: str) -> list[str]:
        """Return the names that a source's partner may have here, the best first."""
        if source.pattern_id and self.patterned:
            return [source.pattern_id]
        whole = source.whole.name if source.whole else None
        return list(filter(None, [source.pattern_id, source.name, whole, reference]))

    def partner(self, source: Source, reference: str, volumes: "Catalog") -> Source:
        """Return the mask or other image here that goes with a source in `volumes`."""
        found = self._partner(source, reference, volumes)
        if not (source.whole and (slabs := found.slabs())):
            return found
        middle_mm = _middle_mm(volumes.open(source))
        return min(slabs, key=lambda slab: math.dist(_middle_mm(self.open(slab)), middle_mm))

    def _partner(self, source: Source, reference: str, volumes: "Catalog") -> Source:
        if len(self._entries) == 1 and not self.patterned and not volumes.has_several_places:
            return self._entries[0]
        names = self.partner_names(source, reference)
        for name, found in self._under_names(names):
            # Where scans and masks share a folder, a scan is not its own mask.
            others = [e for e in found if e.is_folder or real_place(e) != real_place(source)]
            candidates = self._series.candidates(self._descend_to_scans(others))
            if candidates := self._picked(candidates, partial(self._beside, source, names, others)):
                from roicrop.volumes.formats.dicom.series.source import one_of

                return one_of(candidates, repr(name)).source
        if series := source.dicom_series():
            tagged = self._series.find_tag(series.patient_id)
            if len(same_study := self._same_study(source, series, tagged)) == 1:
                return same_study[0]
            if tagged:
                return self._only(tagged, "the same patient", tag=series.patient_id)
        raise self._unpaired(source)

    def _under_names(self, names: list[str]) -> Iterator[tuple[str, list[Source]]]:
        """Yield what each name finds, by the most exact way first."""
        for find in (self._index.find, self._series.find_file, self._index.find_alike):
            for name in names:
                yield name, find(name)

    def _beside(self, source: Source, names: list[str], found: list[Source]) -> list[Source]:
        """Return all that is here under a source's names, as those `found` are.

        Where those are named as masks, the rest of its patient's scans count too.
        """
        named = [entry for _, entries in self._under_names(names) for entry in entries]
        series = source.dicom_series() if all(map(is_named_as_mask, found)) else None
        return named + (self._series.find_tag(series.patient_id) if series else [])

    def _picked(
        self, candidates: "list[Candidate]", of_subject: Callable[[], list[Source]]
    ) -> "list[Candidate]":
        """Where a subject has DICOM, `--series` and `--modality` leave out its other files.

        Such a file states neither, and may be any of the subject's scans or a mask.
        """
        dicom = [candidate for candidate in candidates if candidate.found]
        has_files = len(dicom) < len(candidates)
        if has_files and self._reading.picks_series and self._series.has_choice(of_subject()):
            return dicom
        return candidates

    def _same_study(self, source: Source, series: "Series", tagged: list[Source]) -> list[Source]:
        """Return the patient's other series in this frame of reference, unless it is here itself.

        `tagged` hold the patient's series. Without a PatientID, only its own folder is searched.
        """
        if not series.patient_id:
            tagged = [entry for entry in self._index.find(str(source)) if entry.is_folder]
        alike = [
            (other, found.series)
            for other, found in self._series.candidates(tagged, series.patient_id or None)
            if found
            and series.frame_of_reference
            and found.series.frame_of_reference == series.frame_of_reference
        ]
        return [] if any(s.key == series.key for _, s in alike) else [other for other, _ in alike]

    def _unpaired(self, source: Source) -> MissingVolumeError:
        # The best example shares the rarest word of its name, which most likely names the subject.
        sharing = (self._by_word.get(word) for word in _WORD.findall(source.name.casefold()))
        likely = [*min(filter(None, sharing), key=len, default=[])[:2], *self._entries[:2]]
        example = next((e for e in likely if real_place(e) != real_place(source)), likely[0])
        there = f"the id {example.pattern_id!r}" if self.patterned else f"{example.name!r}"
        both = self.patterned and source.pattern_id
        return MissingVolumeError(
            f"Nothing in {self.volumes} goes with {source.name}; it holds, for example, {there}.",
            "Write the patterns so that {id} stands for the same text in both."
            if both
            else "Give the two the same name, or use patterns with {id}.",
        )

    @cached_property
    def _by_word(self) -> dict[str, list[Source]]:
        found = defaultdict(list)
        for entry in self._entries:
            for word in _WORD.findall(entry.name.casefold()):
                found[word].append(entry)
        return found

    @property
    def patterned(self) -> bool:
        return self._entries[0].pattern_id is not None

    @cached_property
    def has_several_places(self) -> bool:
        # Files are counted first, since counting the scans in folders takes their headers.
        return sum(not entry.is_folder for entry in self._entries) > 1 or len(self._sources) > 1

    @cached_property
    def _sources(self) -> list[Source]:
        """The volumes that a row without a name could mean. A folder of several series is one."""
        if not self._may_hold_dicom:
            return self._entries
        by_place = defaultdict(list)
        for source, found in self._series.candidates(self._entries):
            # A file that is a whole volume stands alone, as it would in any other format.
            by_place[source if found and found.frame_stacks else source.place].append(source)
        whole = {entry.place: entry for entry in self._entries}
        sources = [same[0] if len(same) == 1 else whole[place] for place, same in by_place.items()]
        return sources or self._entries[:1]

    def suggestion(self, reference: str) -> str:
        return self._index.suggestion(reference)

    def sources(self, *, each_series: bool = False) -> list[Source]:
        """Return every volume. With `each_series`, a series of several slabs is one source."""
        scans, screenshots = self._scans
        if each_series:
            return list(scans)
        if screenshots:
            self._of_screenshots = [
                f"passed over {listed(screenshots)}: secondary captures without a position are "
                "taken for screenshots, so give any that is a scan by itself"
            ]
        return [volume for scan in scans for volume in scan.slabs() or [scan]]

    @cached_property
    def _scans(self) -> "tuple[list[Source], list[Candidate]]":
        if not self._may_hold_dicom:
            return self._entries, []
        scans, screenshots = self._series.scans()
        return scans or self._entries[:1], screenshots

    def peek(self, source: Source) -> Header:
        """Return a volume's header ahead of its turn, and keep the volume for that turn."""
        self._peeked[source] = volume = self._read_header(source)
        return volume.header

    def open(self, source: Source) -> Volume:
        return self._peeked.pop(source, None) or self._read_header(source)

    def _read_header(self, source: Source) -> Volume:
        try:
            volume = source.open(self._tools)
        except OSError as error:
            raise VolumeError(f"{error.filename or source}: {reason(error)}.") from error
        if source not in self._opened:
            self._opened.add(source)
            _log.debug("%s: the reader is %s", source, volume.header.reader)
        return volume

    def _only(self, entries: list[Source], what: str, tag: str | None = None) -> Source:
        from roicrop.volumes.formats.dicom.series.source import one_of

        if candidates := self._picked(self._series.candidates(entries, tag), lambda: entries):
            return one_of(candidates, what).source
        flags = self._choice.flags
        cause = f"{flags} matches no series" if flags else "No scan is"
        raise MissingVolumeError(f"{cause} under {what}.")


def _cases_among(found: list[Location]) -> "Cases | None":
    """Files are the channels of nnU-Net's cases only where one of them is a first channel."""
    if not any("_0000" in location.path.name for location in found):
        return None
    from roicrop.volumes.discovery.channel_files import Cases

    return Cases(found)


def _middle_mm(volume: Volume) -> Floats:
    grid = volume.header.grid
    low, high = grid.faces
    return transform(grid.voxel_to_world, (low + high) / 2)
