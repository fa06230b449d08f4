"""Where the files of held rows wait, in the formats whose readers take a whole folder.

A row is held while its scan is away. WebDataset and nnU-Net never see the manifest, so they would
train on that row's files. The journals still name those by their usual paths.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from roicrop.records import disk
from roicrop.records.lease import Lease

HELD = f"{disk.STATE}/held"


def held_names(out: Path) -> set[str]:
    folder = out / HELD
    return {path.relative_to(folder).as_posix() for path in folder.glob("*/*")}


def located(out: Path, name: str) -> Path:
    """Return where a journal's file is now."""
    return out / name if (out / name).exists() else out / HELD / name


def put_aside(out: Path, names: set[str], lease: Lease) -> None:
    """Have these files wait, and remove any others that were waiting."""
    _move(out, out / HELD, lease.checking(names))
    remove_held(out, lease.checking(held_names(out) - names))


def bring_back(out: Path, names: Iterable[str]) -> None:
    _move(out / HELD, out, (name for name in names if not (out / name).exists()))


def remove_held(out: Path, names: Iterable[str]) -> None:
    disk.remove(out / HELD, names)
    for folder in (*(out / HELD).glob("*"), out / HELD):
        with suppress(OSError):
            folder.rmdir()


def _move(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in filter(disk.is_ours, names):
        with disk.writing(target / name), suppress(FileNotFoundError):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source / name, target / name)
