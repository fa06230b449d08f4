"""What `crop` would do with each box, worked out from headers."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Texts, blank_texts
from roicrop.commands.check.box_values import values_within
from roicrop.cutting.mask_cutter import empty_masks
from roicrop.diagnosis.duplicates import fingerprints, near_duplicates
from roicrop.diagnosis.extents import Targets
from roicrop.diagnosis.fitting import fitting
from roicrop.diagnosis.holding import ENOUGH, Holding, holding_of
from roicrop.diagnosis.labelled import ANY, Labelled
from roicrop.diagnosis.measures import distance_outside_mm, share_inside, sides_mm, upright_ends
from roicrop.diagnosis.row_labels import kinds_of, text_column
from roicrop.diagnosis.trial import spread
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.options.settings import Options
from roicrop.planning.checks import channels_by_column
from roicrop.planning.matching import Group, verdict_on
from roicrop.planning.placement import Placed, place
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.runtime.schedule import Unreadable
from roicrop.store.formats import output_format
from roicrop.tally import Notice
from roicrop.volumes.volume import Header

VOLUMES_DIAGNOSED = 24

_ROWS_AT_ONCE = 1 << 14
_MANIFEST_ROW_BYTES = 1024  # with its entry in the journal


class Holdings(NamedTuple):
    """How boxes lie on the regions that their rows point to, and on those that they match best."""

    own: Holding
    anywhere: Holding


@dataclass(eq=False)
class Survey:
    """One entry for each row of the plan's table. NaN stands for what could not be measured.

    A copy, tile or slice has the measures of the box that it comes from. A negative has no box.
    """

    plan: Plan
    given_rows: Ints  # each row's box among those given, or -1 for a negative
    is_first_of_box: Bools  # a given box is judged by the first of the rows made from it
    volume: Ints  # its place among the plan's groups, or -1
    kind: Ints  # its place among the `kind_names`, or -1 for a negative
    kind_names: Texts
    fault: Texts
    skipped: Texts
    skipped_as_empty: Bools  # by --skip-empty
    center_mm: Floats
    sides_mm: Floats
    inside: Floats  # of the box, not of its patch
    outside_mm: Floats
    covered: Floats
    labelled: Floats  # the share of the box that lies on its `region`
    region: Ints  # of the mask, or ANY
    mask_read: Bools
    # The region that the row's name or number points to, or ANY. Only the whole run tells whether
    # a number means one.
    candidate: Ints
    candidate_name: Texts  # as the mask has it
    on_candidate: Floats
    named: Bools  # its candidate goes by a name
    named_otherwise: Bools  # it has a name, and the mask has only others
    fits: Bools
    ends_mm: Floats  # these three as in `Traits`
    face_mm: Floats
    voxel_mm: Floats
    values: Floats  # as `values_within` gives them, if the voxels are read
    repeats: Ints  # the earlier row with the same box, or -1
    nearly_repeats: Ints  # or with nearly the same
    overlap: Floats  # their IoU
    disk_bytes: Ints
    # The volumes whose masks the diagnosis measures, and what it found in those.
    sampled: set[Group]
    targets: dict[Group, Targets] = field(default_factory=dict)
    holdings: list[tuple[Ints, Holdings]] = field(default_factory=list)  # each after its rows
    headers: dict[Group, Header] = field(default_factory=dict)
    orientations: dict[Group, str] = field(default_factory=dict)
    warnings: dict[Group, list[Notice]] = field(default_factory=dict)

    @property
    def ok(self) -> Bools:
        ok: Bools = (self.fault == "") & (self.skipped == "")
        return ok

    @property
    def can_be_misread(self) -> bool:
        """Regions and whole volumes have only one reading."""
        return self.plan.options.boxes is not None and not self.plan.inputs.regions.files

    def boxes_of(self, group: Group) -> Ints:
        """Return the first row of each of a volume's given boxes."""
        return group.rows[self.is_first_of_box[group.rows]]

    def count_by_volume(self, marked: Bools) -> Ints:
        """Count the marked boxes of each of the plan's groups."""
        volumes = self.volume[marked & self.is_first_of_box & (self.volume >= 0)]
        return np.bincount(volumes, minlength=len(self.plan.matches.groups))

    def given_group(self, group: Group) -> Group:
        return replace(group, rows=self.given_rows[self.boxes_of(group)])

    def mask_of(self, group: Group) -> Labelled:
        """Read a volume's mask again."""
        first = self.plan.whole_group(group).rows[:1]
        mask = labelled_of(plan_volume(self.plan, replace(group, rows=first)), self.plan)
        assert mask
        return mask

    def region_title(self, row: int) -> str:
        """Name the row's region, with the name that the mask gives it, if any."""
        number, name = self.region[row], self.candidate_name[row][:80]
        return f"{name} (label {number})" if name else f"label {number}"

    def give_up(self, unreadable: Unreadable[Group]) -> None:
        """Fail or skip a volume's rows, as `crop` does when it cannot open or read it."""
        group = unreadable.item
        status, fault = verdict_on(unreadable.error, skip_missing=self.plan.options.skip_missing)
        (self.skipped if status == "skipped" else self.fault)[group.rows] = fault.message
        self.headers.pop(group, None)
        self.skipped_as_empty[group.rows] = False
        self.inside[group.rows] = self.outside_mm[group.rows] = np.nan


