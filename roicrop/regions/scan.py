"""The scan that regions are put on, and whether they can be its own."""

from typing import TYPE_CHECKING, NamedTuple

from roicrop.regions.region import DrawnOn, Region, RegionSet, Voxels
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.volumes.formats.dicom.file_records import Series

OTHER_FRAME = "It was drawn in another frame of reference than its volume's."
_OTHER_PATIENT = "It was drawn on another patient than its volume's: their PatientIDs differ."
_SEVERAL_FRAMES = (
    "the structures name several frames of reference and the volume states none, so some may "
    "belong to another scan"
)


class Scan(NamedTuple):
    """A main volume's header, and its series if it is DICOM."""

    header: Header
    series: "Series | None" = None

    def voxels_of(self, region: Region, found: RegionSet) -> Voxels | None:
        drawn_on_it = is_referred_to(self.series, found.drawn_on)
        from roicrop.regions.voxelise import voxels_of

        return voxels_of(region, found, self.header.grid, drawn_on_volume=drawn_on_it)

    def mismatch(self, found: RegionSet, region: Region) -> str:
        """Return why the region cannot be placed in the scan, or "" if it can."""
        if found.header:
            alike = found.header.oriented == self.header.oriented
            return "" if alike else "Only one of the mask and its volume states an orientation."
        if region.frame_of_reference and not region.is_empty:
            own = (region.frame_of_reference,)
            return self.mismatch_of(found.drawn_on._replace(frames_of_reference=own))
        return self.mismatch_of(found.drawn_on)

    def doubt_of(self, found: RegionSet) -> str:
        """Return a warning if the regions cannot all be the scan's, and nothing tells which are."""
        if found.header or self.header.frame_of_reference:
            return ""
        frames = {region.frame_of_reference for region in found.regions if not region.is_empty}
        return _SEVERAL_FRAMES if len(frames - {""}) > 1 else ""

    def mismatch_of(self, drawn_on: DrawnOn) -> str:
        if not self.header.oriented:
            return "Its volume states no orientation, so mm cannot be placed in it."
        if is_of_other_patient(self.series, drawn_on):
            return _OTHER_PATIENT
        return OTHER_FRAME if is_in_other_frame(self.header.frame_of_reference, drawn_on) else ""


def is_referred_to(series: "Series | None", drawn_on: DrawnOn) -> bool:
    return series is not None and series.uid in drawn_on.series_uids


def is_in_other_frame(frame: str, drawn_on: DrawnOn) -> bool:
    return (
        bool(frame and drawn_on.frames_of_reference) and frame not in drawn_on.frames_of_reference
    )


def is_of_other_patient(series: "Series | None", drawn_on: DrawnOn) -> bool:
    """The series' UID counts first, since the two may have been anonymised apart."""
    if series is None or is_referred_to(series, drawn_on):
        return False
    ids = {series.patient_id.strip().casefold(), drawn_on.patient_id.casefold()}
    return len(ids) == 2 and all(ids)
