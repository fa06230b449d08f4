"""Writing and removing files in the output folder."""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isal import isal_zlib

from roicrop.errors import OutputError, UnwritableError, reason
from roicrop.files.urls import refuse_url
from roicrop.options.declaration import PathText
from roicrop.options.output_formats import FORMAT_RULES
from roicrop.options.parsers import checked_path

if TYPE_CHECKING:
    from numpy.typing import NDArray

# What a run keeps for itself: leases, journals and unfinished files.
STATE = ".roicrop"
# The names of the masks' labels, and under `--all-boxes` the boxes in each patch.
LABELS, PATCH_BOXES = "labels.json", "patch_boxes.csv"
# Where `submit` keeps its jobs' scripts, pickles and output, and the list of those jobs.
LOGS, JOBS = "logs", "jobs.json"
# Where a resume saves the files that somebody edited, before it replaces or removes them.
EDITED = "edited"

# A file's size and CRC-32.
Checksum = tuple[int, int]
# A file's bytes. Joining them would copy each patch once more.
Pieces = list[bytes | memoryview]
# Raises an OutputError once the folder belongs to another run. See `Lease.check`.
Check = Callable[[], None]


def output_path(path: PathText, label: str = "-o") -> Path:
    """Return a path that is to be written. `label` is the option that gave it."""
    refuse_url(label, checked_path(label, path))
    return Path(path).expanduser()


def bytes_of(array: "NDArray[Any]") -> memoryview:
    """Return a C-ordered array's bytes, without a copy."""
    return array.ravel().view("u1").data


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Turn a full disk or an unwritable folder into an OutputError."""
    try:
        yield
    except OSError as error:
        raise UnwritableError(
            f"{path} cannot be written: {reason(error)}.",
            "Make room or allow writing there, or choose another folder.",
        ) from error
    except UnicodeEncodeError as error:
        raise OutputError(
            f"{path} cannot be named in this locale.", "Set LC_ALL=C.UTF-8, and run again."
        ) from error


def unfinished(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def _no_lease() -> None:
    """Outside an output folder, there is none to lose."""


@contextmanager
def whole_file(
    path: Path, temporary: Path | None = None, check: Check = _no_lease
) -> Iterator[Path]:
    """Yield a temporary path, and give the file its name only once the block has written it."""
    temporary = temporary or unfinished(path)
    check()
    try:
        yield temporary
        check()
        temporary.replace(path)
    except BaseException:
        with writing(path):
            _discard(temporary, check)
            raise


def _discard(temporary: Path | str, check: Check) -> None:
    with suppress(OSError, UnicodeEncodeError, OutputError):
        check()  # or the temporary file may be the other run's by now
        Path(temporary).unlink()


def scratch_path(out: Path) -> Path:
    """Return a path that no other shard uses."""
    return out / STATE / f"{uuid.uuid4().hex}.part"


def create_once(path: Path, text: str, scratch: Path) -> bool:
    """Create a whole file unless it exists, in a way that holds on network file systems."""
    try:
        scratch.write_text(text)
        try:
            os.link(scratch, path)
        except FileExistsError:
            raise
        except OSError:  # a file system without hard links
            with path.open("x") as file:
                file.write(text)
    except FileExistsError:
        return False
    finally:
        scratch.unlink(missing_ok=True)
    return True


def write_whole(
    path: Path | str, *pieces: bytes | memoryview, check: Check = _no_lease
) -> Checksum:
    """Write a `whole_file`. Paths and context managers would take as long as a small patch does."""
    folder, slash, name = os.fspath(path).rpartition("/")
    temporary = f"{folder}{slash}.{name}.part"
    check()
    try:
        descriptor = _new_file(temporary, check)
        try:
            checksum = write_pieces(descriptor, list(pieces))
        finally:
            os.close(descriptor)
        check()
        os.replace(temporary, path)  # noqa: PTH105
    except BaseException:
        with writing(path):
            _discard(temporary, check)
            raise
    return checksum


def _new_file(path: str, check: Check) -> int:
    """Never reuse a file that was left here, which a suspended run may still have open."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        return os.open(path, flags, 0o666)
    except FileExistsError:
        check()
        Path(path).unlink()
        return os.open(path, flags, 0o666)


def write_pieces(descriptor: int, pieces: Pieces, before: Checksum = (0, 0)) -> Checksum:
    """Write at most 1,024 pieces. Return the file's checksum, given that of what it held."""
    size, crc = before
    written = os.writev(descriptor, pieces)
    for piece in pieces:
        size, crc = size + len(piece), isal_zlib.crc32(piece, crc)
        # A call stops short at 2 GiB, and on a full disk, where the next one fails.
        rest, written = memoryview(piece)[written:], max(0, written - len(piece))
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    return size, crc


def checksum_of(path: Path) -> Checksum | None:
    size = crc = 0
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 20):
                size, crc = size + len(block), isal_zlib.crc32(block, crc)
    except OSError:
        return None
    return size, crc


@cache
def _our_paths() -> re.Pattern[str]:
    return re.compile("|".join(rules.paths for rules in FORMAT_RULES.values()))


def is_ours(relative: str) -> bool:
    """Whether a path in a manifest or journal has a form that we write. Either may be edited."""
    return bool(_our_paths().fullmatch(relative)) and "\0" not in relative


def remove(out: Path, relative_paths: Iterable[str]) -> None:
    """Remove files, what is unfinished of them, and the folders that this leaves empty."""
    folders: set[Path] = set()
    for relative in filter(is_ours, relative_paths):
        path = out / relative
        with writing(path), suppress(IsADirectoryError):
            unfinished(path).unlink(missing_ok=True)
            path.unlink(missing_ok=True)
        folders.update(Path(relative).parents[:-1])
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            (out / folder).rmdir()
