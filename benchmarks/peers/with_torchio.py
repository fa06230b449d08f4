"""Load each scan once, crop it around each box, and resample only that part."""

import numpy as np
import torchio as tio
from job import SIDE, scans_with_boxes

for path, boxes in scans_with_boxes():
    image = tio.ScalarImage(path)
    image.load()
    for first_voxel_mm, _, out in boxes:
        affine = np.eye(4)
        affine[:3, 3] = first_voxel_mm
        affine = np.diag([-1, -1, 1, 1]) @ affine
        corners = np.array([[-1, -1, -1, 1], [SIDE, SIDE, SIDE, 1]]).T
        ends = np.linalg.solve(image.affine, affine @ corners)[:3]
        start = np.maximum(np.floor(ends.min(axis=1)).astype(int) - 1, 0)
        stop = np.ceil(ends.max(axis=1)).astype(int) + 2
        part = image[tuple(map(slice, start.tolist(), stop.tolist()))]
        part.set_data(part.data.float())
        tio.Resample(((SIDE,) * 3, affine))(part).save(out)
