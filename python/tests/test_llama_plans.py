"""Two layers of Llama-3-8B on the meta device, beside hand-written plans."""

import runpy
from pathlib import Path

import pytest
import tessera

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench/llama_plans.py"))
BATCH, TOKENS = 8, 1024


@pytest.fixture(scope="module")
def program():
    return BENCH["export_llama"](2, BATCH, TOKENS)


@pytest.mark.parametrize("limit", [0, 2600 << 20])
@pytest.mark.parametrize("shape", [[8], [2, 4]], ids=str)
def test_no_plan_is_quicker(program, shape, limit):
    options = {"memory_limit": limit, "ranks_per_node": shape[-1]}
    plans = dict(BENCH["compare"](program, tessera.Mesh(shape), **options))
    found, fitting = plans.pop("tessera"), [plan for plan in plans.values() if plan]
    assert 0 < len(fitting) < len(plans) if limit else len(fitting) == len(plans)
    assert found.memory_bytes <= limit or not limit
    assert BENCH["seconds"](found) <= min(map(BENCH["seconds"], fitting))


def test_the_hand_written_plans_move_what_they_are_known_to(program):
    plans = dict(BENCH["compare"](program, tessera.Mesh([8])))
    weights = sum(tensor.nbytes for tensor in program.parameters())
    activation = BATCH * TOKENS * 4096 * 2
    all_reduce = 2 * 7 / 8
    # Megatron has four for each layer, one for the embedding and one for the head.
    for name, reduced in [("data", weights), ("fsdp", weights), ("megatron", 10 * activation)]:
        assert plans[name].max_recv_bytes == pytest.approx(all_reduce * reduced, rel=0.01)
        assert plans[name].flops == pytest.approx(plans["tessera"].flops, rel=0.01)
