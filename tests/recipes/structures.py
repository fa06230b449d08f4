"""An RTSTRUCT of triangles, and which voxels' centres they hold."""

import numpy as np
from pydicom import uid
from scipy.spatial import Delaunay

from tests.helpers import positions
from tests.regions.scene import item


def write_structures(path, structures, patient, series, frame):
    """`structures` gives each name's contours, as arrays of points in LPS mm."""
    numbered = list(enumerate(structures.items(), 1))
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    file = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=f"{series}.6",
        SeriesInstanceUID=f"{series}.7",
        Modality="RTSTRUCT",
        PatientID=patient,
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, (name, _) in numbered],
        ROIContourSequence=[
            item(ReferencedROINumber=n, ContourSequence=list(map(_contour, contours)))
            for n, (_, contours) in numbered
        ],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, implicit_vr=True, enforce_file_format=True)


def _contour(points):
    return item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(4).ravel().tolist())


def triangles(center_mm, size_mm, heights_mm):
    corners = np.array([(-0.93, -0.61), (1.03, -0.37), (-0.11, 0.97)]) * size_mm + center_mm
    return [np.column_stack([corners, np.full(3, z)]) for z in heights_mm]


def filled(contours, scan):
    """Return the voxels whose centres lie in any contour of their own slice."""
    centers = positions(scan.array.shape, scan.lps)
    inside = np.zeros(scan.array.shape, bool)
    for points in contours:
        in_slice = np.abs(centers[..., 2] - points[0, 2]) < 1e-3
        inside |= in_slice & (Delaunay(points[:, :2]).find_simplex(centers[..., :2]) >= 0)
    return inside
