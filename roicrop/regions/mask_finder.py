"""Finding a volume's `--mask`: a label map, a SEG or an RTSTRUCT, or a folder of masks."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path

from roicrop.errors import VolumeError
from roicrop.files import as_unpacked, is_dir
from roicrop.files.urls import spelled
from roicrop.frozen import frozen
from roicrop.options.image_options import ImageOptions
from roicrop.regions.sources.dicom_structures import StructureFile, structure_files
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.discovery.name_index import NameIndex, real_place
from roicrop.volumes.discovery.search import Location, find_locations, possible_dicom_files
from roicrop.volumes.formats.dicom.series.source import DicomSource
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.volume_formats import is_volume_file, stem
from roicrop.volumes.source import MissingVolumeError, Source

_LISTED = 8

# Returns the SOPInstanceUIDs of a volume's images, which takes opening it.
ImageUids = Callable[[], Iterable[str]]


class StructureIndex:
    """Holds the files that `--series mask=` and `--modality mask=` allow."""

    def __init__(self, locations: list[Location], options: ImageOptions, workers: Workers) -> None:
        places = {
            path: location
            for location in locations
            if location.is_dicom and options.modality in (None, "SEG", "RTSTRUCT")
            for path in (
                possible_dicom_files(location.path) if is_dir(location.path) else [location.path]
            )
        }
        self.files: dict[Source, StructureFile] = {}
        self._by_uid: dict[str, list[Source]] = defaultdict(list)
        for file in structure_files(list(places), workers):
            if _is_picked(file, options):
                _, root, pattern_id, _ = places[file.path]
                name = stem(file.path.name)
                source = FileSource(name, root, paths=(file.path,), pattern_id=pattern_id)
                self.files[source] = file
                for uid in {*file.referred.scan_uids, *file.referred.frames_of_reference}:
                    self._by_uid[uid].append(source)
        self._some_name_only_images = any(
            file.referred.image_uids and not file.referred.series_uids
            for file in self.files.values()
        )
        self._names = NameIndex(list(self.files), [])

    def pair(
        self, volume: Source, names: list[str], images: ImageUids, *, is_only: bool
    ) -> StructureFile | None:
        """`names` and `images` are the volume's, and `is_only` says that the run has no other."""
        found = next(filter(None, self._attempts(volume, names, images, is_only)), [])
        found = [one for one in found if one.pattern_id == volume.pattern_id] or found
        if len(found) > 1:
            by_name = set(next(filter(None, self._by_name(names)), []))
            found = [one for one in found if one in by_name] or found
        if len(found) > 1:
            files = [self.files[one] for one in found[:_LISTED]]
            raise VolumeError(
                f"{len(found)} files of structures go with {volume.name}:"
                + "".join(f"\n  {f.path}, {f.series} ({f.series.modality})" for f in files),
                "Pick one with --series mask=SERIES or --modality mask=CODE, or by a pattern.",
            )
        return self.files[found[0]] if found else None

    def _attempts(
        self, volume: Source, names: list[str], images: ImageUids, is_only: bool
    ) -> Iterator[list[Source]]:
        in_frame = {}
        if series := volume.dicom_series():
            uids = [series.uid, *(images() if self._some_name_only_images else ())]
            yield list(dict.fromkeys(one for uid in uids for one in self._by_uid.get(uid, [])))
            sharers = self._by_uid.get(series.frame_of_reference, [])
            in_frame = {one: self.files[one].referred for one in sharers}
            yield [one for one, referred in in_frame.items() if referred.shares_frame(series)]
        yield from self._by_name(names)
        # Where these are another patient's or another frame's, opening them says so.
        yield [one for one, said in in_frame.items() if said.names_other_patient(series)][:1]
        yield list(self.files) if is_only and len(self.files) == 1 else []

    def _by_name(self, names: list[str]) -> Iterator[list[Source]]:
        return (find(name) for find in (self._names.find, self._names.find_alike) for name in names)


