import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from roicrop import OptionError
from roicrop.kernels import cpu
from roicrop.kernels.batch import Batch, Slab
from roicrop.kernels.device import named_backend
from roicrop.kernels.fallback import gpu_if_it_works
from roicrop.kernels.gpu import compiler, driver
from roicrop.kernels.gpu.failures import GpuError
from tests.kernels.host.driver import LAUNCH_FAILED, OUT_OF_MEMORY


def opened(device, batch_size=None):
    if device == "auto":
        return gpu_if_it_works(batch_size=batch_size)
    return named_backend(device, batch_size=batch_size)


@pytest.mark.parametrize("device", ["gpu", "", "CUDA", "cuda:", "cuda:-1", "cuda:0,1", "cpu:0"])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(OptionError, match="auto, cpu, cuda or cuda:N"):
        opened(device)


@pytest.mark.parametrize(
    ("device", "chosen"),
    [("auto", "cuda:0"), ("cpu", "cpu"), ("cuda", "cuda:0"), ("cuda:1", "cuda:1")],
)
def test_only_the_chosen_gpu_is_touched(host_gpu, device, chosen):
    backend = opened(device)
    assert (backend.name.split()[0], backend.warnings) == (chosen, [])
    assert {f"cuda:{launch.ordinal}" for launch in host_gpu.launches} == {chosen} - {"cpu"}


def test_the_batch_size_can_be_set(host_gpu):
    assert opened("cuda", batch_size=3).batch_limit(8) == 3
    with pytest.raises(OptionError, match="--batch-size is 0"):
        opened("cuda", batch_size=0)


def test_a_gpu_that_is_not_there_is_refused_by_name(host_gpu):
    with pytest.raises(OptionError, match=r"cuda:2 cannot be used.*cuda:0 .*cuda:1 "):
        opened("cuda:2")


def assert_cpu_instead(reason, *, warned):
    backend = opened("auto")
    assert backend.name.startswith("cpu")
    assert [reason in warning for warning in backend.warnings] == [True] * warned
    with pytest.raises(OptionError, match=reason) as caught:
        opened("cuda")
    assert "--device cpu" in caught.value.hint


def test_without_a_driver_auto_is_silent(no_gpu):
    assert_cpu_instead("no NVIDIA driver", warned=False)


def test_without_a_visible_gpu_auto_is_silent(host_gpu):
    host_gpu.gpus = 0
    assert_cpu_instead("shows no GPU", warned=False)


@pytest.mark.parametrize(
    ("status", "release", "reason"),
    [(0, 13000, "`cuda` extra"), (0, 12040, "`cuda12` extra"), (100, 13000, "shows no GPU")],
)
def test_missing_bindings_matter_only_beside_a_gpu(monkeypatch, status, release, reason):
    library = SimpleNamespace(
        cuInit=lambda flags: status,
        cuDriverGetVersion=lambda number: setattr(number._obj, "value", release),
    )
    monkeypatch.setattr("roicrop.kernels.gpu.libcuda.load", lambda: library)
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
    (tmp_path / "gpu_aligned.h").write_text("#error a damaged install\n")
    (tmp_path / "gpu_rotated.h").touch()
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    monkeypatch.setattr(compiler, "binary", lambda *which: compiler.compile_program(*which).cubin)
    assert_cpu_instead("NVRTC did not compile crop.cu", warned=True)


@pytest.mark.parametrize(
    ("release", "capability", "nvrtc", "said"),
    [
        (12040, (8, 0), "13.0", r"up to CUDA 12\.4.*NVRTC, is 13\.0.*\.\[cuda12\]"),
        (11080, (8, 0), "12.9", r"up to CUDA 11\.8.*CUDA 12 or later"),
        (13000, (7, 0), "13.0", r"does not compile for sm_70.*\.\[cuda12\]"),
        (13000, (3, 0), "13.0", r"does not compile for sm_30.*CUDA 12 or later"),
        (13000, (12, 0), "12.4", r"does not compile for sm_120.*\.\[cuda\]"),
        (13020, (12, 1), "13.0", r"does not compile for sm_121.*Upgrade NVRTC"),
        (12020, (8, 0), None, r"does not load.*\.\[cuda12\]"),
    ],
)
def test_a_mismatch_of_releases_is_named_with_its_cure(
    host_gpu, monkeypatch, release, capability, nvrtc, said
):
    def version():
        if nvrtc is None:
            raise GpuError("NVRTC does not load.")
        return nvrtc

    host_gpu.release, host_gpu.capability = release, capability
    monkeypatch.setattr(compiler, "version", version)
    monkeypatch.setattr(compiler, "architectures", lambda: ["sm_75", "sm_80", "sm_90"])
    (warning,) = opened("auto").warnings
    assert re.search(said, warning)
    with pytest.raises(OptionError, match=said):
        opened("cuda")


@pytest.mark.parametrize(("release", "nvrtc"), [(12000, "12.9"), (13000, "12.4"), (13000, "13.2")])
def test_a_driver_takes_any_compiler_of_its_major_release_or_before(
    host_gpu, monkeypatch, release, nvrtc
):
    host_gpu.release = release
    monkeypatch.setattr(compiler, "version", lambda: nvrtc)
    assert opened("cuda").name.startswith("cuda:0")


def test_a_box_past_the_gpus_range_is_an_error_or_goes_to_the_cpu(host_gpu):
    matrix = np.array([[1, 0.5, 0, 2.0**26], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    slab = Slab(np.arange(24, dtype=np.int16).reshape(1, 2, 3, 4), 0, 2)
    batch = Batch(matrix[None], np.ones((1, 3), np.int64), (2, 3, 2), fill=None)
    with pytest.raises(GpuError, match=r"over 2\^25 voxels.*--device cpu"):
        opened("cuda").prepare(slab).sample(batch, threads=1)
    backend = opened("auto")
    patches = backend.prepare(slab).sample(batch, threads=1)
    np.testing.assert_array_equal(patches[0], slab.voxels_czyx[..., [3, 3]])
    assert backend.name == f"cpu ({cpu.instruction_set()})"


@pytest.mark.parametrize("error", [0.01, np.nan])
def test_one_wrong_value_is_caught_by_the_self_test(host_gpu, error):
    def spoil(values):
        values[-1] += error if host_gpu.launches[-1].kernel == "rotated_cubic" else 0

    host_gpu.after_download = spoil
    assert_cpu_instead("the CPU disagree: 1 of", warned=True)


def test_choosing_a_device_never_loads_torch():
    script = (
        "import sys; from roicrop.kernels.fallback import gpu_if_it_works; "
        "gpu_if_it_works(batch_size=None); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
