"""`--negatives`: rows for random patches that overlap no box, added after the others."""

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space, empty_table
from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.overlap import overlaps_any
from roicrop.names import counted
from roicrop.options.settings import Options
from roicrop.planning.given_boxes.claims import SameFrame, Unmatched, rows_by_volume
from roicrop.planning.matching import Group
from roicrop.planning.more_rows.adding import require_few_enough
from roicrop.planning.more_rows.boxless_rows import are_flat, with_boxless_rows
from roicrop.planning.more_rows.negative_volumes import volumes_for_negatives
from roicrop.planning.more_rows.patients import GroupColumn
from roicrop.planning.patches import final_frames
from roicrop.planning.placement import Placed, place
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.draws import Keys, keys_of, nth_key
from roicrop.planning.randomness.within import Within, labels_of, masked_by_within
from roicrop.planning.slices.gaps import mostly_in_gaps
from roicrop.runtime.faults import Fault, Note, WarningKind
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header

# The search gives up after this many tries, and this many more for each negative found.
_TRIES = 1 << 14
_TRIES_FOR_EACH = 256


def with_negatives(plan: Plan, group: GroupColumn | None) -> Plan:
    """A volume whose negatives cannot be drawn gets one failed row, which says why."""
    wanted, catalog = plan.options.more.negatives or 0, plan.inputs.volumes
    everything = plan.matches.unfiltered or plan.matches
    table, named = everything.table, rows_by_volume(everything, catalog)
    unmatched, same_frame = Unmatched(everything, named), SameFrame(named)
    volumes, notes = volumes_for_negatives(plan, table, named)
    named = dict.fromkeys(volumes, np.zeros(0, np.int64)) | named
    require_few_enough(len(plan.table) + wanted * len(volumes), "--negatives")

    flat = are_flat(plan, table)
    search = _Search(plan, table, named, unmatched, same_frame, masked_by_within(plan), flat)
    made: dict[Source, BoxTable] = {}
    jobs = min(plan.options.jobs, WHOLE_VOLUME_THREADS)
    for found in each(volumes, search.negatives_of, jobs=jobs):
        if isinstance(found, Unreadable):
            made[found.item] = failed = as_points(np.zeros((1, 3)), np.zeros(1, "u8"), flat=False)
            failed.fail(0, f"No negative was drawn: {found.error}")
        else:
            made[found[0]] = found[1]

    short = [s for s, rows in made.items() if len(rows) < wanted and not (rows.fault != "").any()]
    if short:
        notes.append(
            Note(
                f"too few negatives fit beside the boxes in {counted(len(short), 'volume')}: "
                f"{short[0].name} got {len(made[short[0]]):,} of {wanted:,}",
                WarningKind.NEGATIVES,
            )
        )
    return with_boxless_rows(plan.with_notes(notes), made, table, named, group)


@frozen(eq=False)
class _Search:
    """Finds one volume's negatives at a time. Threads may do so at once."""

    plan: Plan
    table: BoxTable
    named: dict[Source, Ints]
    unmatched: Unmatched
    same_frame: SameFrame
    masked: Plan | None  # with `--within` as its mask
    flat: bool

    def negatives_of(self, source: Source) -> BoxTable:
        if doubt := self.unmatched.doubt_about(source):
            raise VolumeError(f"{doubt}, so one could overlap that box.", "Correct the row.")
        if self.plan.inputs.join and isinstance(
            fault := self.plan.inputs.join.partner_of(source), Fault
        ):
            raise VolumeError(fault.message)
        catalog, against = self.plan.inputs.volumes, self.plan.inputs.against
        header = catalog.open(source).header
        sets = [self._boxes_of(source, header)]
        for other in self.same_frame.others_of(source):
            if len(self._rows_with_boxes(other)):
                sets.append(self._boxes_of(other, catalog.open(other).header))
        if against and (others := against.boxes_in(source, header)):
            sets.append(others.placed)
        flat = self.flat or header.grid.shape[2] == 1
        within = self._within(source, header)
        return free_places(source.name, header, sets, within, self.plan.options, flat=flat)

    def _rows_with_boxes(self, source: Source) -> Ints:
        own = self.named[source]
        rows: Ints = own[(self.table.shape[own] != Shape.NONE) | (self.table.fault[own] != "")]
        return rows

    def _boxes_of(self, source: Source, header: Header) -> Placed:
        rows = self.table.take(self._rows_with_boxes(source))
        placed = place(rows, header, self.plan.options.patch, source.name)
        if len(lost := np.flatnonzero(rows.fault != "")):
            raise VolumeError(
                f"one could overlap the box in row {rows.row[lost[0]]} of {rows.file[lost[0]]}, "
                f"which has no known place. {rows.fault[lost[0]]}"
            )
        return placed

    def _within(self, source: Source, header: Header) -> Within:
        if self.masked is None:
            return Within(header.grid)
        own = self.named[source]
        reference = self.table.volume[own[0]] if len(own) else source.name
        return labels_of(self.masked, Group(source, own[:0], reference))


def as_points(indices: Floats, keys: Keys, *, flat: bool) -> BoxTable:
    """Return negatives at these (N, 3) fractional voxel indices."""
    rows = empty_table(None, np.zeros(len(indices), np.int64))
    rows.shape[:], rows.space[:], rows.flat[:] = Shape.POINT, Space.VOXEL, flat
    rows.center[:] = indices
    if flat:
        rows.slice[:], rows.center[:, 2] = np.rint(indices[:, 2]), 0
    rows.made.draw_key, rows.made.copy_number = keys, np.ones(len(rows), np.int64)
    rows.made.boxless = np.ones(len(rows), bool)
    return rows


def free_places(
    name: str, header: Header, sets: list[Placed], within: Within, options: Options, *, flat: bool
) -> BoxTable:
    """Return the first tries that are free, which may be fewer than `--negatives` asks for.

    `sets` are the boxes to avoid. What is tested is the patch as it will be cut: snapped, varied,
    and kept inside.
    """
    grid, wanted = header.grid, 0 if within.is_empty else options.more.negatives or 0
    key, whole = keys_of([name], options.more.seed), Within(grid)
    # The patches' centres, since snapping and shifting can bring two tries to one place.
    taken: set[bytes] = set()
    found_counters, found_indices = [np.zeros(0, np.int64)], [np.zeros((0, 3))]
    tried, step = 0, 64
    while len(taken) < wanted and tried < _TRIES + _TRIES_FOR_EACH * len(taken):
        counters = np.arange(tried, tried + step)
        indices = grid.indices(within.draw(key, counters))
        rows = as_points(indices, nth_key(key, counters), flat=flat)
        placed = place(rows, header, options.patch, name)
        frames = final_frames(rows, placed, grid, options.patch, options.more)
        centers = frames.center_mm
        fit = np.flatnonzero((rows.fault == "") & within.holds(centers) & whole.holds(centers))
        hit = mostly_in_gaps(centers[fit], frames.edges_mm[fit], grid)
        for boxes in sets:
            hit |= overlaps_any(centers[fit], frames.edges_mm[fit], boxes.center_mm, boxes.edges_mm)
        rounded, new = centers.round(6) + 0.0, []
        for n in fit[~hit].tolist():
            if (center := rounded[n].tobytes()) not in taken:
                taken.add(center)
                new.append(n)
        found_counters.append(counters[new])
        found_indices.append(indices[new])
        tried, step = tried + step, min(4 * step, 1 << 12)

    keys = nth_key(key, np.concatenate(found_counters)[:wanted])
    return as_points(np.concatenate(found_indices)[:wanted], keys, flat=flat)
