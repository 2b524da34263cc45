"""Validation, the final model, and its test scores."""

import logging
import math
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

from collab_nmt.config import Config
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import write_lines
from collab_nmt.distributed import get_process_group
from collab_nmt.evaluate.conventions import compute_tokenized_bleu
from collab_nmt.evaluate.metrics import compute_scores, make_bleu_metric
from collab_nmt.filesystem import open_atomically
from collab_nmt.inference.translator import Translator
from collab_nmt.model.transformer import Params
from collab_nmt.store import checkpoints
from collab_nmt.store.corpus_statistics import read_bigram_counts, read_shortlist
from collab_nmt.store.run_directory import RunDirectory, get_result_settings, write_json
from collab_nmt.store.weights import compute_crc32, serialize_weights
from collab_nmt.train.metrics_writer import read_logged_validation
from collab_nmt.train.state import TrainerState

log = logging.getLogger(__name__)

_VALIDATION_OPTIONS: dict[str, dict[str, Any]] = {
    "ar": {"beam": 1, "sampling": 0},
    "nar": {"length_beam": 1, "rerank": False},
}


def compute_validation_bleu(config: Config, run: RunDirectory, params: Params) -> dict[str, float]:
    """Each decoder's validation BLEU, with greedy search for AR and one length for NAR.

    For a bidirectional model, it is the mean of both directions.
    """
    scores: dict[str, list[float]] = {decoder: [] for decoder in config.model.decoders}
    for translator, (sources, *references) in _iter_directions(config, run, params, "valid"):
        metric = make_bleu_metric(translator.config.data.target_lang, references[0])
        for decoder in scores:
            options = _VALIDATION_OPTIONS[decoder]
            hypotheses = translator.translate(sources, decoder=decoder, segment=False, **options)
            scores[decoder].append(metric.corpus_score(hypotheses, references).score)
    return {decoder: statistics.fmean(x) for decoder, x in scores.items()}


def compute_validation_loss(config: Config, run: RunDirectory, params: Params) -> float | None:
    """The AR decoder's nats per target token, on the pairs that fit. None without an AR decoder."""
    if not config.model.ar:
        return None
    total_loss, token_count = 0.0, 0
    for translator, (sources, targets, *_) in _iter_directions(config, run, params, "valid"):
        scores = translator.score(sources, targets)
        for score, tokens in zip(scores, translator.tokenizer.encode(targets), strict=True):
            if not math.isnan(score):
                total_loss, token_count = total_loss - score, token_count + len(tokens) + 1
    return total_loss / token_count if token_count else math.nan


def _iter_directions(
    config: Config, run: RunDirectory, params: Params, split: str
) -> Iterator[tuple[Translator, list[list[str]]]]:
    """For each direction, its translator, and its sources followed by each set of references."""
    translator = _create_translator(config, run, params)
    if split == "valid":
        translator.warn = log.debug  # The same long lines would be reported at every validation.
    texts = PreparedDataset(run.data_directory).read_split(split)
    yield translator, texts
    if config.data.bidirectional:
        yield translator.select_target(config.data.source_lang), [texts[1], texts[0]]


def finalize_run(config: Config, run: RunDirectory, progress: TrainerState) -> None:
    """Selects and scores the final model, and only then replaces an earlier one."""
    steps, params, valid_bleu = _select_final_model(config, run, progress)
    test_scores, translations = _evaluate_test_set(config, run, params)
    results = {
        "step": progress.step,
        "target_tokens": progress.target_tokens,
        "seconds": progress.seconds,
        "averaged_steps": steps,
        "crc32": compute_crc32(params),
        "valid": {decoder: {"bleu": bleu} for decoder, bleu in valid_bleu.items()},
        "test": test_scores,
        "settings": get_result_settings(config, run.read_corpus_hashes()),
    }

    def write_results() -> None:
        _warn_if_below_parent(run, valid_bleu)
        replaced_steps = set(run.read_results().get("averaged_steps", []))
        # results.json must never describe other weights than model.safetensors.
        with open_atomically(run.weights_path) as file:
            file.write(serialize_weights(params))
            run.results_path.unlink(missing_ok=True)
        for decoder, lines in translations.items():
            write_lines(run.get_test_translations_path(decoder), lines)
        write_json(run.results_path, results)
        replaced_steps -= {progress.step, *progress.best_steps}
        checkpoints.prune_checkpoints(run, set(run.list_checkpoint_steps()) - replaced_steps)

    get_process_group().run_on_primary(write_results)


def _create_translator(config: Config, run: RunDirectory, params: Params) -> Translator:
    precision = "float32" if config.train.precision == "float32" else "auto"
    return Translator(
        config,
        run.read_tokenizer(),
        params,
        precision,
        get_process_group(),
        bigram_counts=read_bigram_counts(run),
        shortlist=read_shortlist(run),
    )


