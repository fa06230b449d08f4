"""Which files in a folder roicrop wrote, by its journals and its manifest."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from roicrop.errors import OutputError
from roicrop.records.disk import EDITED, JOBS, LABELS, LOGS, PATCH_BOXES, STATE
from roicrop.records.journal import DONE, Entry, files_named, journal_paths, read_lines
from roicrop.records.manifest import MANIFEST, iter_manifest, path_columns
from roicrop.records.nnunet_files import describing_files, files_behind
from roicrop.records.run_record import RECORD, has_patch_boxes, read_record


def manifest_entries(out: Path) -> Iterator[tuple[Entry, list[str]]]:
    """Yield the manifest's rows that have files, each with the columns. They have no digests."""
    columns: list[str] = []
    with suppress(OutputError):
        for index, row in enumerate(iter_manifest(out / MANIFEST)):
            columns = columns or list(row)
            cells = filter(None, (row[column] for column in path_columns(columns)))
            names = (name for cell in cells for name in files_behind(out, cell.partition("#")[0]))
            if files := {name: list[int]() for name in names}:
                yield Entry(index=index, cells=list(row.values()), key="", files=files), columns


def unjournaled_entries(out: Path) -> list[tuple[Entry, list[str]]]:
    """Return the manifest's rows, if the folder was copied without its hidden journals."""
    entries = [] if (out / STATE / DONE).exists() else list(manifest_entries(out))
    for first, _ in entries[:1]:  # it takes the files that belong to no row
        first["files"] |= {name: [] for name in describing_files(out)}
    return entries


def run_and_rows(folder: Path) -> tuple[dict[str, Any], dict[Path, dict[str, str]]]:
    """Return a folder's run.json and, by each patch's file, its row; or none for other folders."""
    with suppress(OutputError):
        return read_record(folder), {
            folder / name: row
            for row in iter_manifest(folder / MANIFEST)
            for column in path_columns(list(row))
            for name in files_behind(folder, row[column])
        }
    return {}, {}


def written_files(folder: Path) -> set[str]:
    """Return their paths from the folder; none if it never was an output folder."""
    names = {name for entry, _ in unjournaled_entries(folder) for name in entry["files"]}
    for journal in journal_paths(folder):
        names.update(name for _, item in read_lines(journal) for name in files_named(item))
    if names or (folder / STATE).is_dir():
        names.add(MANIFEST)
    with suppress(OutputError):
        record = read_record(folder)
        names |= {RECORD, MANIFEST, LABELS} if record.get("labels") else {RECORD, MANIFEST}
        if has_patch_boxes(record):
            names.add(PATCH_BOXES)
    if names and (folder / LOGS / JOBS).exists():
        names.update(f"{LOGS}/{path.name}" for path in (folder / LOGS).iterdir())
    if names:
        names.update(path.relative_to(folder).as_posix() for path in (folder / EDITED).rglob("*"))
    return names
