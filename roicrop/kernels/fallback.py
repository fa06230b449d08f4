"""A GPU for `--device auto`: from its first failure on, the CPU does the work."""

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.kernels.backend import Backend, CpuBackend, Sampler
from roicrop.kernels.batch import Batch, Slab
from roicrop.kernels.device import tested_gpu
from roicrop.kernels.gpu.failures import GpuError, NoGpuError


def gpu_if_it_works(*, batch_size: int | None) -> Backend:
    """Return the first GPU, with the CPU to take over if it fails, now or later."""
    try:
        return FallbackBackend(tested_gpu(0, batch_size))
    except NoGpuError:
        return CpuBackend()
    except GpuError as error:
        return CpuBackend(warnings=[cpu_instead(error)])


def cpu_instead(error: GpuError) -> str:
    return f"The CPU does the work, because the GPU cannot be used: {error}"


class FallbackBackend:
    """A GPU, and the CPU once that has failed. The batch that failed is cut again."""

    def __init__(self, gpu: Backend) -> None:
        self._gpu, self._cpu = gpu, CpuBackend()
        self._failure: str | None = None
        self._used: set[str] = set()

    @property
    def _current(self) -> Backend:
        return self._cpu if self._failure else self._gpu

    @property
    def name(self) -> str:
        return ", ".join(sorted(self._used.copy())) or self._current.name

    @property
    def warnings(self) -> list[str]:
        return [self._failure] if self._failure else []

    def batch_limit(self, values_per_patch: int) -> int:
        return self._current.batch_limit(values_per_patch)

    def prepare(self, slab: Slab) -> Sampler:
        on_gpu = None
        try:
            if not self._failure:
                on_gpu = self._gpu.prepare(slab)
        except GpuError as error:
            self._give_up(error)
        return _FallbackSampler(self, on_gpu, self._cpu.prepare(slab))

    def sample(self, slab: "_FallbackSampler", batch: Batch, threads: int) -> NDArray[np.float32]:
        try:
            if slab.on_gpu and not self._failure:
                patches = slab.on_gpu.sample(batch, threads=threads)
                self._used.add(self._gpu.name)
                return patches
        except GpuError as error:
            self._give_up(error)
        self._used.add(self._cpu.name)
        return slab.on_cpu.sample(batch, threads=threads)

    def _give_up(self, error: GpuError) -> None:
        self._failure = self._failure or cpu_instead(error)


@frozen
class _FallbackSampler:
    """One slab on both devices."""

    backend: FallbackBackend
    on_gpu: Sampler | None
    on_cpu: Sampler

    def sample(self, batch: Batch, *, threads: int) -> NDArray[np.float32]:
        return self.backend.sample(self, batch, threads)