def _warn_if_below_parent(run: RunDirectory, valid_bleu: dict[str, float]) -> None:
    """Possible only if fine-tuning adds a decoder, so that the parent cannot be the result."""
    for decoder, parent_bleu in read_logged_validation(run, step=0).items():
        if valid_bleu[decoder] < parent_bleu:
            log.warning(
                "Warning: %s validation BLEU fell from the parent's %.2f to %.2f.",
                *(decoder.upper(), parent_bleu, valid_bleu[decoder]),
            )


def _evaluate_test_set(
    config: Config, run: RunDirectory, params: Params
) -> tuple[dict[str, dict[str, Any]], dict[str, list[str]]]:
    """Each decoder's scores and translations. Both are empty without `data.test`."""
    if not config.data.test:
        return {}, {}
    (translator, texts), *reverse_directions = _iter_directions(config, run, params, "test")
    parts = PreparedDataset(run.data_directory).read_test_parts()
    scores, translations = {}, {}
    for decoder in config.model.decoders:
        log.info("Translating the test set with the %s decoder.", decoder.upper())
        lines = translator.translate(texts[0], decoder=decoder, segment=False)
        translations[decoder], scores[decoder] = lines, _score_lines(config, lines, *texts[1:])
        if parts:
            scores[decoder]["sets"] = {
                name: _score_lines(config, *(x[part] for x in (lines, *texts[1:])))
                for name, part in parts.items()
            }
        for reverse, (sources, references) in reverse_directions:
            lines = reverse.translate(sources, decoder=decoder, segment=False)
            sets, name = (
                scores[decoder].setdefault("sets", {}),
                "-".join(reverse.config.data.languages),
            )
            sets[name] = _score_lines(reverse.config, lines, references)
    return scores, translations


def _score_lines(
    config: Config, lines: list[str], references: list[str], *extra_references: list[str]
) -> dict[str, Any]:
    language, convention = config.data.target_lang, config.data.convention
    scores = dict(compute_scores(lines, references, language, extra_references=extra_references))
    if convention == "none":
        return scores
    bleu = compute_tokenized_bleu(lines, references, convention, language, extra_references)
    return scores | {"tokenised_bleu": bleu, "convention": convention}


def _select_final_model(
    config: Config, run: RunDirectory, progress: TrainerState
) -> tuple[list[int], Params, dict[str, float]]:
    """The steps, weights and validation BLEU of the best checkpoints' average, or of the best."""
    ranked = _rank_readable_checkpoints(config, run, progress)
    (best_score, best_step), margin = ranked[0], config.train.average_within
    # In a short run, early checkpoints score much lower and would degrade the average.
    min_score = -math.inf if margin is None else best_score - margin * len(config.model.decoders)
    steps = sorted(step for score, step in ranked if score >= min_score)
    best_bleu = progress.best_bleu if sum(progress.best_bleu.values()) == best_score else {}
    if get_process_group().run_on_primary(lambda: _has_new_search_settings(config, run)):
        best_bleu = compute_validation_bleu(config, run, checkpoints.read_params(run, best_step))
        best_score = sum(best_bleu.values())
    if len(steps) > 1:
        params = checkpoints.average_checkpoints(run, steps)
        bleu = compute_validation_bleu(config, run, params)
        is_worse = margin is not None and sum(bleu.values()) < best_score
        if not (is_worse or progress.is_below_parent(bleu)):
            log.info("The final model is the average of steps %s.", steps)
            return steps, params, bleu
        log.info("The average of steps %s is worse on validation than the best of them.", steps)
    if best_step:
        log.info("The final model is that of step %d.", best_step)
    else:
        log.warning(
            "Warning: fine-tuning did not beat the parent on validation, so the final model is "
            "the parent's. Try a lower optimizer.learning_rate, or more data."
        )
    params = checkpoints.read_params(run, best_step)
    return [best_step], params, best_bleu or compute_validation_bleu(config, run, params)


def _has_new_search_settings(config: Config, run: RunDirectory) -> bool:
    """Whether an earlier final model, and so the logged validations, had another search."""
    settings = {key: x for key, x in get_result_settings(config, {}).items() if "decode." in key}
    return bool(run.read_results()) and not run.is_finished(settings)


def _rank_readable_checkpoints(
    config: Config, run: RunDirectory, progress: TrainerState
) -> list[tuple[float, int]]:
    """`progress.best_checkpoints` without corrupt checkpoints, or else the latest checkpoint."""
    scores = {step: score for score, step in progress.best_checkpoints[: config.train.keep_best]}
    readable = checkpoints.iter_readable(scores, partial(checkpoints.read_params, run))
    steps = get_process_group().run_on_primary(lambda: [step for step, _ in readable])
    return [(scores[step], step) for step in steps] or [(math.nan, progress.step)]
