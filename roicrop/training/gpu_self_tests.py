"""No kernel cuts or scales a sampler's patch on a GPU before it has agreed with the CPU's."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.blocks import ImageBlock
from roicrop.cutting.cutter import Cuts
from roicrop.geometry.grid import Grid
from roicrop.kernels.batch import Batch, Interp, Slab
from roicrop.kernels.gpu.failures import GpuError
from roicrop.kernels.gpu.self_tests import SelfTests
from roicrop.options.image_options import MAIN, MASK, ImageOptions, StatsOf
from roicrop.options.value_parsers import Normalize, Percentile
from roicrop.training.held import BatchCutter, BatchImage, PlaceInBatch
from roicrop.training.on_cpu import OnCpu

# Makes the cutter for patches of a size.
MakeCutter = Callable[[tuple[int, int, int]], BatchCutter[Any]]

_SIZE = (19, 14, 17)  # so that two blocks share its statistics
_PATCH_TO_VOXEL = [
    [[0.43, 0, 0, 3.1], [0, 0.61, 0, 1.7], [0, 0, 0.37, 0.9], [0, 0, 0, 1]],
    [[0.92, -0.31, 0.1, 9.3], [0.3, 0.89, -0.17, 2.2], [0.03, 0.21, 0.57, -3.1], [0, 0, 0, 1]],
]  # the second crosses the faces
_MASK = ImageOptions(MASK, "", Interp.NEAREST_LABEL)
_SCALED = [
    ImageOptions(
        MAIN,
        "",
        clip=(Percentile(2), Percentile(91)),
        normalize=Normalize.ZSCORE,
        stats_of=StatsOf.MASK,
    ),
    ImageOptions("half", "", normalize=Normalize.MINMAX, dtype="float16"),
    ImageOptions("fixed", "", clip=(10, 90), normalize=(40, 20)),
    ImageOptions("masked", "", normalize=(40, 20), stats_of=StatsOf.MASK, background=-3),
    ImageOptions(
        "joint", "", joint_with="joint", clip=(0, Percentile(70)), normalize=Normalize.ZSCORE
    ),
]
_TOLERANCE = 1e-3  # two steps of float16 below 1


class SamplerSelfTests:
    """Each is done once for a GPU."""

    def __init__(self, gpu_name: str) -> None:
        self._gpu_name, self._kernels = gpu_name, SelfTests(gpu_name)
        self._has_passed_statistics = False
        self._testing = threading.Lock()

    def require_kernels(self, stored: np.dtype[Any], device: MakeCutter) -> None:
        self._kernels.require(stored, partial(_Tested, device))

    def require_statistics(self, stored: np.dtype[Any], device: MakeCutter) -> None:
        """Any stored type serves. One that is in use costs no other compile."""
        with self._testing:
            if self._has_passed_statistics:
                return
            voxels = np.random.default_rng(0).integers(0, 5, (1, 11, 14, 23)) * 25
            voxels = np.concatenate([voxels, voxels // 2])
            batch = Batch(np.array(_PATCH_TO_VOXEL), np.ones((2, 3), np.int64), _SIZE, fill=0)
            slab, images = Slab(voxels.astype(stored), 0, 11), [_MASK, *_SCALED]
            ours = _cut(device(_SIZE), slab, batch, images)
            for column, expected in _cut(OnCpu(_SIZE, jobs=1), slab, batch, images).items():
                if not np.allclose(ours[column], expected, rtol=0, atol=_TOLERANCE):
                    raise GpuError(f"{self._gpu_name} and the CPU disagree in patches' statistics.")
            self._has_passed_statistics = True


@dataclass(frozen=True)
class _Tested:
    """A slab for the kernels' self-test, cut as the sampler's are."""

    device: MakeCutter
    slab: Slab

    def sample(self, batch: Batch, *, threads: int) -> NDArray[np.float32]:
        image = ImageOptions(MAIN, "", batch.interp)
        patches = _cut(self.device(batch.size), self.slab, batch, [image])[image.column]
        return patches.transpose(0, 1, 4, 3, 2)


def _cut(
    device: BatchCutter[Any], slab: Slab, batch: Batch, images: list[ImageOptions]
) -> dict[str, NDArray[Any]]:
    """Cut each of the images from the one slab."""
    count, stored = len(batch.samples), slab.voxels_czyx.dtype
    grid = Grid(slab.volume_shape, np.eye(4), slab.slice_positions)
    fills, size = [batch.fill] * len(slab.voxels_czyx), np.tile(batch.size, (count, 1))
    batch_images = []
    for image in images:
        block = ImageBlock(image, grid, slab, stored, fills, None)
        blocks = [block.holding(device.hold(block, in_place=True))] * count
        cuts = Cuts(blocks, batch.patch_to_voxel, batch.samples, size, np.ones(count, bool))
        dtype = np.dtype(np.uint8 if image.name == MASK else image.dtype)
        batch_images.append(BatchImage(cuts, PlaceInBatch(image.column, 0, len(fills)), dtype))
    with device.working() as plan:
        tensors = plan(batch_images, [count])(0)()
    return {column: tensor.cpu().numpy() for column, tensor in tensors.items()}
