"""What `roicrop doctor` finds out: versions, GPUs, and whether each backend is right and quick."""

import platform
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import metadata

import numpy as np
from numpy.typing import NDArray

import roicrop
from roicrop.errors import OptionError
from roicrop.kernels import cpu, reference, selftest
from roicrop.kernels.backend import Sampler
from roicrop.kernels.batch import Batch, Slab, empty_patches, request
from roicrop.kernels.gpu import compiler, driver
from roicrop.kernels.gpu.cuda_backend import CudaBackend
from roicrop.kernels.gpu.failures import GpuError, NoGpuError

BENCH_JOB = "64 patches of 64³ from an int16 volume, on one thread, copies included"

Prepare = Callable[[Slab], Sampler]


@dataclass(frozen=True)
class Check:
    """One backend against the reference. `problem` is None if they agree."""

    backend: str
    problem: str | None = None
    milliseconds: float | None = None


@dataclass(frozen=True)
class Health:
    """All that `doctor` found."""

    versions: dict[str, str]
    instruction_set: str
    gpus: list[driver.GpuInfo]
    no_gpu: str | None  # the reason, if there is none
    cache: str
    checks: list[Check]


def examine(*, bench: bool) -> Health:
    checks = [
        _check(f"cpu ({isa})", partial(_CpuBuild, isa), bench) for isa in cpu.instruction_sets()
    ]
    gpus, no_gpu = [], None
    try:
        gpus = driver.visible_gpus()
    except NoGpuError as error:
        no_gpu = error.message
    except GpuError as error:
        no_gpu = error.message
        checks.append(Check("cuda", str(error)))
    for gpu in gpus:
        try:
            checks.append(_check(gpu.name, CudaBackend(driver.open_gpu(gpu.ordinal)).upload, bench))
        except GpuError as error:
            checks.append(Check(gpu.name, str(error)))
    versions = dict(_versions())
    if gpus:
        versions["NVIDIA driver"] = f"for CUDA {driver.version()}"
    return Health(
        versions, cpu.instruction_set(), gpus, no_gpu, str(compiler.cache_folder()), checks
    )


def precompile(architectures: list[str], report: Callable[[int, int], None]) -> int:
    """Put every program into the cache for each architecture, and return their number."""
    known = compiler.architectures()
    for architecture in architectures:
        if architecture not in known:
            raise OptionError(
                f"--compile is {architecture!r}, which NVRTC {compiler.version()} does not know.",
                f"Choose from {', '.join(known)}.",
            )
    jobs = [(p, arch) for arch in dict.fromkeys(architectures) for p in compiler.PROGRAMS]
    for done, job in enumerate(jobs):
        report(done, len(jobs))
        compiler.fill_cache(*job)
    return len(jobs)


@dataclass(frozen=True)
class _CpuBuild:
    """A sampler that uses the CPU kernels of one instruction set."""

    isa: str
    slab: Slab

    def sample(self, batch: Batch, *, threads: int) -> NDArray[np.float32]:
        out = empty_patches(self.slab, batch)
        request(self.slab, batch).sample(out=out, isa=self.isa, threads=threads)
        return out


def _versions() -> Iterator[tuple[str, str]]:
    yield "roicrop", roicrop.__version__
    yield "Python", platform.python_version()
    required = [line for line in metadata.requires("roicrop") or [] if "extra ==" not in line]
    for name in [*(re.split(r"[^\w.-]", line)[0] for line in required), "cuda-bindings"]:
        try:
            yield name, metadata.version(name)
        except metadata.PackageNotFoundError:
            yield name, "not installed"
    try:
        yield "NVRTC", compiler.version()
    except GpuError as error:
        yield "NVRTC", f"not usable; only a GPU needs it. {error.hint or error.message}"


def _check(name: str, prepare: Prepare, bench: bool) -> Check:
    for stored in (np.int16, np.float32):
        if problem := selftest.compare(prepare, reference.sample, np.dtype(stored)):
            return Check(name, f"{problem}.")
    return Check(name, None, _milliseconds(prepare) if bench else None)


def _milliseconds(prepare: Prepare) -> float:
    """Time BENCH_JOB: boxes of 64 mm, where the voxels measure 0.7, 0.7 and 1.25 mm."""
    rng = np.random.default_rng(0)
    slab = Slab(rng.integers(-1024, 1024, (1, 128, 256, 256), dtype=np.int16), 0, 128)
    matrices = np.tile(np.diag([1 / 0.7, 1 / 0.7, 1 / 1.25, 1]), (64, 1, 1))
    matrices[:, :3, 3] = rng.uniform(1, (160, 160, 75), (64, 3))
    batch = Batch(matrices, np.tile([2, 2, 1], (64, 1)), (64, 64, 64))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        prepare(slab).sample(batch, threads=1)
        times.append(time.perf_counter() - start)
    return 1000 * min(times)
