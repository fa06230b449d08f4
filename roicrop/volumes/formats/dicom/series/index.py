"""Finding volumes inside DICOM folders: each series, and each image that stands alone."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from roicrop.names import distinct, safe_name
from roicrop.volumes.discovery.name_index import NameIndex, output_names
from roicrop.volumes.discovery.search import Location, possible_dicom_files, possible_dicom_names
from roicrop.volumes.formats.dicom.series.choice import SeriesChoice
from roicrop.volumes.formats.dicom.series.folders import Folders
from roicrop.volumes.formats.dicom.series.sorting import FoundSeries, key_of
from roicrop.volumes.formats.dicom.series.source import Candidate, DicomSource, without_screenshots
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.first_bytes import is_dicom_file
from roicrop.volumes.formats.volume_formats import stem
from roicrop.volumes.source import Source

_UID = re.compile(r"\d+(\.\d+)+")


class SeriesIndex:
    """Looks inside the DICOM sources of a catalog, and passes the others through."""

    def __init__(
        self, sources: list[Source], folders: Folders, choice: SeriesChoice, bases: list[Path]
    ) -> None:
        self._sources, self._folders, self._choice, self._bases = sources, folders, choice, bases
        self._dicom = [source for source in sources if isinstance(source, DicomSource)]
        self._counted = cache(self._sources_of_series)

    def candidates(self, sources: list[Source], tag: str | None = None) -> list[Candidate]:
        """Split DICOM into the series that count, and `tag` if there is one."""
        return _joined(without_screenshots(self._split_all(sources, tag)))

    def has_choice(self, sources: list[Source]) -> bool:
        """Whether the sources hold any series for `--series` or `--modality` to choose from."""
        return any(
            self._choice.pick(source.path)
            or any(not found.series.is_dose for found in self._folders.series_in(source.path))
            for source in sources
            if isinstance(source, DicomSource)
        )

    def scans(self) -> tuple[list[Source], list[Candidate]]:
        """Return every scan of the catalog, and the screenshots that are left out."""
        scans, screenshots = [], []
        for one in self._split_all(self._sources, None):
            if one.found and one.found.screenshot and not one.found.radiograph:
                screenshots.append(one)
            else:
                scans.append(one)
        return [one.source for one in _joined(scans or screenshots)], screenshots if scans else []

    def _split_all(self, sources: list[Source], tag: str | None) -> list[Candidate]:
        if tag is None:
            self._folders.survey([s.path for s in sources if isinstance(s, DicomSource)])
        found = []
        tag = tag and self._series_tag(tag)
        for source in sources:
            if isinstance(source, DicomSource):
                found += self._split(source, tag)
            else:
                found.append(Candidate(source))
        return found

    def _split(self, source: DicomSource, tag: str | None) -> list[Candidate]:
        parts = []
        for whole, found in self._counted(source):
            loose = found.loose
            if tag is not None and tag not in (found.series.uid, found.series.patient_id):
                holders = () if tag in self._by_tag else self._by_instance.get(key_of(tag), ())
                if not (numbers := [number for _, own, number in holders if own is found]):
                    continue
                loose = loose and tuple(loose[number] for number in numbers)
            if loose and source.is_folder:
                parts += [Candidate(self._files[path], found) for path in loose]
            else:
                parts.append(Candidate(whole, found))
        return parts

    def _sources_of_series(self, source: DicomSource) -> list[tuple[Source, FoundSeries]]:
        """Return the series that count in a folder or file, each with its own source."""
        picked, held = self._choice.pick(source.path), self._folders.series_in(source.path)
        # A dose that does not count has no say in the names of the scans beside it.
        if not any(found.series.is_dose for found in picked):
            held = [found for found in held if not found.series.is_dose]
        names = distinct([f"{source.name}_series{found.series.number or 0}" for found in held])
        scans = [found for found in held if not found.screenshot]
        keys = {found.series.key for found in picked}
        return [
            (
                source
                if len(held) == 1 or scans == [found]
                else replace(source, name=name, series=found.series),
                found,
            )
            for found, name in zip(held, names, strict=True)
            if found.series.key in keys
        ]

    def slabs_of(self, sources: list[Source]) -> dict[Source, list[Source]]:
        """Return the slabs of those of the sources that have several."""
        dicom = [source for source in sources if isinstance(source, DicomSource)]
        likely = [source for source in dicom if self._folders.may_hold_slabs(source.path)]
        self._folders.survey(list(dict.fromkeys(source.path for source in likely)), keep=True)
        return {source: slabs for source in likely if (slabs := source.slabs())}

    def find_tag(self, tag: str) -> list[Source]:
        """Return the sources that hold a series UID, a patient ID or a SOPInstanceUID.

        This reads every header.
        """
        tag = self._series_tag(tag)
        if tag in self._by_tag:
            return list(self._by_tag[tag])
        return list(dict.fromkeys(source for source, *_ in self._by_instance.get(key_of(tag), ())))

    def _series_tag(self, tag: str) -> str:
        """Turn a slice's UID into its series' UID, so that the parts in other folders are found."""
        if tag in self._by_tag:
            return tag
        uids = {
            "" if f.loose else f.series.uid for _, f, _ in self._by_instance.get(key_of(tag), ())
        }
        return (uids.pop() or tag) if len(uids) == 1 else tag

    @cached_property
    def _by_instance(self) -> dict[str, list[tuple[Source, FoundSeries, int]]]:
        """By the `key_of` its UID, each file's source, its series and its number among those."""
        index: dict[str, list[tuple[Source, FoundSeries, int]]] = defaultdict(list)
        for source in self._dicom:
            for found in self._folders.series_in(source.path):
                for number, key in enumerate(found.instance_keys):
                    if key:
                        index[key].append((source, found, number))
        return index

    @cached_property
    def _by_tag(self) -> dict[str, dict[Source, None]]:
        index: dict[str, dict[Source, None]] = defaultdict(dict)
        self._folders.survey([source.path for source in self._dicom])
        for source in self._dicom:
            for found in self._folders.series_in(source.path):
                for tag in _tags(found):
                    index[tag][source] = None
        return index

    def find_file(self, reference: str) -> list[Source]:
        """Return the single files of that name, such as radiographs, in any DICOM folder."""
        if not self._may_name_a_file(reference):
            return []
        # Only the files that match are opened, to see whether they are DICOM or strays.
        files = (self._files[match.paths[0]] for match in self._file_index.find(reference))
        return [
            file if is_dicom_file(file.path) else FileSource(file.name, file.root, paths=file.paths)
            for file in files
        ]

    def is_uid_of_slice(self, reference: str, file: Source) -> bool:
        """Say whether a file is named by its UID, and is a slice of a longer series."""
        if not (_UID.fullmatch(reference) and isinstance(file, DicomSource)):
            return False
        # The file is asked first, which spares reading the whole of a folder of radiographs.
        own = next(iter(self._folders.series_in(file.path)), None)
        if not own or own.loose or own.frame_stacks or own.instance_keys != [key_of(reference)]:
            return False
        beside = self._folders.series_in(file.path.parent)
        return any(found.series.key == own.series.key and found.files > 1 for found in beside)

    def _may_name_a_file(self, reference: str) -> bool:
        """A quick test, which spares indexing every file of the tree for rows that name UIDs."""
        path = PurePosixPath(reference.replace("\\", "/"))
        names = (path.name, stem(path.name), stem(stem(path.name)))
        return any(name in self._stems or f"{name}_0000" in self._stems for name in names) or any(
            os.path.lexists(base / path) for base in self._bases
        )

    @cached_property
    def _stems(self) -> set[str]:
        folders = [source.path for source in self._dicom if source.is_folder]
        return {stem(name) for folder in folders for name in possible_dicom_names(folder)}

    @cached_property
    def _files(self) -> dict[Path, DicomSource]:
        files = [
            Location(path, folder.root)
            for folder in self._dicom
            if folder.is_folder
            for path in possible_dicom_files(folder.path)
        ]
        taken = [source.name for source in self._sources]
        names = distinct([*taken, *map(safe_name, output_names(files))])[len(taken) :]
        return {
            file.path: DicomSource(name, file.root, self._folders, self._choice, paths=(file.path,))
            for file, name in zip(files, names, strict=True)
        }

    @cached_property
    def _file_index(self) -> NameIndex:
        return NameIndex(list(self._files.values()), self._bases, only_by_file=True)


def _tags(found: FoundSeries) -> list[str]:
    return [tag for tag in (found.series.uid, found.series.patient_id) if tag]


def _joined(candidates: list[Candidate]) -> list[Candidate]:
    """Make one volume of the folders that share a series: they are its parts, or duplicates."""
    joined: dict[object, Candidate] = {}
    for candidate in candidates:
        source, found = candidate
        key: object = source
        if found and found.series.uid and not found.loose:
            volume = (found.instance_keys[0] or source) if found.frame_stacks else None
            key = (found.series.key, found.series.patient_id, source.pattern_id, volume)
        if first := joined.get(key):
            paths = (*first.source.paths, *source.paths)
            candidate = Candidate(replace(first.source, paths=paths), first.found)
        joined[key] = candidate
    return list(joined.values())
