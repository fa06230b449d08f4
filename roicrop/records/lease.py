"""One live run for each shard of a folder.

Network file systems lack locks, so a run holds a lease: a file that it creates exclusively and
then touches. On its own host, the lease lasts as long as its process, even a suspended one. From
another host, a minute of silence frees it. So a run checks its lease before each change it makes.
"""

import json
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Self, TypeVar

from roicrop.errors import OutputError, RoicropError
from roicrop.records.disk import STATE, create_once, scratch_path, whole_file, writing
from roicrop.runtime.threads import starting_thread

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 60
# `check` trusts an earlier look at the lease for this long.
_TRUSTED_SECONDS = 1
_NAME = re.compile(r"lease-(\d+)-of-(\d+)")

_Item = TypeVar("_Item")


def _this_host() -> list[str]:
    """Containers may share a host's name without sharing its processes."""
    try:
        return [os.uname().nodename, str(Path("/proc/self/ns/pid").readlink())]
    except OSError:
        return [os.uname().nodename, ""]


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    with suppress(OSError):  # killed, and not yet waited for
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1] != "Z"
    return True


def _ran_at(pid: int, moment: float) -> bool:
    """Tell a process from a later one that was given its number."""
    import psutil

    try:
        # The system knows when it booted, and so when a process began, only to a second.
        return bool(psutil.Process(pid).create_time() <= moment + 2)
    except psutil.Error:
        return False


def _holder(path: Path) -> str | None:
    """Describe the live run that holds a lease, if one does."""
    is_silent = False
    try:
        with path.open() as file:
            is_silent = time.time() - os.fstat(file.fileno()).st_mtime > _SILENCE_SECONDS
            lease = json.load(file)
        pid = lease["pid"]
        if lease["host"] == _this_host():
            lives = _is_running(pid) and (not is_silent or _ran_at(pid, lease["at"]))
        else:
            lives = not is_silent
        state = ", which seems to be suspended" if is_silent else ""
        return f"process {pid} on {lease['host'][0]}{state}" if lives else None
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        return None if is_silent else "a process that is starting"


def _leases(out: Path) -> dict[tuple[int, int], Path]:
    matches = ((_NAME.fullmatch(path.name), path) for path in (out / STATE).glob("lease-*"))
    return {(int(match[1]), int(match[2])): path for match, path in matches if match}


def live_leases(out: Path) -> dict[tuple[int, int], str]:
    """Return the holder of each shard, as (index, count), that is running."""
    return {shard: holder for shard, path in _leases(out).items() if (holder := _holder(path))}


class Lease:
    """The right to write one shard of a folder.

    A run that is not sharded is shard 0 of 1. Shards of different counts exclude each other.
    """

    def __init__(self, out: Path, index: int = 0, count: int = 1) -> None:
        self._out, self._shard = out, (index, count)
        self.path = out / STATE / f"lease-{index}-of-{count}"
        self._text = json.dumps({"host": _this_host(), "pid": os.getpid(), "at": time.time()})
        self._released = threading.Event()
        self._lost, self._renewed_at = False, time.time()

    def __enter__(self) -> Self:
        with writing(self._out):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._take()
            for shard, path in _leases(self._out).items():
                if shard[1] != self._shard[1] and (holder := self._end_if_dead(path)):
                    self._release()
                    raise self._busy(shard, holder)
        try:
            with starting_thread():
                threading.Thread(target=self._beat, name="roicrop-lease", daemon=True).start()
        except RoicropError:
            self._release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    def check(self) -> None:
        """Raise unless the folder is still this run's. It is quick enough to call for each file."""
        # Unlike the monotonic clock, this one goes on while the machine sleeps.
        if abs(time.time() - self._renewed_at) > _TRUSTED_SECONDS:
            self._renew()
        if self._lost:
            raise OutputError(
                f"Another run took {self._out} over while this one was silent for a minute.",
                "Let that run finish.",
            )

    def checking(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Yield the items, with a `check` before each and after the last."""
        for item in items:
            self.check()
            yield item
        self.check()

    def whole_file(self, path: Path) -> AbstractContextManager[Path]:
        return whole_file(path, scratch_path(self._out), self.check)

    def _take(self) -> None:
        while not create_once(self.path, self._text, scratch_path(self._out)):
            if holder := self._end_if_dead(self.path):
                raise self._busy(self._shard, holder)

    def _end_if_dead(self, path: Path) -> str | None:
        """Remove a dead lease, so that its run stops should it wake. Return a live one's holder."""
        if holder := _holder(path):
            return holder
        # Of two runs that find one dead lease, the slower may move the quicker's new one.
        aside = scratch_path(self._out)
        with suppress(FileNotFoundError):
            path.rename(aside)
            if holder := _holder(aside):
                aside.rename(path)
            aside.unlink()
        return holder

    def _busy(self, shard: tuple[int, int], holder: str) -> OutputError:
        part = f"shard {shard[0]}/{shard[1]} of " if shard[1] > 1 else ""
        return OutputError(
            f"Another run is writing {part}{self._out}: {holder}.",
            "Wait for it, or stop it. If its machine has died, try again in a minute.",
        )

    def _is_mine(self) -> bool:
        try:
            return self.path.read_text() == self._text
        except FileNotFoundError:
            return False

    def _beat(self) -> None:
        while not self._released.wait(_HEARTBEAT_SECONDS):
            self._renew()

    def _renew(self) -> None:
        now = time.time()
        try:
            self._lost = self._lost or not self._is_mine()
        except OSError:  # a file server that is slow today
            self._lost = self._lost or now - self._renewed_at > _SILENCE_SECONDS
            return
        if not self._lost:
            with suppress(OSError):
                os.utime(self.path)
            self._renewed_at = now

    def _release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self._is_mine():
                self.path.unlink()
