"""`convert`: the boxes of `crop`'s plan, written in another format or space."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roicrop.boxes.box_table import FROM, SPACES, BoxTable, Shape, Space
from roicrop.commands.convert import box_writers
from roicrop.commands.convert.box_writers import MARKUPS_SUFFIX, TABLE_SUFFIXES, Markup
from roicrop.commands.convert.other_spaces import Restated, upright
from roicrop.commands.convert.patch_boxes import patch_boxes, writes_patches
from roicrop.diagnosis.fitting import hints_for
from roicrop.errors import OptionError
from roicrop.files.walk import ID
from roicrop.names import safe_name
from roicrop.options.declaration import ON_BOXES, Panel
from roicrop.options.parsers import choice
from roicrop.options.settings import OPTIONS
from roicrop.outcomes import Outcome
from roicrop.planning.matching import Group
from roicrop.planning.opening import open_plan
from roicrop.planning.placement import Placed, RowNotes, notes_of_rows, place
from roicrop.planning.plan import Plan
from roicrop.records.disk import output_path, write_whole
from roicrop.records.run_record import inputs_of
from roicrop.runtime.faults import FaultKind, Note, WarningKind
from roicrop.runtime.schedule import Unreadable, each
from roicrop.store.user_files import make_folder_for, refuse_to_replace, refuse_to_replace_inputs
from roicrop.taking.arguments import Arguments
from roicrop.tally import Notice, Tally
from roicrop.volumes.volume import Header

# Those of `crop`'s keywords that it has too.
CONVERT_KEYWORDS = {
    *("boxes", "label_names", "transform", "stack", "suv", "jobs", "verify", "cache"),
    *(name for name, option in OPTIONS.items() if option.panel in ON_BOXES),
    *(name for name, option in OPTIONS.items() if option.panel in (Panel.PATCH, Panel.VOLUMES)),
}

_OUTSIDE = Note("the box lies outside its volume", WarningKind.NOT_COVERED)
_AS_CUBE = Note("Slicer has no spheres, so its ROI is the enclosing cube", WarningKind.CONVERTED)
_AS_3D = Note("Slicer has no 2D boxes, so it will be read back in 3D", WarningKind.CONVERTED)
_ENCLOSED = Note("the volume is sheared, so the ROI encloses the box", WarningKind.CONVERTED)


@dataclass(frozen=True)
class Converted:
    """What `convert` did."""

    files: list[str]
    written: int
    skipped: int
    failed: int
    reading: str
    failures: list[Notice]
    warnings: list[Notice]


def run_convert(
    arguments: Arguments,
    out: str,
    to_space: str | None,
    *,
    overwrite: bool,
) -> Converted:
    suffix = _suffix(out, to_space)
    space = SPACES[choice("to_space", to_space or "lps", ("voxel", "lps", "ras"))]
    options = arguments.options("npy")

    def require_free(paths: Collection[Path]) -> None:
        refuse_to_replace_inputs(paths, inputs_of(options))
        refuse_to_replace(paths, overwrite=overwrite)

    path = output_path(out)
    require_free([] if ID in out else [path])
    with open_plan(options, for_patches=writes_patches(options)) as plan:
        groups = plan.matches.groups
        if suffix == MARKUPS_SUFFIX and len(groups) > 1 and ID not in out:
            raise OptionError(
                f"The boxes are in {len(groups):,} volumes, and Slicer's markups name none.",
                "Write a file for each, as in -o 'rois/{id}.mrk.json'.",
            )
        job = _Conversion(plan, None if suffix == MARKUPS_SUFFIX else space)
        for found in each(groups, plan.header_of, jobs=plan.options.jobs):
            if isinstance(found, Unreadable):
                for outcome in plan.outcomes_of(found):
                    job.tally.add(outcome)
            else:
                job.add(*found)
        hints = hints_for(plan, groups) if 2 * job.misplaced > len(plan.table) else []

    files = {
        Path(out.replace(ID, name)).expanduser(): data for name, data in job.files(suffix, out)
    }
    require_free(files)
    for path, data in files.items():
        make_folder_for(path)
        write_whole(path, data)
    counts = job.tally.counts
    return Converted(
        files=list(map(str, files)),
        written=counts["ok"],
        skipped=counts["skipped"],
        failed=counts["failed"],
        reading=plan.table.how_read.summary,
        failures=job.tally.failures(),
        warnings=[*job.tally.warnings(), *map(Notice, hints)],
    )


def _suffix(out: str, to_space: str | None) -> str:
    suffix = next(filter(out.lower().endswith, (MARKUPS_SUFFIX, *TABLE_SUFFIXES)), None)
    if suffix is None:
        raise OptionError(
            f"{out!r} has no suffix that convert writes.",
            f"End it in {', '.join(TABLE_SUFFIXES)} for a table, or {MARKUPS_SUFFIX} for Slicer.",
        )
    if suffix == MARKUPS_SUFFIX and (to_space or "lps").lower() != "lps":
        raise OptionError("Slicer's markups are written in LPS mm.", "Leave --to-space out.")
    return suffix


class _Conversion:
    """Gathers each volume's boxes: as rows in `space`, or as markups if that is None."""

    def __init__(self, plan: Plan, space: Space | None) -> None:
        self._plan, self._space = plan, space
        self._restated = Restated(plan)
        self._markups: dict[str, list[Markup]] = defaultdict(list)
        self.tally, self.misplaced = Tally(plan), 0
        for outcome in plan.matches.settled_outcomes():
            self.tally.add(outcome)

    def add(self, group: Group, header: Header) -> None:
        plan, rows = self._plan, self._plan.table.take(group.rows)
        boxes = place(rows, header, plan.options.patch, group.source.name)
        self.misplaced += int((rows.fault != "").sum())
        # Such a box is written all the same, so that it can be corrected.
        outside = rows.lies_outside
        rows.fault[outside] = ""
        notes = {_OUTSIDE: outside} | boxes.warnings
        if writes_patches(plan.options):
            boxes = patch_boxes(rows, boxes, header.grid, plan.options)
        if self._space is None:
            notes |= self._add_markups(group, rows, boxes, header)
        else:
            notes |= self._restated.add(group, rows, boxes, header, self._space)
        ok = rows.fault == ""
        self.tally.add_ok(group.rows[ok], notes_of_rows(notes, ok))
        for n in np.flatnonzero(~ok).tolist():
            self.tally.add(Outcome(int(group.rows[n]), "failed", rows.fault_of(n)))

    def _add_markups(self, group: Group, rows: BoxTable, boxes: Placed, header: Header) -> RowNotes:
        rows.fail(
            np.full(len(rows), not header.oriented),
            f"{group.source.name} states no orientation, so Slicer cannot place a box in it. "
            "Write a table instead.",
            FaultKind.NO_ORIENTATION,
        )
        axes, size = upright(boxes, header.grid.axes)
        size[~boxes.edges_mm[:, :, 0].any(axis=1)] = 0
        ids, names = self._plan.matches.ids[group.rows], rows.carried.get("name")
        # The copies, tiles or slices of a box would all have its name.
        unnamed = (rows.id == "") & (FROM not in rows.added_columns)
        for n in np.flatnonzero(rows.fault == "").tolist():
            name = names[n] if names is not None and names[n] and unnamed[n] else ids[n]
            markup = Markup(name, boxes.center_mm[n], size[n], axes[n])
            self._markups[group.source.name].append(markup)
        sheared = boxes.in_voxels & ~boxes.round & ~boxes.flat & header.grid.is_sheared
        return {_AS_CUBE: rows.shape == Shape.SPHERE, _AS_3D: boxes.flat, _ENCLOSED: sheared}

    def files(self, suffix: str, out: str) -> list[tuple[str, bytes]]:
        """Return each file's content, after the name of the volume that stands for {id}."""
        if self._space is None:
            return [(name, box_writers.markups_bytes(own)) for name, own in self._markups.items()]
        by_name = defaultdict(list)
        names = self._plan.matches.volume_names
        table = self._restated.table
        # Rows without a finding stay in a table: they say that a volume was looked at.
        kept = self._restated.done | ((table.shape == Shape.NONE) & (table.fault == ""))
        for row in np.flatnonzero(kept).tolist():
            by_name[safe_name(names[row]) if ID in out else ""].append(row)
        return [
            (
                name,
                box_writers.table_bytes(box_writers.columns_of(table.take(np.array(rows))), suffix),
            )
            for name, rows in by_name.items()
        ]
