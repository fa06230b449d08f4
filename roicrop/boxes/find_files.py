"""The files that BOXES names, and which volume each belongs to, for rows that do not say."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from roicrop import files
from roicrop.boxes.formats import SUFFIXES
from roicrop.boxes.tabular.cells import Cells
from roicrop.errors import BoxFileError, VolumeError
from roicrop.files import same_file
from roicrop.files.walk import expand, fixed_part, input_files, without_packed_twins
from roicrop.frozen import frozen
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.discovery.name_index import subject
from roicrop.volumes.discovery.own_output import OwnOutput
from roicrop.volumes.formats.first_bytes import is_dicom_file
from roicrop.volumes.formats.volume_formats import is_data_file, is_volume_file, stem
from roicrop.volumes.source import MissingVolumeError, Source

if TYPE_CHECKING:
    from roicrop.regions.region import ReferredScan
    from roicrop.regions.scan import Scan
    from roicrop.volumes.formats.dicom.records import Series

_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})(\.gz)?$", re.IGNORECASE)
_WHAT_TO_GIVE = "Give a table, JSON, 3D Slicer markups, a label map, or a DICOM SEG or RTSTRUCT."
# The shell turns a pattern that finds two scans into VOLUMES and BOXES.
NOT_BOXES_HINT = (
    f"{_WHAT_TO_GIVE} If it is a scan that a pattern found, quote the pattern, as in 'scans/*'."
)


@frozen
class FoundFile:
    """A file that BOXES names, or that lies in a folder that it names."""

    path: Path
    # What its volume may be called, the likeliest first; nothing if it is the only box file.
    names: tuple[str, ...]
    # False for a file that merely lies in the folder, and may be a README.
    asked_for: bool
    pattern_id: str | None = None
    cells: Cells | None = None  # of a table in memory


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", stem(name))


def no_box_file(boxes: str) -> BoxFileError:
    return BoxFileError(f"{boxes} holds no box file.", NOT_BOXES_HINT)


def find_box_files(boxes: str, out: Path | None) -> list[FoundFile]:
    """What roicrop wrote, to `out` or to any other folder on the way, is passed over."""
    roots = expand(boxes)
    if not roots:
        raise BoxFileError(f"{boxes} does not exist, or matches nothing.", _WHAT_TO_GIVE)
    if len(roots) == 1 and roots[0][1] is None and not files.is_dir(roots[0][0]):
        return [FoundFile(roots[0][0], (), asked_for=True)]

    own = OwnOutput(fixed_part(boxes), out)
    listed = [
        (path, root, pattern_id)
        for root, pattern_id in roots
        for path in input_files(root, own.is_no_output)
        if path == root or _is_box_file(path)
    ]
    listed = list(compress(listed, own.are_inputs([(path, root) for path, root, _ in listed])))
    listed = list(compress(listed, without_packed_twins([path for path, _, _ in listed])))
    namesakes = Counter(without_suffix(path.name) for path, _, _ in listed)
    found = []
    for path, root, pattern_id in listed:
        name = without_suffix(path.name)
        names = [without_suffix(pattern_id) if pattern_id else name]
        if not pattern_id and root not in (path, path.parent):
            # In `train/case_7.csv` the file names the subject. Where every folder has a
            # `ct.csv`, only the folder does.
            folder = files.as_unpacked(path).parent.name
            names = [f"{folder}/{name}", name, folder]
            if namesakes[name] > 1:
                del names[1]
        found.append(FoundFile(path, tuple(names), path == root, pattern_id))
    if not found:
        raise no_box_file(boxes)
    return found


def _is_box_file(path: Path) -> bool:
    if is_data_file(path.name):  # its header file is listed instead
        return False
    if files.is_archive(path):  # one that cannot be listed, which reading it reports
        return True
    return bool(_SUFFIX.search(path.name)) or is_volume_file(path.name) or is_dicom_file(path)


class VolumeOfFile(NamedTuple):
    """What to call a file's volume, and whether there is one of that name."""

    reference: str
    exists: bool
    fault: str = ""  # where several could be meant


