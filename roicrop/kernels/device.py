"""Turns `--device` into a backend that has been shown to work."""

import re

import numpy as np

from roicrop.errors import OptionError
from roicrop.kernels.backend import Backend, CpuBackend

_DEVICE = re.compile(r"auto|cpu|cuda(?::([0-9]{1,4}))?")


def named_backend(device: str, *, batch_size: int | None) -> Backend | None:
    """Return the backend for `cpu`, `cuda` or `cuda:N`, or None for `auto`.

    `batch_size` is the boxes in a launch on a GPU, or None to go by its free memory.
    """
    match = _DEVICE.fullmatch(device)
    if not match:
        raise OptionError(f"--device is {device!r}.", "Choose auto, cpu, cuda or cuda:N.")
    if batch_size is not None and batch_size < 1:
        raise OptionError(f"--batch-size is {batch_size}.", "It must be at least 1.")
    on_cpu = CpuBackend()  # a wrong ROICROP_ISA is refused on any device
    if not device.startswith("cuda"):
        return on_cpu if device == "cpu" else None
    from roicrop.kernels.gpu.failures import GpuError

    try:
        return tested_gpu(int(match[1] or 0), batch_size)
    except GpuError as error:
        hint = " ".join(filter(None, [error.hint, "To go without a GPU, pass --device cpu."]))
        raise OptionError(f"--device {device} cannot be used: {error.message}", hint) from error


def tested_gpu(ordinal: int, batch_size: int | None) -> Backend:
    from roicrop.kernels.gpu import driver
    from roicrop.kernels.gpu.cuda_backend import CudaBackend

    backend = CudaBackend(driver.open_gpu(ordinal), batch_size=batch_size)
    backend.self_test(np.dtype(np.int16))
    return backend
