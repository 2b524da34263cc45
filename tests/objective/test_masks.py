"""The distributions of the training masks, over many samples for one five-token sentence."""

from collections import Counter
from functools import cache, partial

import jax
import numpy as np
import pytest

from collab_nmt.sequences import EOS, MASK
from collab_nmt.train.masking import sample_masks
from tests.support import models

SAMPLE_COUNT = 3000


def sample_masked_batch(method, overrides=None, hint_ratio=0.6):
    return sample_for_config(models.make_config(method, overrides), hint_ratio)


@cache
def sample_for_config(config, hint_ratio):
    examples = [([9], [10, 11, 12, 13, 14], [5])] * SAMPLE_COUNT
    batch = models.make_batch(examples, [[index] for index in range(SAMPLE_COUNT)], 8)
    sample = jax.jit(partial(sample_masks, config))
    return jax.device_get(sample(jax.random.key(0), batch, hint_ratio, 0))


def assert_uniform(values, expected_support):
    counts = Counter(np.asarray(values).tolist())
    assert sorted(counts) == list(expected_support)
    assert all(abs(count * len(counts) / len(values) - 1) < 0.15 for count in counts.values())


def test_cmlm_masks_exactly_the_loss_positions_and_not_eos():
    masked_batch = sample_masked_batch("cmlm")
    tokens = masked_batch.decoder_inputs.sequences.tokens
    assert ((tokens == MASK) == masked_batch.loss_mask).all()
    assert (tokens[:, 5] == EOS).all()


def test_cmlm_mask_count_and_positions_are_uniform():
    loss_mask = sample_masked_batch("cmlm").loss_mask
    assert_uniform(loss_mask.sum(1), range(1, 6))
    assert_uniform(np.nonzero(loss_mask)[1], range(5))


@pytest.mark.parametrize(("mask_ratio", "expected_count"), [(0.0, 1), (0.6, 3), (1.0, 5)])
def test_cmlm_mask_ratio_fixes_the_mask_count(mask_ratio, expected_count):
    loss_mask = sample_masked_batch("cmlm", {"objective.mask_ratio": mask_ratio}).loss_mask
    assert (loss_mask.sum(1) == expected_count).all()


def test_disco_has_a_loss_at_every_token():
    assert sample_masked_batch("disco").loss_mask[:, :5].all()


def test_disco_attends_to_eos_but_not_to_padding_or_its_own_token():
    attention_mask = sample_masked_batch("disco").decoder_inputs.mask[:, :5]
    assert attention_mask[:, :, 5].all()
    assert not attention_mask[:, :, 6:].any()
    assert not attention_mask[:, range(5), range(5)].any()


def test_disco_context_sizes_are_uniform_and_uncorrelated():
    context_sizes = sample_masked_batch("disco").decoder_inputs.mask[:, :5, :5].sum(-1)
    assert_uniform(context_sizes.ravel(), range(5))
    assert abs(np.corrcoef(context_sizes[:, 0], context_sizes[:, 1])[0, 1]) < 0.06


@pytest.mark.parametrize(("ratio", "expected_count"), [(0.5, 3), (0.6, 3), (0.61, 4), (1.0, 5)])
def test_hint_mask_count_is_rounded_up(ratio, expected_count):
    hint = sample_masked_batch("combined", hint_ratio=ratio).hint
    assert ((hint.tokens == MASK).sum(1) == expected_count).all()


@pytest.mark.parametrize("ratio", [0.5, 0.6, 0.61, 1.0])
def test_loss_mask_is_the_nonempty_intersection_of_input_and_hint_masks(ratio):
    masked_batch = sample_masked_batch("combined", hint_ratio=ratio)
    is_masked_in_input = masked_batch.decoder_inputs.sequences.tokens == MASK
    is_masked_in_hint = masked_batch.hint.tokens == MASK
    assert (masked_batch.loss_mask == is_masked_in_input & is_masked_in_hint).all()
    assert masked_batch.loss_mask.any(1).all()


@pytest.mark.parametrize(
    ("method", "overrides", "expected_count"),
    [("dmcl-nat", {}, 5), ("combined", {"model.nar": "nat"}, 3)],
)
def test_loss_mask_includes_revealed_tokens_only_in_dmcl_nat(method, overrides, expected_count):
    assert (sample_masked_batch(method, overrides).loss_mask.sum(1) == expected_count).all()


def test_random_selection_keeps_a_uniform_half_of_the_loss_mask():
    masked_batch = sample_masked_batch("dcmcl", {"objective.selection": "random"})
    mutual_mask, loss_mask = masked_batch.mutual_mask, masked_batch.loss_mask
    assert (mutual_mask <= loss_mask).all()
    assert (mutual_mask.sum(1) == np.ceil(loss_mask.sum(1) / 2)).all()
    assert_uniform(np.nonzero(mutual_mask)[1], range(5))
