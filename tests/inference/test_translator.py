import itertools
import logging
import math
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.config.methods import apply_method
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.data.sources import synthetic
from collab_nmt.inference import search
from collab_nmt.inference.engine import Hypothesis
from collab_nmt.inference.options import resolve_options
from collab_nmt.sequences import EOS, NUM_SPECIAL_TOKENS
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.text.tokenizer import Tokenizer
from tests.support import models

LINES = [sentence.german for sentence in synthetic.generate_sentences("test")][:13]
for_each_decoder = pytest.mark.parametrize("decoder", ["ar", "nar"])


@pytest.fixture(scope="module")
def translator(small_run):
    return Translator.load(small_run, devices=jax.devices()[:1])


@pytest.fixture
def params(small_run):
    return load_weights(RunDirectory(small_run))


@pytest.fixture
def echo_translator(translator, monkeypatch):
    """A translator whose search returns its input in angle brackets."""

    def echo_sources(parts, *_):
        texts = [f"<{translator.tokenizer.decode(part)}>" for part in parts]
        return [[Hypothesis(tokens, -1.0)] * 2 for tokens in translator.tokenizer.encode(texts)]

    monkeypatch.setattr(translator.engine, "search", echo_sources)
    return translator


def make_untrained_translator(translator, method, tokenizer=None, **overrides):
    config = apply_overrides(apply_method(translator.config, method), overrides)
    tokenizer = tokenizer or translator.tokenizer
    _, params = models.make_model(config, len(tokenizer))
    return Translator(config, tokenizer, params, devices=jax.devices()[:1])


@for_each_decoder
def test_translation_is_empty_only_for_blank_lines(translator, decoder):
    lines = ["Hi", "", " ", "a </s> <pad> <mask> b", "🦙 ₫", "\0", "a\nb"]
    translations = translator.translate(lines, decoder=decoder)
    assert list(map(bool, translations)) == [True, False, False, True, True, True, True]


@for_each_decoder
def test_translate_accepts_an_empty_list(translator, decoder):
    assert translator.translate([], decoder=decoder) == []


@pytest.mark.parametrize(
    ("method", "decoder"),
    [(None, "ar"), (None, "nar")]
    + [pytest.param(method, "nar", marks=pytest.mark.slow) for method in ("disco", "nat")],
)
def test_translation_does_not_depend_on_the_batch(translator, method, decoder):
    model = make_untrained_translator(translator, method) if method else translator
    lines = [*LINES, " ".join(LINES[:2])]
    options = {"decoder": decoder, "batch_size": 8, "segment": False}
    batched = model.translate(lines, **options)
    assert batched == [model.translate(line, **options) for line in lines]
    assert len(set(batched)) > 1


@for_each_decoder
def test_long_line_is_split_with_a_warning(translator, decoder, caplog):
    lines = [LINES[0], " ".join(LINES * 40), LINES[1]]
    with caplog.at_level(logging.WARNING):
        translations = translator.translate(lines, decoder=decoder, segment=False)
    parts = translator.translate(LINES * 40, decoder=decoder)
    assert translations == [parts[0], " ".join(parts), parts[1]]
    assert "Line 2 has" in caplog.text


@pytest.mark.slow
def test_sample_does_not_depend_on_the_batch(translator):
    samples = translator.translate(LINES, sampling=10, batch_size=4)
    assert samples[:3] == [translator.translate(line, sampling=10) for line in LINES[:3]]
    assert samples != translator.translate(LINES, beam=1, batch_size=4)


def test_translation_does_not_depend_on_unicode_composition(translator):
    composed, decomposed = translator.nbest(["Der sch\u00f6ne Hund.", "Der scho\u0308ne Hund."], 4)
    assert composed == decomposed


@for_each_decoder
@pytest.mark.parametrize("biased_token", [EOS, NUM_SPECIAL_TOKENS + ord("\n")])
def test_model_biased_to_eos_or_newline_outputs_one_nonblank_line(
    translator, params, decoder, biased_token
):
    params["embedding_shared"] = np.array(params["embedding_shared"])
    params["embedding_shared"][biased_token] = 1
    norm = {"scale": np.zeros(16, "f"), "bias": np.full(16, 3, "f")}
    params[f"decoder_{decoder}"] = params[f"decoder_{decoder}"] | {"norm": norm}
    biased = Translator(translator.config, translator.tokenizer, params)
    for line in biased.translate(LINES, decoder=decoder):
        assert line.strip()
        assert "\n" not in line


@for_each_decoder
def test_nbest_is_sorted_and_starts_with_the_translation(translator, decoder):
    candidate_lists = list(translator.nbest(LINES, 3, decoder=decoder))
    expected = translator.translate(LINES, decoder=decoder)
    assert [candidates[0].text for candidates in candidate_lists] == expected
    for candidates in candidate_lists:
        assert len(candidates) == 3
        assert candidates[0].score >= candidates[1].score >= candidates[2].score


