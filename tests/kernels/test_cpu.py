import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from roicrop import OptionError
from roicrop.kernels import cpu, reference
from roicrop.kernels.batch import Batch, Slab

ONE_SAMPLE = np.ones((1, 3), np.int64)


@pytest.mark.parametrize("isa", cpu.instruction_sets())
@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("size", [(70, 66, 45), (500, 450, 1)])
def test_threads_within_one_box_change_no_bit(monkeypatch, isa, degrees, size):
    monkeypatch.setenv("ROICROP_ISA", isa)
    slab = Slab(np.random.default_rng(0).normal(size=(1, 30, 41, 52)).astype("f4"), 0, 30)
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix() * 44 / size[0]
    matrix[:3, 3] = (3.3, -1.2, 0.4)
    batch = Batch(matrix[None], ONE_SAMPLE, size)

    alone = cpu.sample(slab, batch)
    assert_allclose(alone, reference.sample(slab, batch), atol=1e-5)
    for threads in (2, 3, 16):
        out = np.full_like(alone, np.nan)
        assert_array_equal(cpu.sample(slab, batch, threads=threads, out=out), alone)


def test_a_slab_without_a_needed_slice_is_refused():
    slab = Slab(np.zeros((1, 2, 3, 3), "f4"), first_slice=1, depth=5)
    with pytest.raises(ValueError, match="does not hold"):
        cpu.sample(slab, Batch(np.eye(4)[None], ONE_SAMPLE, (3, 3, 3)))


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("ROICROP_ISA", "mmx")
    with pytest.raises(OptionError, match=r"mmx.*scalar"):
        cpu.instruction_set()
