"""WebDataset shards: tar files in which the members of one sample share a key."""

import io
import json
import tarfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import OutputError
from roicrop.names import distinct
from roicrop.outcomes import Outcome
from roicrop.records.disk import Check, Pieces, unfinished, write_pieces, writing
from roicrop.records.journal import Entry
from roicrop.store.earlier import OTHER_ROW, OTHER_VALUES, Finished
from roicrop.store.formats import npy
from roicrop.store.formats.tar_members import read_member
from roicrop.store.writer import Writer

MAX_TAR_BYTES = 256 << 20
# tarfile would write the same bytes, but pads the end to 10 kB, copies each member in 16 kB pieces
# under the GIL, and keeps no checksum. So it makes only the members' headers.
_END = bytes(2 * tarfile.BLOCKSIZE)


def sample_keys(ids: list[str]) -> list[str]:
    """WebDataset ends a key at its first dot, so an id's dots become underscores."""
    return distinct([name.replace(".", "_") for name in ids])


class _OpenTar:
    """A tar that is being filled, under a temporary name."""

    def __init__(self, out: Path, name: str, check: Check) -> None:
        """Raises FileExistsError if another of the run's processes has taken the name."""
        self.name, self._path, self._check = name, out / name, check
        self.size = self.crc = 0
        self.entries: list[Entry] = []
        self._file = unfinished(self._path).open("xb", buffering=0)
        if self._path.exists():
            self.discard()
            raise FileExistsError(name)

    def write(self, blocks: Pieces) -> None:
        with writing(self._path):
            self.size, self.crc = write_pieces(self._file.fileno(), blocks, (self.size, self.crc))

    def close(self) -> None:
        self.write([_END])
        with writing(self._path):
            self._file.close()
            self._check()
            unfinished(self._path).replace(self._path)

    def discard(self) -> None:
        with suppress(OutputError):  # the name may be another run's by now
            self._check()
            unfinished(self._path).unlink(missing_ok=True)
        with suppress(OSError):  # a file server may report a full disk only now
            self._file.close()


class TarWriter(Writer):
    """Fills one tar at a time. Its rows enter the journal when it is whole."""

    _tar: _OpenTar | None = None
    _next_number = 0

    def _write(self, outcomes: list[Outcome]) -> Callable[[], None]:
        self._journal.add([self._entry(o, {}) for o in outcomes if not o.arrays_czyx])
        return partial(self._append, [(o, self._blocks(o)) for o in outcomes if o.arrays_czyx])

    def abandon(self) -> None:
        if self._tar:
            self._tar.discard()

    @cached_property
    def _sample_keys(self) -> list[str]:
        return sample_keys(self._rows.ids.tolist())

    def _member_names(self, outcome: Outcome) -> dict[str, str]:
        key = self._sample_keys[outcome.index]
        return {column: f"{key}.{column}.npy" for column in self._rows.image_columns}

    def _row(self, outcome: Outcome) -> dict[str, str]:
        """Which tar a sample lands in varies from run to run, so its own row does not say."""
        cells = self._rows.cells(outcome, self._member_names(outcome))
        return dict(zip(self._rows.columns, cells, strict=True))

    def _difference_in_files(self, outcome: Outcome, finished: Finished) -> str:
        tar, key = min(finished.files), self._sample_keys[outcome.index]
        try:
            for column, name in self._member_names(outcome).items():
                if not (
                    read_member(self._out / tar, name) == b"".join(self._as_bytes(outcome, column))
                    or self._is_alike_but_for_rounding(outcome, column, finished, f"{tar}#{name}")
                ):
                    return OTHER_VALUES
            before = json.loads(read_member(self._out / tar, f"{key}.json"))
        except (KeyError, ValueError):  # the sample had another key, or the tar has been edited
            return OTHER_ROW
        # The box file's path is only information.
        return (
            "" if before == self._row(outcome) | {"box_file": before.get("box_file")} else OTHER_ROW
        )

    def _blocks(self, outcome: Outcome) -> Pieces:
        """Return a sample's members, each after its header and before its padding."""
        names, row = self._member_names(outcome), self._row(outcome)
        members = {name: self._encoded(outcome, column) for column, name in names.items()}
        members[f"{self._sample_keys[outcome.index]}.json"] = [json.dumps(row).encode()]
        blocks: Pieces = []
        for name, data in members.items():
            info = tarfile.TarInfo(name)  # owned by 0, at time 0
            info.size = sum(map(len, data))
            header = info.tobuf(tarfile.PAX_FORMAT, "utf-8")
            blocks += [header, *data, bytes(-info.size % tarfile.BLOCKSIZE)]
        return blocks

    def _append(self, samples: list[tuple[Outcome, Pieces]]) -> None:
        for outcome, blocks in samples:
            if self._tar and self._tar.size + sum(map(len, blocks)) + len(_END) > MAX_TAR_BYTES:
                self.flush()
            tar = self._tar = self._tar or self._open_tar()
            tar.write(blocks)
            names = self._member_names(outcome)
            paths = {column: f"{tar.name}#{name}" for column, name in names.items()}
            tar.entries.append(self._entry(outcome, paths))

    def _open_tar(self) -> _OpenTar:
        while True:
            name = f"shards/patches-{self._run.shard:04d}-{self._next_number:06d}.tar"
            self._next_number += 1
            if name in self._work.earlier.known_files or (self._out / name).exists():
                continue
            self._journal.intend([name])
            with writing(self._out / name):
                (self._out / name).parent.mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    return _OpenTar(self._out, name, self._check)

    def flush(self) -> None:
        if tar := self._tar:
            tar.close()
            for entry in tar.entries:
                entry["files"], entry["sharing"] = {tar.name: [tar.size, tar.crc]}, len(tar.entries)
            self._journal.add(tar.entries)
            self._tar = None


def _load(out: Path, cell: str) -> NDArray[Any]:
    name, _, member = cell.partition("#")
    array: NDArray[Any] = np.load(io.BytesIO(read_member(out / name, member)), allow_pickle=False)
    return array


def _read_whole(path: Path) -> None:
    """tarfile takes a damaged header, or the file's early end, for the end of the members."""
    with tarfile.open(path, "r:") as tar, path.open("rb") as file:
        members = tar.getmembers()
        file.seek(tar.offset)
        if not members or file.read(len(_END)) != _END:
            raise ValueError(f"{path} is damaged")


FORMAT = replace(
    npy.FORMAT,
    load=_load,
    read_whole=_read_whole,
    holds_rows=True,
    read_by_folder=True,
    writer_type=TarWriter,
    header_bytes=npy.FORMAT.header_bytes + tarfile.BLOCKSIZE,
    block_bytes=tarfile.BLOCKSIZE,
)
