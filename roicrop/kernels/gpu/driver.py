"""The CUDA driver API: GPUs, their memory, and launches. Every handle is a plain integer."""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from roicrop.errors import reason
from roicrop.frozen import frozen
from roicrop.kernels.gpu import compiler, libcuda, releases
from roicrop.kernels.gpu.failures import GpuError, GpuMemoryError, NoGpuError
from roicrop.runtime.native import native

Argument = ctypes.c_void_p | ctypes.c_longlong | ctypes.Structure
Call = tuple[Any, ...]  # the name of one of the driver's functions, and then its arguments

_OUT_OF_MEMORY = 2
_NO_GPU = {34, 100}  # only the toolkit's stub of a driver; a driver without a device
_NONE_VISIBLE = "the NVIDIA driver shows no GPU."
_NON_BLOCKING = 1  # a stream that does not wait for the default one
_BLOCKING_SYNC, _DISABLE_TIMING = 1, 2  # an event for which a thread waits asleep; it keeps no time


@functools.cache
def bindings() -> Any:
    """Return cuda-bindings' driver module. A machine without a driver imports nothing."""
    library = libcuda.load()
    if library is None:
        raise NoGpuError("no NVIDIA driver is installed.")
    try:
        from cuda.bindings import driver
    except ImportError as error:
        if library.cuInit(0) in _NO_GPU:
            raise NoGpuError(_NONE_VISIBLE) from error
        number = ctypes.c_int()
        library.cuDriverGetVersion(ctypes.byref(number))
        hint = releases.install_hint(number.value // 1000)
        raise GpuError(f"cuda-bindings does not load: {reason(error)}.", hint) from error
    return driver


def call(name: str, *arguments: object) -> list[Any]:
    """Call the driver, and return what it gives besides its status."""
    return _call(bindings(), name, *arguments)


def _call(api: Any, name: str, *arguments: object) -> list[Any]:
    results: list[Any]
    try:
        status, *results = getattr(api, name)(*arguments)
    except RuntimeError as error:  # a driver too old to have the function
        raise GpuError(f"{name} failed: {reason(error)}.", "Update the NVIDIA driver.") from error
    if status:
        raise _failure(name, status)
    return list(results)


def _failure(name: str, status: Any) -> GpuError:
    if int(status) in _NO_GPU:
        return NoGpuError(_NONE_VISIBLE)
    kind = GpuMemoryError if status == _OUT_OF_MEMORY else GpuError
    return kind(f"{name} failed with {status.name}.")


@frozen
class GpuInfo:
    """What the driver says of a GPU before it is opened."""

    ordinal: int
    model: str
    architecture: str
    memory_bytes: int

    @property
    def name(self) -> str:
        return f"cuda:{self.ordinal} ({self.model})"


def visible_gpus() -> list[GpuInfo]:
    """Return at least one GPU, or raise. This creates no context, and so takes no GPU's memory."""
    call("cuInit", 0)
    gpus = [_describe(ordinal) for ordinal in range(call("cuDeviceGetCount")[0])]
    if not gpus:
        raise NoGpuError(_NONE_VISIBLE)
    return gpus


def version() -> str:
    """Return the newest CUDA release that the driver runs."""
    (number,) = call("cuDriverGetVersion")
    return f"{number // 1000}.{number % 1000 // 10}"


def _describe(ordinal: int) -> GpuInfo:
    device = int(call("cuDeviceGet", ordinal)[0])
    attributes = bindings().CUdevice_attribute
    (major,), (minor,) = (
        call("cuDeviceGetAttribute", attribute, device)
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    model = call("cuDeviceGetName", 256, device)[0].split(b"\0")[0].decode(errors="replace")
    return GpuInfo(ordinal, model, f"sm_{major}{minor}", call("cuDeviceTotalMem", device)[0])


def by_value(fields: bytes) -> ctypes.Structure:
    """Return a kernel's argument, for a struct whose bytes the extension has written."""
    return _structure_of(len(fields)).from_buffer_copy(fields)


@functools.cache
def _structure_of(size: int) -> type[ctypes.Structure]:
    class Bytes(ctypes.Structure):
        """A struct of this many bytes, whatever its fields."""

        _fields_ = (("bytes", ctypes.c_ubyte * size),)

    return Bytes


class Gpu:
    """One GPU's primary context, which torch uses too, and the kernels loaded into it."""

    def __init__(self, info: GpuInfo) -> None:
        self.info = info
        self._api = bindings()
        device = int(call("cuDeviceGet", info.ordinal)[0])
        self._context = int(call("cuDevicePrimaryCtxRetain", device)[0])
        self._modules: dict[compiler.Program, int] = {}
        self._kernels: dict[tuple[compiler.Program, str], int] = {}
        self._loading = threading.Lock()

    def call(self, name: str, *arguments: object) -> list[Any]:
        """Call the driver on this GPU, from any thread, whose current device stays as it was."""
        _call(self._api, "cuCtxPushCurrent", self._context)
        try:
            return _call(self._api, name, *arguments)
        finally:
            _call(self._api, "cuCtxPopCurrent")

    def call_each(self, calls: Sequence[Call]) -> None:
        """As `call`, but quicker, for functions that every driver has and that give no result."""
        api = self._api
        if status := api.cuCtxPushCurrent(self._context)[0]:
            raise _failure("cuCtxPushCurrent", status)
        try:
            for each in calls:
                if status := getattr(api, each[0])(*each[1:])[0]:
                    raise _failure(each[0], status)
        finally:
            api.cuCtxPopCurrent()

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    def launch(
        self,
        program: compiler.Program,
        kernel: str,
        arguments: Sequence[Argument],
        *,
        blocks: int,
        stream: int,
    ) -> None:
        """Queue a kernel, which is compiled and loaded if this is its program's first use."""
        if blocks:
            self.call_each([self.launch_call(program, kernel, arguments, blocks, stream)])

    def launch_call(
        self,
        program: compiler.Program,
        kernel: str,
        arguments: Sequence[Argument],
        blocks: int,
        stream: int,
    ) -> Call:
        function = self._kernels.get((program, kernel)) or self._load(program, kernel)
        values, types = [], []
        for argument in arguments:
            # cuda-bindings takes a structure as it is, without a type.
            whole = isinstance(argument, ctypes.Structure)
            values.append(argument if whole else argument.value or 0)
            types.append(None if whole else type(argument))
        threads, parameters = native.BLOCK_THREADS, (tuple(values), tuple(types))
        return "cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, 0

    def _load(self, program: compiler.Program, kernel: str) -> int:
        with self._loading:
            if program not in self._modules:
                cubin = compiler.binary(program, self.info.architecture)
                self._modules[program] = int(self.call("cuModuleLoadData", cubin)[0])
            (function,) = self.call("cuModuleGetFunction", self._modules[program], kernel.encode())
            self._kernels[program, kernel] = int(function)
        return int(function)

    def bind(self, program: compiler.Program, kernel: str, *arguments: Argument) -> "BoundKernel":
        function = self._kernels.get((program, kernel)) or self._load(program, kernel)
        return BoundKernel(function, arguments)


class BoundKernel:
    """A kernel for many launches. Each takes the values that the arguments have at that time."""

    def __init__(self, function: int, arguments: Sequence[Argument]) -> None:
        self._function, self._arguments = function, arguments
        self._addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))

    def launch_call(self, blocks: int, stream: int) -> Call:
        threads, parameters = native.BLOCK_THREADS, ctypes.addressof(self._addresses)
        grid = (blocks, 1, 1, threads, 1, 1)
        return "cuLaunchKernel", self._function, *grid, 0, stream, parameters, 0