def empty_survey(plan: Plan) -> Survey:
    count, (_, given_rows) = len(plan.table), plan.matches.as_given()
    with_boxes = [group for group in plan.matches.groups if given_rows[group.rows[0]] >= 0]
    kind_names, kind = kinds_of(plan.given.table)
    volume = np.full(count, -1)
    for number, group in enumerate(plan.matches.groups):
        volume[group.rows] = number
    return Survey(
        plan,
        given_rows,
        is_first_of_box=(given_rows >= 0) & (np.diff(given_rows, prepend=-1) != 0),
        volume=volume,
        kind=np.append(kind, -1)[given_rows],
        kind_names=kind_names,
        fault=plan.table.fault.copy(),
        skipped=plan.matches.skipped.copy(),
        skipped_as_empty=np.zeros(count, bool),
        center_mm=np.full((count, 3), np.nan),
        sides_mm=np.full((count, 3), np.nan),
        inside=np.full(count, np.nan),
        outside_mm=np.full(count, np.nan),
        covered=np.full(count, np.nan),
        labelled=np.full(count, np.nan),
        region=np.full(count, ANY),
        mask_read=np.zeros(count, bool),
        candidate=np.full(count, ANY),
        candidate_name=blank_texts(count),
        on_candidate=np.full(count, np.nan),
        named=np.zeros(count, bool),
        named_otherwise=np.zeros(count, bool),
        fits=np.zeros(count, bool),
        ends_mm=np.full((count, 2, 3), np.nan, np.float32),
        face_mm=np.zeros((count, 3), np.float32),
        voxel_mm=np.ones((count, 3), np.float32),
        values=np.full((count, 3), np.nan, np.float32),
        repeats=np.full(count, -1, np.int64),
        nearly_repeats=np.full(count, -1, np.int64),
        overlap=np.full(count, np.nan, np.float32),
        disk_bytes=np.zeros(count, np.int64),
        sampled=set(spread(with_boxes, VOLUMES_DIAGNOSED)),
    )


def labelled_of(planned: VolumePlan, plan: Plan) -> Labelled | None:
    groups = [group.name for group in plan.inputs.regions.groups]
    return (
        Labelled(planned.mask, verify=plan.options.verify, groups=groups) if planned.mask else None
    )


