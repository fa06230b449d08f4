"""Load each scan once, and resample only its boxes, which is far less than `Spacing` does."""

import nibabel as nib
import numpy as np
import torch
from job import SIDE, scans_with_points
from monai.transforms import LoadImage, SpatialResample

load = LoadImage(image_only=True, ensure_channel_first=True)
resample = SpatialResample(mode="bilinear", dtype=torch.float32)

for path, points in scans_with_points():
    image = load(path)
    for center, out in points:
        affine = np.eye(4)
        affine[:3, 3] = np.array(center) - (SIDE - 1) / 2
        affine = np.diag([-1, -1, 1, 1]) @ affine
        patch = resample(image, dst_affine=torch.as_tensor(affine), spatial_size=[SIDE] * 3)
        nib.save(nib.Nifti1Image(patch[0].numpy(), affine), out)
