"""The careful pool: a process for each core, which reads only what a scan's boxes need.

With --whole, it is the plain script instead: one process, which reads each scan whole.
"""

import itertools
import math
import sys

import SimpleITK as sitk
from job import SIDE, on_a_pool, scans_with_boxes

# Up to this many boxes, reading each one's region is faster than reading one around them all.
FEW_BOXES = 8


def write_patch(image, box):
    patch = sitk.Resample(
        image,
        size=[SIDE] * 3,
        interpolator=sitk.sitkLinear,
        outputOrigin=box.first_voxel_mm,
        outputSpacing=[1.0] * 3,
        outputDirection=box.axes,
        defaultPixelValue=-1024,
        outputPixelType=sitk.sitkFloat32,
    )
    sitk.WriteImage(patch, box.out)


def grid_of(origin, spacing, direction):
    """Return an image of one voxel that turns points into indices."""
    grid = sitk.Image(1, 1, 1, sitk.sitkUInt8)
    grid.SetOrigin(origin)
    grid.SetSpacing(spacing)
    grid.SetDirection(direction)
    return grid


def region_of(boxes, grid, size):
    """Return the first index that the boxes need, and the one after the last."""
    corners = [
        grid.TransformPhysicalPointToContinuousIndex(patch.TransformIndexToPhysicalPoint(corner))
        for patch in (grid_of(box.first_voxel_mm, [1.0] * 3, box.axes) for box in boxes)
        for corner in itertools.product([0, SIDE - 1], repeat=3)
    ]
    along = list(zip(*corners, strict=True))
    start = [max(0, math.floor(min(axis))) for axis in along]
    stop = [min(side, math.floor(max(axis)) + 2) for axis, side in zip(along, size, strict=True)]
    return start, stop


def header_of(path):
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def cut_file(path, boxes):
    reader = header_of(path)
    grid = grid_of(reader.GetOrigin(), reader.GetSpacing(), reader.GetDirection())
    # A compressed file would be inflated again for each region.
    singly = path.suffix in (".nii", ".mhd") and len(boxes) <= FEW_BOXES
    for some in [[box] for box in boxes] if singly else [boxes]:
        start, stop = region_of(some, grid, reader.GetSize())
        reader.SetExtractIndex(start)
        reader.SetExtractSize([high - low for low, high in zip(start, stop, strict=True)])
        image = reader.Execute()
        for box in some:
            write_patch(image, box)


def cut_series(folder, boxes):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
    first, last = header_of(files[0]), header_of(files[-1])
    step = math.dist(first.GetOrigin(), last.GetOrigin()) / (len(files) - 1)
    grid = grid_of(first.GetOrigin(), [*first.GetSpacing()[:2], step], first.GetDirection())
    size = [*first.GetSize()[:2], len(files)]

    runs = []  # of slices, each with its boxes, so that no slice is decoded twice
    regions = [region_of([box], grid, size) for box in boxes]
    spans = [(low[2], high[2], box) for (low, high), box in zip(regions, boxes, strict=True)]
    for start, stop, box in sorted(spans):
        if runs and start < runs[-1][1]:
            runs[-1] = (runs[-1][0], max(stop, runs[-1][1]), [*runs[-1][2], box])
        else:
            runs.append((start, stop, [box]))
    for start, stop, some in runs:
        image = sitk.ReadImage(files[start:stop])
        for box in some:
            write_patch(image, box)


def cut_whole(path, boxes):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else [path]
    image = sitk.ReadImage(files if len(files) > 1 else files[0])
    for box in boxes:
        write_patch(image, box)


def cut(path, boxes):
    files = list(path.iterdir()) if path.is_dir() else [path]
    if len(files) > 1:
        cut_series(path, boxes)
    elif files[0].suffix == ".dcm":  # which GDCM reads whole in any case
        cut_whole(files[0], boxes)
    else:
        cut_file(path, boxes)


if "--whole" in sys.argv:
    for scan in scans_with_boxes():
        cut_whole(*scan)
else:
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    on_a_pool(cut)
