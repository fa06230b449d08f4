"""A run's files of regions: reading them, and what it has learnt from those that are its boxes.

Every run has these, though most have no regions, so the code for regions is imported on first use.
"""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from roicrop.errors import BoxFileError, VolumeError, reason
from roicrop.options.against_options import BOXES
from roicrop.options.box_options import BoxOptions
from roicrop.options.inputs import Insisting
from roicrop.regions.sources import find_source
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.formats.file_watch import FileWatch
from roicrop.volumes.formats.volume_formats import stem
from roicrop.volumes.source import Source

if TYPE_CHECKING:
    from roicrop.regions.labels import Grouping, LabelGroup, LabelNames
    from roicrop.regions.region import RegionSet


# Contours and frames take little memory, and are slow to parse.
_STRUCTURE_FILES_KEPT = 4


class RegionReader:
    """Threads may share it. A file that changes between two reads is an error."""

    def __init__(self, workers: Workers) -> None:
        self.workers = workers
        # The label maps that are no files, each by the path that stands for it.
        self.in_memory: dict[Path, Source] = {}
        self._watches: dict[Path, FileWatch] = {}
        self._recent: deque[tuple[Path, RegionSet]] = deque(maxlen=_STRUCTURE_FILES_KEPT)

    def read(self, path: Path) -> "RegionSet | None":
        """Return None for a file that holds no regions, such as a DICOM image."""
        if held := self.in_memory.get(path):
            from roicrop.regions.sources.label_map import label_map_regions

            return label_map_regions(path, Catalog([held], self.workers).open(held))
        watch = self._watches.get(path) or FileWatch(path)
        with watch.reading():
            if found := dict(self._recent.copy()).get(path):
                return found
            source = find_source(path)
            found = source.read(path, self.workers) if source else None
        if found:
            self._watches[path] = watch
            if found.header is None:
                self._recent.append((path, found))
        return found

    def read_mask(self, path: Path) -> "RegionSet":
        """Raise VolumeError, which fails one volume's rows where a box file's error ends a run."""
        try:
            found = self.read(path)
        except BoxFileError as error:
            raise VolumeError(error.message, error.hint) from error
        except OSError as error:
            raise VolumeError(f"{path} cannot be read: {reason(error)}.") from error
        if found is None:
            raise VolumeError(f"{path} holds no regions.", "Copy or export it again.")
        return found


def mask_name(path: Path) -> str:
    """Return the name of the region that a file is, in a folder of masks."""
    return stem(path.name).removesuffix(".seg").encode(errors="replace").decode()


class RegionFile(NamedTuple):
    """A file of regions. In a folder of masks, its one region is called `mask_name`."""

    path: Path
    mask_name: str | None = None


@dataclass(eq=False)
class BoxRegions:
    """What a run knows of the regions that are its boxes. Threads may share it."""

    options: BoxOptions
    reader: RegionReader
    label_names: "LabelNames | None" = None
    # Whether a row fails if its region cannot be had as voxels.
    needs_voxels: bool = False
    insisting: Insisting = Insisting(BOXES)  # noqa: RUF009 (a tuple)
    # By the table's `file`, the files that its rows come from. `--union` and groups give several.
    files: dict[str, list[RegionFile]] = field(default_factory=dict)
    # Likewise, the rows that give no box, though no filter left them out: a group's members.
    grouped: dict[str, int] = field(default_factory=dict)
    # The names met so far: all of them, and those that `--label-names` lacks.
    names: set[str] = field(default_factory=set)
    left_out: set[str] = field(default_factory=set)
    # The names of those files in a folder of masks that hold several regions.
    not_binary: set[str] = field(default_factory=set)
    # Each group whose number is also that of a region chosen alone, with that one's title.
    shared_numbers: "set[tuple[LabelGroup, str]]" = field(default_factory=set)
    # What `--labels` and `--label-names` make of each region. None takes them all as they are.
    grouping: "Grouping | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        # The region of `--foreground` is no label, so the names are only for the mask.
        names = self.label_names if self.options.foreground is None else None
        if names or self.options.labels:
            from roicrop.regions.labels import grouping_of

            self.grouping = grouping_of("--labels", self.options.labels, names, may_overlap=True)
            self.names.update(names.groups if names else ())

    @property
    def groups(self) -> "tuple[LabelGroup, ...]":
        return self.grouping.groups if self.grouping else ()
