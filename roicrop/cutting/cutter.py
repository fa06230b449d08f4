"""Cutting patches from blocks: the one way for `crop`, `check` and the sampler on the CPU.

The masks are cut first, since they can decide which voxels count in the scans' statistics. Arrays
are indexed [channel, z, y, x]. An `out` has one more axis before those, for the patches.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.blocks import Channels, Form, ImageBlock, prepare, read_blocks
from roicrop.cutting.intensities import Sampled, Scaling, finish_values
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.kernels import cpu
from roicrop.kernels.backend import Backend, CpuSampler
from roicrop.kernels.batch import Batch, Interp, Slab
from roicrop.options.image_options import ImageOptions, sharing_statistics
from roicrop.planning.images import Image
from roicrop.planning.patches import Patches
from roicrop.planning.sampling import Sampling

# A patch's array, and its warnings.
Finished = tuple[NDArray[Any], list[str]]


class Cuts(NamedTuple, Generic[Form]):
    """What N patches take from one image. They may be of different volumes."""

    blocks: list[ImageBlock[Form]]  # for each patch
    patch_to_voxel: Floats  # (N, 4, 4)
    samples: Ints  # (N, 3)
    size: Ints  # (N, 3)
    may_overhang: Bools  # False only for a patch that lies wholly in its volume

    @property
    def options(self) -> ImageOptions:
        """Those of the first patch. Only the clip can differ for the others."""
        return self.blocks[0].options

    def take(self, some: slice) -> "Cuts[Form]":
        geometry = (self.patch_to_voxel[some], self.samples[some], self.size[some])
        return Cuts(self.blocks[some], *geometry, self.may_overhang[some])

    def batch(self, members: list[int], interp: Interp, fill: float | None) -> Batch:
        """The members must be of one size."""
        x, y, z = self.size[members[0]].tolist()
        return Batch(self.patch_to_voxel[members], self.samples[members], (x, y, z), interp, fill)


BackendCuts = Cuts[list[Channels]]


class LoadedImage:
    """The blocks of one image of one volume, ready on a backend."""

    def __init__(self, blocks: list[ImageBlock[Slab]], backend: Backend) -> None:
        self._first_slices = np.array([block.voxels.first_slice for block in blocks])
        self.blocks = [block.holding(prepare(block, backend)) for block in blocks]

    @classmethod
    def read(
        cls, image: Image, backend: Backend, verify: bool, scalings: list[Scaling] | None = None
    ) -> "LoadedImage":
        return cls(read_blocks(image, scalings, verify), backend)

    def cuts(self, patches: Patches, sampling: Sampling) -> BackendCuts:
        numbers = np.searchsorted(self._first_slices, sampling.spans[:, 0], side="right") - 1
        blocks = [self.blocks[number] for number in numbers.tolist()]
        overhangs = sampling.inside < 1
        return Cuts(blocks, sampling.patch_to_voxel, sampling.samples, patches.size, overhangs)


def cut_masks(
    cuts: BackendCuts, threads: int, out: NDArray[Any] | None = None
) -> list[NDArray[Any]]:
    """Return each patch's labels, in `out` or else in their block's stored type."""
    masks = {}
    for n, values in sampled(cuts, threads):
        masks[n] = np.empty_like(values, cuts.blocks[n].stored_type) if out is None else out[n]
        masks[n][:] = values
    return [masks[n] for n in range(len(masks))]


def cut_scans(
    scans: list[BackendCuts],
    masks: Sequence[NDArray[Any]],
    threads: int,
    outs: Sequence[NDArray[Any]] = (),
) -> list[list[Finished]]:
    """Return each scan's patches, which are also put in `outs`. `masks` and `outs` may be empty."""
    results: list[list[Finished]] = [[] for _ in scans]
    for sharing in sharing_statistics([cuts.options for cuts in scans]):
        values = {i: dict(sampled(scans[i], threads, outs[i] if outs else None)) for i in sharing}
        for n in range(len(scans[0].blocks)):
            parts = [_unfinished(scans[i], n, values[i].pop(n)) for i in sharing]
            finished = finish_values(parts, masks[n] if masks else None)
            for i, (patch, warnings) in zip(sharing, finished, strict=True):
                if outs and not np.may_share_memory(patch, outs[i]):
                    outs[i][n] = patch
                results[i].append((patch, warnings))
    return results


def sampled(
    cuts: BackendCuts, threads: int, out: NDArray[Any] | None = None
) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Yield each patch's number and its raw values, in any order.

    They lie in `out` where that saves a copy, which is on the CPU and in float32.
    """
    alike = defaultdict(list)
    for n, (block, size) in enumerate(zip(cuts.blocks, cuts.size.tolist(), strict=True)):
        alike[id(block), *size].append(n)
    for members in alike.values():
        block = cuts.blocks[members[0]]
        interp, arrays = block.options.interp, []
        for places, sampler, fill in block.voxels:
            if out is not None and out.dtype == np.float32 and isinstance(sampler, CpuSampler):
                for n in members:
                    batch, room = cuts.batch([n], interp, fill), out[n : n + 1, places]
                    cpu.sample(sampler.slab, batch, threads=threads, out=room)
            else:
                arrays.append(sampler.sample(cuts.batch(members, interp, fill), threads=threads))
        if arrays:
            joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
            yield from zip(members, joined, strict=True)
        elif out is not None:
            yield from ((n, out[n]) for n in members)


def _unfinished(cuts: BackendCuts, n: int, values: NDArray[np.float32]) -> Sampled:
    block, reached = cuts.blocks[n], None
    if block.options.needs_statistics and not block.scalings and cuts.may_overhang[n]:
        from roicrop.cutting.statistics import reached_voxels

        reached = reached_voxels(block.grid, cuts.batch([n], Interp.LINEAR, 0))
    return Sampled(block.options, values, block.scalings, reached)
