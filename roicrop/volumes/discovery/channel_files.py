"""nnU-Net's files `case_0000`, `case_0001` and so on, which are the channels of one case."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.volumes.discovery.search import Location
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.volume_formats import stem
from roicrop.volumes.source import ReaderTools, Source
from roicrop.volumes.volume import Volume

_NUMBERED = re.compile(r"(.+)_([0-9]{4})")
# A longer run of numbers is likelier to count subjects.
_MOST_LIKELY_CHANNELS = 8


class CaseFiles(NamedTuple):
    """The files of one case in order. `location` is where it would lie if it were one file."""

    location: Location
    files: tuple[Path, ...]

    def source(self, name: str) -> Source:
        root = self.files[0] if self.location.root == self.location.path else self.location.root
        return ChannelFiles(name, root, paths=self.files, pattern_id=self.location.pattern_id)


def _number(path: Path) -> int:
    return int(stem(path.name)[-4:])


def _find_cases(locations: list[Location]) -> dict[Path, CaseFiles]:
    """Return the case of each file that is a channel.

    Numbers are channels only in a folder that holds some `_0000`. Elsewhere they count subjects.
    """
    groups: dict[tuple[Path, str], list[Location]] = defaultdict(list)
    for location in locations:
        if not location.is_dicom and (match := _NUMBERED.fullmatch(stem(location.path.name))):
            groups[location.path.parent, match[1]].append(location)
    whole = {key for key, same in groups.items() if any(_number(f.path) == 0 for f in same)}
    folders = {folder for folder, _ in whole}

    cases: dict[Path, CaseFiles] = {}
    for (folder, name), same in groups.items():
        # `liver_0012` beside `liver_0012_0000` is that case's labels.
        same = [f for f in same if (folder, stem(f.path.name)) not in whole]
        if same and folder in folders:
            same.sort(key=lambda location: _number(location.path))
            case = CaseFiles(_without_number(same[0], name), tuple(f.path for f in same))
            cases |= dict.fromkeys(case.files, case)
    return cases


def _without_number(first: Location, name: str) -> Location:
    numbered = stem(first.path.name)
    path = first.path.with_name(name + first.path.name.removeprefix(numbered))
    return Location(
        path,
        path if first.root == first.path else first.root,
        first.pattern_id and first.pattern_id.replace(numbered, name),
    )


@frozen
class ChannelFiles(FileSource):
    """One volume whose channels are the files in `paths`."""

    @cached_property
    def _files(self) -> list[FileSource]:
        return [FileSource(self.name, self.root, paths=(path,)) for path in self.paths]

    def open(self, tools: ReaderTools) -> Volume:
        from roicrop.volumes.stacked_volume import stack_volumes

        for expected, path in enumerate(self.paths):
            if _number(path) > expected:
                raise VolumeError(
                    f"{path} is channel {_number(path)} of its case, but there is no "
                    f"{stem(path.name)[:-4]}{expected:04d}.",
                    "Add the missing file, or leave out --stack if the numbers are not channels.",
                )
            if _number(path) < expected:
                raise VolumeError(
                    f"{self.paths[expected - 1]} and {path.name} are the same channel.",
                    "Move one of them out of the folder.",
                )
        return stack_volumes({file.path: file.open(tools) for file in self._files})

    def identity(self) -> list[object]:
        return [file.identity() for file in self._files]

    def size_bytes(self) -> int:
        return sum(file.size_bytes() for file in self._files)


class Cases:
    """The cases among the files that a search has found."""

    def __init__(self, locations: list[Location]) -> None:
        self.by_file = _find_cases(locations)

    def warn_of_unequal(self) -> list[str]:
        """Warn of cases with fewer files than others: a missing last channel leaves no gap."""
        counts = {case.files[0]: len(case.files) for case in self.by_file.values()}
        if len(set(counts.values())) < 2:
            return []
        usual = Counter(sorted(counts.values(), reverse=True)).most_common(1)[0][0]
        odd = next(first for first, count in counts.items() if count != usual)
        return [
            f"the cases differ in their number of channels: that of {odd} has {counts[odd]}, "
            f"and others have {usual}"
        ]

    def warn_of_cut_apart(self) -> list[str]:
        """Warn where every file is cut as a volume, and some look like the channels of one case."""
        for first, *others in (case.files for case in self.by_file.values()):
            if _number(first) == 0 and 0 < len(others) < _MOST_LIKELY_CHANNELS:
                return [
                    f"{first} and {others[0].name} are cut as separate volumes; if they are the "
                    "channels of one case, add --stack to cut them together"
                ]
        return []

    def warn_of_passed_over(self, used: set[Source]) -> list[str]:
        """Warn where rows take a case's first channel, and no row takes another."""
        paths = {source.paths[0] for source in used if source.paths}
        left = sorted(
            case.files[1]
            for path in paths
            if (case := self.by_file.get(path))
            and len(case.files) > 1
            and _number(path) == 0
            and paths.isdisjoint(case.files[1:])
        )
        if not left:
            return []
        return [
            f"only the _0000 file of a case is cut, and its other channels, such as {left[0]}, "
            "are passed over; add --stack to cut them together"
        ]