@functools.cache
def open_gpu(ordinal: int) -> Gpu:
    gpus = visible_gpus()
    if ordinal >= len(gpus):
        raise GpuError(f"the visible GPUs are {', '.join(gpu.name for gpu in gpus)}.")
    _check_compiler(gpus[ordinal].architecture)
    return Gpu(gpus[ordinal])


def _check_compiler(architecture: str) -> None:
    try:
        nvrtc, architectures = compiler.version(), compiler.architectures()
    except GpuError as error:
        hint = releases.install_hint(releases.newest_usable(version(), architecture))
        raise GpuError(error.message, hint) from error
    releases.check_match(version(), architecture, nvrtc, architectures)


class Resource:
    """Memory, a stream or an event, given back by `free()` or when the last reference goes."""

    def __init__(self, gpu: Gpu, create: str, destroy: str, *arguments: int) -> None:
        self.handle = int(gpu.call(create, *arguments)[0])
        self.free = weakref.finalize(self, _give_back, gpu, destroy, self.handle)
        self.free.atexit = False  # the driver may be gone by then


def _give_back(gpu: Gpu, destroy: str, handle: int) -> None:
    # After a fault, which has been reported already, every call to the context fails.
    with contextlib.suppress(GpuError):
        gpu.call(destroy, handle)


def device_memory(gpu: Gpu, size: int) -> Resource:
    return Resource(gpu, "cuMemAlloc", "cuMemFree", size)


def pinned_memory(gpu: Gpu, size: int) -> Resource:
    return Resource(gpu, "cuMemHostAlloc", "cuMemFreeHost", size, 0)


def new_event(gpu: Gpu) -> Resource:
    return Resource(gpu, "cuEventCreate", "cuEventDestroy", _BLOCKING_SYNC | _DISABLE_TIMING)


def new_stream(gpu: Gpu) -> Resource:
    return Resource(gpu, "cuStreamCreate", "cuStreamDestroy", _NON_BLOCKING)
