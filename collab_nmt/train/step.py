"""The train step: pure, compiled once, and the same for every method."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from collab_nmt.config import Config
from collab_nmt.model.dropout import DropoutRng
from collab_nmt.model.transformer import Params, Transformer
from collab_nmt.objective.curriculum import compute_mask_ratio
from collab_nmt.sequences import Batch
from collab_nmt.train.contrastive import (
    SentenceMeans,
    differentiate_contrastive_loss,
    pool_sentences,
)
from collab_nmt.train.glancing import run_first_pass
from collab_nmt.train.loss import compute_loss, count_loss_targets, get_loss_weights, run_model
from collab_nmt.train.masking import MaskedBatch, sample_masks
from collab_nmt.train.optimizer import get_optimizer
from collab_nmt.train.schedule import RatePlan, get_learning_rate
from collab_nmt.train.sharding import BATCH_SPEC, MESH_AXES, REPLICATED_SPEC, ShardingPlan
from collab_nmt.train.state import TrainState

type Metrics = dict[str, Float[Array, ""]]


def jit_train_step(
    config: Config, model: Transformer, plan: ShardingPlan, rate_plan: RatePlan | None = None
) -> Any:
    """The returned function donates its `state` argument."""
    step = partial(train_step, config, model, plan, rate_plan=rate_plan)
    return jax.jit(step, donate_argnums=0, out_shardings=(None, plan.replicated))


def train_step(
    config: Config,
    model: Transformer,
    plan: ShardingPlan,
    state: TrainState,
    batch: Batch,
    rate_plan: RatePlan | None = None,
) -> tuple[TrainState, Metrics]:
    grads, metrics = compute_gradients(config, model, plan, state, batch)
    grads = jax.lax.with_sharding_constraint(grads, plan.get_shardings(grads))
    learning_rate = get_learning_rate(config, state.step, rate_plan)
    gradient_norm = optax.tree.norm(grads)
    updates, optimizer_state = get_optimizer(config).update(
        grads, state.optimizer_state, state.params
    )
    updated_state = state._replace(
        params=optax.tree.add_scale(state.params, -learning_rate, updates),
        optimizer_state=optimizer_state,
        nar_loss=metrics.get("nll_nar", state.nar_loss),
        skipped_count=jnp.int32(0),
    )
    skipped_state = state._replace(skipped_count=state.skipped_count + 1)
    next_state = optax.tree.where(jnp.isfinite(gradient_norm), updated_state, skipped_state)
    next_state = next_state._replace(step=state.step + 1)
    next_state = jax.lax.with_sharding_constraint(next_state, plan.get_shardings(next_state))
    return next_state, metrics | {
        "learning_rate": learning_rate,
        "gradient_norm": gradient_norm,
        "skipped": next_state.skipped_count,
    }


def compute_gradients(
    config: Config, model: Transformer, plan: ShardingPlan, state: TrainState, batch: Batch
) -> tuple[Params, Metrics]:
    """The gradient of the whole batch's loss, and the mean of each term."""

    @partial(
        jax.shard_map,
        mesh=plan.mesh,
        in_specs=(REPLICATED_SPEC, BATCH_SPEC),
        out_specs=REPLICATED_SPEC,
        check_vma=False,
    )
    def compute_on_device(state: TrainState, batch: Batch) -> tuple[Params, Metrics]:
        step_key = jax.random.fold_in(jax.random.key(config.seed), state.step)
        mask_key, dropout_key = jax.random.split(step_key)
        is_hint_active = state.step < config.hint_steps
        elapsed = state.step / max(config.curriculum_steps, 1)
        mask_ratio = compute_mask_ratio(config.hint, state.nar_loss, elapsed)
        mask_ratio = jnp.where(state.step < config.curriculum_steps, mask_ratio, 1.0)
        first_pass = partial(run_first_pass, model, state.params, plan.microbatch_count)
        masked_batch = sample_masks(config, mask_key, batch, mask_ratio, state.step, first_pass)

        # Normalizing by global counts makes the loss a plain sum over microbatches and devices.
        counts = jax.lax.psum(count_loss_targets(config.model, masked_batch), MESH_AXES)
        counts = {name: jnp.maximum(count, 1) for name, count in counts.items()}
        weights = {
            name: x / counts[name] for name, x in get_loss_weights(config, state.step).items()
        }
        loss_fn = partial(
            compute_loss,
            model=model,
            weights=weights,
            is_hint_active=is_hint_active,
            objective=config.objective,
            group_rows=plan.group_rows,
        )
        grad_fn = jax.value_and_grad(loss_fn, has_aux=True)

        def run_microbatch(microbatch: MaskedBatch, row_offset: Array) -> Any:
            return grad_fn(state.params, microbatch, DropoutRng(dropout_key, row_offset))

        def pool_microbatch(microbatch: MaskedBatch, row_offset: Array) -> SentenceMeans:
            dropout = DropoutRng(dropout_key, row_offset)
            outputs = run_model(model, state.params, microbatch, is_hint_active, dropout)
            return pool_sentences(outputs.states, microbatch.batch)

        first_index = plan.microbatch_count * jax.lax.axis_index(MESH_AXES)
        row_offsets = plan.microbatch_size * (first_index + np.arange(plan.microbatch_count))
        if config.objective.has_batch_negatives and plan.microbatch_count > 1:
            pooled = _map_over_microbatches(pool_microbatch, masked_batch, row_offsets)
            (contrastive_loss, contrastive_sums), mean_grads = differentiate_contrastive_loss(
                pooled, batch, weights, config.objective
            )
            masked_batch = masked_batch._replace(mean_grads=mean_grads)
            (loss, sums), grads = _sum_over_microbatches(run_microbatch, masked_batch, row_offsets)
            totals = (loss + contrastive_loss, sums | contrastive_sums), grads
        else:
            totals = _sum_over_microbatches(run_microbatch, masked_batch, row_offsets)
        (loss, sums), grads = jax.lax.psum(totals, MESH_AXES)
        means = {name: value / counts[name] for name, value in sums.items()}
        return grads, {"loss": loss, **means, "mask_ratio": mask_ratio}

    return compute_on_device(state._replace(optimizer_state=()), batch)


def _sum_over_microbatches(
    function: Callable[[MaskedBatch, Array], Any], masked_batch: MaskedBatch, row_offsets: Array
) -> Any:
    """Gradient accumulation. `row_offsets` has each microbatch's first row in the global batch."""
    if len(row_offsets) == 1:
        return function(masked_batch, row_offsets[0])
    inputs = _split_rows(masked_batch, len(row_offsets)), row_offsets
    function = jax.jit(function)  # `eval_shape` and `scan` then share one trace.
    zeros = optax.tree.zeros_like(jax.eval_shape(function, *jax.tree.map(lambda x: x[0], inputs)))

    def add_microbatch(totals: Any, arguments: tuple[MaskedBatch, Array]) -> tuple[Any, None]:
        return optax.tree.add(totals, function(*arguments)), None

    return jax.lax.scan(add_microbatch, zeros, inputs)[0]


def _map_over_microbatches(
    function: Callable[[MaskedBatch, Array], Any], masked_batch: MaskedBatch, row_offsets: Array
) -> Any:
    """The results of all microbatches, with their rows concatenated."""
    inputs = _split_rows(masked_batch, len(row_offsets)), row_offsets
    outputs = jax.lax.map(lambda arguments: function(*arguments), inputs)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), outputs)


def _split_rows(masked_batch: MaskedBatch, microbatch_count: int) -> MaskedBatch:
    return jax.tree.map(lambda x: x.reshape(microbatch_count, -1, *x.shape[1:]), masked_batch)
