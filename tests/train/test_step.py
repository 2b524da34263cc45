"""The train step. Its gradients must not depend on packing, sharding or microbatching."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from collab_nmt.config.overrides import apply_overrides
from collab_nmt.model.output_projection import ChunkLimits
from collab_nmt.train.step import compute_gradients, jit_train_step
from tests.support import models, steps

CONFIG = models.make_config("combined", {"objective.group_rows": 2, "objective.coupling_ramp": 0})
CONFIG = apply_overrides(CONFIG, {"model.layers": 1, "hint.steps": 2})
EXAMPLES = models.make_examples(12)


def make_step_inputs(config=CONFIG, rows=steps.PACKED_ROWS, device_count=1):
    return steps.make_step_inputs(config, EXAMPLES, rows, device_count)


def run_gradients(overrides, rows=steps.PACKED_ROWS, device_count=1):
    """Returns (plan, (grads, metrics))."""
    config = apply_overrides(CONFIG, overrides)
    model, plan, state, batch = make_step_inputs(config, rows, device_count)
    return plan, jax.jit(functools.partial(compute_gradients, config, model, plan))(state, batch)


@pytest.fixture(scope="module")
def baseline():
    """(grads, metrics) of the packed batch, in one microbatch on one device."""
    return run_gradients({})[1]


@pytest.fixture(scope="module")
def train_step():
    model, plan, _, _ = make_step_inputs()
    return jit_train_step(CONFIG, model, plan)


def test_gradients_do_not_depend_on_packing(baseline):
    _, unpacked = run_gradients({"objective.group_rows": 4}, [[index] for index in range(12)])
    models.assert_trees_close(unpacked, baseline)


def test_gradients_do_not_depend_on_device_count(baseline):
    plan, sharded = run_gradients({}, device_count=4)
    assert (plan.mesh.size, plan.microbatch_size) == (4, 2)
    models.assert_trees_close(sharded, baseline)


@pytest.mark.slow
def test_gradients_do_not_depend_on_microbatch_size(baseline):
    plan, accumulated = run_gradients({"train.tokens_per_pass": 90})
    assert (plan.microbatch_count, plan.microbatch_size) == (2, 4)
    models.assert_trees_close(accumulated, baseline)


@pytest.mark.slow
def test_dropout_does_not_depend_on_devices_microbatches_or_remat(baseline):
    dropout = {"model.dropout": 0.3}
    _, expected = run_gradients(dropout)
    assert abs(expected[1]["loss"] - baseline[1]["loss"]) > 0.01
    overrides = dropout | {"train.tokens_per_pass": 44, "train.remat": True}
    plan, actual = run_gradients(overrides, device_count=2)
    assert (plan.mesh.size, plan.microbatch_count) == (2, 2)
    models.assert_trees_close(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize(("detach_teacher", "tokens_per_pass"), [(True, 44), (False, 22)])
def test_batch_negatives_on_any_topology_equal_one_group(detach_teacher, tokens_per_pass):
    settings = {"objective.detach_teacher": detach_teacher, "model.dropout": 0.3}
    _, expected = run_gradients(settings | {"objective.group_rows": len(steps.PACKED_ROWS)})
    settings |= {"objective.negatives": "batch", "train.tokens_per_pass": tokens_per_pass}
    plan, actual = run_gradients(settings, device_count=4)
    assert plan.microbatch_count * tokens_per_pass == 44
    models.assert_trees_close(actual, expected)


@pytest.mark.slow
def test_glancing_does_not_depend_on_devices_or_microbatches():
    _, (_, metrics_without_glancing) = run_gradients({"model.nar": "nat"})
    glancing = {"model.nar": "nat", "objective.glance": 0.5}
    _, expected = run_gradients(glancing)
    assert abs(expected[1]["ce_nar"] - metrics_without_glancing["ce_nar"]) > 0.001
    _, actual = run_gradients(glancing | {"train.tokens_per_pass": 44}, device_count=2)
    models.assert_trees_close(actual, expected)


def test_remat_halves_the_residuals_of_the_backward_pass():
    def count_residuals(remat):
        model, _, state, batch = make_step_inputs(apply_overrides(CONFIG, {"train.remat": remat}))

        def encode(params):
            return model.bind_params(params).encode(batch.source, ("ar",))["ar"].states

        backward = jax.eval_shape(lambda params: jax.vjp(encode, params)[1], state.params)
        return sum(x.size for x in jax.tree.leaves(backward))

    assert count_residuals(True) < count_residuals(False) / 2


@pytest.mark.slow
def test_fsdp_step_shards_every_matrix_and_equals_the_replicated_step(train_step):
    config = apply_overrides(CONFIG, {"train.weight_shards": 2})
    model, plan, state, batch = make_step_inputs(config, device_count=4)
    next_state, _ = jit_train_step(config, model, plan)(state, batch)
    matrices = [x for x in jax.tree.leaves(next_state) if x.ndim == 2]
    assert len(matrices) == 3 * sum(x.ndim == 2 for x in jax.tree.leaves(next_state.params))
    assert all(2 * x.addressable_data(0).size == x.size for x in matrices)
    expected, _ = train_step(*make_step_inputs()[2:])
    models.assert_trees_close(next_state, expected, 1e-4)


def test_one_chunk_of_logits_equals_several(baseline):
    model, plan, state, batch = make_step_inputs()
    model = model.clone(chunk_limits=ChunkLimits(4096, 4096))
    grad_fn = jax.jit(functools.partial(compute_gradients, CONFIG, model, plan))
    models.assert_trees_close(grad_fn(state, batch), baseline)


@pytest.mark.parametrize("residual_dtype", ["float32", "bfloat16"])
def test_bfloat16_gives_float32_gradients_close_to_the_baseline(baseline, residual_dtype):
    model, plan, state, batch = make_step_inputs()
    model = model.clone(dtype=jnp.bfloat16, residual_dtype=residual_dtype)
    grad_fn = functools.partial(compute_gradients, CONFIG, model, plan)
    grads, metrics = jax.jit(grad_fn)(state, batch)
    actual, expected = (
        np.concatenate([x.ravel() for x in jax.tree.leaves(tree)]) for tree in (grads, baseline[0])
    )
    assert {x.dtype for x in jax.tree.leaves(grads)} == {jnp.dtype("float32")}
    assert 0 < np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
    assert float(metrics["loss"]) == pytest.approx(float(baseline[1]["loss"]), rel=0.01)


def test_mask_ratio_follows_the_previous_loss_until_hint_steps(train_step):
    _, _, state, batch = make_step_inputs()
    rows = []
    for _ in range(3):
        state, metrics = train_step(state, batch)
        rows.append(jax.device_get(metrics))
    ratios = [np.sqrt(1.5 / loss * 0.75 + 0.25) for loss in (4, rows[0]["nll_nar"])]
    assert [row["mask_ratio"] for row in rows] == pytest.approx([*ratios, 1])


def test_train_step_donates_its_state(train_step):
    _, _, state, batch = make_step_inputs()
    train_step(state, batch)
    assert jax.tree.leaves(state.params)[0].is_deleted()


def test_hint_parameters_have_no_effect_after_hint_steps(train_step):
    _, plan, state, batch = make_step_inputs()
    state = jax.device_get(state)

    def compute_loss(step, hint_scale):
        hint_params = jax.tree.map(lambda x: hint_scale * x, state.params["hint"])
        scaled = state._replace(step=np.int32(step), params=state.params | {"hint": hint_params})
        return train_step(jax.device_put(scaled, plan.replicated), batch)[1]["loss"]

    assert compute_loss(1, 1) != compute_loss(1, 2)
    assert compute_loss(2, 1) == compute_loss(2, 2)


def test_non_finite_gradient_skips_the_update(train_step):
    _, plan, state, batch = make_step_inputs()
    state = jax.tree.map(np.array, state)
    state.params["length"]["bias"][:] = np.inf
    device_state = jax.device_put(jax.tree.map(np.array, state), plan.replicated)
    next_state, _ = train_step(device_state, batch)
    models.assert_trees_close(next_state, state._replace(step=1, skipped_count=1), 0)
