"""What a run and each of its patches are made from, so that a later run can tell what changed."""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import roicrop
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.kernels.batch import Interp
from roicrop.output.record import FORMAT_VERSION
from roicrop.pipeline.rows import Rows
from roicrop.planning.matching import Group
from roicrop.planning.options import MAIN, MASK, Fit, Format, Normalize, Options
from roicrop.planning.plan import Plan
from roicrop.volumes.stamps import stamp


def _absolute(path: str) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links keep their names)


def run_record(options: Options) -> dict[str, Any]:
    """Return run.json's content. Its options are keywords of `crop`, less those at their defaults.

    So an option that a later version adds does not make this version's folders differ.
    """
    patch, main = options.patch, options.images[0]
    others = {image.name: image for image in options.images[1:]}
    mask = others.pop(MASK, None)
    inputs = {
        "volumes": _absolute(main.path),
        "boxes": options.boxes and _absolute(options.boxes),
        "mask": mask and _absolute(mask.path),
        "with": {name: _absolute(image.path) for name, image in others.items()},
    }
    margin = (
        f"{patch.margin_percent:.15g}%" if patch.margin_percent else f"{patch.margin_mm:.15g}mm"
    )
    chosen = {
        "format": options.format,
        "size": patch.size or "auto",
        "fit": patch.fit is not Fit.STRETCH and patch.fit,
        "spacing": patch.spacing,
        "box_size": patch.box_size,
        "margin": margin != "0mm" and margin,
        "orient": patch.orient,
        "deoblique": patch.deoblique,
        "interp": main.interp is not Interp.LINEAR and main.interp,
        "samples": patch.samples,
        "slice_order": patch.slice_order,
        "mask_interp": mask and mask.interp is Interp.NEAREST and "nearest",
        **asdict(options.reading),
    }
    defaults = {"normalize": Normalize.NONE, "dtype": "float32"}
    for name in ("fill", "clip", "normalize", "dtype", "series", "channel"):
        values = {
            image.name: getattr(image, name)
            for image in options.images
            if getattr(image, name) not in (None, defaults.get(name))
            and (image.name, name) != (MASK, "fill")
        }
        chosen[name] = values[MAIN] if values.keys() == {MAIN} else values

    def given(items: dict[str, Any]) -> Any:
        kept = {k: v for k, v in items.items() if v is not False and v not in (None, (), {})}
        return json.loads(json.dumps(kept))

    return {
        "format_version": FORMAT_VERSION,
        "roicrop_version": roicrop.__version__,
        "inputs": given(inputs),
        "options": given(chosen),
    }


def _digest(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts, sort_keys=True).encode(), digest_size=12).hexdigest()


def _box_numbers(plan: Plan, rows: Ints | slice) -> np.ndarray[Any, np.dtype[np.float64]]:
    table = plan.table
    columns = [table.shape, table.space, table.flat, table.order_unstated, table.center, table.size]
    parts = [column[rows] for column in columns] + [np.nan_to_num(table.slice[rows], nan=-0.5)]
    axes = np.zeros((len(parts[0]), 9)) if table.axes is None else table.axes[rows].reshape(-1, 9)
    numbers = np.column_stack([*parts, axes]).astype(np.float64)
    return np.where(np.isnan(numbers), 0, numbers)


def plan_digest(plan: Plan, record: dict[str, Any], columns: list[str]) -> str:
    """Shards whose digests differ saw different boxes, and must not be merged."""
    digest = hashlib.blake2b(_digest(record["options"], columns).encode(), digest_size=12)
    table, matches = plan.table, plan.matches
    texts = [matches.ids, matches.volume_names, *table.carried.values()]
    for start in range(0, len(table), 1 << 14):
        some = slice(start, start + (1 << 14))
        digest.update(_box_numbers(plan, some).tobytes() + table.row[some].tobytes())
        digest.update(_digest(*(column[some].tolist() for column in texts)).encode())
    return digest.hexdigest()


def patch_keys(plan: Plan, record: dict[str, Any], rows: Rows, group: Group) -> list[str]:
    """Return a key for each of a group's rows. The volumes are looked at, but not opened."""
    try:
        stamps = [stamp(source) for source in plan.sources_of(group)]
    except VolumeError:
        stamps = []
    common = _digest(record["options"], group.source.name, stamps)
    # A tar holds each row's cells as well as its patches.
    holds_cells = plan.options.format is Format.TAR
    return [
        _digest(
            common,
            plan.matches.ids[index],
            numbers.tolist(),
            holds_cells and [rows.columns, rows.source_cells(index), rows.carried_cells(index)],
        )
        for index, numbers in zip(group.rows.tolist(), _box_numbers(plan, group.rows), strict=True)
    ]
