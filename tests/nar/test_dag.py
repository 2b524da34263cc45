"""The DAG decoder in the train step, and its settings."""

import functools
import math
import re

import jax
import numpy as np
import pytest

from collab_nmt import UserError, nar
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.data.packing import compute_batch_shape, pack_examples
from collab_nmt.inference.options import resolve_options
from collab_nmt.nar.dag import MIN_SOURCE_LENGTH, has_repetition, make_vertices
from collab_nmt.sequences import EOS, pad_sequences
from collab_nmt.train.glancing import get_glancing_ratio, run_first_pass
from collab_nmt.train.masking import sample_masks
from collab_nmt.train.step import compute_gradients
from tests.support import models, steps

SETTINGS = {"model.layers": 1, "objective.group_rows": 2, "objective.coupling_ramp": 0}
CONFIG = models.make_config("combined-dag", SETTINGS | {"model.upsampling": 1.5})
# Example 3 has nine vertices, and so room for seven tokens and EOS.
EXAMPLES = [*models.make_examples(12)]
EXAMPLES[3] = ([7], list(range(10, 18)), [8])
EXAMPLES[8] = ([7], list(range(10, 17)), [7])
BATCH = models.make_batch(EXAMPLES, steps.PACKED_ROWS)


def run_gradients(overrides=None, rows=steps.PACKED_ROWS, device_count=1, examples=EXAMPLES):
    config = apply_overrides(CONFIG, overrides or {})
    model, plan, state, batch = steps.make_step_inputs(config, examples, rows, device_count)
    return jax.jit(functools.partial(compute_gradients, config, model, plan))(state, batch)


def sample_batch_masks(config, mask_ratio=1.0, step=0):
    first_pass = functools.partial(run_first_pass, *models.make_model(CONFIG), 1)
    sample = jax.jit(lambda key: sample_masks(config, key, BATCH, mask_ratio, step, first_pass))
    return jax.device_get(sample(jax.random.key(0)))


@pytest.fixture(scope="module")
def baseline():
    return run_gradients()


@pytest.mark.slow
def test_gradients_do_not_depend_on_packing(baseline):
    unpacked = run_gradients({"objective.group_rows": 4}, [[index] for index in range(12)])
    models.assert_trees_close(unpacked, baseline)


@pytest.mark.slow
def test_gradients_do_not_depend_on_device_count(baseline):
    models.assert_trees_close(run_gradients(device_count=4), baseline)


@pytest.mark.slow
def test_gradients_do_not_depend_on_microbatch_size(baseline):
    models.assert_trees_close(run_gradients({"train.tokens_per_pass": 90}), baseline)


@pytest.mark.slow
def test_every_parameter_has_a_gradient(baseline):
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(baseline[0]))


@pytest.mark.slow
def test_target_longer_than_its_graph_is_counted(baseline):
    assert baseline[1]["no_path"] == pytest.approx(1 / 12)


@pytest.mark.slow
def test_batch_without_any_path_has_no_nar_loss_and_finite_gradients():
    grads, metrics = run_gradients(rows=[[0], [1]], examples=[EXAMPLES[3]] * 2)
    assert (metrics["no_path"], metrics["path"], metrics["mutual_nar"]) == (1, 0, 0)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((grads, metrics)))


