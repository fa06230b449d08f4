"""The patches that earlier attempts finished, as the journals record them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from roicrop.frozen import frozen
from roicrop.records.journal import Entry, cell, entry_at, files_named, journal_paths, read_lines
from roicrop.records.manifest import Row
from roicrop.records.written_files import unjournaled_entries
from roicrop.store.migrations import columns_of_held, revision_of, row_today

# A file's path, size and CRC, as a journal has them.
Claim = tuple[Any, ...]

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
    key: str
    origin: str | None
    revision: int
    unverified: bool
    files: dict[str, list[int]]
    sharing: int
    stored: tuple[Path, int] | Entry  # a journal and an offset, if it came from one
    columns: list[str]  # of the attempt that cut it

    @property
    def claims(self) -> list[Claim]:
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
    unjournaled_files: list[str]


@frozen
class Reuse:
    """What a writer keeps of earlier attempts, compares with them, or replaces."""

    earlier: Earlier
    # By row, the digests for its journal entry. A row must have them before it is delivered.
    keys: dict[int, str]
    origins: dict[int, str]
    kept: dict[int, Finished]
    # Rows that are cut again, although their files may still be right.
    doubtful: dict[int, Finished]
    # For each other row that is cut again, why.
    reasons: dict[int, str]
    # Files that somebody has edited and that stay, with the size and CRC that they were cut with.
    edited: dict[str, list[int]]
    # By volume, the patches that the new ones replace. They stay if it turns out unreadable.
    replaced: dict[str, list[Finished]]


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
                own = item.get("columns") or columns_of_held(item["held"], columns)
                add(item["held"], own, (journal, offset))
            elif "key" in item:
                add(cast(Entry, item), columns, (journal, offset))
    return Earlier(list(latest.values()), known, unjournaled)
