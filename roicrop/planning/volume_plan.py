"""The plan for one volume: its images' headers, and a patch grid for each of its rows."""

from dataclasses import dataclass, replace

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape
from roicrop.geometry.arrays import Bools, Ints
from roicrop.geometry.axes import code_of_axes
from roicrop.options.image_options import MAIN
from roicrop.options.parsers import MAX_PATCH_VALUES
from roicrop.options.patch_options import PatchOptions
from roicrop.options.settings import Options
from roicrop.planning import features
from roicrop.planning.frames import follows_grid, target_axes
from roicrop.planning.images import Image, Mask, open_images
from roicrop.planning.matching import Group
from roicrop.planning.patches import Patches, plan_patches
from roicrop.planning.placement import Placed, RowNotes, joined_notes, notes_of_rows, place
from roicrop.planning.plan import Plan
from roicrop.planning.sampling import plan_sampling
from roicrop.runtime.faults import Fault, FaultKind, Note, WarningKind, notes_from
from roicrop.volumes.volume import Header

RESAMPLED = Note(
    "the volume is sheared or has uneven slices, so its voxels were resampled, not copied",
    WarningKind.RESAMPLED,
)
ACROSS_GAP = Note(
    "the patch spans a gap between slices of over 1.5 times the usual step", WarningKind.NOT_COVERED
)
ROTATION_DROPPED = Note(
    "--spacing native keeps the volume's grid, so the patch is not rotated", WarningKind.NO_EFFECT
)
ALL_FILL = Note(
    "the patch lies wholly outside the volume, so it holds only the fill", WarningKind.NOT_COVERED
)

# Bounds the planner's temporary arrays.
_ROWS_AT_ONCE = 1 << 14


@dataclass(eq=False)
class VolumePlan:
    """One volume's plan. `rows` can be cut, and `patches` and `warnings` follow their order."""

    group: Group
    images: list[Image]  # as from `open_images`
    rows: Ints
    patches: Patches
    warnings: RowNotes
    faults: dict[int, Fault]
    orientation: str  # the code nearest its patches' axes; empty if it states no direction

    def take(self, places: Ints | Bools) -> "VolumePlan":
        """Return the plan for only some of its `rows`."""
        patches, warnings = self.patches.take(places), notes_of_rows(self.warnings, places)
        return replace(self, rows=self.rows[places], patches=patches, warnings=warnings)

    @property
    def main(self) -> Image:
        return self.images[0]

    @property
    def scans(self) -> list[Image]:
        return [image for image in self.images if not isinstance(image, Mask)]

    @property
    def mask(self) -> Mask | None:
        return next((image for image in self.images if isinstance(image, Mask)), None)


def plan_volume(plan: Plan, group: Group) -> VolumePlan:
    """Read the headers and plan the rows. Raises VolumeError if they all fail for one reason."""
    images = open_images(plan, group)
    # Filled in place, since joining the parts would hold a large plan twice.
    all_patches, count = Patches.empty(len(group.rows)), 0
    row_parts, warning_parts = [], []
    faults: dict[int, Fault] = {}
    for start in range(0, len(group.rows), _ROWS_AT_ONCE):
        numbers = group.rows[start : start + _ROWS_AT_ONCE]
        rows = plan.table.take(numbers)
        patches, warnings = _plan_rows(rows, images, plan.options)
        ok = rows.fault == ""
        faults |= {int(numbers[n]): rows.fault_of(n) for n in np.flatnonzero(~ok).tolist()}
        row_parts.append(numbers[ok])
        warning_parts.append((int(ok.sum()), notes_of_rows(warnings, ok)))
        for name, column in vars(patches).items():
            getattr(all_patches, name)[count : count + ok.sum()] = column[ok]
        count += int(ok.sum())

    return VolumePlan(
        group,
        images,
        np.concatenate(row_parts),
        all_patches.take(slice(count)),
        joined_notes(warning_parts),
        faults,
        _orientation(images[0].volume.header, plan.options.patch, all_patches.flat[:count]),
    )


def _orientation(header: Header, patch: PatchOptions, flat: Bools) -> str:
    if not (header.oriented and header.placed):
        return ""
    return code_of_axes(target_axes(header.grid, patch, oriented=True, flat=bool(flat.any())))


def _plan_rows(rows: BoxTable, images: list[Image], options: Options) -> tuple[Patches, RowNotes]:
    main, patch = images[0].volume.header, options.patch
    boxes = place(rows, main, patch, images[0].source.name)
    patches = plan_patches(rows, boxes, main.grid, patch, options.more)
    warnings = _box_warnings(boxes, images[0], options)

    for image in images:
        if image.volume.header.grid.slice_positions is not None:
            _fail_in_gaps(rows, boxes, image)
    for name, value in patch.pairs().items():
        rows.fail(~boxes.flat, f"--{name} {value} has two numbers, which suits only 2D boxes.")
    most_channels = max(len(image.channels) for image in images)
    rows.fail(
        patches.size.prod(axis=1) > MAX_PATCH_VALUES // most_channels,
        f"Its {most_channels} channels would hold over 2^30 values. Pick one with --channel.",
    )
    samplings = [
        plan_sampling(patches, image.volume.header.grid, image.options.interp, patch.samples)
        for image in images
    ]
    for image, sampling in zip(images, samplings, strict=True):
        rows.fail(
            sampling.too_costly,
            f"Its patch would take billions of samples of {image.source.name}. "
            "Check its size, or pass --samples 1.",
            FaultKind.TOO_MANY_SAMPLES,
        )
    ok = rows.fault == ""
    if options.more.tile or options.more.moves:
        warnings[ALL_FILL] = samplings[0].inside == 0
    everywhere = np.ones(len(rows), bool)
    for image, sampling in zip(images, samplings, strict=True):
        header = image.volume.header
        image.add_patches(sampling.spans[ok], sampling.rows[ok], sampling.columns[ok])
        image.reaches_outside |= bool((sampling.inside[ok] < 1).any())

        own = dict.fromkeys(notes_from(header.warnings, WarningKind.HEADER), everywhere)
        own[ACROSS_GAP] = sampling.across_gap
        if image is not images[0]:
            own |= features.coverage_warnings(
                images[0], image, samplings[0].inside, sampling.inside
            )
            own = {note.after(f"{image.label}: "): applies for note, applies in own.items()}
        warnings |= own
    return patches, warnings


def _fail_in_gaps(rows: BoxTable, boxes: Placed, image: Image) -> None:
    if isinstance(image, Mask):  # which may have slices only where it has labels
        return
    # A box in a slice of this very image is there, however far the next slice is.
    own_slice = boxes.flat & (image.options.name == MAIN)
    rows.fail(
        features.mostly_in_gaps(boxes.center_mm, boxes.edges_mm, image.volume.header.grid)
        & ~own_slice
        & (rows.shape != Shape.WHOLE),
        f"The box lies mostly where {image.source} lacks several slices, so its patch would be "
        "made up. Copy or export the series again, whole.",
        FaultKind.IN_GAP,
    )


def _box_warnings(boxes: Placed, main: Image, options: Options) -> RowNotes:
    grid = main.volume.header.grid
    irregular = grid.is_sheared or grid.slice_positions is not None
    native = follows_grid(options.patch, options.more)
    expects_copies = ((boxes.in_voxels & ~boxes.round) | native) & (not options.more.moves)
    return boxes.warnings | {
        RESAMPLED: expects_copies & ~boxes.flat & irregular,
        ROTATION_DROPPED: boxes.rotated & native,
    }
