"""Compares speculative with greedy search on a trained run's validation or test set."""

import argparse
import statistics
import time
from functools import partial

import jax

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.inference.bucketing import SearchShape, map_over_buckets
from collab_nmt.inference.device_defaults import get_batch_limits
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.search import search_speculative
from collab_nmt.report.latency import select_evenly_spaced
from collab_nmt.sequences import PAD, pad_sequences
from collab_nmt.store.run_directory import RunDirectory

SEARCHES = {"Greedy": {"beam": 1, "shortlist": False}, "Speculative": {"speculative": True}}
_TIMED_SENTENCE_COUNT = 200  # These are translated one at a time.
_ROUND_COUNT = 3


def measure_tokens_per_step(translator: Translator, lines: list[str]) -> float:
    """Output tokens, including EOS, divided by the AR steps of their sentences."""
    engine, sources = translator.engine, translator.tokenizer.encode(lines)
    sources = [tokens for tokens in sources if len(tokens) < engine.max_length]
    _, options = resolve_options(translator.config, "ar", SEARCHES["Speculative"])
    search_fn = jax.jit(partial(search_speculative, engine.model, options))

    def count_batch(indices: list[int], shape: SearchShape) -> dict[int, tuple[int, int]]:
        batch = pad_sequences(
            [sources[index] for index in indices], shape.row_count, shape.row_length
        )
        hypotheses, step_counts = search_fn(engine.params, batch, engine.whitespace_mask)
        token_counts = (hypotheses.tokens != PAD).sum(axis=(1, 2))
        counts = zip(token_counts.tolist(), step_counts.tolist(), strict=True)
        return dict(zip(indices, counts, strict=False))

    lengths = [len(tokens) + 1 for tokens in sources]
    counts = map_over_buckets(
        count_batch, lengths, get_batch_limits(engine.model, engine.device_spec, 1, None)
    )
    token_count, step_count = map(sum, zip(*counts, strict=True))
    return token_count / step_count


def measure_milliseconds(translator: Translator, calls: list[list[str]]) -> list[float]:
    """Each search's time per sentence: the median of alternating rounds, after a warm-up."""

    def time_round(options: dict[str, object]) -> float:
        start = time.perf_counter()
        for lines in calls:
            translator.translate(lines, segment=False, **options)
        return 1000 * (time.perf_counter() - start) / sum(map(len, calls))

    rounds = [list(map(time_round, SEARCHES.values())) for _ in range(1 + _ROUND_COUNT)]
    return list(map(statistics.median, zip(*rounds[1:], strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, help="A finished run of combined-dag.")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    arguments = parser.parse_args()
    translator = Translator.load(arguments.workdir)
    dataset = PreparedDataset(RunDirectory(arguments.workdir).data_directory)
    lines = dataset.read_split(arguments.split)[0]
    outputs = (translator.translate(lines, segment=False, **x) for x in SEARCHES.values())
    equal_count = sum(greedy == speculative for greedy, speculative in zip(*outputs, strict=True))
    print(f"Equal translations: {equal_count} of {len(lines)}")
    print(f"Tokens per AR step: {measure_tokens_per_step(translator, lines):.2f}")
    single_lines = [[lines[x]] for x in select_evenly_spaced(len(lines), _TIMED_SENTENCE_COUNT)]
    for name, calls in (("One at a time", single_lines), ("In batches", [lines])):
        times = zip(SEARCHES, measure_milliseconds(translator, calls), strict=True)
        print(f"{name}, ms per sentence:", ", ".join(f"{key} {x:.2f}" for key, x in times))


if __name__ == "__main__":
    main()
