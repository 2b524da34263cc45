import math
import re

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from jax.sharding import AbstractMesh, AxisType, Mesh

from collab_nmt import UserError
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.packing import BatchShape
from collab_nmt.train.sharding import MESH_AXES, make_mesh, plan_sharding
from scripts.roofline import programs
from tests.support import models, steps


@pytest.mark.parametrize(("platform", "device_count"), [("tpu", 32), ("cuda", 8)])
@pytest.mark.parametrize(
    ("recipe", "is_large"), [("wmt14", False), pytest.param("wmt21", True, marks=pytest.mark.slow)]
)
def test_wmt_train_steps_lower_for_accelerators(
    recipe, is_large, platform, device_count, monkeypatch
):
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91_500)
    shard_count = 8 if is_large else 1
    config = load_recipe(recipe, {"train.remat": is_large, "train.weight_shards": shard_count})
    mesh_shape, axis_types = (device_count // shard_count, shard_count), (AxisType.Auto,) * 2
    mesh = AbstractMesh(mesh_shape, MESH_AXES, axis_types=axis_types)
    is_cuda = platform == "cuda"
    if is_cuda:  # cuDNN's attention is lowered only for a mesh of real devices.
        mesh = Mesh(np.reshape(jax.devices(), mesh_shape), MESH_AXES, axis_types=axis_types)
    device = programs.H100._replace(cuda_major_version=9 * is_cuda)
    step, *arguments = programs.make_abstract_step(config, mesh, device)
    custom_calls = ["__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"]
    disabled_checks = list(map(jax.export.DisabledSafetyCheck.custom_call, custom_calls))
    export_step = jax.export.export(step, platforms=[platform], disabled_checks=disabled_checks)
    exported = export_step(*arguments)
    assert (exported.nr_devices, exported.platforms) == (device_count, (platform,))
    assert "all_reduce" in (program := exported.mlir_module())
    assert [call in program for call in custom_calls] == [is_cuda] * 2


@pytest.mark.parametrize("shard_count", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_no_collective_transfers_logits(shard_count):
    sizes = {"data.vocab_size": 1000, "train.tokens_per_batch": 1024, "model.layers": 1}
    config = models.make_config("combined", sizes | {"train.weight_shards": shard_count})
    step, state, batch = steps.make_abstract_step(config, 8)
    program = step.lower(state, batch).compile().as_text()
    collectives = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
    result_types = " ".join(re.findall(rf" = (.*?) (?:{collectives})(?:-start)?\(", program))
    result_sizes = [
        math.prod(map(int, x.split(","))) for x in re.findall(r"\[([\d,]+)\]", result_types)
    ]
    embedding_size = 1000 * config.model.width
    assert max(result_sizes) == embedding_size
    assert batch.target.tokens.size // 8 * 1000 > 10 * embedding_size


def test_weight_shards_must_divide_the_device_count():
    with pytest.raises(UserError, match="weight_shards=2 must divide"):
        make_mesh(load_recipe("wmt14", {"train.weight_shards": 2}), jax.devices()[:3])


def test_get_local_rows_selects_the_rows_of_local_devices(monkeypatch):
    config = models.make_config()
    plan = plan_sharding(
        config, BatchShape(12, 8, 8, 1), make_mesh(config, jax.devices()[:2]), 8192
    )
    indices = np.arange(12)[:, None]
    assert plan.get_local_rows(indices).ravel().tolist() == [*range(12), -1, -1, -1, -1]
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    assert not len(plan.get_local_rows(indices))
