"""The names that a volume answers to, and the one that it is given in the output."""

import difflib
import os
import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from roicrop import files
from roicrop.errors import VolumeError
from roicrop.files.urls import is_url
from roicrop.names import distinct, safe_name
from roicrop.volumes.discovery.search import Location
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.volume_formats import is_volume_file, main_file, stem
from roicrop.volumes.source import Source

_NNUNET_FIRST_CHANNEL = "_0000"
_NEIGHBOURS = 3
_UID = re.compile(r"\d+(\.\d+){5,}")


# Endings that give a file's role, and not its subject.
# Numbers never count: `case_1_2` is not `case_1`.
_ROLE = re.compile(
    r"(?<=.)[-_. ](0000|ct|img|image|gt|roi|rois|boxes|box|labels?|masks?|seg|segmentation|"
    r"annotations?|seg-[a-z]+_(ctd|msk))$",
    re.IGNORECASE,
)
_MASK_WORD = r"(gt|rois?|labels?|masks?|msk|segs?|segmentations?|annotations?)"
_MASK_FILE, _MASK_FOLDER = rf"(?i)(.*[-_. ])?{_MASK_WORD}", rf"(?i){_MASK_WORD}(tr|ts)?"

_ByFolders = dict[tuple[str, ...], list[Source]]


def subject(name: str) -> str:
    """Return a name without an ending that gives its role: `case_7` for `case_7_seg`."""
    return _ROLE.sub("", name)


def is_named_as_mask(source: Source) -> bool:
    if not (isinstance(source, FileSource) and is_volume_file(source.path.name)):
        return False
    below_root = source.path.is_relative_to(source.root)
    folders = source.path.relative_to(source.root).parts[:-1] if below_root else ()
    return bool(re.fullmatch(_MASK_FILE, stem(source.path.name))) or any(
        re.fullmatch(_MASK_FOLDER, folder) for folder in folders
    )


def _folders_above(entry: Location | FileSource) -> tuple[str, ...]:
    """Return the folders from the root's own down to the one that holds the entry."""
    if entry.path.is_relative_to(entry.root) and entry.path != entry.root:
        depth = len(entry.path.parts) - len(entry.root.parts)
        return files.as_unpacked(entry.root).name, *files.as_unpacked(entry.path).parts[-depth:-1]
    return (files.as_unpacked(entry.path).parent.name,)


def _file_name(source: Source) -> str:
    """A source that is no file goes by its own name."""
    return files.as_unpacked(source.paths[0]).name if source.paths else source.name


def real_place(source: Source) -> Hashable:
    """Return the source's place, with links followed."""
    return os.path.realpath(source.paths[0]) if source.paths else source.place


def output_names(entries: list[Location]) -> list[str]:
    """Name each entry after its id or file, with the folders above it only where names clash."""
    short = [stem(entry.pattern_id or files.as_unpacked(entry.path).name) for entry in entries]
    counts = Counter(name.casefold() for name in short)
    names = []
    for entry, name in zip(entries, short, strict=True):
        if counts[name.casefold()] > 1:
            above = _folders_above(entry)
            kept = above[1:] if entry.path != entry.root else above
            parts = [entry.pattern_id or "", *kept, stem(files.as_unpacked(entry.path).name)]
            name = "_".join(dict.fromkeys(filter(None, parts)))
        names.append(safe_name(name))
    return distinct(names)


