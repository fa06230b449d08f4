"""The `device` fixture: each CPU build, the CUDA kernels' host build, and a GPU if there is one."""

import pytest

from roicrop.kernels import cpu
from roicrop.ops import launch
from tests.kernels.host.fixtures import GPUS

TORCH_STREAM = 0x7F00_0000_0040


@pytest.fixture(params=[*cpu.instruction_sets(), *GPUS])
def device(request, monkeypatch):
    """Where to put tensors. For the host build they stay on the CPU, and take the CUDA path."""
    if request.param == "cuda":
        return "cuda"
    if request.param == "host_gpu":
        request.getfixturevalue("host_gpu")
        monkeypatch.setattr(launch, "gpu_and_stream", lambda tensor: (1, TORCH_STREAM))
    else:
        monkeypatch.setenv("ROICROP_ISA", request.param)
    return "cpu"
