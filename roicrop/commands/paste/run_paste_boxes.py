"""`paste` for a table: boxes that were found in patches, as boxes in the patient."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space, texts
from roicrop.commands.convert.box_writers import (
    MARKUPS_SUFFIX,
    TABLE_SUFFIXES,
    columns_of,
    table_bytes,
)
from roicrop.commands.paste.found_boxes import PATCH_ID, PatchGrid, found_in_pairs, read_found
from roicrop.commands.paste.result import Pasted
from roicrop.commands.paste.run_paste import read_patches
from roicrop.commands.paste.suppression import scores_of, suppressed
from roicrop.errors import BoxFileError, OptionError
from roicrop.options.declaration import PathText
from roicrop.options.inputs import InMemory, path_or_data
from roicrop.options.parsers import either, share
from roicrop.records.disk import PATCH_BOXES, output_path, write_whole
from roicrop.records.manifest import MANIFEST
from roicrop.records.run_record import RECORD, read_record
from roicrop.store.user_files import make_folder_for, refuse_to_replace, refuse_to_replace_inputs
from roicrop.tally import Notice

# Larger numbers are no place in a patch, and could overflow.
_FAR = 1e9


def is_for_boxes(predictions: object, out: object, nms: object) -> bool:
    """Whether `paste`'s arguments are about a table of boxes, and not about voxels."""
    paths = [Path(one).expanduser() for one in (predictions, out) if isinstance(one, str | Path)]
    is_table = any(path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir() for path in paths)
    return is_table or nms is not None


def paste_boxes(
    cropped: Any,
    found: Any,
    out: Any,
    *,
    nms: str | float | None,
    overwrite: bool,
    **others: object,
) -> Pasted:
    """Take `paste`'s arguments as they were given. `others` are those that serve only voxels."""
    for name in (name for name, value in others.items() if value):
        raise OptionError(
            f"--{name.replace('_', '-')} is for voxels, and these predictions are boxes.",
            "Leave it out.",
        )
    path, iou = _table_path(out), None if nms is None else share("nms", nms)
    is_folder = isinstance(cropped, str | os.PathLike)
    if is_folder == (found is None):
        raise OptionError(
            "paste takes crop's folder and a table, or pairs of a patch and its boxes.",
            "Give the table to write as out=.",
        )
    if not is_folder:
        refuse_to_replace([path], overwrite=overwrite)
        return _paste(*found_in_pairs(cropped), path, iou)
    folder, given = Path(cropped).expanduser(), path_or_data("PREDICTIONS", found)
    table = Path(given).expanduser() if isinstance(given, str) else given
    return _paste_table(folder, table, path, iou, overwrite=overwrite)


def _paste_table(
    out: Path, found: Path | InMemory, path: Path, iou: float | None, *, overwrite: bool
) -> Pasted:
    """`out` is the folder that `crop` wrote, and `path` the table to write."""
    if isinstance(found, Path) and found.is_dir():
        raise OptionError(
            f"{found} is a folder, but --nms and a table as -o are for boxes.",
            f"Give a table of {PATCH_ID} and x1 to z2. For voxels, give a folder as -o.",
        )
    refuse_to_replace_inputs([path], read_record(out)["inputs"])
    read = [out / name for name in (MANIFEST, RECORD, PATCH_BOXES)]
    read += [found] if isinstance(found, Path) else []
    refuse_to_replace_inputs([path], {"predictions": read})
    refuse_to_replace([path], overwrite=overwrite)
    patches = {
        name: PatchGrid(volume, grid)
        for volume, own in read_patches(out)[1].items()
        for name, grid in own.items()
    }
    table = read_found(found)
    if len(table) and patches.keys().isdisjoint(table.volume.tolist()):
        raise BoxFileError(
            f"No {PATCH_ID} of {found}, such as {table.volume[0][:80]!r}, is a patch of {out}.",
            f"Give the ids of its {MANIFEST}, such as {next(iter(patches), '')!r}.",
        )
    return _paste(table, patches, path, iou)


def _table_path(out: PathText | None) -> Path:
    name = str(out).lower()
    if out is None or not name.endswith(TABLE_SUFFIXES) or name.endswith(MARKUPS_SUFFIX):
        raise OptionError(
            f"Boxes are pasted into a table, and the output, {out}, has no table's suffix.",
            f"End it in {either(TABLE_SUFFIXES)}. `roicrop convert` makes markups of that.",
        )
    return output_path(out)