def test_rescorer_with_another_vocabulary_ranks_the_length_beam(translator):
    tokenizer = Tokenizer.train(LINES, 320)
    rescorer = make_untrained_translator(translator, "ar", tokenizer, **{"model.max_length": 256})
    nat = make_untrained_translator(translator, "nat")
    (candidates,) = nat.nbest(LINES[:1], 5)
    texts = [candidate.text for candidate in candidates]
    lengths = [len(ids) + 1 for ids in tokenizer.encode(texts)]
    scores = np.array(rescorer.score(LINES[:1] * 5, texts)) / lengths
    (rescored,) = nat.nbest(LINES[:1], 5, rescorer=rescorer)
    assert [candidate.text for candidate in rescored] == [texts[n] for n in np.argsort(-scores)]
    assert nat.translate(LINES[0], rescorer=rescorer) == rescored[0].text


def test_score_is_nan_with_a_warning_over_max_length(translator, caplog):
    scores = translator.score(["Der Hund.", "Der Hund.", ""], ["a " * 99, "The dog.", ""])
    assert [math.isnan(score) for score in scores] == [True, False, False]
    assert "Line 1 is longer" in caplog.text


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("ar", {"decoder": "nar"}, "It can decode with: ar"),
        ("cmlm", {"decoder": "ar"}, "It can decode with: nar"),
        ("cmlm", {"rerank": True}, "rerank needs an AR decoder"),
        ("nat", {"iterations": 10}, "runs a single iteration"),
        ("shared", {"iterations": 4}, "Choose decoder=nar"),
        ("shared", {"beam": -1}, "beam must be at least 1"),
        ("shared", {"beam_size": 2}, "Use beam"),
        ("cmlm", {"length_penalty": 2}, "applies to AR scores"),
        ("shared", {"decoder": "nar", "rerank": True, "length_prior": 1}, "applies to NAR scores"),
        ("disco", {"doubt_neighbours": True}, "does not support doubt_neighbours"),
        ("shared", {"beams": 2}, "Did you mean 'beam'"),
    ],
)
def test_translate_rejects_invalid_options(translator, method, options, message):
    with pytest.raises(UserError, match=message):
        make_untrained_translator(translator, method).translate(LINES, **options)


def test_translation_at_max_length_logs_a_warning(translator, params, caplog):
    params["length"] = params["length"] | {"bias": 9 * np.arange(64, dtype="f")}
    biased = Translator(translator.config, translator.tokenizer, params)
    biased.translate(["", LINES[0]], decoder="nar", length_beam=1)
    assert "Line 2: the translation has the 31 tokens" in caplog.text


@for_each_decoder
def test_translate_reports_a_diverged_model(translator, params, decoder):
    params["embedding_shared"] = params["embedding_shared"] * np.nan
    diverged = Translator(translator.config, translator.tokenizer, params)
    with pytest.raises(UserError, match="diverged"):
        diverged.translate(LINES, decoder=decoder)


def get_best_scores(translator, lines, decoder):
    return [best.score for (best,) in translator.nbest(lines, 1, decoder=decoder)]


@pytest.fixture(scope="module", params=["bfloat16", "int8"])
def low_precision_translator(request, small_run):
    return Translator.load(small_run, request.param)


@for_each_decoder
def test_low_precision_scores_are_close_to_float32(translator, low_precision_translator, decoder):
    expected = get_best_scores(translator, LINES, decoder)
    scores = get_best_scores(low_precision_translator, LINES, decoder)
    assert 0 < np.median(np.abs(np.subtract(expected, scores))) < 0.05


@for_each_decoder
def test_low_precision_scores_do_not_depend_on_the_batch(low_precision_translator, decoder):
    scores = get_best_scores(low_precision_translator, LINES, decoder)
    reversed_scores = get_best_scores(low_precision_translator, LINES[::-1], decoder)
    assert scores == pytest.approx(reversed_scores[::-1], abs=0.01)


@pytest.fixture(scope="module", params=["cmlm", "disco", "nat"])
def traced(request, translator):
    """An untrained translator, its options, and its trace of the first line."""
    model = make_untrained_translator(translator, request.param)
    options = {} if request.param == "nat" else {"iterations": 4}
    return model, options, model.trace(LINES[0], **options)


def test_trace_ends_in_the_translation(traced):
    model, options, trace = traced
    text = " ".join(word.text for word in trace[-1])
    assert text.split() == model.translate(LINES[0], **options).split()
    assert not any(word.remasked for word in trace[-1])


def test_trace_has_a_single_iteration_only_for_nat(traced):
    model, _, trace = traced
    assert (len(trace) == 1) == (model.config.model.nar == "nat")


def test_trace_changes_only_remasked_words(traced):
    *_, trace = traced
    for words, next_words in itertools.pairwise(trace):
        next_text = "".join(word.text for word in next_words)
        assert all(word.text in next_text for word in words if not word.remasked)


def test_trace_of_a_blank_line_is_empty(traced):
    model, *_ = traced
    assert model.trace(" ") == []


def test_translate_is_thread_safe(translator):
    expected = translator.translate(LINES)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(translator.translate, LINES * 4)) == expected * 4


