import os
import platform
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from scripts.roofline.hlo import Module
from scripts.roofline.programs import H100
from tests.support.runs import ROOT

HLO = """
%update (cache: f32[100,8], row: f32[1,8], index: s32[]) -> f32[100,8] {
  %cache = f32[100,8]{1,0} parameter(0)
  %row = f32[1,8]{1,0} parameter(1)
  %index = s32[] parameter(2)
  ROOT %new = f32[100,8]{1,0} dynamic-update-slice(%cache, %row, %index, %index)
}

ENTRY %main (a: f32[100,8], b: f32[1,8], c: s32[]) -> f32[100,8] {
  %a = f32[100,8]{1,0} parameter(0)
  %b = f32[1,8]{1,0} parameter(1)
  %c = s32[] parameter(2)
  %start = f32[1,8]{1,0} all-reduce-start(%b), channel_id=1
  %sum = f32[1,8]{1,0} all-reduce-done(%start)
  ROOT %d = f32[100,8]{1,0} fusion(%a, %sum, %c), kind=kLoop, calls=%update
}
"""


def test_in_place_update_moves_only_its_own_bytes():
    kernels = Module(HLO).list_kernels(())
    assert [(x.kind, x.byte_count) for x in kernels] == [("collective", 32), ("other", 68)]


def test_matmul_flops_are_multiplied_by_the_trip_counts():
    def multiply_repeatedly(x, matrix, count):
        def multiply_three_times(_, x):
            return jax.lax.fori_loop(0, 3, lambda _, x: x @ matrix, x)

        return jax.lax.fori_loop(0, count, multiply_three_times, x)

    lowered = jax.jit(multiply_repeatedly).lower(jnp.ones((16, 32)), jnp.ones((32, 32)), 1)
    kernels = Module(lowered.compile().as_text()).list_kernels([5])
    assert sum(x.launch_count * x.flop_count for x in kernels) == 5 * 3 * 2 * 16 * 32 * 32
    assert sum(x.launch_count for x in kernels if x.kind == "predicate") == 6


@pytest.mark.slow
@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"),
    reason="the GPU compiler is tested on Linux for x86-64",
)
@pytest.mark.parametrize(
    "arguments",
    [
        "wmt14 model.layers=1 --only train greedy nar --gpus 8",
        # One GPU cannot hold this batch, so the step fits only if its microbatches are right.
        "wmt14:combined-dag model.layers=1 train.tokens_per_batch=1048576 --only train --gpus 1",
    ],
)
def test_programs_compile_for_h100s_within_their_memory(arguments):
    command = [sys.executable, "-m", "scripts.roofline", *arguments.split()]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    header, _, *rows = (line.strip("| ").split(" | ") for line in output.splitlines())
    assert rows
    for row in (dict(zip(header, row, strict=True)) for row in rows):
        assert 0 < float(row["Memory"].removesuffix(" GB")) * 1e9 < H100.memory_bytes
        has_collectives = row["Collectives"] != "0"
        assert has_collectives == (row["Program"].startswith("train") and row["GPUs"] == "8")
