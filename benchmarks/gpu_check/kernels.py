"""Our kernels' times, beside a plain kernel, `grid_sample` and a copy.

All but the last column time the device alone, on data that is already there.
"""

import ctypes
import time
from dataclasses import replace

import numpy as np
import torch
from cases import BOXES, CASES, SHAPE, batch_of, patch_to_world
from torch.nn import functional

from gpu_check.setting import BENCHMARKS, Table
from roicrop.kernels.batch import Slab
from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.compiler import Program
from roicrop.kernels.gpu.cuda_backend import CudaBackend, stage
from roicrop.kernels.gpu.lanes import Lane
from roicrop.runtime.native import native

BASELINE = Program(BENCHMARKS / "baseline.cu", "short")
ROUNDS = 5
CALLS = 20


def host_seconds(work):
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def device_seconds(work, volume):
    """The calls are replayed as a graph, since Python takes as long to queue one as it runs."""
    if not volume.is_cuda:
        return host_seconds(work)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            work()
    return host_seconds(lambda: (graph.replay(), torch.cuda.synchronize())) / CALLS


def _stream(volume):
    return torch.cuda.current_stream().cuda_stream if volume.is_cuda else 0


def with_baseline(gpu, volume, batch):
    side = batch.size[0]
    out = volume.new_empty((len(batch.samples), side, side, side), dtype=torch.float32)
    matrices = out.new_tensor(batch.patch_to_voxel[:, :3])
    samples = out.new_tensor(batch.samples, dtype=torch.int32)

    def work():
        arguments = [ctypes.c_void_p(t.data_ptr()) for t in (volume, matrices, samples, out)]
        arguments += map(ctypes.c_longlong, (volume.shape[2], volume.shape[1], side, out.numel()))
        blocks = -(-out.numel() // native.BLOCK_THREADS)
        gpu.launch(BASELINE, "eight_reads", arguments, blocks=blocks, stream=_stream(volume))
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


def timed_cases(rehearse):
    """Return the volume's voxels, and each case's batch by its name."""
    rng, batches = np.random.default_rng(0), {}
    voxels = rng.integers(-1024, 1024, SHAPE[::-1], dtype=np.int16)
    for name, size_mm, side, rotated in CASES:
        if rehearse:
            size_mm, side = size_mm / 4, side // 4
        affines = patch_to_world(rng, size_mm, side, rotated)[: 2 if rehearse else BOXES]
        batch = batches[name] = batch_of(affines, side, antialias=True)
        # grid_sample takes one grid for all the boxes, so every tool gets the same samples.
        batch.samples[:] = batch.samples.max(axis=0)
    return voxels, batches


def run_case(gpu, voxels, volume, batch):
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
    source = volume.new_empty(int(read + patches.nbytes) // 8, dtype=torch.float32).normal_()
    target = torch.empty_like(source)

    works = [lambda: replace(ours, stream=_stream(volume)).start(), *peers]
    seconds, baseline, grid_sample, copy = (
        device_seconds(work, volume) for work in [*works, lambda: target.copy_(source)]
    )
    sampler = CudaBackend(gpu).upload(slab)
    return {
        "roicrop, ms": seconds * 1e3,
        "Baseline, ms": baseline * 1e3,
        "Times the baseline": baseline / seconds,
        "Times grid_sample": grid_sample / seconds,
        "Copy, ms": copy * 1e3,
        "Share of its bandwidth": copy / seconds,
        "Back on the host, ms": host_seconds(lambda: sampler.sample(batch, threads=1)) * 1e3,
    }


def run(setting):
    gpu = driver.open_gpu(0)
    voxels, batches = timed_cases(setting.rehearse)
    volume = torch.from_numpy(voxels).to(setting.torch_device)
    table = Table(
        setting, "Kernels; the goals are 3 times the baseline and half a copy's bandwidth"
    )
    for name, batch in batches.items():
        table.add(
            {"Case": name, "Boxes": len(batch.samples)} | run_case(gpu, voxels, volume, batch)
        )
