"""The NVIDIA driver's library. A machine without it imports no more of the code for GPUs."""

import ctypes
import functools


@functools.cache
def load() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def is_installed() -> bool:
    """Whether this machine has an NVIDIA driver. Asking does not start it."""
    return load() is not None
