import jax
import numpy as np
import pytest

from collab_nmt.model.output_projection import compute_logits
from collab_nmt.model.segment_ops import make_content_mask
from collab_nmt.nar.nat import copy_source
from collab_nmt.nar.protocol import make_identity_alignment
from collab_nmt.sequences import NUM_SPECIAL_TOKENS
from collab_nmt.train.glancing import FirstPass, run_first_pass
from collab_nmt.train.masking import sample_masks
from tests.support import models

BATCH = models.make_batch(models.make_examples(8), [[0, 1, 2], [3], [4, 5], [6, 7]])
DECODER_INPUTS = copy_source(BATCH.source, BATCH.target, None)
GLANCING = {"model.nar": "nat", "objective.glance": 0.5, "hint.share": 0}


@pytest.mark.parametrize("microbatch_count", [1, 2])
def test_first_pass_predicts_the_argmax_token(microbatch_count):
    model, params = models.make_model(models.make_config("combined", GLANCING))

    @jax.jit
    def compute_predictions(params):
        bound = model.bind_params(params)
        states = bound.decode_nar(bound.encode(BATCH.source, ("nar",))["nar"], DECODER_INPUTS)
        logits = compute_logits(states, bound.get_output_embedding("nar").T)
        expected = NUM_SPECIAL_TOKENS + logits[..., NUM_SPECIAL_TOKENS:].argmax(-1)
        first_pass = run_first_pass(model, params, microbatch_count, BATCH, DECODER_INPUTS)
        return first_pass.tokens, expected

    actual, expected = compute_predictions(params)
    assert (actual == expected)[make_content_mask(BATCH.target)].all()


@pytest.mark.parametrize("correct_count", [0, 2, 99])
def test_glancing_reveals_half_the_error_count_and_removes_it_from_the_loss(correct_count):
    target = BATCH.target
    predicted = np.where(target.positions < correct_count, target.tokens, 0)
    config = models.make_config("combined", GLANCING)

    def fake_first_pass(*_):
        return FirstPass(predicted, make_identity_alignment(target))

    sample = jax.jit(lambda key: sample_masks(config, key, BATCH, 1.0, 0, fake_first_pass))
    masked_batch = sample(jax.random.key(0))
    is_revealed = np.asarray(make_content_mask(target) & ~masked_batch.loss_mask)
    expected_tokens = np.where(is_revealed, target.tokens, DECODER_INPUTS.sequences.tokens)
    assert (masked_batch.decoder_inputs.sequences.tokens == expected_tokens).all()
    for row, segment in np.argwhere(BATCH.example_ids >= 0):
        segment_mask = target.segment_ids[row] == segment + 1
        error_count = max(segment_mask.sum() - 1 - correct_count, 0)
        assert is_revealed[row, segment_mask].sum() == error_count // 2


@pytest.mark.parametrize(
    ("method", "overrides"),
    [("combined", {"objective.glance": 0.5}), ("nat", {})],
    ids=["cmlm", "off"],
)
def test_first_pass_is_skipped_without_glancing(method, overrides):
    def fail_test(*_):
        pytest.fail("run_first_pass was called.")

    config = models.make_config(method, overrides)
    jax.eval_shape(
        lambda key: sample_masks(config, key, BATCH, 1.0, 0, fail_test), jax.random.key(0)
    )