@dataclass(frozen=True, eq=False)
class Measured:
    """One volume's plan, and its given boxes' values for some of a survey's columns."""

    planned: VolumePlan
    columns: dict[str, np.ndarray]
    empty_rows: dict[int, Fault]  # which fail or are skipped for an empty mask
    targets: Targets | None = None
    holdings: list[tuple[Ints, Holdings]] = field(default_factory=list)

    def enter(self, survey: Survey) -> None:
        planned, group = self.planned, self.planned.group
        rows = group.rows[survey.given_rows[group.rows] >= 0]
        boxes = np.cumsum(survey.is_first_of_box[rows]) - 1
        for name, values in self.columns.items():
            getattr(survey, name)[rows] = values[boxes]
        negative = survey.given_rows[planned.rows] < 0
        survey.center_mm[planned.rows[negative]] = planned.patches.center_mm[negative]
        survey.fault[list(planned.faults)] = [fault.message for fault in planned.faults.values()]
        for row, fault in self.empty_rows.items():
            is_skipped = survey.skipped_as_empty[row] = fault.kind is FaultKind.EMPTY_MASK
            (survey.skipped if is_skipped else survey.fault)[row] = fault.message
        survey.covered[planned.rows] = np.where(negative, np.nan, planned.patches.covered)
        survey.disk_bytes[planned.rows] = _disk_bytes(planned, survey.plan.options)
        survey.headers[group] = planned.main.volume.header
        survey.holdings += self.holdings
        if self.targets:
            survey.targets[group] = self.targets
        survey.orientations[group] = planned.orientation
        survey.warnings[group] = [
            Notice(
                note.message, int(applies.sum()), survey.plan.matches.ids[planned.rows[applies][0]]
            )
            for note, applies in planned.warnings.items()
            if applies.any()
        ]


def measure(survey: Survey, group: Group, *, read_values: bool) -> Measured:
    """Plan and measure one volume's boxes. Threads may call this at once."""
    plan, first_rows = survey.plan, survey.boxes_of(group)
    planned = plan_volume(plan, group)
    empty_rows = empty_masks(planned, plan.options)
    if not len(first_rows):
        return Measured(planned, {}, empty_rows)
    header = planned.main.volume.header
    mask = targets = None
    if len(planned.rows):
        mask = labelled_of(planned, plan)
    elif group in survey.sampled:
        with suppress(VolumeError):  # its boxes keep the faults that `crop` would give them
            mask = labelled_of(planned, plan)
    if mask and group in survey.sampled and survey.can_be_misread:
        by_slice = plan.given.table.flat[survey.given_rows[first_rows]].all()
        targets = mask.targets(header.grid, by_slice=bool(by_slice))
    parts, holdings = [], []
    for start in range(0, len(first_rows), _ROWS_AT_ONCE):
        some = first_rows[start : start + _ROWS_AT_ONCE]
        rows = plan.given.table.take(survey.given_rows[some])
        boxes = place(rows, header, plan.options.patch, group.source.name)
        outside = rows.lies_outside
        placed = np.where((rows.fault == "") | outside, 1, np.nan)
        inside = share_inside(boxes, header.grid)
        sides = sides_mm(boxes) * placed[:, None]
        sides[(rows.shape == Shape.POINT) & (plan.options.patch.box_size is None)] = np.nan
        ends_mm, face_mm, voxel_mm = upright_ends(boxes, header.grid)
        values = np.full((len(rows), 3), np.nan)
        if read_values and len(sound := np.flatnonzero(rows.fault == "")):
            values[sound] = values_within(planned.main, boxes, sound, plan.options.verify)
        outside_mm = distance_outside_mm(boxes, header.grid) if outside.any() else np.nan
        parts.append(
            {
                "center_mm": boxes.center_mm * placed[:, None],
                "sides_mm": sides,
                "inside": inside * placed,
                "outside_mm": np.where(outside, outside_mm, np.nan),
                "fits": fitting(rows, inside),
                "ends_mm": ends_mm * placed[:, None, None],
                "face_mm": np.tile(face_mm, (len(rows), 1)),
                "voxel_mm": np.tile(voxel_mm, (len(rows), 1)),
                "values": values,
                "fingerprint": fingerprints(boxes),
                "edges_mm": boxes.edges_mm,
                "comparable": _comparable(rows, boxes, header.grid, survey.kind[some]),
            }
            | (_on_mask(mask, rows, boxes) if mask else {})
        )
        if mask and not plan.options.mask_is_self:
            holdings.append(
                (some, _holdings(mask, rows, boxes, header.grid, parts[-1]["candidate"]))
            )
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Measured(planned, _repeats(columns, first_rows) | columns, empty_rows, targets, holdings)