@pytest.mark.parametrize("upsampling", [1, 2.3, 8])
def test_vertices_stretch_each_source(upsampling):
    config = apply_overrides(CONFIG, {"model.upsampling": upsampling}).model
    vertices = jax.device_get(make_vertices(config, BATCH.source, 3).sequences)
    for row, indices in enumerate(steps.PACKED_ROWS):
        for segment_id, index in enumerate(indices, 1):
            source, mask = [*EXAMPLES[index][0], EOS], vertices.segment_ids[row] == segment_id
            count = int(max(upsampling * len(source), min(upsampling * MIN_SOURCE_LENGTH, 33)))
            expected = [source[vertex * len(source) // count] for vertex in range(count)]
            assert vertices.tokens[row, mask].tolist() == expected
            assert vertices.positions[row, mask].tolist() == list(range(count))


def test_one_token_source_has_the_minimum_vertex_count():
    vertices = make_vertices(models.make_config("dag").model, pad_sequences([[7]], 1, 8), 1)
    assert (vertices.sequences.segment_ids > 0).sum() >= 12


def test_source_with_a_repetition_has_no_repeat_penalty():
    sources = [[7, 7], [9, 7, 8, 7, 8], [7, 8, 9, 7, 8, 9, 6], [7], [7, 8, 7], [7, 8, 9, 7, 8]]
    assert has_repetition(pad_sequences(sources, 6, 12)).tolist() == [True] * 3 + [False] * 3


def test_packing_reserves_the_vertices_of_short_sources():
    source, target = np.random.default_rng(0).integers(2, 9, (2, 500))
    shape = compute_batch_shape(source, target, 256, MIN_SOURCE_LENGTH)
    rows = pack_examples(source, target, shape)
    reserved = np.sum(np.maximum(source, MIN_SOURCE_LENGTH)[rows], axis=1, where=rows >= 0)
    assert reserved.max() == shape.source_length
    assert sorted(rows[rows >= 0]) == list(range(500))


@pytest.mark.parametrize(("ratio", "expected"), [(1, 2.5), (2, 5), (0.3, 1.5), (5, 8)], ids=str)
def test_default_upsampling_follows_the_length_ratio(ratio, expected):
    lengths = np.full(4, 10), np.full(4, int(10 * ratio))
    config = models.make_config("dag", {"model.max_length": 64}).model
    adapted, omitted_count = nar.get_decoder("dag").adapt_to_corpus(config, *lengths)
    assert (adapted.upsampling, omitted_count) == (expected, 0)


def test_explicit_upsampling_is_kept_and_omitted_pairs_are_counted():
    lengths = np.array([2, 2, 10]), np.array([8, 9, 15])
    assert nar.get_decoder("dag").adapt_to_corpus(CONFIG.model, *lengths) == (CONFIG.model, 2)


@pytest.mark.parametrize("upsampling", [1, 5.75, 8])
def test_one_token_pair_has_a_path(upsampling):
    config, lengths = apply_overrides(CONFIG.model, {"upsampling": upsampling}), np.array([2])
    assert nar.get_decoder("dag").adapt_to_corpus(config, lengths, lengths)[1] == 0


def test_glancing_writes_revealed_tokens_at_their_vertices_in_order():
    masked = sample_batch_masks(CONFIG)
    rows, columns = np.nonzero(masked.glancing_alignment >= 0)
    vertices, sequences = masked.glancing_alignment[rows, columns], masked.decoder_inputs.sequences
    assert len(rows) > 10
    assert (sequences.tokens[rows, vertices] == BATCH.target.tokens[rows, columns]).all()
    assert (sequences.segment_ids[rows, vertices] == BATCH.target.segment_ids[rows, columns]).all()
    assert ((np.diff(vertices) > 0) | (np.diff(rows) > 0)).all()
    assert not masked.loss_mask[rows, columns].any()
    assert 1 not in rows  # Its one sentence has no path.


@pytest.mark.slow
def test_hint_schedule_reveals_the_unmasked_fraction():
    config = apply_overrides(CONFIG, {"objective.glance_schedule": "hint"})
    revealed_count = (sample_batch_masks(config, 0.75).glancing_alignment >= 0).sum()
    lengths = [len(target) for index, (_, target, _) in enumerate(EXAMPLES) if index != 3]
    assert revealed_count == sum(length // 4 for length in lengths)


def test_glancing_ratio_falls_linearly():
    ratios = [get_glancing_ratio(CONFIG, x * CONFIG.train.steps) for x in (0, 0.25, 0.5)]
    assert ratios == pytest.approx([0.5, 0.3, 0.1])


def test_glancing_ends_after_its_share_of_the_updates():
    config = apply_overrides(CONFIG, {"train.steps": 10, "objective.glance_end": 0.5})
    last, after = (sample_batch_masks(config, step=step) for step in (4, 5))
    assert (last.glancing_alignment >= 0).any()
    assert (after.glancing_alignment < 0).all()
    assert (after.loss_mask == last.loss_mask | (last.glancing_alignment >= 0)).all()


def test_step_has_no_array_of_vertices_by_vocabulary():
    sizes = {"data.vocab_size": 5003, "train.tokens_per_batch": 2048, "model.layers": 1}
    config = models.make_config("combined-dag", sizes)
    step, state, batch = steps.make_abstract_step(config, 1)
    shapes = re.findall(r"tensor<([\dx]*5003[\dx]*)x", step.lower(state, batch).as_text())
    assert max(math.prod(map(int, shape.split("x"))) for shape in shapes) == 256 * 5003


@pytest.mark.parametrize(
    ("options", "nbest", "expected"),
    [
        ({}, 1, ("viterbi", 1)),
        ({}, 3, ("beam", 3)),
        ({"rerank": True}, 1, ("viterbi", 5)),
        ({"path_search": "beam"}, 1, ("beam", 5)),
        ({"path_search": "viterbi"}, 3, ("viterbi", 3)),
    ],
    ids=str,
)
def test_default_search_depends_on_the_candidate_count(options, nbest, expected):
    _, settings = resolve_options(CONFIG, "nar", options, nbest)
    assert (settings.path_search, settings.length_beam) == expected


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("dag", {"path_search": "lookahead", "length_beam": 2}, "Choose viterbi or beam"),
        ("dag", {"length_prior": 1}, "dag does not support length_prior"),
        ("dag", {"iterations": 4}, "single iteration"),
        ("cmlm", {"bigram_weight": 0.3}, "cmlm does not support bigram_weight"),
        ("cmlm", {"path_search": "beam"}, "cmlm does not support path_search"),
    ],
)
def test_unsupported_search_is_rejected(method, options, message):
    with pytest.raises(UserError, match=message):
        resolve_options(models.make_config(method), "nar", options)


def test_bigram_weight_of_zero_is_valid_for_every_decoder():
    _, settings = resolve_options(models.make_config("cmlm"), "nar", {"bigram_weight": 0})
    assert settings.bigram_weight == 0
