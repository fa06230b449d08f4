"""Which voxels of a patch count as lying in its volume."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from roicrop.cutting.statistics import reached_voxels
from roicrop.geometry.grid import Grid
from roicrop.kernels import cpu
from roicrop.kernels.batch import Batch, Interp, Slab

SHAPE, SIZE = (512, 300, 40), (48, 44, 32)
UNEVEN = np.cumsum([0, 3, *[1] * 37, 0.5])


@pytest.mark.parametrize("positions", [None, UNEVEN], ids=["even", "uneven"])
@pytest.mark.parametrize("radians", [0, 1e-10, 1e-7, 1e-5, 0.3])
@pytest.mark.parametrize("beyond", [0, 5e-7, 2e-6, 1e-4, 0.3])
def test_they_are_those_that_a_volume_of_ones_gives_a_value(positions, radians, beyond):
    grid, rng = Grid(SHAPE, np.eye(4), positions), np.random.default_rng(0)
    ones = Slab(np.ones((1, *SHAPE[::-1]), np.uint8), 0, SHAPE[2], positions)
    for corner, outward in zip(grid.faces, (-1, 1), strict=True):
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(radians * rng.normal(size=3)).as_matrix()
        # One voxel of the patch lies on the volume's corner, or just beyond it.
        matrix[:3, 3] = corner + outward * beyond - matrix[:3, :3] @ (20, 21, 15)
        patch = Batch(matrix[None], np.array([[1, 1, 2]]), SIZE, Interp.LINEAR, 0)
        expected = cpu.sample(ones, patch)[0, 0] > 0
        assert 0 < expected.mean() < 1
        assert np.array_equal(reached_voxels(grid, patch), expected)
