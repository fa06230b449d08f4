"""Load each scan once, and resample only its boxes, which is far less than `Spacing` does."""

import nibabel as nib
import numpy as np
import torch
from job import SIDE, scans_with_boxes
from monai.transforms import LoadImage, SpatialResample

load = LoadImage(image_only=True, ensure_channel_first=True)
resample = SpatialResample(mode="bilinear", dtype=torch.float32)

for path, boxes in scans_with_boxes():
    image = load(path)
    for first_voxel_mm, _, out in boxes:
        affine = np.eye(4)
        affine[:3, 3] = first_voxel_mm
        affine = np.diag([-1, -1, 1, 1]) @ affine
        patch = resample(image, dst_affine=torch.as_tensor(affine), spatial_size=[SIDE] * 3)
        nib.save(nib.Nifti1Image(patch[0].numpy(), affine), out)
