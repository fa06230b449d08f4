"""Turns `--device` into a backend that has been shown to work."""

import re

import numpy as np

from roicrop.errors import OptionError
from roicrop.kernels.backend import Backend, CpuBackend
from roicrop.kernels.gpu.errors import GpuError, NoGpuError

# The CPU cuts fewer output values than this in the time that a GPU takes to start.
SMALL_JOB_VALUES = 1 << 26

_DEVICE = re.compile(r"auto|cpu|cuda(?::([0-9]{1,4}))?")


def open_backend(
    device: str, *, output_values: int, batch_size: int | None
) -> tuple[Backend, list[str]]:
    """Return the backend for `auto`, `cpu`, `cuda` or `cuda:N`, and warnings for the user.

    `output_values` is the size of the whole job. `batch_size` is the boxes in a launch on a GPU,
    or None to go by its free memory.
    """
    match = _DEVICE.fullmatch(device)
    if not match:
        raise OptionError(f"--device is {device!r}.", "Choose auto, cpu, cuda or cuda:N.")
    if batch_size is not None and batch_size < 1:
        raise OptionError(f"--batch-size is {batch_size}.", "It must be at least 1.")
    on_cpu = CpuBackend()
    if device == "cpu" or (device == "auto" and output_values < SMALL_JOB_VALUES):
        return on_cpu, []

    from roicrop.kernels.gpu import driver
    from roicrop.kernels.gpu.backend import CudaBackend

    try:
        backend = CudaBackend(driver.open_gpu(int(match[1] or 0)), batch_size=batch_size)
        backend.self_test(np.dtype(np.int16))
    except GpuError as error:
        if device != "auto":
            hint = " ".join(filter(None, [error.hint, "To go without a GPU, pass --device cpu."]))
            raise OptionError(f"--device {device} cannot be used: {error.message}", hint) from error
        if isinstance(error, NoGpuError):
            return on_cpu, []
        return on_cpu, [f"The CPU does the work, because the GPU cannot be used: {error}"]
    return backend, []
