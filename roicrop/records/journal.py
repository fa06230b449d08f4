"""Each shard's running record, from which runs resume and the manifest is made.

A journal is JSON Lines, only ever appended to. Each attempt writes a `start`, then `intend` lines
before the files that they name, a line for each of its rows, and an `end`. So a kill at any moment
leaves a true record and no file unaccounted for. Merging leaves one journal, `done.jsonl`.

A row's line lists its cells in the order of the `columns` in its `start`. A row is *held* while its
scan is away: its files stay and a `held` line records them, but the manifest does not list them.
"""

import json
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NotRequired, Self, TypedDict, cast

import numpy as np

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.axes import RAS_TO_LPS
from roicrop.records.disk import STATE, writing
from roicrop.records.lease import Lease
from roicrop.records.manifest import BEFORE_IMAGES, Row

DONE = "done.jsonl"
# Each finished row names the revision that cut it. `store/migrations.py` says when to raise this.
REVISION = 2

_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


class Start(TypedDict):
    """The line that opens an attempt."""

    shard: int
    shards: int
    rows: int  # in the whole run
    plan: str  # a digest of the boxes and options, which all shards must share
    columns: list[str]
    box_columns: NotRequired[list[str]]  # of patch_boxes.csv, if the run has one


class Case(TypedDict):
    """What nnU-Net's dataset.json must know of a patch."""

    channels: list[str]
    highest_label: int  # noqa: V107 (a key)
    patient: NotRequired[int]  # a number that its patient's cases share, where there are no folds


class Entry(TypedDict):
    """The line for one row."""

    index: int  # the row's place in the manifest
    cells: list[str]  # read them by name, with `cell` or `row_of`
    # For a row that is ok. `key` is a digest of all that its files were made from.
    key: NotRequired[str]
    origin: NotRequired[str]  # see PatchKeys
    revision: NotRequired[int]  # read it with `revision_of`
    unverified: NotRequired[bool]  # it was cut under --no-verify
    files: NotRequired[dict[str, list[int]]]  # path to size and CRC-32
    sharing: NotRequired[int]  # how many rows share its tar
    case: NotRequired[Case]
    notes: NotRequired[list[str]]
    orientation: NotRequired[str]
    device: NotRequired[str]
    boxes: NotRequired[list[tuple[str, ...]]]  # its rows of patch_boxes.csv, without its own id


class Held(TypedDict):
    """The line for a held row. The attempt that cut it may have had other columns than this one."""

    held: Entry
    columns: NotRequired[list[str]]


def cell(entry: Entry, name: str, columns: Sequence[str] = BEFORE_IMAGES) -> str:
    """Return a row's cell by its column. Those after `mask` need the manifest's `columns`."""
    return entry["cells"][columns.index(name)]


def row_of(entry: Entry, columns: list[str]) -> Row:
    return dict(zip(columns, entry["cells"], strict=False))


def revision_of(entry: Entry) -> int:
    return entry.get("revision", 0)


def grids_of(entries: list[Entry], columns: list[str]) -> tuple[Floats, Ints]:
    """Return the patches' maps to LPS mm, and their sizes."""
    affines = np.array([cell(one, "affine_ras", columns).split() for one in entries], float)
    to_world = RAS_TO_LPS @ affines.reshape(-1, 4, 4)
    names = ("center_l", "center_p", "center_s")
    centers = np.array([[cell(one, name, columns) for name in names] for one in entries], float)
    # The centre lies half way from the first voxel to the last.
    half = np.linalg.solve(to_world[:, :3, :3], (centers - to_world[:, :3, 3])[:, :, None])
    return to_world, np.rint(2 * half[:, :, 0] + 1).astype(np.int64)


def journal_path(out: Path, index: int, count: int) -> Path:
    return out / STATE / f"shard-{index}-of-{count}.jsonl"


def journal_paths(out: Path) -> list[Path]:
    return sorted((out / STATE).glob("*.jsonl"))


def as_line(item: object) -> bytes:
    return _ENCODER.encode(item).encode() + b"\n"


