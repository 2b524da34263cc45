"""The objective against a float64 reference, and against leakage of target tokens."""

from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from collab_nmt.model.output_projection import ChunkLimits, compute_logits
from collab_nmt.sequences import NUM_SPECIAL_TOKENS
from collab_nmt.train.loss import (
    compute_loss,
    count_loss_targets,
    get_loss_weights,
    run_model,
)
from collab_nmt.train.masking import sample_masks
from tests.support import models, reference

ROWS = [[0, 1, 2], [3], [4, 5], [6, 7]]
UNSHARED = {"model.share_encoder": False, "model.tie_output": False, "model.norm": "post"}
UNSHARED |= {"model.encoder_positions": "learned", "model.nar_positions": "sinusoidal"}
UNSHARED |= {"model.decoder_layers": 1}
GATED = {"objective.gate_ar": True, "objective.gate_nar": True}
SELECTED = {"objective.gate_nar": True, "objective.selection": "low-inter"}
ATTACHED = {"objective.detach_teacher": False, "model.tie_hybrid_output": False, "model.layers": 1}
VARIANTS = {
    "combined, gated": ("combined", GATED),
    "disco, selected": ("combined", {"model.nar": "disco", **SELECTED}),
    "hybrid, unshared": ("dcmcl-hybrid", UNSHARED),
    "hybrid, attached": ("dcmcl-hybrid", ATTACHED),
    "nat": ("dmcl-nat", {"model.copy": "fertility"}),
    "ar": ("ar", {}),
}
QUICK_VARIANTS = ("combined, gated",)


