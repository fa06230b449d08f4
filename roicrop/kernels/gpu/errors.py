"""The ways in which a GPU fails. Callers outside the kernels see a RoicropError."""

from roicrop.errors import RoicropError

INSTALL_HINT = "Install a recent CUDA build of torch, or roicrop with its `cuda` extra."


class GpuError(RoicropError):
    """The driver, the compiler or a kernel failed."""


class NoGpuError(GpuError):
    """This machine has no NVIDIA driver, or shows this process no GPU."""


class GpuMemoryError(GpuError):
    """The driver has no memory left for a request."""
