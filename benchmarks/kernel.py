"""Time the CPU kernels beside SimpleITK and torch, on a CT that is already in memory.

    python benchmarks/kernel.py

Every tool uses all the cores, allocates its own output and keeps all 64 patches. The tools take
turns, and each figure is the best of its rounds. The run stops if their patches disagree.
"""

import argparse
import os
import time

import numpy as np
import SimpleITK as sitk
import torch
from cases import BOXES, CASES, SHAPE, SPACING_MM, batch_of, patch_to_world, to_voxel
from torch.nn import functional

from roicrop.kernels import cpu
from roicrop.kernels.batch import Slab

THREADS = len(os.sched_getaffinity(0))


def with_roicrop(volume, affines, side, antialias):
    batch = batch_of(affines, side, antialias)
    return cpu.sample(Slab(volume[None], 0, len(volume)), batch, threads=THREADS)[:, 0]


def with_simpleitk(image, affines, side):
    patches = []
    for affine in affines:
        spacing = np.linalg.norm(affine[:3, :3], axis=0)
        patches.append(
            sitk.Resample(
                image,
                size=[side] * 3,
                interpolator=sitk.sitkLinear,
                outputOrigin=affine[:3, 3].tolist(),
                outputSpacing=spacing.tolist(),
                outputDirection=(affine[:3, :3] / spacing).ravel().tolist(),
                outputPixelType=sitk.sitkFloat32,
            )
        )
    return patches


def whole_voxel_boxes(affines, side):
    """Return each box's start and stop in whole voxels, which is all that slicing can take."""
    matrices = to_voxel(affines)
    step = np.diagonal(matrices, axis1=1, axis2=2)[:, :3]
    start = np.rint(matrices[:, :3, 3] - step / 2 + 0.5).astype(int)
    return start, start + np.rint(step * side).astype(int)


def with_torch(tensor, affines, side):
    patches = []
    for (x1, y1, z1), (x2, y2, z2) in zip(*whole_voxel_boxes(affines, side), strict=True):
        box = tensor[None, None, z1:z2, y1:y2, x1:x2].float()
        patches.append(functional.interpolate(box, size=(side,) * 3, mode="trilinear")[0, 0])
    return patches


def check_agreement(volume, image, affines, side, rotated):
    ours = with_roicrop(volume, affines, side, antialias=False)
    for patch, theirs in zip(ours, with_simpleitk(image, affines, side), strict=True):
        np.testing.assert_allclose(patch, sitk.GetArrayViewFromImage(theirs), atol=0.05)
    if rotated:
        return
    start, stop = whole_voxel_boxes(affines, side)
    snapped = np.tile(np.eye(4), (BOXES, 1, 1))
    snapped[:, range(3), range(3)] = (stop - start) / side * SPACING_MM
    snapped[:, :3, 3] = (start - 0.5 + (stop - start) / side / 2) * SPACING_MM
    ours = with_roicrop(volume, snapped, side, antialias=False)
    theirs = torch.stack(with_torch(torch.from_numpy(volume), affines, side)).numpy()
    # torch sees nothing beyond the slice it is given, so the rims differ.
    core = (slice(None), *[slice(2, -2)] * 3)
    np.testing.assert_allclose(ours[core], theirs[core], atol=0.1)


def best_times(tools, rounds):
    best = dict.fromkeys(tools, np.inf)
    for _ in range(rounds):
        for name, tool in tools.items():
            time.sleep(0.05)  # lets the last tool's threads stop spinning
            start = time.perf_counter()
            patches = tool()
            best[name] = min(best[name], time.perf_counter() - start)
            del patches
    return best


def run_case(volume, image, affines, side, rotated, rounds):
    check_agreement(volume, image, affines, side, rotated)
    tools = {
        "default": lambda: with_roicrop(volume, affines, side, antialias=True),
        "one sample": lambda: with_roicrop(volume, affines, side, antialias=False),
        "SimpleITK": lambda: with_simpleitk(image, affines, side),
    }
    if not rotated:
        tools["torch"] = lambda: with_torch(torch.from_numpy(volume), affines, side)
    best = best_times(tools, rounds)
    cells = [f"{best[name] * 1000:.1f} ms" for name in ("default", "one sample")]
    for peer in ("SimpleITK", "torch"):
        if peer in best:
            ratios = f"{best[peer] / best['default']:.1f}x, {best[peer] / best['one sample']:.1f}x"
            cells.append(f"{best[peer] * 1000:.0f} ms ({ratios})")
        else:
            cells.append("cannot rotate")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds

    torch.set_num_threads(THREADS)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(THREADS)
    rng = np.random.default_rng(0)
    volume = rng.integers(-1024, 1024, SHAPE[::-1], dtype=np.int16)
    image = sitk.GetImageFromArray(volume)
    image.SetSpacing(SPACING_MM.tolist())

    print(
        f"{THREADS} threads, {cpu.instruction_set()}, SimpleITK {sitk.__version__}, "
        f"torch {torch.__version__}, best of {rounds}\n"
    )
    print(f"| {BOXES} boxes | roicrop | `--samples 1` | `Resample` | `F.interpolate` |")
    print("| --- | --- | --- | --- | --- |")
    for name, size_mm, side, rotated in CASES:
        affines = patch_to_world(rng, size_mm, side, rotated)
        cells = run_case(volume, image, affines, side, rotated, rounds)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