def _is_picked(file: StructureFile, options: ImageOptions) -> bool:
    series, wanted = file.series, options.series
    if options.modality not in (None, series.modality):
        return False
    if wanted is None or wanted == series.uid:
        return True
    if wanted.isdecimal():
        return series.number == int(wanted)
    pattern = wanted.casefold() if set(wanted) & set("*?[") else f"*{wanted.casefold()}*"
    return fnmatchcase(series.description.casefold(), pattern)


@frozen
class MaskFolder(FileSource):
    """The binary masks of one volume, which are its `paths`."""

    def __str__(self) -> str:
        return spelled(self.path.parent)


@frozen
class StructureSource(FileSource):
    """A SEG or an RTSTRUCT."""

    file: StructureFile = field(compare=False)


class MaskFinder:
    """Pairs the sources in `volumes` with masks. `masks` is the catalog of `--mask` itself."""

    def __init__(self, options: ImageOptions, masks: Catalog, volumes: Catalog) -> None:
        self._options, self._masks, self._volumes = options, masks, volumes

    def find(self, volume: Source, reference: str) -> Source:
        """A label map that pairs by name counts first, and a DICOM image last."""
        if not isinstance(self._options.path, str):  # in memory
            return self._masks.partner(volume, reference, self._volumes)
        names = self._masks.partner_names(volume, reference)
        if self._has_files:
            try:
                partner = self._masks.partner(volume, reference, self._volumes)
                if not isinstance(partner, DicomSource):
                    return partner
            except VolumeError as error:
                unpaired = isinstance(error, MissingVolumeError)
                if folder := self._folder_of(volume, names, unpaired=unpaired):
                    return folder
        if not self._structures.files:
            return self._masks.partner(volume, reference, self._volumes)
        is_only = not (self._volumes.has_several_places or self._masks.patterned)
        images = partial(self._image_uids, volume)
        if file := self._structures.pair(volume, names, images, is_only=is_only):
            return StructureSource(volume.name, file.path, file, paths=(file.path,))
        raise MissingVolumeError(
            f"No SEG or RTSTRUCT in {self._masks.volumes} goes with {volume.name}: none refers to "
            "its series, lies in its frame of reference, or has its name.",
            "Give the two the same name, or use patterns with {id}.",
        )

    def _image_uids(self, volume: Source) -> list[str]:
        return [uid for uids in self._volumes.open(volume).header.instance_uids for uid in uids]

    @cached_property
    def _locations(self) -> list[Location]:
        return find_locations(self._masks.volumes, self._masks.out)[0]

    @cached_property
    def _has_files(self) -> bool:
        return not all(location.is_dicom for location in self._locations)

    @cached_property
    def _structures(self) -> StructureIndex:
        return StructureIndex(self._locations, self._options, self._masks.workers)

    @cached_property
    def _by_subject(self) -> dict[str, list[Path]]:
        """The files of each `{id}`, or else of each folder's name."""
        found = defaultdict(list)
        for path, _, pattern_id, is_dicom in self._locations:
            if is_volume_file(path.name) and not is_dicom:
                found[pattern_id or as_unpacked(path).parent.name].append(path)
        return found

    def _folder_of(self, volume: Source, names: list[str], *, unpaired: bool) -> MaskFolder | None:
        """Where the volume is not `unpaired`, several files answer to its name."""
        paths = next(filter(None, map(self._by_subject.get, names)), [])
        is_only = not (self._volumes.has_several_places or self._masks.patterned)
        if unpaired and is_only and len(self._by_subject) == 1:
            (paths,) = self._by_subject.values()
        paths = [path for path in paths if str(path.resolve()) != real_place(volume)]
        if len(paths) < 2 or len({path.parent for path in paths}) > 1:
            return None
        return MaskFolder(volume.name, paths[0].parent, paths=tuple(paths))
