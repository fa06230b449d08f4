"""From options, boxes and headers to one patch-to-voxel matrix for each box."""
