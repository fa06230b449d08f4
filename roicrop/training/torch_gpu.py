"""A GPU as torch knows it: its memory and its streams."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roicrop.errors import OptionError


class TorchGpu:
    """All that the sampler asks of `torch.cuda`. It makes no context on any other GPU."""

    def __init__(self, device: torch.device) -> None:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if (device.index or 0) >= count:
            raise OptionError(
                f"device is {str(device)!r}, and torch sees {count or 'no'} GPUs.",
                "`roicrop doctor` says more. To go without a GPU, pass device='cpu'.",
            )
        self.ordinal = torch.cuda.current_device() if device.index is None else device.index
        self.device = torch.device("cuda", self.ordinal)
        self._aside = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
        # The caller's scans may be tensors that are still being made.
        self.stream().synchronize()

    def free_bytes(self) -> int:
        """Count torch's cache as free too, except for gaps in blocks that are still in use."""
        held = torch.cuda.memory_stats(self.device)
        reserved, active, gaps = (
            held.get(f"{kind}_bytes.all.current", 0)
            for kind in ("reserved", "active", "inactive_split")
        )
        return torch.cuda.mem_get_info(self.device)[0] + int(reserved - active - gaps)

    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.ordinal)

    def step_aside(self) -> None:
        """From now on, this thread's work and its waiting are apart from the training's.

        It is for the sampler's own threads. To go back would set GPU 0, and make a context there.
        """
        torch.cuda.set_stream(self._aside)

    def copy_of(self, voxels: NDArray[Any] | Tensor, dtype: np.dtype[Any]) -> Tensor:
        """Return a contiguous copy, once it is complete. A tensor's does not pass the host."""
        if isinstance(voxels, np.ndarray):
            as_bytes = np.array(voxels, dtype, order="C").reshape(-1).view(np.uint8)
            return torch.from_numpy(as_bytes).to(self.device)
        copy = self.empty(voxels.shape, getattr(torch, dtype.name)).copy_(voxels)
        self.stream().synchronize()
        return copy

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.uint8) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def pinned(self, shape: tuple[int, ...], dtype: torch.dtype = torch.uint8) -> Tensor:
        """Fill it through NumPy, since torch's own copy would wake all its threads."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def send(self, pinned: Tensor) -> Tensor:
        """Queue a copy on the current stream. torch keeps the pinned memory until it is done."""
        return pinned.to(self.device, non_blocking=True)