def _paste(table: BoxTable, patches: dict[str, PatchGrid], path: Path, iou: float | None) -> Pasted:
    # A row without coordinates says that nothing was found.
    table = table.take(table.is_box)
    _mark_faults(table, patches)
    scores = scores_of(table) if iou is not None and len(table) else np.zeros(len(table))
    sound = table.fault == ""
    result = Pasted([str(path)], failed=int((~sound).sum()), failures=_failures(table))
    result.warnings += [Notice(note.message) for note in table.notes]

    table = _in_patient(table.take(sound), patches)
    if iou is not None:
        table = table.take(~suppressed(table, scores[sound], iou))
    result.pasted, result.suppressed = len(table), int(sound.sum()) - len(table)
    make_folder_for(path)
    write_whole(path, table_bytes(columns_of(_upright(table)), path.suffix.lower()))
    return result


def _mark_faults(table: BoxTable, patches: dict[str, PatchGrid]) -> None:
    names = table.volume.tolist()
    table.fail(
        np.array([name not in patches for name in names], bool),
        f"Its {PATCH_ID} is no patch that was cut. Give an id whose status is ok.",
    )
    table.fail(
        ~np.isin(table.shape, (Shape.CORNERS, Shape.SIZED))
        | ~np.isin(table.space, (Space.UNSTATED, Space.VOXEL)),
        "It is no box in its patch's voxels. Give x1 to z2 in those, as patch_boxes.csv does.",
    )
    depths = np.array([patches[name].grid.shape[2] if name in patches else 0 for name in names])
    table.fail(table.flat & (depths > 1), "It has no z1 and z2, and its patch has several slices.")
    table.center[table.flat, 2], table.size[table.flat, 2] = 0.5, 1
    table.fail(
        ~(np.abs(np.hstack([table.center, table.size])) < _FAR).all(axis=1),
        "One of its coordinates is not finite, or is far too large.",
    )
    table.fail(
        (table.size < 0).any(axis=1),
        "It ends before it starts. Check that the columns are x1, y1, z1, x2, y2 and z2.",
    )


def _failures(table: BoxTable) -> list[Notice]:
    found: dict[str, Notice] = {}
    for n in np.flatnonzero(table.fault != "").tolist():
        first = Notice(table.fault[n], 0, table.volume[n], table.file[n], int(table.row[n]))
        found.setdefault(table.fault[n], first).boxes += 1
    return list(found.values())


def _in_patient(table: BoxTable, patches: dict[str, PatchGrid]) -> BoxTable:
    """Make each row a rotated box in LPS mm, along its patch's axes."""
    names, counts = table.volume.tolist(), Counter[str]()
    to_world = np.array([patches[name].grid.voxel_to_world for name in names]).reshape(-1, 4, 4)
    steps, spacing_mm = to_world[:, :3, :3], np.linalg.norm(to_world[:, :3, :3], axis=1)
    table.center = to_world[:, :3, 3] + np.einsum("nij,nj->ni", steps, table.center - 0.5)
    table.size, table.axes = table.size * spacing_mm, steps / spacing_mm[:, None, :]
    table.shape[:], table.space[:], table.flat[:] = Shape.ROTATED, Space.LPS, False
    for n in np.flatnonzero(table.id == "").tolist():
        counts[names[n]] += 1
        table.id[n] = f"{names[n]}_b{counts[names[n]]}"
    table.carried = {PATCH_ID: table.volume} | table.carried
    table.volume = texts([patches[name].volume for name in names])
    return table


def _upright(table: BoxTable) -> BoxTable:
    """A box along the patient's axes needs no rotation, and one with no size is a point."""
    assert table.axes is not None
    cosines = np.abs(table.axes)
    aligned = (np.sort(cosines, axis=1)[:, 1] < 1e-6).all(axis=1)
    table.size[aligned] = np.einsum("nij,nj->ni", cosines, table.size)[aligned]
    table.shape[aligned] = Shape.SIZED
    table.shape[~table.size.any(axis=1)] = Shape.POINT
    return table
