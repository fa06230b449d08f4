"""The patches that earlier attempts finished, as the journals record them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from roicrop.frozen import frozen
from roicrop.names import counted
from roicrop.records.journal import (
    REVISION,
    Entry,
    Held,
    cell,
    entry_at,
    files_named,
    journal_paths,
    read_lines,
    revision_of,
    row_of,
)
from roicrop.records.manifest import MANIFEST, Row

# A file's path, size and CRC, as a journal has them.
RecordedFile = tuple[Any, ...]

# How a row that is cut again differs from its earlier self. The summary says "3 since ...".
MOVED = "the box, or the header of its scan, has changed"
OTHER_VALUES = "the scan, mask or another image gives other values"
OTHER_ROW = "its warnings, or the row that its tar repeats, have changed"


@dataclass(frozen=True, eq=False, slots=True)
class Finished:
    """One finished row. The rest of its entry stays on disk until it is needed."""

    id: str
    volume: str
    box_file: str
    key: str  # "" if it is known only from the manifest
    origin: str | None
    revision: int
    unverified: bool
    files: dict[str, list[int]]
    sharing: int  # how many rows share its tar
    stored: tuple[Path, int] | Entry  # a journal and an offset, if it came from one
    columns: list[str]  # of the attempt that cut it

    @property
    def recorded_files(self) -> list[RecordedFile]:
        return [(name, *sums) for name, sums in self.files.items()]

    def entry(self) -> Entry:
        return entry_at(*self.stored) if isinstance(self.stored, tuple) else self.stored

    def row(self) -> Row:
        return row_today(self.entry(), self.columns)


@frozen
class Earlier:
    """What a folder holds before an attempt starts."""

    finished: list[Finished]  # the latest for each volume and id
    known_files: set[str]  # every file that roicrop has written there, or meant to
    unjournaled_files: list[str]  # those of them that only the manifest lists


@frozen
class Reuse:
    """What a writer keeps of earlier attempts, compares with them, or replaces."""

    earlier: Earlier
    # By row, the digests for its journal entry. A row must have them before it is delivered.
    keys: dict[int, str] = field(default_factory=dict)
    origins: dict[int, str] = field(default_factory=dict)
    kept: dict[int, Finished] = field(default_factory=dict)
    # Rows that are cut again, although their files may still be right.
    doubtful: dict[int, Finished] = field(default_factory=dict)
    # For each other row that is cut again, why.
    reasons: dict[int, str] = field(default_factory=dict)
    # Files that somebody has edited and that stay, with the size and CRC that they were cut with.
    edited: dict[str, list[int]] = field(default_factory=dict)
    # By volume, the patches that the new ones replace. They stay if it turns out unreadable.
    replaced: dict[str, list[Finished]] = field(default_factory=dict)


def read_earlier(out: Path, columns: list[str]) -> Earlier:
    """`columns` are today's. They serve for a journal whose `start` is damaged."""
    latest: dict[tuple[str, str], Finished] = {}

    def add(entry: Entry, columns: list[str], stored: tuple[Path, int] | Entry) -> None:
        volume, id_ = cell(entry, "volume", columns), cell(entry, "id")
        latest[volume, id_] = Finished(
            id=id_,
            volume=volume,
            box_file=cell(entry, "box_file", columns),
            key=entry["key"],
            origin=entry.get("origin"),
            revision=revision_of(entry),
            unverified=entry.get("unverified", False),
            files=entry["files"],
            sharing=entry.get("sharing", 1),
            stored=stored,
            columns=columns,
        )

    if (out / MANIFEST).exists():
        from roicrop.records.written_files import unjournaled_entries

        for entry, in_manifest in unjournaled_entries(out):
            add(entry, in_manifest, entry)
    unjournaled = list(dict.fromkeys(name for row in latest.values() for name in row.files))
    known = set(unjournaled)
    for journal in journal_paths(out):
        for offset, item in read_lines(journal):
            known.update(files_named(item))
            if "start" in item:
                columns = item["start"]["columns"]
            elif "held" in item:
                add(item["held"], _columns_of(cast(Held, item), columns), (journal, offset))
            elif "key" in item:
                add(cast(Entry, item), columns, (journal, offset))
    return Earlier(list(latest.values()), known, unjournaled)


def _columns_of(line: Held, of_journal: list[str]) -> list[str]:
    if "columns" in line:
        return line["columns"]
    from roicrop.store.migrations import columns_of_held

    return columns_of_held(line["held"], of_journal)


def row_today(entry: Entry, columns: list[str]) -> Row:
    """Return an entry's cells by name, as this release writes them."""
    if revision_of(entry) == REVISION:
        return row_of(entry, columns)
    from roicrop.store.migrations import upgraded

    return upgraded(row_of(entry, columns))


def outdated_text(reasons: Mapping[str, int], start: str) -> str:
    """Return a sentence that begins with `start`, such as "a resume will cut"."""
    listed = "; ".join(f"{n:,} since {why}" for why, n in Counter(reasons).most_common())
    return (
        f"{start} {counted(sum(reasons.values()), 'patch')} of an earlier release again: {listed}"
    )
