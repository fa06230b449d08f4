import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from roicrop import OptionError
from roicrop.kernels.device import open_backend
from roicrop.kernels.gpu import compiler, driver
from tests.kernels.host.driver import LAUNCH_FAILED, OUT_OF_MEMORY

LARGE = 2**26


def opened(device, output_values=LARGE, batch_size=None):
    return open_backend(device, output_values=output_values, batch_size=batch_size)


@pytest.mark.parametrize("device", ["gpu", "", "CUDA", "cuda:", "cuda:-1", "cuda:0,1", "cpu:0"])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(OptionError, match="auto, cpu, cuda or cuda:N"):
        opened(device)


@pytest.mark.parametrize(
    ("device", "output_values", "chosen"),
    [
        ("auto", LARGE - 1, "cpu"),
        ("auto", LARGE, "cuda:0"),
        ("cpu", LARGE, "cpu"),
        ("cuda", 1, "cuda:0"),
        ("cuda:1", 1, "cuda:1"),
    ],
)
def test_auto_takes_a_gpu_only_for_a_large_job(host_gpu, device, output_values, chosen):
    backend, warnings = opened(device, output_values)
    assert (backend.name.split()[0], warnings) == (chosen, [])
    assert {f"cuda:{launch.ordinal}" for launch in host_gpu.launches} == {chosen} - {"cpu"}


def test_the_batch_size_can_be_set(host_gpu):
    assert opened("cuda", batch_size=3)[0].batch_limit(8) == 3
    with pytest.raises(OptionError, match="--batch-size is 0"):
        opened("cuda", batch_size=0)


def test_a_gpu_that_is_not_there_is_refused_by_name(host_gpu):
    with pytest.raises(OptionError, match=r"cuda:2 cannot be used.*cuda:0 .*cuda:1 "):
        opened("cuda:2")


def assert_cpu_instead(reason, *, warned):
    backend, warnings = opened("auto")
    assert backend.name.startswith("cpu")
    assert [reason in warning for warning in warnings] == [True] * warned
    with pytest.raises(OptionError, match=reason) as caught:
        opened("cuda")
    assert "--device cpu" in caught.value.hint


def test_without_a_driver_auto_is_silent(no_gpu):
    assert_cpu_instead("no NVIDIA driver", warned=False)


def test_without_a_visible_gpu_auto_is_silent(host_gpu):
    host_gpu.gpus = 0
    assert_cpu_instead("shows no GPU", warned=False)


@pytest.mark.parametrize(("status", "reason"), [(0, "cuda-bindings"), (100, "shows no GPU")])
def test_missing_bindings_matter_only_beside_a_gpu(monkeypatch, status, reason):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuInit=lambda flags: status))
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.setattr(driver, "bindings", driver.bindings.__wrapped__)
    driver.open_gpu.cache_clear()
    assert_cpu_instead(reason, warned=status == 0)


@pytest.mark.parametrize(
    ("function", "status"),
    [
        ("cuInit", 803),
        ("cuDevicePrimaryCtxRetain", OUT_OF_MEMORY),
        ("cuMemHostAlloc", 1),
        ("cuModuleLoadData", 209),
        ("cuLaunchKernel", LAUNCH_FAILED),
    ],
)
def test_a_failing_driver_is_caught_before_the_run(host_gpu, function, status):
    host_gpu.failures[function] = status
    assert_cpu_instead(f"{function} failed with CUDA_ERROR_", warned=True)


def test_a_failed_compile_is_caught_before_the_run(host_gpu, monkeypatch, tmp_path):
    (tmp_path / "plan.h").write_text("#error a damaged install\n")
    (tmp_path / "labels.h").touch()
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    monkeypatch.setattr(compiler, "binary", lambda *which: compiler.compile_program(*which).cubin)
    assert_cpu_instead("NVRTC did not compile crop.cu", warned=True)


def test_a_gpu_too_old_for_the_compiler_is_caught_before_the_run(host_gpu):
    host_gpu.capability = (3, 0)
    assert_cpu_instead("does not compile for sm_30", warned=True)


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_one_wrong_value_is_caught_by_the_self_test(host_gpu, error):
    def spoil(values):
        values[-1] += error if host_gpu.launches[-1].kernel == "rotated_cubic" else 0

    host_gpu.after_download = spoil
    assert_cpu_instead("the CPU disagree: 1 of", warned=True)


def test_choosing_a_device_never_loads_torch():
    script = (
        "import sys; from roicrop.kernels.device import open_backend; "
        "open_backend('auto', output_values=2**40, batch_size=None); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
