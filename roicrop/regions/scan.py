"""The scan that regions are put on, and whether they can be its own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roicrop.geometry.grid import Grid
from roicrop.options.against_options import BOXES
from roicrop.options.inputs import Insisted, Insisting
from roicrop.regions.region import ReferredScan, Region, RegionSet, Voxels
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.volumes.lining_up import header_fault, laid_on
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.volumes.formats.dicom.records import Series

_OTHER_FRAME = "It was drawn in another frame of reference than its volume's."
_OTHER_PATIENT = "It was drawn on another patient than its volume's: their PatientIDs differ."
_NO_OVERLAP = "Its structures all lie wholly outside the volume."
_IF_MASK_TOO = " If it is the --mask too, also pass --transform mask=voxels or mask=identity."
_SEVERAL_FRAMES = (
    "the structures name several frames of reference and the volume states none, so some may "
    "belong to another scan"
)
_MADE_UP_FRAME = (
    "the structures name another frame of reference, but refer to this very series and its "
    "slices, so they were taken as drawn on it"
)
# In voxels. Positions are written with few decimals.
_SAME_PLACE = 0.05


class Scan(NamedTuple):
    """A main volume's header, and its series if it is DICOM."""

    header: Header
    series: "Series | None" = None
    insisting: Insisting = Insisting(BOXES)  # for the regions that are put on it

    def with_own_grid(self, found: RegionSet) -> RegionSet:
        """Return a label map on the scan's own grid, if it belongs there voxel for voxel."""
        header = found.header and laid_on(found.header, self.header, self.insisting, is_mask=True)
        if header is None or header is found.header:
            return found
        regions = (
            replace(region, voxels=region.voxels and replace(region.voxels, grid=header.grid))
            for region in found.regions
        )
        return replace(found, header=header, regions=regions)

    def voxels_of(self, region: Region, found: RegionSet) -> Voxels | None:
        drawn_on_it = self._is_referred_to(found.referred)
        return voxels_of(region, found, self.header.grid, drawn_on_volume=drawn_on_it)

    def mismatch(self, found: RegionSet, region: Region | None = None) -> Fault | None:
        """Return why the region, or else any of the set, cannot be placed in the scan."""
        if found.header:
            if not (fault := header_fault(found.header, self.header, self.insisting)):
                return None
            return Fault(f"The label map {fault}{'' if self.insisting.on else _IF_MASK_TOO}")
        if not self.header.oriented:
            return Fault("Its volume states no orientation, so mm cannot be placed in it.")
        if self.insisting.on is Insisted.VOXELS:
            return Fault(f"Only a label map takes {self.insisting.option(Insisted.VOXELS)}.")
        if self.insisting.on:
            return None
        referred = found.referred
        if region and region.frame_of_reference and not region.is_empty:
            referred = referred._replace(frames_of_reference=(region.frame_of_reference,))
        if referred.names_other_patient(self.series) and not self._is_referred_to(referred):
            return Fault(f"{_OTHER_PATIENT} {self.how_to_insist}")
        in_other_frame = referred.names_other_frame(self.header.frame_of_reference)
        if in_other_frame and not self._has_made_up_frame(found):
            return Fault(f"{_OTHER_FRAME} {self.how_to_insist}", FaultKind.OTHER_FRAME)
        swapped = region and self._swapped_spacing(found, region)
        return Fault(swapped) if swapped else None

    @property
    def how_to_insist(self) -> str:
        return f"If it does line up, pass {self.insisting.option(Insisted.IDENTITY)}."

    def no_overlap(self, regions: Iterable[Region]) -> str:
        """Return a fault if some of the regions stand for voxels, and none meets the scan."""
        from roicrop.regions.bounds import meets
        from roicrop.regions.traced import is_solid

        grid = self.header.grid
        solid = [region for region in regions if is_solid(region, grid)]
        if self.insisting.on or not solid or any(meets(region, grid) for region in solid):
            return ""
        return f"{_NO_OVERLAP} {self.how_to_insist}"

    def doubt_of(self, found: RegionSet) -> str:
        """Return a warning about the frame of reference of regions that are cut all the same."""
        if found.header or self.insisting.on:
            return ""
        if self.header.frame_of_reference:
            return _MADE_UP_FRAME if self._has_made_up_frame(found) else ""
        frames = {region.frame_of_reference for region in found.regions if not region.is_empty}
        return _SEVERAL_FRAMES if len(frames - {""}) > 1 else ""

    def _is_referred_to(self, referred: ReferredScan) -> bool:
        if referred.series_uids:
            return self.series is not None and self.series.uid in referred.series_uids
        return self._has_images_of(referred)

    def _has_images_of(self, referred: ReferredScan) -> bool:
        wanted = set(referred.image_uids)
        return any(not wanted.isdisjoint(uids) for uids in self.header.instance_uids)

    def _has_made_up_frame(self, found: RegionSet) -> bool:
        """Until 2023, rt-utils gave each file a new frame in place of its series' own."""
        referred = found.referred
        named = {*referred.frames_of_reference, *(r.frame_of_reference for r in found.regions)}
        return (
            found.preset == "rtstruct"
            and len(named - {""}) == 1
            and self.header.frame_of_reference not in named
            and self.series is not None
            and referred.series_uids == (self.series.uid,)
            and self._has_images_of(referred)
        )

    def _swapped_spacing(self, found: RegionSet, region: Region) -> str:
        """Return a fault if its frames would be the scan's slices, but for PixelSpacing's order."""
        if not (region.frames and found.frame_size):
            return ""
        frame, grid = region.frames[0], self.header.grid
        steps_mm, last = frame.steps_mm[:, :2], np.subtract(found.frame_size, 1)
        sides_mm = np.linalg.norm(steps_mm, axis=0)
        # Nearly square pixels stay in their voxels either way.
        if np.ptp(sides_mm) * last.max() < sides_mm.min() / 2:
            return ""
        swapped_mm = steps_mm * sides_mm[::-1] / sides_mm
        to_voxels = np.abs(grid.world_to_voxel[:3, :3] @ swapped_mm)
        axes = to_voxels.argmax(axis=0)
        ends = grid.indices(np.array([frame.origin_mm, frame.origin_mm + swapped_mm @ last]))
        if not (
            np.allclose(to_voxels, np.eye(3)[:, axes], atol=1e-3)
            and found.frame_size == tuple(grid.shape[axis] for axis in axes)
            and np.allclose(
                np.sort(ends[:, axes], axis=0), np.outer((0, 1), last), atol=_SAME_PLACE
            )
        ):
            return ""
        across, down = sides_mm
        return (
            f"It has its volume's rows, columns and positions, but a PixelSpacing of {down:g}, "
            f"{across:g} where the volume's spacing is {across:g}, {down:g}. Reverse the two in it."
        )


def voxels_of(
    region: Region, found: RegionSet, volume_grid: Grid, *, drawn_on_volume: bool = False
) -> Voxels | None:
    """Return the voxels of one of the regions in `found`, or None if it has none.

    Contours are filled on the volume's grid, or raise UnfillableError. Frames are put on it if they
    lie on it, and else on a grid that all of `found` share. Voxels stay on their own.

    `drawn_on_volume` says that the volume is the series that `found` refers to. Contours on every
    nth slice then leave the slices between empty, and are not taken for a coarser scan's.
    """
    from roicrop.regions.contour_voxels import fill_contours
    from roicrop.regions.frame_voxels import stack_frames

    if region.voxels:
        return region.voxels
    if region.frames:
        return stack_frames(region.frames, found, volume_grid)
    if region.contours_mm:
        return fill_contours(region, found, volume_grid, drawn_on_volume)
    return None
