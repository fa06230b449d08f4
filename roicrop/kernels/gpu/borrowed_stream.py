"""A stream that torch owns, on which the operators launch, and how a kernel reports bad input."""

import ctypes
import threading
from typing import NamedTuple

from roicrop.kernels.gpu import compiler, driver
from roicrop.runtime.native import native

Launch = tuple[str, int, tuple[driver.Argument, ...]]  # a kernel, its threads and its arguments


class Alarm:
    """A word in the host's memory, which a kernel sets at a box that is not valid."""

    def __init__(self, gpu: driver.Gpu) -> None:
        self._memory = driver.pinned_memory(gpu, ctypes.sizeof(ctypes.c_int))
        self.address = self._memory.handle  # a GPU knows pinned memory by the host's addresses
        self.word = ctypes.c_int.from_address(self.address)
        self.checked = driver.new_event(gpu)


class _Alarms(threading.local):
    """Each thread's alarm for each GPU. A call is done with it before it returns."""

    def __init__(self) -> None:
        self.by_gpu: dict[driver.Gpu, Alarm] = {}


_ALARMS = _Alarms()


class BorrowedStream(NamedTuple):
    gpu: driver.Gpu
    handle: int

    def alarm(self) -> Alarm:
        alarms = _ALARMS.by_gpu
        return alarms.get(self.gpu) or alarms.setdefault(self.gpu, Alarm(self.gpu))

    def run(
        self, program: compiler.Program, launches: list[Launch], alarm: Alarm | None = None
    ) -> bool:
        """Queue the kernels, and return whether the first left the alarm silent.

        Only with an alarm does the host wait: for the first kernel, once it has queued the others.
        So nothing is copied, and the GPU has work while the host wakes.
        """
        gpu, handle = self
        calls = [
            gpu.launch_call(program, kernel, arguments, -(-threads // native.BLOCK_THREADS), handle)
            for kernel, threads, arguments in launches
            if threads
        ]
        if alarm is None or not calls:
            gpu.call_each(calls)
            return True
        alarm.word.value = 0
        calls.insert(1, ("cuEventRecord", alarm.checked.handle, handle))
        gpu.call_each([*calls, ("cuEventSynchronize", alarm.checked.handle)])
        return not alarm.word.value
