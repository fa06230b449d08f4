"""Which rows may lie in a volume, besides those that are cut from it.

A row that failed still names its volume. A box in one DICOM series lies in all that share its frame
of reference. A box that matches no volume, or several, may mean any that has a similar name.
Such a volume is not known to be free of findings, so no part of it may be cut as if it were.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from roicrop.errors import VolumeError
from roicrop.files import as_unpacked
from roicrop.geometry.arrays import Ints
from roicrop.names import holds_number
from roicrop.planning.matching import Matches, volumes_of_rows
from roicrop.runtime.faults import FaultKind
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.discovery.name_index import subject
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.source import Source

# Any file's suffix, and the ".0" that a spreadsheet gives a number.
_SUFFIX = re.compile(r"(?<=.)((\.[a-z][a-z0-9]{0,4})+|(?<=\d)\.0)$")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_PUNCTUATION = re.compile(r"[\W_]+")


def rows_by_volume(matches: Matches, catalog: Catalog) -> dict[Source, Ints]:
    table = matches.table
    left = np.ones(len(table), bool)
    parts: dict[Source, list[Ints]] = defaultdict(list)
    for group in matches.groups:
        parts[group.source].append(group.rows)
        left[group.rows] = False

    rows = np.flatnonzero(left)
    found, _, owner = volumes_of_rows(table.take(rows), catalog)
    for row, number in zip(rows.tolist(), owner.tolist(), strict=True):
        if isinstance(source := found[number], Source):
            parts[source].append(np.array([row]))
    return {source: np.sort(np.concatenate(own)) for source, own in parts.items()}


class SameFrame:
    """Finds, among some volumes, those in the frame of reference of another."""

    def __init__(self, sources: Iterable[Source]) -> None:
        self._by_frame: dict[tuple[str, str], list[Source]] = defaultdict(list)
        for source in sources:
            if frame := _frame_of(source):
                self._by_frame[frame].append(source)

    def others_of(self, source: Source) -> list[Source]:
        frame = _frame_of(source) if self._by_frame else None
        return (
            [other for other in self._by_frame.get(frame, []) if other != source] if frame else []
        )


def _frame_of(source: Source) -> tuple[str, str] | None:
    """Return its patient and frame of reference. Anonymisers may give everyone the same frame."""
    with suppress(VolumeError, OSError):  # its rows fail when it is opened
        if (series := source.dicom_series()) and series.frame_of_reference:
            return series.patient_id.strip(), series.frame_of_reference
    return ("", source.whole.name) if source.whole else None


def _loose(name: str) -> str:
    """Drop case, suffix, role, leading zeros and punctuation: "Case_02_ct.nii" gives "case2"."""
    bare = subject(_SUFFIX.sub("", name.strip().casefold()))
    return _PUNCTUATION.sub("", _LEADING_ZEROS.sub("", bare))


class Unmatched:
    """The unmatched boxes of one table. `named` gives the rows that did find a volume."""

    def __init__(self, matches: Matches, named: dict[Source, Ints]) -> None:
        self._table = table = matches.table
        lost = table.is_box
        # A line of totals names no volume, and lacks some of a box's numbers.
        lost &= (table.volume != "") | (table.fault_kind != FaultKind.NOT_A_NUMBER)
        for rows in named.values():
            lost[rows] = False
        rows = np.flatnonzero(lost)[::-1]
        first_rows = dict(zip(table.volume[rows].tolist(), rows.tolist(), strict=True))
        self._nameless = first_rows.pop("", None)
        # By its folder, if that must agree too, and its name.
        self._rows: dict[tuple[str, str], list[int]] = defaultdict(list)
        for reference, row in first_rows.items():
            path = PurePosixPath(reference.replace("\\", "/"))
            folder = "" if holds_number(path.name) else _loose(path.parent.name)
            self._rows[folder, _loose(path.name)].append(row)

    def doubt_about(self, source: Source) -> str:
        """Name the first box that may be in this volume, as a clause; or return "" for none."""
        keys = _keys_of(source) if self._rows else ()
        rows = [row for key in keys for row in self._rows.get(key, [])]
        row = min(rows, default=self._nameless)
        if row is None:
            return ""
        table = self._table
        names = f"names {table.volume[row]!r}, which" if rows else "names no volume, and so"
        return f"row {table.row[row]} of {table.file[row]} {names} may mean {source.name}"


def _keys_of(source: Source) -> Iterator[tuple[str, str]]:
    """Yield the loose form of each name by which a row can find the volume."""
    names = [source.name, source.pattern_id or ""]
    with suppress(VolumeError, OSError):
        if series := source.dicom_series():
            names += [series.uid, series.patient_id]
    if isinstance(source, FileSource):
        root = as_unpacked(source.root)
        for path in map(as_unpacked, source.paths):
            for part in (path, *(above for above in path.parents if above.is_relative_to(root))):
                names.append(part.name)
                yield _loose(part.parent.name), _loose(part.name)
    yield from (("", _loose(name)) for name in names if name)
