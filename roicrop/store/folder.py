"""Claiming an output folder for a run, and writing its run.json and labels.json."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from roicrop.errors import OutputError
from roicrop.records import disk
from roicrop.records.disk import LABELS, PATCH_BOXES
from roicrop.records.journal import DONE, files_named, journal_paths, read_lines
from roicrop.records.lease import Lease
from roicrop.records.manifest import MANIFEST
from roicrop.records.run_record import (
    DIRECTION,
    RECORD,
    TO_REPEAT,
    differences,
    has_patch_boxes,
    read_record,
    record_text,
    recorded_names,
)


def may_replace(out: Path, *, overwrite: bool, sharded: bool) -> bool:
    """Whether the run that is in the folder may be removed.

    One that ended without a patch may, so that its hints can be followed with no --overwrite.
    Shards start together, so none of them may clear the folder.
    """
    if overwrite or sharded:
        return overwrite
    try:
        ended = journal_paths(out) == [out / disk.STATE / DONE]
        return ended and not any(
            files_named(item) for _, item in read_lines(out / disk.STATE / DONE)
        )
    except (OutputError, OSError):
        return False


def check_folder(out: Path, record: dict[str, Any], *, overwrite: bool) -> None:
    """Raise unless this run may write to the folder. Changes nothing."""
    with disk.writing(out):
        if out.exists() and not out.is_dir():
            raise OutputError(f"{out} is a file, not a folder.", "Give a folder to -o.")
        is_in_the_way = has_patch_boxes(record) and (out / PATCH_BOXES).exists()
        if is_in_the_way and not ((out / RECORD).exists() and has_patch_boxes(read_record(out))):
            raise OutputError(
                f"{out / PATCH_BOXES} is in the way, and roicrop did not write it.",
                "Move it, or choose another folder.",
            )
        if not (out / RECORD).exists():
            if (out / MANIFEST).exists():
                raise OutputError(
                    f"{out} has a {MANIFEST} that is not from a roicrop run.",
                    "Move it, or choose another folder.",
                )
            return
    if (changed := differences(read_record(out), record)) and not overwrite:
        raise OutputError(
            f"{out} holds a run with other settings: {'; '.join(changed)}.",
            "Choose another folder, or pass --overwrite to replace that run.",
        )


@contextmanager
def claim(
    out: Path, record: dict[str, Any], shard: tuple[int, int], *, overwrite: bool
) -> Iterator[Lease]:
    replaces = partial(may_replace, out, overwrite=overwrite, sharded=shard[1] > 1)
    check_folder(out, record, overwrite=replaces())
    with Lease(out, *shard) as lease:
        with disk.writing(out):
            if replaces() and (out / RECORD).exists():
                _clear(out, lease, record["inputs"].get("label_names"))
        lease.check()
        put_record(out, record)
        yield lease


def put_record(out: Path, record: dict[str, Any]) -> None:
    """Write run.json, unless another shard or an earlier attempt has."""
    with disk.writing(out):
        (out / disk.STATE).mkdir(parents=True, exist_ok=True)
        created = disk.create_once(out / RECORD, record_text(record), disk.scratch_path(out))
    if not created:
        check_folder(out, record, overwrite=False)
        # `submit` writes the record before any plan has found the direction.
        if DIRECTION in record and DIRECTION not in (earlier := read_record(out)):
            with disk.whole_file(out / RECORD, disk.scratch_path(out)) as path:
                path.write_text(record_text(earlier | {DIRECTION: record[DIRECTION]}))


def put_inputs(out: Path, record: dict[str, Any]) -> None:
    """Have run.json say where the inputs are now, once they have been found to be this run's."""
    earlier = read_record(out)
    if (today := earlier | {key: record[key] for key in ("inputs", TO_REPEAT)}) != earlier:
        with disk.whole_file(out / RECORD, disk.scratch_path(out)) as path:
            path.write_text(record_text(today))


def refuse_renumbering(out: Path, names: dict[str, int]) -> None:
    for name, before in recorded_names(out).items():
        if names.get(name, before) != before:
            raise OutputError(
                f"This run would renumber the masks in {out}: {name!r} was {before}, and would "
                f"be {names[name]}.",
                f"Keep the numbers with --label-names {out / LABELS}, after adding any new names "
                "to that file, or pass --overwrite.",
            )


def put_labels(out: Path, names: dict[str, int]) -> list[str]:
    """Write or update labels.json, unless it is the user's own. Return a warning if it is."""
    earlier, path = recorded_names(out), out / LABELS
    if not names and not earlier:
        return []
    held = _json_in(path)
    is_ours = not path.exists() or held in (earlier, names)
    if is_ours and not names:
        _remove_labels(out)
    elif is_ours and held != names:
        with disk.whole_file(path, disk.scratch_path(out)) as new:
            new.write_text(json.dumps(names, indent=2, ensure_ascii=False) + "\n", "utf-8")
    if names != earlier:
        with disk.whole_file(out / RECORD, disk.scratch_path(out)) as new:
            new.write_text(record_text(read_record(out) | {"labels": names}))
    left = f"{path} is not as roicrop wrote it, so it was left; {RECORD} has this run's labels"
    return [] if is_ours else [left]


def _remove_labels(out: Path) -> None:
    """A labels.json that the user has written or edited stays."""
    if (names := recorded_names(out)) and _json_in(out / LABELS) == names:
        with disk.writing(out / LABELS):
            (out / LABELS).unlink(missing_ok=True)


def _json_in(path: Path) -> object:
    with suppress(OSError, ValueError, RecursionError):
        return json.loads(path.read_bytes())
    return None


def _clear(out: Path, lease: Lease, names_file: str | None) -> None:
    """Remove what roicrop wrote: files before the lists of them, so a kill loses track of none."""
    from roicrop.records.written_files import unjournaled_entries
    from roicrop.store.held_files import held_names, remove_held

    unjournaled = {name for entry, _ in unjournaled_entries(out) for name in entry["files"]}
    disk.remove(out, lease.checking(unjournaled))
    remove_held(out, lease.checking(held_names(out)))
    (out / MANIFEST).unlink(missing_ok=True)
    if has_patch_boxes(read_record(out)):
        (out / PATCH_BOXES).unlink(missing_ok=True)
    for journal in journal_paths(out):
        named = (name for _, item in read_lines(journal) for name in files_named(item))
        disk.remove(out, lease.checking(named))
        journal.unlink()
    if not names_file or Path(names_file).resolve() != (out / LABELS).resolve():
        _remove_labels(out)
    (out / RECORD).unlink()
