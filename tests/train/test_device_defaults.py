from types import SimpleNamespace

import pytest

from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.packing import BatchShape
from collab_nmt.devices import get_device_spec
from collab_nmt.train.device_defaults import create_training_model, get_microbatch_tokens
from tests.support import steps

WMT_SHAPE = BatchShape(256, 256, 256, 9)


def make_gpu_spec(capability="9.0", memory_gb=60):
    stats = {"bytes_limit": memory_gb * 10**9}
    gpu = SimpleNamespace(platform="gpu", compute_capability=capability, memory_stats=lambda: stats)
    return get_device_spec(gpu)


def get_tokens(device, recipe="wmt14", overrides=None):
    config = load_recipe(recipe, overrides or {})
    model = create_training_model(config, 32_000, WMT_SHAPE, device)
    return get_microbatch_tokens(config, model, WMT_SHAPE, device)


@pytest.mark.parametrize(
    ("capability", "overrides", "length", "expected"),
    [
        ("9.0", {}, 64, True),
        ("10.0", {}, 64, True),
        ("7.5", {"train.precision": "bfloat16"}, 64, False),
        ("gfx942", {}, 64, False),
        ("9.0", {}, 63, False),
        ("9.0", {"train.precision": "float32"}, 64, False),
        ("9.0", {"model.heads": 2}, 64, False),
        ("9.0", {"train.fused_attention": False}, 64, False),
    ],
)
def test_attention_is_fused_where_cudnn_allows(capability, overrides, length, expected):
    config, shape = load_recipe("wmt14", overrides), BatchShape(8, 64, length, 9)
    model = create_training_model(config, 32_000, shape, make_gpu_spec(capability))
    assert model.fused_attention == expected


def test_wmt14_batch_is_one_microbatch_only_on_a_large_gpu():
    assert get_tokens(make_gpu_spec()) >= 65_536 > get_tokens(make_gpu_spec(memory_gb=30))
    assert get_tokens(steps.CPU) == 8192


def test_microbatch_shrinks_with_the_memory_that_a_token_needs():
    gpu = make_gpu_spec()
    assert get_tokens(gpu, overrides={"train.remat": True}) > get_tokens(gpu)
    assert get_tokens(gpu, overrides={"train.fused_attention": False}) < get_tokens(gpu)
    assert get_tokens(gpu, "wmt14:combined-dag") < get_tokens(gpu)


def test_microbatch_has_one_row_if_the_train_state_fills_the_memory():
    assert get_tokens(make_gpu_spec(memory_gb=1)) == WMT_SHAPE.target_length


def test_explicit_tokens_per_pass_is_kept():
    assert get_tokens(make_gpu_spec(), overrides={"train.tokens_per_pass": 700}) == 700