def _on_mask(mask: Labelled, rows: BoxTable, boxes: Placed) -> dict[str, np.ndarray]:
    named, candidate = mask.named_regions(rows) != ANY, mask.regions(rows, by_number=True)
    labelled, on_candidate = np.full((2, len(rows)), np.nan)
    sound = np.flatnonzero(rows.fault == "")
    labelled[sound] = mask.share(boxes, sound)
    offered = sound[candidate[sound] != ANY]
    on_candidate[offered] = mask.share(boxes, offered, candidate[offered])
    return {
        "labelled": labelled,
        "mask_read": np.ones(len(rows), bool),
        "candidate": candidate,
        "candidate_name": mask.names_of(candidate),
        "on_candidate": on_candidate,
        "named": named,
        "named_otherwise": mask.has_names & ~named & (text_column(rows, "name") != ""),
    }


def _comparable(rows: BoxTable, boxes: Placed, grid: Grid, kind: Ints) -> Floats:
    """Return a number that boxes share if they are of one kind, and if 2D, in one slice.

    A point has none, since its box's size is not the size of anything.
    """
    slices = np.full(len(rows), -1.0)
    if rows.flat.any():
        slices[rows.flat] = np.rint(grid.indices(boxes.center_mm[rows.flat])[:, 2])
    return np.where(rows.shape == Shape.POINT, np.nan, kind * (grid.shape[2] + 1) + slices)


def _repeats(columns: dict[str, np.ndarray], first_rows: Ints) -> dict[str, np.ndarray]:
    """Return the columns about duplicates, and remove from `columns` those used to find them."""
    _, first, same = np.unique(columns.pop("fingerprint"), return_index=True, return_inverse=True)
    earlier, is_inside = first_rows[first[same]], columns["inside"] > 0
    kind, edges_mm = columns.pop("comparable"), columns.pop("edges_mm")
    some = np.flatnonzero(is_inside & (earlier == first_rows) & ~np.isnan(kind))
    nearly, overlap = np.full(len(first_rows), -1), np.full(len(first_rows), np.nan)
    twin, overlap[some] = near_duplicates(columns["center_mm"][some], edges_mm[some], kind[some])
    nearly[some] = np.where(twin < 0, -1, first_rows[some][twin])
    repeats = np.where((earlier < first_rows) & is_inside, earlier, -1)
    return {"repeats": repeats, "nearly_repeats": nearly, "overlap": overlap}


def _holdings(
    mask: Labelled, rows: BoxTable, boxes: Placed, grid: Grid, candidate: Ints
) -> Holdings:
    """Only the whole run tells whether the candidates count, so both ways are measured."""
    is_point, sound = rows.shape == Shape.POINT, rows.fault == ""
    own, anywhere = Holding.empty(len(rows)), Holding.empty(len(rows))
    some = np.flatnonzero(sound & (candidate != ANY))
    own.put(some, holding_of(mask, boxes, grid, some, candidate[some], is_point[some]))
    is_held = own.held >= ENOUGH
    is_held &= own.paired.around
    anywhere.put(is_held, own.take(is_held))
    # A group's box lies around several regions, so no one of them says whether it is tight.
    some = np.flatnonzero(sound & ~is_held & ~mask.are_groups(rows))
    regions = np.full(len(some), ANY)
    anywhere.put(some, holding_of(mask, boxes, grid, some, regions, is_point[some]))
    return Holdings(own, anywhere)


def _disk_bytes(planned: VolumePlan, options: Options) -> Ints:
    """Return the room that each patch's files take, were they not compressed."""
    format = output_format(options.format)
    # A row among the patches is JSON with a header, which takes about twice the room.
    total = np.full(len(planned.rows), _MANIFEST_ROW_BYTES * (3 if format.holds_rows else 1))
    block = format.block_bytes
    images = {image.options.column: image for image in planned.images}
    for column, channels in channels_by_column(planned).items():
        image, files = images[column], channels if format.file_for_each_channel else 1
        dtype = np.dtype(image.options.dtype)
        if image is planned.mask:
            stored = image.volume.header.stored_type
            dtype = stored if stored.kind in "iu" and stored.itemsize < 4 else np.dtype(np.int32)
        size = planned.patches.size.prod(axis=1) * (channels // files) * dtype.itemsize
        size += format.header_bytes
        total += -(-size // block) * block * files
    return total