def read_lines(path: Path, known: Container[int] = ()) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each whole line with its offset, but for those at the `known` offsets.

    One that a kill or a full disk tore is passed over.
    """
    try:
        file = path.open("rb")
    except FileNotFoundError:  # merged meanwhile
        return
    with file:
        offset = 0
        for line in file:
            try:
                item = None if offset in known else json.loads(line.decode())
            except ValueError:
                item = None
            if isinstance(item, dict):
                yield offset, item
            offset += len(line)


def files_named(item: dict[str, Any]) -> Iterable[str]:
    names: Iterable[str] = item.get("intend") or item.get("held", item).get("files") or ()
    return names


@dataclass
class Attempt:
    """The last attempt in a journal."""

    path: Path
    start: Start
    offsets: dict[int, int] = field(default_factory=dict)  # of each row's line
    statuses: dict[int, str] = field(default_factory=dict)
    held_offsets: list[int] = field(default_factory=list)
    ended: bool = False

    def held(self) -> Iterator[Held]:
        return (_line_at(self.path, offset) for offset in self.held_offsets)


def last_attempt(path: Path) -> Attempt | None:
    attempt = None
    for offset, item in read_lines(path):
        if "start" in item:
            attempt = Attempt(path, item["start"])
        elif attempt and "index" in item:
            attempt.offsets[item["index"]] = offset
            attempt.statuses[item["index"]] = _STATUSES[cell(cast("Entry", item), "status")]
        elif attempt and "held" in item:
            attempt.held_offsets.append(offset)
        elif attempt and "end" in item:
            attempt.ended = True
    return attempt


# Rows share these three strings. A million copies of them would take 50 MB.
_STATUSES = {status: status for status in ("ok", "skipped", "failed")}


def _line_at(path: Path, offset: int) -> Any:
    with path.open("rb") as file:
        file.seek(offset)
        return json.loads(file.readline())


def entry_at(path: Path, offset: int) -> Entry:
    line = _line_at(path, offset)
    entry: Entry = line.get("held", line)
    return entry


class Journal:
    """Appends one attempt. Threads may share it. `complete` may add to each row's entry."""

    def __init__(
        self,
        out: Path,
        start: Start,
        lease: Lease,
        complete: Callable[[list[Entry]], None] | None = None,
    ) -> None:
        self.lease, self._complete = lease, complete
        self.path = journal_path(out, start["shard"], start["shards"])
        self._lock = threading.Lock()
        lease.check()
        with writing(self.path):
            self._file = self.path.open("ab", buffering=0)
        self._append(b"\n" + as_line({"start": start}))  # ends a line that was torn

    def intend(self, paths: list[str]) -> None:
        self._append(as_line({"intend": paths}))

    def add(self, entries: list[Entry]) -> None:
        if self._complete:
            self._complete(entries)
        self._append(b"".join(map(as_line, entries)))

    def hold(self, lines: list[Held]) -> None:
        self._append(b"".join(map(as_line, lines)))

    def end(self) -> None:
        self._append(as_line({"end": True}))

    def _append(self, data: bytes) -> None:
        with self._lock, writing(self.path):
            self.lease.check()
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._file.close()


@frozen
class Attempts:
    """What a merge would join: the newest attempt's shards, and an earlier merge of its plan."""

    newest: Attempt
    shards: dict[int, Attempt]
    merged: Attempt | None

    @property
    def count(self) -> int:
        return self.newest.start["shards"]

    @property
    def is_merged(self) -> bool:
        return not self.shards

    def in_order(self) -> list[Attempt]:
        """Later ones replace the rows of earlier ones."""
        return [*filter(None, [self.merged]), *self.shards.values()]

    def statuses(self) -> Counter[str]:
        rows: dict[int, str] = {}
        for attempt in self.in_order():
            rows |= attempt.statuses
        return Counter(rows.values()) + Counter(missing=self.newest.start["rows"] - len(rows))

    def unfinished(self) -> list[int]:
        """Return the shards that must still run before a merge."""
        return [
            index
            for index in range(self.count)
            if (not self.shards[index].ended if index in self.shards else self.merged is None)
        ]


def read_attempts(out: Path, newest_path: Path | None = None) -> Attempts | None:
    """`newest_path` is the journal to go by, where the caller knows it."""
    attempts = [attempt for path in journal_paths(out) if (attempt := last_attempt(path))]
    if not attempts:
        return None
    done = out / STATE / DONE
    newest = max(attempts, key=lambda a: (a.path == newest_path, a.path != done, _modified(a.path)))
    same_plan = [a for a in attempts if a.start["plan"] == newest.start["plan"]]
    shards = [
        a for a in same_plan if a.path != done and a.start["shards"] == newest.start["shards"]
    ]
    merged = next((a for a in same_plan if a.path == done and a.ended), None)
    return Attempts(newest, {a.start["shard"]: a for a in shards}, merged)


def _modified(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def ranges(numbers: list[int]) -> str:
    """Write ascending numbers as in "0-3, 7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(f"{a}-{b}" if a != b else f"{a}" for a, b in runs)