class NameIndex:
    """Finds sources by name, id, path, file name or folder name, without opening any."""

    def __init__(
        self, entries: list[Source], bases: list[Path], *, only_by_file: bool = False
    ) -> None:
        """Paths start from one of `bases`. `only_by_file` leaves out folders' and output names."""
        self._entries, self._bases = entries, bases
        self._by_name = {} if only_by_file else {entry.name: entry for entry in entries}
        self._by_file: dict[str, list[Source]] = defaultdict(list)
        self._by_folder: dict[str, list[FileSource]] = defaultdict(list)
        self._by_id: dict[str, list[Source]] = defaultdict(list)
        for entry in entries:
            name = _file_name(entry)
            bare = stem(name)
            for key in {name, bare, bare.removesuffix(_NNUNET_FIRST_CHANNEL)}:
                self._by_file[key].append(entry)
            if isinstance(entry, FileSource) and not only_by_file:
                for folder in set(_folders_above(entry)):
                    self._by_folder[folder].append(entry)
            if entry.pattern_id:
                self._by_id[entry.pattern_id].append(entry)
        # Thousands of entries can share a file's or a folder's name. They are sorted further once
        # for each such name, when it is first asked for.
        self._by_folders_above = cache(self._sort_by_folders_above)
        self._by_folder_path = cache(self._sort_by_folder_path)
        self._by_parent = cache(self._sort_by_parent)

    def find(self, reference: str) -> list[Source]:
        """Return the entries that match in the most exact way that any does."""
        found = next(filter(None, self._matches_best_first(reference)), [])
        return list({real_place(entry): entry for entry in found}.values())

    def below(self, folder: Path) -> list[Source]:
        """Return the entries in a folder, at any depth."""
        return self._by_parent(files.as_unpacked(folder).name).get(folder, [])

    def _sort_by_parent(self, name: str) -> dict[Path, list[Source]]:
        """Return the entries that lie in each folder of that name."""
        found: dict[Path, list[Source]] = defaultdict(list)
        for entry in self._by_folder.get(name, []):
            for folder in entry.path.parents:
                found[folder].append(entry)
        return found

    def find_alike(self, name: str) -> list[Source]:
        """Return the entries of the same subject: `case_7_seg` goes with `case_7_ct`."""
        return self._subjects.get(subject(name)) or self.find(subject(name))

    @cached_property
    def _subjects(self) -> dict[str, list[Source]]:
        subjects = defaultdict(list)
        for entry in self._entries:
            subjects[subject(stem(_file_name(entry)))].append(entry)
        return subjects

    def _matches_best_first(self, reference: str) -> Iterator[list[Source]]:
        yield self._by_id.get(reference, [])
        *folders, name = PurePosixPath(reference.replace("\\", "/")).parts or ("",)
        yield self._ending_in(folders, name)
        yield self._at_path(Path(*folders, name))
        # Scans get converted after their table is made, so `case.nii.gz` also names `case.nii`.
        yield self._ending_in(folders, stem(name))
        # A path from another machine counts if its file's name alone identifies the subject.
        if folders and (_UID.fullmatch(stem(name)) or folders[-1] == stem(name)):
            yield self._by_file.get(stem(name), []) if re.search(r"\d\d", name) else []
        yield self._by_folder_path(name, len(folders) + 1).get((*folders, name), [])
        yield [self._by_name[reference]] if reference in self._by_name else []

    def _ending_in(self, folders: list[str], name: str) -> list[Source]:
        """A path must agree in every folder that it gives: `b/ct.nii` never names `a/ct.nii`."""
        if not folders:
            return self._by_file.get(name, [])
        return self._by_folders_above(name, len(folders)).get(tuple(folders), [])

    def _sort_by_folders_above(self, name: str, count: int) -> _ByFolders:
        """Return the files of that name, by the `count` folders just above each."""
        found: _ByFolders = defaultdict(list)
        for entry in self._by_file.get(name, []):
            if isinstance(entry, FileSource):
                found[files.as_unpacked(entry.path).parts[-count - 1 : -1]].append(entry)
        return found

    def _sort_by_folder_path(self, name: str, count: int) -> _ByFolders:
        """Return the entries in folders of that name, by the last `count` parts of their paths."""
        found: _ByFolders = defaultdict(list)
        for entry in self._by_folder.get(name, []):
            parents = files.as_unpacked(entry.path).parents
            for parts in {above.parts[-count:] for above in parents if above.name == name}:
                found[parts].append(entry)
        return found

    def _at_path(self, path: Path) -> list[Source]:
        for base in self._bases:
            try:
                # A URL in a row is a name, and no server is asked about it.
                target = base / path if is_url(base / path) else main_file(base / path)
                if found := self._by_real_path.get(os.path.realpath(target)):
                    return [found]
            except (OSError, ValueError, VolumeError):  # too long, no valid path, or a bad archive
                continue
        return []

    @cached_property
    def _by_real_path(self) -> dict[Hashable, Source]:
        return {real_place(entry): entry for entry in self._entries}

    def suggestion(self, reference: str) -> str:
        """Return a sentence with the name most like `reference`, or with a sample of the names.

        Only the names that start or end most like it are compared.
        """
        wanted = stem(reference.replace("\\", "/").rpartition("/")[2]).casefold()[:300]
        candidates: dict[str, str] = {}
        for step, names in self._sorted_names.items():
            at = bisect(names, (wanted[::step], ""))
            near = names[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
            candidates |= {key[::step]: name for key, name in near}
        if not candidates:
            return ""
        if close := difflib.get_close_matches(wanted, candidates, n=1):
            return f"The nearest is {candidates[close[0]]!r}."
        example = next(iter(candidates.values()))
        return f"The volumes have names such as {example!r}."

    @cached_property
    def _sorted_names(self) -> dict[int, list[tuple[str, str]]]:
        """(key, name) in order, with keys read forwards (step 1) and backwards (step -1)."""
        return {
            step: sorted((name.casefold()[::step], name) for name in self._by_name)
            for step in (1, -1)
        }