def unpack_sentence_groups(masked_batch):
    """Unpacks `masked_batch` for the reference. Two rows form a contrastive group."""
    masked_batch, groups = jax.device_get(masked_batch), [[], []]
    batch, inputs = masked_batch.batch, masked_batch.decoder_inputs
    for row, example_ids in enumerate(ROWS):
        for segment_id in range(1, len(example_ids) + 1):
            source_mask = batch.source.segment_ids[row] == segment_id
            target_mask = batch.target.segment_ids[row] == segment_id
            sentence = SimpleNamespace(
                source=batch.source.tokens[row, source_mask].tolist(),
                target=batch.target.tokens[row, target_mask].tolist(),
                loss_positions=np.flatnonzero(masked_batch.loss_mask[row, target_mask]),
                hint=masked_batch.hint and masked_batch.hint.tokens[row, target_mask].tolist(),
                fertility=batch.fertility is not None and batch.fertility[row, source_mask],
            )
            if inputs:
                sentence.input_tokens = inputs.sequences.tokens[row, target_mask]
                sentence.attention_mask = inputs.mask[row, target_mask][:, target_mask]
                context = inputs.context
                sentence.context = None if context is None else context[row, target_mask].tolist()
            groups[row // 2].append(sentence)
    return groups


@pytest.mark.parametrize(
    "variant",
    [x if x in QUICK_VARIANTS else pytest.param(x, marks=pytest.mark.slow) for x in VARIANTS],
)
def test_each_term_and_its_gradient_equal_the_reference(variant):
    config = models.make_config(*VARIANTS[variant])
    model, params = models.make_model(config)
    has_fertility = config.model.copy == "fertility"
    batch = models.make_batch(models.make_examples(8), ROWS, fertility=has_fertility)
    masked_batch = jax.jit(partial(sample_masks, config))(jax.random.key(1), batch, 0.5, 0)
    counts, names = (
        count_loss_targets(config.model, masked_batch),
        list(get_loss_weights(config, 0)),
    )

    @jax.jit
    def compute_loss_and_grads(weights):
        settings = {"objective": config.objective, "is_hint_active": jnp.array(True)}
        # A chunk size of 7 gives a ragged last chunk, and one that spans both stages.
        chunked_model = model.clone(chunk_limits=ChunkLimits(7, 7))
        loss_fn = partial(
            compute_loss, model=chunked_model, weights=weights, group_rows=2, **settings
        )
        return jax.value_and_grad(loss_fn, has_aux=True)(params, masked_batch, None)

    params64 = jax.tree.map(np.float64, jax.device_get(params))
    groups = unpack_sentence_groups(masked_batch)
    expected = reference.compute_loss_terms(config, params64, params64, groups)

    def compute_perturbed_terms(direction, step_size):
        perturbed = jax.tree.map(lambda x, dx: x + step_size * dx, params64, direction)
        teacher_params = params64 if config.objective.detach_teacher else perturbed
        return reference.compute_loss_terms(config, perturbed, teacher_params, groups)

    # Central finite differences along three random directions.
    rng, derivatives = np.random.default_rng(0), []
    for _ in range(3):
        direction = jax.tree.map(lambda x: rng.normal(size=x.shape), params64)
        upper, lower = (compute_perturbed_terms(direction, size) for size in (1e-7, -1e-7))
        derivatives.append((direction, {x: (upper[x] - lower[x]) / 2e-7 for x in names}))

    for name in names:
        (value, sums), grads = compute_loss_and_grads({x: (x == name) / counts[x] for x in names})
        assert value == pytest.approx(expected[name], rel=1e-4)
        for direction, expected_derivatives in derivatives:
            assert abs(expected_derivatives[name]) > 1e-4
            derivative = optax.tree.vdot(grads, direction)
            assert derivative == pytest.approx(expected_derivatives[name], rel=1e-3, abs=1e-5), name
    means = {name: float(total / counts[name]) for name, total in sums.items()}
    assert means == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "overrides", [{"model.hybrid": True}, {"model.nar": "disco"}, {"model.nar": "nat"}], ids=str
)
def test_logits_at_a_loss_position_do_not_depend_on_its_target_token(overrides):
    config = models.make_config("combined", overrides)
    model, params = models.make_model(config)

    @jax.jit
    def compute_all_logits(batch):
        masked_batch = sample_masks(config, jax.random.key(2), batch, 0.5, 0)
        states = run_model(model, params, masked_batch, jnp.array(True), None).states
        get_embedding = model.bind_params(params).get_output_embedding
        logits = [compute_logits(x, get_embedding(head).T) for head, x in states.items()]
        return masked_batch.loss_mask, jnp.stack(logits)

    batch = models.make_batch(models.make_examples(8), ROWS)
    loss_mask, before = jax.device_get(compute_all_logits(batch))
    assert loss_mask.sum() >= 8
    for row, position in np.argwhere(loss_mask):
        tokens = batch.target.tokens.copy()
        tokens[row, position] = NUM_SPECIAL_TOKENS + (tokens[row, position] == NUM_SPECIAL_TOKENS)
        changed_batch = batch._replace(target=batch.target._replace(tokens=tokens))
        changed_loss_mask, after = jax.device_get(compute_all_logits(changed_batch))
        assert (changed_loss_mask == loss_mask).all()
        assert (after[:, row, position] == before[:, row, position]).all()
        assert (after != before).any()


def get_mutual_weight(method, step, overrides=None):
    return float(get_loss_weights(models.make_config(method, overrides), step)["mutual_ar"])


def test_coupling_weight_ramps_up_in_combined():
    assert get_mutual_weight("combined", 0) < 1e-4
    assert get_mutual_weight("combined", 14_999) == pytest.approx(0.5)
    assert get_mutual_weight("combined", 10**6) == 1


def test_coupling_weight_has_no_ramp_in_dcmcl():
    assert get_mutual_weight("dcmcl", 0) == 1


def test_coupling_multiplies_the_term_weight():
    overrides = {"objective.coupling": 0.5, "objective.mutual_ar": 0.25}
    assert get_mutual_weight("dcmcl", 0, overrides) == 0.125


def test_shared_method_has_no_coupling_terms():
    assert set(get_loss_weights(models.make_config("shared"), 0)) == {"ce_ar", "ce_nar", "length"}
