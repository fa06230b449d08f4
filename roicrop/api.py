"""The commands as functions, and `iter_patches`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import NDArray

from roicrop.commands.crop import backend_named_by, crop_with_progress, no_progress
from roicrop.commands.paste.scans import CutScan, Origin, TargetScan
from roicrop.commands.summary import Summary
from roicrop.cutting.cut_volumes import choose_backend, cut_volumes
from roicrop.errors import BoxFileError, OptionError
from roicrop.geometry.arrays import Floats
from roicrop.geometry.axes import LPS_TO_RAS
from roicrop.kernels.values import as_xyz
from roicrop.options.declaration import Numbers, PathText
from roicrop.options.inputs import BoxesLike, VolumesLike, path_or_data
from roicrop.options.parsers import checked_path, switch
from roicrop.options.settings import Keywords, Options
from roicrop.outcomes import Outcome
from roicrop.planning.for_store import manifest_rows
from roicrop.planning.opening import open_plan
from roicrop.planning.volume_plan import VolumePlan
from roicrop.records.disk import output_path
from roicrop.records.run_record import inputs_of
from roicrop.store.manifest_rows import ManifestRows
from roicrop.taking.arguments import take_arguments
from roicrop.tally import Tally

if TYPE_CHECKING:
    from roicrop.commands.convert.run_convert import Converted
    from roicrop.commands.info import VolumeInfo
    from roicrop.commands.paste.result import Pasted
    from roicrop.commands.stats.plan_file import DataSetStats
    from roicrop.commands.status import Status


def crop(
    volumes: VolumesLike | None = None,
    boxes: BoxesLike | None = None,
    *,
    out: PathText,
    format: str | None = None,
    overwrite: bool = False,
    shard: str | None = None,
    **options: Unpack[Keywords],
) -> Summary:
    """Cut the patches into the folder `out`, as `roicrop crop` does, and return the summary.

    Each option of the command is a keyword, as in `size=64, spacing=(0.5, 0.5, 3)`. A box that
    fails does not raise: see the summary's `failed` and `failures`. What stops the whole run
    raises a `RoicropError`. `from_` is an earlier run or a TOML file to take options from.
    """
    overwrite = switch("overwrite", overwrite)
    arguments = take_arguments(volumes, boxes, options, format)
    return crop_with_progress(arguments, out, overwrite, shard, no_progress)


@dataclass(frozen=True, eq=False)
class Patch:
    """One box's result. Unless `status` is "ok", it has no arrays, and `message` says why.

    Arrays are indexed [x, y, z], or [channel, x, y, z] where there are several channels.
    `affine_ras` is (4, 4), from those indices to RAS mm. `row` is the manifest's row, as text.

    With `all_boxes`, `boxes` is float32 [K, 6]: x1 y1 z1 x2 y2 z2 in the patch's edge coordinates.
    `box_covered` is the share of each that the patch holds, and `box_rows` its own cells.
    """

    id: str
    status: str
    message: str
    array: NDArray[Any] | None
    mask: NDArray[Any] | None
    with_: dict[str, NDArray[Any]]
    affine_ras: Floats | None
    row: dict[str, str]
    boxes: NDArray[Any] | None = None
    box_ids: list[str] | None = None
    box_covered: NDArray[Any] | None = None
    box_rows: list[dict[str, str]] | None = None
    _origin: Origin | None = field(default=None, repr=False, kw_only=True)  # for `paste`


def iter_patches(
    volumes: VolumesLike | None = None, boxes: BoxesLike | None = None, **options: Unpack[Keywords]
) -> Iterator[Patch]:
    """Yield a `Patch` for each box, failed and skipped ones too, and write nothing.

    The keywords are `crop`'s. Patches come volume by volume, and within a volume in the box file's
    order. Only a few are cut ahead of the reader. Warnings about the whole run go to `warnings`.
    """
    usable = {"boxes", *Keywords.__annotations__}
    return _patches(take_arguments(volumes, boxes, options, usable=usable).options("npy"))


def _patches(options: Options) -> Iterator[Patch]:
    with open_plan(options) as plan:
        rows, tally = manifest_rows(plan), Tally(plan)
        boxes = None
        if options.all_boxes:
            from roicrop.planning.given_boxes.all_boxes import PatchBoxRows

            boxes = PatchBoxRows(plan)
        named, groups = backend_named_by(options), plan.matches.groups
        backend, planned = (named, {}) if named else choose_backend(plan, groups)
        said = list(backend.warnings)
        for message in [*said, *plan.warnings]:
            warnings.warn(message, stacklevel=2)

        run, inputs = os.urandom(16).hex(), inputs_of(options)
        cut: dict[str, CutScan] = {}

        def announce(volume: VolumePlan) -> None:
            name = str(plan.matches.volume_names[volume.group.rows[0]])
            cut[name] = CutScan(
                TargetScan.of(name, volume.main.volume), run, inputs, volume.patches
            )

        def deliver(outcomes: list[Outcome]) -> list[tuple[Outcome, Patch]]:
            told = boxes.of_patches(outcomes) if boxes else {}
            return [(one, _as_patch(rows, one, cut, **told.get(one.index, {}))) for one in outcomes]

        settled = plan.matches.settled_outcomes()
        upcoming = next(settled, None)
        batches = cut_volumes(
            plan, groups, backend, planned, deliver, ordered=True, announce=announce
        )
        with closing(batches):
            under_way = ""
            for outcome, patch in (item for batch in batches for item in batch):
                if patch.row["volume"] != under_way:
                    cut.pop(under_way, None)
                    under_way = patch.row["volume"]
                while upcoming and upcoming.index < outcome.index:
                    yield _as_patch(rows, upcoming, cut)
                    upcoming = next(settled, None)
                tally.add(outcome)
                yield patch
        for outcome in filter(None, chain([upcoming], settled)):
            yield _as_patch(rows, outcome, cut)
        for message in [*backend.warnings[len(said) :], *tally.late_warnings()]:
            warnings.warn(message, stacklevel=2)


def _as_patch(rows: ManifestRows, outcome: Outcome, cut: dict[str, CutScan], **boxes: Any) -> Patch:
    row = dict(zip(rows.columns, rows.cells(outcome, {}), strict=True))
    arrays = {
        column: as_xyz(outcome.arrays_czyx.pop(column)) for column in list(outcome.arrays_czyx)
    }
    return Patch(
        id=row["id"],
        status=outcome.status,
        message=row["message"],
        array=arrays.pop("patch", None),
        mask=arrays.pop("mask", None),
        with_={column.removeprefix("with_"): array for column, array in arrays.items()},
        affine_ras=LPS_TO_RAS @ outcome.placement.patch_to_world if outcome.placement else None,
        row=row,
        **boxes,
        _origin=Origin(cut[row["volume"]], outcome.placement) if outcome.placement else None,
    )


@dataclass(frozen=True)
class Checked:
    """What `check` found: the fields that `roicrop check --json` prints."""

    boxes: int
    ok: int
    skipped: int
    failed: int
    filtered: int
    reading: str
    volumes: dict[str, Any]
    sides_mm: dict[str, Any]
    labelled: dict[str, float] | None
    disk: dict[str, Any]
    findings: dict[str, list[str]]
    findings_by_volume: dict[str, dict[str, list[str]]] = field(repr=False)
    odd: list[str]
    oddness: str
    hugging: dict[str, Any] | None
    diagnosis: dict[str, Any] | None
    volume_diagnoses: list[dict[str, Any]]
    hints: list[str]
    clean: bool
    warnings: list[str]
    rows: list[dict[str, Any]] = field(repr=False)


def check(
    volumes: VolumesLike | None = None,
    boxes: BoxesLike | None = None,
    *,
    table: PathText | None = None,
    strict: bool = False,
    png: PathText | None = None,
    html: PathText | None = None,
    limit: int | None = None,
    sort: str | None = None,
    window: Numbers | None = None,
    out: PathText | None = None,
    format: str | None = None,
    overwrite: bool = False,
    **options: Unpack[Keywords],
) -> Checked:
    """Say whether the boxes are right, as `roicrop check` does. It cuts nothing.

    The keywords are `crop`'s. `png` and `html` are files in which to draw up to `limit` boxes:
    suspect ones, or the first by the column `sort`, which a minus before its name reverses.
    By default those are 48 on the sheet, and 2,000 on the page.
    `table` is a file to write, with each box's findings and oddness.
    A box that would fail does not raise: see the result's `failed`, `findings` and `hints`. With
    `strict`, any finding or hint raises a `BoxFileError`, once the files are written.
    """
    from roicrop.commands.check.run_check import parse_drawing, run_check

    strict = switch("strict", strict)
    report, _ = run_check(
        take_arguments(volumes, boxes, options, format).options(),
        parse_drawing(show=False, png=png, html=html, limit=limit, window=window, sort=sort),
        table=table,
        out=None if out is None else output_path(out),
        overwrite=switch("overwrite", overwrite),
    )
    if strict and not report.is_clean:
        raise BoxFileError(report.complaint(), "Leave strict out to get the whole report.")
    return Checked(**report.as_json())


def info(
    volumes: VolumesLike | None = None,
    *,
    series: str | int | None = None,
    modality: str | None = None,
    suv: bool | None = None,
    stack: bool | None = None,
    jobs: str | int | None = None,
    from_: PathText | None = None,
    from_except: str | Sequence[str] | None = None,
) -> "list[VolumeInfo]":
    """List the volumes, as `roicrop info --json` does. Only their headers are read.

    One that cannot be read does not raise: see its `error`. What was passed over goes to
    `warnings`.
    """
    from roicrop.commands.info import INFO_KEYWORDS, describe_volumes

    keywords = {"series": series, "modality": modality, "suv": suv, "stack": stack, "jobs": jobs}
    taking = {"from_": from_, "from_except": from_except}
    arguments = take_arguments(volumes, None, keywords | taking, usable=INFO_KEYWORDS)
    found, passed_over = describe_volumes(arguments.options("npy"))
    for message in passed_over:
        warnings.warn(message, stacklevel=2)
    return found


def stats(
    volumes: VolumesLike | None = None,
    *,
    out: PathText | None = None,
    overwrite: bool = False,
    **options: Unpack[Keywords],
) -> "DataSetStats":
    """Give a data set's median spacing and shape, and its values' spread, as `roicrop stats` does.

    The keywords are the command's options, such as `mask`, `join` and `where`. `out` is a TOML file
    to write, for `from_`. A volume that cannot be read raises a `VolumeError`.
    """
    from roicrop.commands.stats.run_stats import STATS_KEYWORDS, run_stats

    return run_stats(
        take_arguments(volumes, None, options, usable=STATS_KEYWORDS),
        None if out is None else output_path(out),
        overwrite=switch("overwrite", overwrite),
        progress=no_progress,
    )


def convert(
    volumes: VolumesLike | None = None,
    boxes: BoxesLike | None = None,
    *,
    out: PathText,
    to_space: str | None = None,
    overwrite: bool = False,
    **options: Unpack[Keywords],
) -> "Converted":
    """Write the boxes as a table or for 3D Slicer, as `roicrop convert` does.

    The keywords are the command's options: those of `crop` that read, choose and place boxes.
    A box that fails does not raise: see the result's `failed` and `failures`.
    """
    from roicrop.commands.convert.run_convert import CONVERT_KEYWORDS, run_convert

    arguments = take_arguments(volumes, boxes, options, usable=CONVERT_KEYWORDS)
    overwrite = switch("overwrite", overwrite)
    return run_convert(arguments, checked_path("out", out), to_space, overwrite=overwrite)


def paste(
    cropped: PathText | Iterable[tuple[Patch, Any]],
    predictions: BoxesLike | None = None,
    *,
    out: PathText | None = None,
    combine: str | None = None,
    argmax: bool = False,
    format: str | None = None,
    label_names: PathText | dict[Any, Any] | None = None,
    label_from: str | None = None,
    nms: str | float | None = None,
    ending: str = "",
    volumes: VolumesLike | None = None,
    overwrite: bool = False,
    jobs: str | int | None = None,
) -> "Pasted":
    """Put a prediction for each patch back on its volume's own grid, as `roicrop paste` does.

    `cropped` is the folder that `crop` wrote, and `predictions` one with a file for each patch's
    id. Give `volumes` if they have moved, or were in memory. Or, in place of both folders, give
    `(patch, prediction)` for each patch of `iter_patches`. A prediction is an array or a tensor,
    indexed as its patch is. Each volume becomes a file in `out`, or else one of the result's
    `volumes`.

    Where `out` names a table, the predictions are boxes: a table of `patch_id` and `x1` to `z2`,
    or in each pair [K, 6] numbers, or a dict with those as "boxes". `nms` drops overlapping ones.
    """
    from roicrop.commands.paste.pairs import paste_pairs
    from roicrop.commands.paste.run_paste import run_paste
    from roicrop.commands.paste.run_paste_boxes import is_for_boxes, paste_boxes

    folder = None if out is None else output_path(out)
    argmax, overwrite = switch("argmax", argmax), switch("overwrite", overwrite)
    if label_names is not None and not isinstance(label_names, dict):
        label_names = checked_path("label_names", label_names)
    if is_for_boxes(predictions, out, nms):
        others = {"combine": combine, "argmax": argmax, "format": format, "ending": ending}
        others |= {"label_names": label_names is not None, "label_from": label_from}
        return paste_boxes(cropped, predictions, out, nms=nms, overwrite=overwrite, **others)
    if predictions is None and not isinstance(cropped, str | os.PathLike):
        for keyword, value in {
            "label_from": label_from,
            "ending": ending,
            "volumes": volumes,
        }.items():
            if value is not None and not (isinstance(value, str) and value == ""):
                raise OptionError(f"{keyword}= is only for pasting from folders.", "Leave it out.")
        return paste_pairs(
            cropped,
            folder,
            combine=combine,
            argmax=argmax,
            format=format,
            label_names=label_names,
            jobs=jobs,
            overwrite=overwrite,
        )
    if not (isinstance(predictions, str | os.PathLike) and isinstance(cropped, str | os.PathLike)):
        raise OptionError(
            "paste takes two folders, or in their place pairs of a patch and its prediction.",
            "Give the folder to write in as out=.",
        )
    return run_paste(
        Path(checked_path("cropped", cropped)).expanduser(),
        Path(checked_path("predictions", predictions)).expanduser(),
        folder,
        combine=combine,
        argmax=argmax,
        format=format,
        label_names=label_names,
        label_from=label_from,
        ending=ending,
        volumes=None if volumes is None else path_or_data("VOLUMES", volumes),
        jobs=jobs,
        overwrite=overwrite,
    )


def merge(*folders: PathText, out: PathText | None = None) -> "Status":
    """Join shards into one manifest, as `roicrop merge` does, and return the folder's status.

    Give the one folder that they all wrote, or each one's own and the `out` to join those in.
    """
    from roicrop.commands.merge import run_merge

    return run_merge(folders, out)
