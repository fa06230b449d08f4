import numpy as np

from roicrop.volumes.buffers import Buffers

INT16 = np.dtype(np.int16)


def address(array):
    return array.__array_interface__["data"][0]


def test_a_block_is_lent_again_only_when_its_last_view_has_gone():
    buffers = Buffers()
    first, second = buffers.take([(2, 50), (30,)], INT16)
    assert (first.shape, second.shape, np.shares_memory(first, second)) == ((2, 50), (30,), False)
    start, view = address(first), second[5:].view(np.uint8).reshape(5, 10).T
    view[:] = 7
    del first, second

    (other,) = buffers.take([(130,)], INT16)
    other[:] = 0
    assert (view == 7).all()

    del view
    (again,) = buffers.take([(140,)], INT16)
    assert (address(again), again[-11]) == (start, 0x0707)


def test_a_block_that_is_too_small_is_not_used():
    buffers = Buffers()
    buffers.take([(100,)], INT16)
    assert buffers.take([(1000,)], INT16)[0].shape == (1000,)
