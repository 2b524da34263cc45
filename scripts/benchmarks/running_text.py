"""Measures BLEU on paragraphs and on capitals, and the CPU time of the text handling."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from unittest import mock

from sacrebleu.metrics.bleu import BLEU

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.inference.engine import Hypothesis
from collab_nmt.sequences import EOS
from collab_nmt.store.run_directory import RunDirectory


def group_lines(lines: Sequence[str]) -> list[str]:
    return [" ".join(group) for group in itertools.batched(lines, 3)]


def copy_sources(sources: Sequence[list[int]], *_: object) -> list[list[Hypothesis]]:
    return [[Hypothesis([*tokens, EOS], 0.0)] for tokens in sources]


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def print_measurements(
    translator: Translator, sources: list[str], references: list[str], decoder: str
) -> None:
    def translate(lines: list[str], segment: bool = True) -> list[str]:
        return translator.translate(lines, decoder=decoder, segment=segment)

    sentence_translations, paragraphs = translate(sources), group_lines(sources)
    for name, lines in {
        "One sentence a line": group_lines(sentence_translations),
        "Three a line": translate(paragraphs),
        "Three a line, segment=False": translate(paragraphs, segment=False),
    }.items():
        print(f"{name}: {BLEU().corpus_score(lines, [group_lines(references)]).score:.2f}")
    uppercase_translations = translate([line.upper() for line in sources])
    for name, lines in (
        ("As written", sentence_translations),
        ("In capitals", uppercase_translations),
    ):
        bleu = BLEU(lowercase=True).corpus_score(lines, [references]).score
        print(f"{name}, lowercased BLEU: {bleu:.2f}")

    total_seconds = measure_cpu_seconds(lambda: translate(sources))
    # With a search that returns its input, the time that remains is that of handling text.
    with mock.patch.object(translator.engine, "search", copy_sources):
        for name, lines in {"one sentence a line": sources, "three a line": paragraphs}.items():
            seconds = statistics.median(
                measure_cpu_seconds(partial(translate, lines)) for _ in range(9)
            )
            cpu_time = f"{seconds:.3f} s of {total_seconds:.2f} s of CPU time"
            print(f"All but the search, {name}: {cpu_time}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, help="A finished run.")
    parser.add_argument("--split", choices=("valid", "test"), default="test")
    parser.add_argument("--decoder", choices=("ar", "nar"), default="ar")
    arguments = parser.parse_args()
    translator = Translator.load(arguments.workdir)
    translator.warn = lambda *_: None
    dataset = PreparedDataset(RunDirectory(arguments.workdir).data_directory)
    sources, references = dataset.read_held_out(arguments.split)
    print_measurements(translator, sources, references, arguments.decoder)


if __name__ == "__main__":
    main()
