"""Scratch from a function of the caller's."""

import gc
import weakref

import numpy as np
import pytest
import tessera
from tessera import Layout, Mesh, Move, Options

SHAPE = [64, 1024]
TERMS, COPIES = (Layout(Mesh([2, 2]), SHAPE, text) for text in ("P,P", "S1,R"))


def add_up(context):
    total = np.empty(COPIES.local_shape(context.rank), np.float16)
    terms = np.full(SHAPE, context.rank + 1, np.float32)
    context.reshard([Move(TERMS, COPIES, "f32", "f16")], [terms], [total])
    return np.unique(total).tolist()


def test_scratch_is_kept_while_it_is_needed():
    blocks = []

    def allocate(nbytes, memory):
        assert memory == "cpu"
        block = np.full(nbytes, 255, np.uint8)
        blocks.append(weakref.ref(block))
        return block

    def run(context):
        result = add_up(context)
        assert any(block() is not None and (block() != 255).any() for block in blocks)
        context.barrier()
        return result

    assert (
        tessera.launch_threads(4, run, Options(allocator=allocate, ranks_per_node=2)) == [[10]] * 4
    )
    gc.collect()
    assert all(block() is None for block in blocks)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda nbytes, memory: 1 / 0,
        lambda nbytes, memory: None,
        lambda nbytes, memory: np.empty(nbytes - 1, np.uint8),
        lambda nbytes, memory: np.empty(2 * nbytes, np.uint8)[::2],
        lambda nbytes, memory: bytes(nbytes),
    ],
)
def test_a_bad_block_is_refused(allocate):
    with pytest.raises(tessera.OutOfMemoryError, match="the allocator refused"):
        tessera.launch_threads(4, add_up, Options(allocator=allocate, ranks_per_node=2))


def test_an_allocator_is_a_function():
    with pytest.raises(tessera.InvalidError, match="allocator cannot be 'torch'"):
        tessera.Context.threads(1, Options(allocator="torch"))