class Pairing:
    """Pairs the files of BOXES with the volumes of a catalog. Threads may share it."""

    def __init__(self, files: list[FoundFile], catalog: Catalog, *, skip_missing: bool) -> None:
        self._catalog, self._skip_missing = catalog, skip_missing
        by_folder = defaultdict(list)
        for file in files:
            if is_volume_file(file.path.name):
                by_folder[file.path.parent, file.pattern_id].append(file)
        # The folders of masks, each with its `{id}`, and those that go with the only volume.
        self._mask_folders: set[tuple[Path, str | None]] = set()
        self._of_only_volume = False
        for place, masks in by_folder.items():
            if len(masks) > 1 and self._are_masks(masks, is_only_folder=len(by_folder) == 1):
                self._mask_folders.add(place)

    def _are_masks(self, files: list[FoundFile], *, is_only_folder: bool) -> bool:
        """Whether the label maps of one folder are all of one volume."""
        if files[0].pattern_id:
            return True
        if any(self._names_a_volume(without_suffix(file.path.name)) for file in files):
            return False
        if is_only_folder and not self._catalog.has_several_places:
            self._of_only_volume = True
            return True
        return len(files[0].names) > 1 and self._names_a_volume(files[0].names[-1])

    def is_among_masks(self, file: FoundFile) -> bool:
        return (file.path.parent, file.pattern_id) in self._mask_folders

    def is_only_presumed(self, file: FoundFile) -> bool:
        """Whether nothing but its being a binary mask in such a folder pairs it with the volume."""
        return self._of_only_volume and self.is_among_masks(file) and is_volume_file(file.path.name)

    def is_named_after_a_volume(self, file: FoundFile) -> bool:
        """Whether its own name pairs it, and not only its folder's."""
        with self._catalog.searching:
            return self._names_a_volume(without_suffix(file.path.name))

    def pair(self, file: FoundFile, referred: "ReferredScan | None") -> VolumeOfFile:
        """A SEG or an RTSTRUCT goes by its series, then by its frame of reference, then by name."""
        if self.is_only_presumed(file):
            return VolumeOfFile("", True)
        with self._catalog.searching:
            names = file.names or (without_suffix(file.path.name),)
            uids = referred.scan_uids if referred else ()
            for uid in filter(self._names_a_volume, uids):
                return VolumeOfFile(uid, True)
            if referred and (in_frame := self._in_frame(referred)):
                return self._one_of(in_frame, names)
            if not file.names and not self._catalog.has_several_places:
                return self._only_volume(referred) if referred and uids else VolumeOfFile("", True)
            for name in filter(self._names_a_volume, names):
                if not self._names_itself(name, file):
                    return VolumeOfFile(name, True)
            return VolumeOfFile((*uids, subject(names[-1]))[0], False)

    def scan(self, reference: str) -> "Scan | None":
        """Return None if the volume is absent or unreadable, which planning reports."""
        from roicrop.regions.scan import Scan

        with suppress(VolumeError):
            source = self.source(reference)
            return Scan(self._catalog.open(source).header, source.dicom_series())
        return None

    def source(self, reference: str) -> Source:
        with self._catalog.searching:
            return self._catalog.resolve(reference, paired=True)

    def _only_volume(self, referred: "ReferredScan") -> VolumeOfFile:
        """It is the file's, unless it is a series other than the one referred to.

        A series converted to another format has no UID, and so is accepted. So is one that is
        plainly not the file's, since the rows then fail with that as their cause.
        """
        series = self._catalog.resolve("").dicom_series()
        if not (series and series.uid):
            return VolumeOfFile("", True)
        # With no other volume to mistake it for, a frame will do where a PatientID is blank.
        in_frame = series.frame_of_reference in referred.frames_of_reference
        if in_frame and not referred.names_other_patient(series):
            return VolumeOfFile(series.uid, True)
        is_foreign = referred.names_other_patient(series) or referred.names_other_frame(
            series.frame_of_reference
        )
        if is_foreign and not self._skip_missing:
            return VolumeOfFile("", True)
        return VolumeOfFile(referred.scan_uids[0], False)

    def _in_frame(self, referred: "ReferredScan") -> "list[tuple[Source, Series]]":
        found = [
            pair for uid in referred.frames_of_reference for pair in self._by_frame.get(uid, [])
        ]
        return [pair for pair in found if referred.shares_frame(pair[1])]

    @cached_property
    def _by_frame(self) -> "dict[str, list[tuple[Source, Series]]]":
        found = defaultdict(list)
        for source in self._catalog.sources(each_series=True):
            with suppress(VolumeError):
                if series := source.dicom_series():
                    found[series.frame_of_reference].append((source, series))
        return found

    def _one_of(
        self, in_frame: "list[tuple[Source, Series]]", names: tuple[str, ...]
    ) -> VolumeOfFile:
        references = [series.uid or source.name for source, series in in_frame]
        if len(in_frame) == 1:
            return VolumeOfFile(references[0], True)
        for name in names:
            with suppress(VolumeError):
                if self._catalog.resolve(name, paired=True) in dict(in_frame):
                    return VolumeOfFile(name, True)
        listed = "; ".join(f"{series} ({series.modality})" for _, series in in_frame[:8])
        return VolumeOfFile(
            references[0],
            True,
            f"The series that it refers to is not among the volumes, and {len(in_frame)} others "
            f"are in its frame of reference: {listed}. Pick one with --series or --modality.",
        )

    def _names_itself(self, name: str, file: FoundFile) -> bool:
        """A SEG or an RTSTRUCT that lies among the scans answers to its own name."""
        with suppress(VolumeError):
            paths = self._catalog.resolve(name, paired=True).paths
            is_itself = len(paths) == 1 and paths[0].name == file.path.name
            return is_itself and is_dicom_file(file.path) and same_file(paths[0], file.path)
        return False

    def _names_a_volume(self, name: str) -> bool:
        try:
            self._catalog.resolve(name, paired=True)
        except VolumeError as error:
            return not isinstance(error, MissingVolumeError)
        return True
