"""The times of `gpu.py`: our kernels beside a plain one, `grid_sample` and a copy.

All but the last column time the device alone, on data that is already there. The run stops if the
tools' patches disagree.
"""

import ctypes
import time
from pathlib import Path

import numpy as np
import torch
from cases import BOXES, CASES, SHAPE, batch_of, patch_to_world
from torch.nn import functional

from roicrop.kernels.batch import Slab
from roicrop.kernels.extension import native
from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.backend import CudaBackend, stage
from roicrop.kernels.gpu.compiler import Program
from roicrop.kernels.gpu.lanes import Lane

BASELINE = Program(Path(__file__).resolve().with_name("baseline.cu"), "short")
ROUNDS = 5
CALLS = 20  # queued back to back, so that the device never waits for Python


def best_seconds(work, calls=CALLS):
    best = np.inf
    for _ in range(ROUNDS + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        best = min(best, (time.perf_counter() - start) / calls)
    return best


def with_baseline(gpu, volume, batch):
    side = batch.size[0]
    out = volume.new_empty((len(batch.samples), side, side, side), dtype=torch.float32)
    matrices = out.new_tensor(batch.patch_to_voxel[:, :3])
    samples = out.new_tensor(batch.samples, dtype=torch.int32)

    def work():
        arguments = [ctypes.c_void_p(t.data_ptr()) for t in (volume, matrices, samples, out)]
        arguments += map(ctypes.c_longlong, (volume.shape[2], volume.shape[1], side, out.numel()))
        blocks = -(-out.numel() // native.BLOCK_THREADS)
        gpu.launch(BASELINE, "eight_reads", arguments, blocks=blocks, stream=0)
        return out

    return work


def with_grid_sample(volume, batch):
    """The float32 volume and the grid are made beforehand, which flatters it."""
    side, samples = batch.size[0], batch.samples.max(axis=0).tolist()
    image = volume.float()[None, None]
    along = [(torch.arange(side * g, device=image.device) + 0.5) / g - 0.5 for g in samples]
    z, y, x = torch.meshgrid(*along[::-1], indexing="ij")
    points = torch.stack([x, y, z, torch.ones_like(x)], dim=-1).double()
    half = points.new_tensor(volume.shape[::-1]) / 2 - 0.5
    matrices = points.new_tensor(batch.patch_to_voxel[:, :3])
    grid = torch.cat([(points @ matrix.T / half - 1).float() for matrix in matrices])[None]

    def work():
        sampled = functional.grid_sample(image, grid, align_corners=True)
        if max(samples) > 1:
            sampled = functional.avg_pool3d(sampled, samples[::-1])
        return sampled.view(-1, side, side, side)

    return work


def run_case(gpu, voxels, volume, batch):
    # grid_sample takes one grid for all the boxes, so every tool gets the same samples for each.
    batch.samples[:] = batch.samples.max(axis=0)
    slab, lane = Slab(voxels[None], 0, len(voxels)), Lane(gpu)
    ours = stage(gpu, lane, slab, batch, volume.data_ptr())
    peers = [with_baseline(gpu, volume, batch), with_grid_sample(volume, batch)]
    patches = np.empty((len(batch.samples), *batch.size), np.float32)
    ours.start()
    lane.download(ours.out, patches)
    for peer in peers:  # they place samples in float32, and the voxels are noise
        np.testing.assert_allclose(patches, peer().cpu().numpy(), atol=0.5)

    # A copy that reads and writes, in all, as many bytes as the boxes hold and the patches take.
    read = np.abs(np.linalg.det(batch.patch_to_voxel)).sum() * patches[0].size * voxels.itemsize
    source = volume.new_zeros(int(read + patches.nbytes) // 8, dtype=torch.float32)
    target = torch.empty_like(source)

    seconds = best_seconds(ours.start)
    cells = [f"{seconds * 1e3:.3f} ms"]
    cells += [f"{t * 1e3:.3f} ms ({t / seconds:.1f}x)" for t in map(best_seconds, peers)]
    copy = best_seconds(lambda: target.copy_(source))
    sampler = CudaBackend(gpu).upload(slab)
    whole = best_seconds(lambda: sampler.sample(batch, threads=1), calls=1)
    return [*cells, f"{copy * 1e3:.3f} ms ({copy / seconds:.0%})", f"{whole * 1e3:.1f} ms"]


def main():
    import operators  # only this part needs torchvision

    gpu, rng = driver.open_gpu(0), np.random.default_rng(0)
    voxels = rng.integers(-1024, 1024, SHAPE[::-1], dtype=np.int16)
    volume = torch.from_numpy(voxels).cuda()
    print(f"\n{gpu.info.name}, torch {torch.__version__}, best of {ROUNDS + 1}")
    print("The goal is 3x the plain kernel, and 50% of the copy's bandwidth.\n")
    print(f"| {BOXES} boxes | roicrop | Eight reads | `grid_sample` | Copy | Back on the host |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, size_mm, side, rotated in CASES:
        batch = batch_of(patch_to_world(rng, size_mm, side, rotated), side, antialias=True)
        print(f"| {name} | {' | '.join(run_case(gpu, voxels, volume, batch))} |", flush=True)
    print("\nThe operators, with their check of the boxes and their Python:\n")
    operators.print_table("cuda", rounds=20)


if __name__ == "__main__":
    main()
