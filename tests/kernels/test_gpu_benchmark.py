"""The GPU benchmark must work the first time that it meets a GPU, so it is rehearsed here."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

from roicrop.kernels.gpu import driver


@pytest.fixture
def gpu_times(host_gpu, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    module = importlib.import_module("gpu_times")
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(module, "ROUNDS", 0)
    return module


@pytest.mark.parametrize("rotated", [False, True])
def test_the_timed_tools_cut_the_same_patches(gpu_times, host_gpu, rotated):
    rng = np.random.default_rng(0)
    voxels = rng.integers(-1024, 1024, (30, 40, 50), dtype=np.int16)
    affines = gpu_times.patch_to_world(rng, np.full(3, 6.0), 5, rotated)[:3]
    affines[:, :3, 3] = rng.uniform(11, 16, (3, 3))
    batch = gpu_times.batch_of(affines, 5, antialias=True)

    gpu_times.run_case(driver.open_gpu(0), voxels, torch.from_numpy(voxels), batch)

    ours = "rotated_linear" if rotated else "aligned_values"
    assert {launch.kernel for launch in host_gpu.launches} == {ours, "eight_reads"}
