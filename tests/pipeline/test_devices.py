"""`--device`, through the real launch code and the CUDA kernels' host build."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from roicrop.kernels import device
from tests.helpers import LPS, centered, corners, noise, rotation, run, tree, turned, write_nifti
from tests.kernels.host.fixtures import host_gpu, no_gpu  # noqa: F401


@pytest.fixture
def gpu(request):
    return request.getfixturevalue("host_gpu")


def test_an_image_its_mask_and_another_image_come_out_as_on_the_cpu(cut, tmp_path, gpu):
    volume = write_nifti(tmp_path / "v.nii.gz", noise())
    other = write_nifti(tmp_path / "o.nii", noise(seed=1) // 50, turned(LPS))
    rows = [
        corners(-2, 3, 5.5, 12, 9, 9),
        centered((5, 42, 116), (9, 9, 9), axes=rotation("z", 30)),
    ]
    options = {"size": "6,5,4", "mask": other, "with_": {"adc": other}, "normalize": "zscore"}
    on_cpu, on_gpu = (cut(volume, *rows, device=name, **options) for name in ("cpu", "cuda:1"))
    assert gpu.launches
    for expected, actual in zip(on_cpu, on_gpu, strict=True):
        assert actual.row == expected.row
        assert_allclose(actual.array, expected.array, atol=1e-4)
        assert_allclose(actual.with_["adc"], expected.with_["adc"], atol=1e-4)
        assert_array_equal(actual.mask, expected.mask)


def test_the_summary_and_record_name_the_device_and_batches_change_no_byte(study, tmp_path, gpu):
    assert study.crop(device="cuda", jobs=3).device == "cuda:0 (Host GPU)"
    assert json.loads((study.out / "run.json").read_text())["device"] == "cuda:0 (Host GPU)"
    study.crop("small", device="cuda", batch_size=1)
    assert tree(study.out) == tree(tmp_path / "small")


def test_auto_takes_a_gpu_only_for_a_large_job(study, gpu, monkeypatch):
    monkeypatch.setattr(device, "SMALL_JOB_VALUES", 21 * 8**3)
    assert study.crop("small", size=7).device.startswith("cpu")
    assert study.crop("large").device.startswith("cuda")


def test_auto_warns_and_uses_the_cpu_when_the_self_test_fails(study, gpu, monkeypatch):
    monkeypatch.setattr(device, "SMALL_JOB_VALUES", 0)
    gpu.after_download = lambda values: np.add(values, 1, out=values)
    summary = study.crop()
    assert (summary.ok, summary.device[:3]) == (21, "cpu")
    assert "GPU cannot be used" in summary.warnings[0].message
    assert run("crop", *study.arguments(), "--device", "cuda").exit_code == 2


@pytest.mark.usefixtures("no_gpu")
def test_cuda_without_a_gpu_is_exit_2(study):
    done = run("crop", *study.arguments(), "--device", "cuda")
    assert (done.exit_code, study.out.exists()) == (2, False)
    assert "--device cpu" in done.stderr
