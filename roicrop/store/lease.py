"""One live run for each shard of a folder.

Network file systems lack locks, so a run holds a lease: a file that it creates exclusively and
then touches. A dead process on this host, or a minute of silence, frees it.
"""

import json
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from roicrop.errors import OutputError, RoicropError
from roicrop.runtime.threads import starting_thread
from roicrop.store.files import STATE, create_once, scratch_path, writing

_HEARTBEAT_SECONDS = 10
_SILENCE_SECONDS = 60
_NAME = re.compile(r"lease-(\d+)-of-(\d+)")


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


def _holder(path: Path) -> str | None:
    """Describe the live run that holds a lease, if one does."""
    try:
        with path.open() as file:
            if time.time() - os.fstat(file.fileno()).st_mtime > _SILENCE_SECONDS:
                return None
            lease = json.load(file)
        if lease["host"] == _this_host() and not _is_running(lease["pid"]):
            return None
        return f"process {lease['pid']} on {lease['host'][0]}"
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        return "a process that is starting"


def live_leases(out: Path) -> dict[tuple[int, int], str]:
    """Return the holder of each shard, as (index, count), that is running."""
    return {
        (int(match[1]), int(match[2])): holder
        for path in (out / STATE).glob("lease-*")
        if (match := _NAME.fullmatch(path.name)) and (holder := _holder(path))
    }


class Lease:
    """The right to write one shard of a folder.

    A run that is not sharded is shard 0 of 1. Shards of different counts exclude each other.
    """

    def __init__(self, out: Path, index: int = 0, count: int = 1) -> None:
        self._out, self._shard = out, (index, count)
        self.path = out / STATE / f"lease-{index}-of-{count}"
        self._text = json.dumps({"host": _this_host(), "pid": os.getpid(), "at": time.time()})
        self._released = threading.Event()
        self._lost = False

    def __enter__(self) -> Self:
        with writing(self._out):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._take()
            for shard, holder in live_leases(self._out).items():
                if shard[1] != self._shard[1]:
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
        if self._lost:
            raise OutputError(
                f"Another run took {self._out} over while this one was silent for a minute.",
                "Let that run finish.",
            )

    def _take(self) -> None:
        while not create_once(self.path, self._text, scratch_path(self._out)):
            if holder := _holder(self.path):
                raise self._busy(self._shard, holder)
            # Of two runs that find one dead lease, the slower may move the quicker's new one.
            aside = scratch_path(self._out)
            with suppress(FileNotFoundError):
                self.path.rename(aside)
                if _holder(aside):
                    aside.rename(self.path)
                aside.unlink()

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
            with suppress(OSError):  # a file server that is slow today
                self._lost = not self._is_mine()
                if not self._lost:
                    os.utime(self.path)

    def _release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self._is_mine():
                self.path.unlink()