def test_nbest_reads_an_infinite_iterator_lazily(translator):
    candidate_lists = translator.nbest(itertools.chain(LINES, itertools.repeat("")), 1)
    texts = [best.text for (best,) in itertools.islice(candidate_lists, len(LINES))]
    assert texts == translator.translate(LINES)


@pytest.mark.slow
def test_sentences_of_every_length_need_few_compilations(translator):
    model = make_untrained_translator(
        translator, "ar", **{"model.max_length": 40, "decode.beam": 1}
    )
    cache_size = search.search_ar._cache_size()
    model.translate([" ".join(["Hund"] * size) for size in range(1, 40)] * 2 + ["a"], batch_size=8)
    assert 0 < search.search_ar._cache_size() - cache_size <= 7


def test_translate_accepts_a_string_or_an_iterator(translator):
    first, second = translator.translate(iter(LINES[:2]))
    assert translator.translate(f"{LINES[0]}\n\n{LINES[1]}") == f"{first}\n\n{second}"


def test_stream_treats_a_string_as_a_group_of_one_line(translator):
    ((best,),) = next(translator.stream(LINES))
    assert best.text == translator.translate(LINES[:2])[0]


def test_score_accepts_strings_or_iterators(translator):
    source, target = LINES[0], translator.translate(LINES[0])
    assert [translator.score(source, target)] == translator.score(iter([source]), iter([target]))


@pytest.mark.parametrize("lines", [None, b"Hund", ["a", None], [math.nan], ["\udcff"]])
def test_translate_rejects_non_text_input(translator, lines):
    with pytest.raises(UserError, match=r"must be a string|not valid Unicode"):
        translator.translate(lines)


def test_translator_drops_the_untied_hybrid_head(translator):
    model = make_untrained_translator(translator, "dcmcl-hybrid", **{"model.tie_output": False})
    assert not [name for name in model.engine.params.params if "hybrid" in name]
    assert model.translate(LINES[0], beam=1)


@for_each_decoder
@pytest.mark.parametrize("separator", [" ", "\r"])
def test_sentences_of_a_line_are_translated_independently(translator, decoder, separator):
    expected = " ".join(translator.translate(LINES[:3], decoder=decoder))
    assert translator.translate([separator.join(LINES[:3])], decoder=decoder) == [expected]


@pytest.mark.parametrize("segment", [False, "false"])
def test_segment_false_disables_sentence_splitting(echo_translator, segment):
    line = "Der Hund. Die Katze."
    assert echo_translator.translate(line, segment=segment) == f"<{line}>"


@pytest.mark.parametrize("segment", [True, False])
def test_text_without_words_is_copied(translator, segment):
    lines = ["1984", "3,99 £", "---", "https://example.com/Katze?Seite=2", "info@example.com"]
    assert translator.translate(lines, segment=segment) == lines


def test_copied_text_keeps_the_candidates_and_scores_of_its_line(echo_translator):
    (candidates,) = echo_translator.nbest(["Der Hund. www.example.com"], 2)
    assert candidates == [("<Der Hund.> www.example.com", -1.0)] * 2


@pytest.mark.parametrize("segment", [True, False])
def test_uppercase_input_gives_the_uppercased_translation(translator, segment):
    cased, uppercase = translator.nbest(["Die Taschen.", "DIE TASCHEN."], 1, segment=segment)
    assert uppercase == [(cased[0].text.upper(), pytest.approx(cased[0].score))]


def test_chinese_translations_are_joined_without_spaces(translator, monkeypatch):
    (tokens,) = translator.tokenizer.encode(["下雨了。"])
    hypotheses = [Hypothesis(tokens, 0.0)]
    monkeypatch.setattr(translator.engine, "search", lambda parts, *_: [hypotheses] * len(parts))
    assert translator.translate("Der Hund. Die Katze.") == "下雨了。下雨了。"


@pytest.mark.slow
def test_trace_of_a_multi_sentence_line_ends_in_its_translation(translator):
    line = f"{LINES[0].upper()} {LINES[1]} www.example.com"
    words = [word.text for word in translator.trace(line, iterations=1)[-1]]
    expected = translator.translate(line, decoder="nar", iterations=1)
    assert " ".join(words).split() == expected.split()


def test_rescorer_accepts_equivalent_language_codes(translator, params):
    overrides = {"data.source_lang": "deu", "data.target_lang": "en-GB"}
    config = apply_overrides(translator.config, overrides)
    rescorer = Translator(config, translator.tokenizer, params)
    assert translator.translate([""], rescorer=rescorer) == [""]


@pytest.mark.parametrize(
    ("options", "nbest", "expected"),
    [({}, 1, 3), ({}, 4, 4), ({"rerank": True}, 1, 0), ({"refined_lengths": 0}, 2, 0)],
    ids=str,
)
def test_refined_lengths_leave_enough_candidates(options, nbest, expected):
    config = models.make_config("combined", {"decode.refined_lengths": 3})
    assert resolve_options(config, "nar", options, nbest)[1].refined_lengths == expected
