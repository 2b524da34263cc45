"""Puts spans and glossary terms into a run's test set, and measures what its translations keep."""

import argparse
import itertools
import random
import re
import statistics
import string
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from unittest import mock

from collab_nmt import Translator
from collab_nmt.data.placeholders import build_lexicon, make_placeholder_pairs
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import Pair
from collab_nmt.evaluate.metrics import compute_scores
from collab_nmt.inference import exact_spans
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.text.spans import PLACEHOLDERS

_GLOSSARY_SIZE = 100_000
_LEXICON_PAIR_COUNT = 20_000
_TIMED_SENTENCE_COUNT = 100
_SPAN_FORMATS = ("{}", "https://example.org/{}", "user{}@example.org", "{{name{}}}", "%(n{})s")
_TAGGED_WORD = re.compile(rf"([{PLACEHOLDERS}]+) (\w+)([{PLACEHOLDERS}]+)")


class Example(NamedTuple):
    source: str
    reference: str
    expected: list[str]
    """The strings that the translation must contain once."""


def insert_spans(pair: Pair, rng: random.Random) -> Example:
    """Replaces the placeholders of `pair` by tags, numbers, addresses and format placeholders."""
    spans = {x: rng.choice(_SPAN_FORMATS).format(rng.randrange(100, 10**5)) for x in PLACEHOLDERS}
    names = iter(("b", "i", "a", "em", "span", "strong", "u", "q"))
    for opening, _, closing in _TAGGED_WORD.findall(pair[0]):
        for start, end, name in zip(opening, reversed(closing), names, strict=False):
            spans |= {start: f"<{name}>", end: f"</{name}>"}
    table = str.maketrans(spans)
    source, reference = (_TAGGED_WORD.sub(r"\1\2\3", x).translate(table) for x in pair)
    return Example(source, reference, [spans[x] for x in PLACEHOLDERS if pair[0].count(x) == 1])


def insert_terms(pair: Pair, glossary: dict[str, str], rng: random.Random) -> Example:
    """Replaces the placeholders of `pair` by new entries of `glossary`."""
    pair = _TAGGED_WORD.sub(r"\1", pair[0]), _TAGGED_WORD.sub(r"\1", pair[1])
    terms = {x: (make_word(rng), make_word(rng)) for x in PLACEHOLDERS if pair[0].count(x) == 1}
    glossary.update(terms.values())
    source, reference = (
        re.sub(f"[{PLACEHOLDERS}]+", lambda x, side=side: terms.get(x[0][0], ("", ""))[side], text)
        for side, text in enumerate(pair)
    )
    return Example(source, reference, [y for x, y in terms.values() if x in source])


def make_word(rng: random.Random) -> str:
    return "".join(rng.choices(string.ascii_lowercase, k=8)).title()


def count_occurrences(text: str, line: str) -> int:
    """A number may have group separators, but must not be part of a longer one."""
    start, end = r"(?<!\d)" * text[0].isdigit(), r"(?!\d)" * text[-1].isdigit()
    return len(re.findall(start + re.escape(text) + end, re.sub(r"(?<=\d),(?=\d)", "", line)))


def format_row(translate, examples: Sequence[Example], language: str) -> str:
    """Counts the sentences in which the model lost a span, so that all had to be inserted."""
    with mock.patch.object(
        exact_spans, "list_spanless_inputs", wraps=exact_spans.list_spanless_inputs
    ) as fallback:
        lines = translate([example.source for example in examples])
    is_kept = [
        count_occurrences(text, line) == 1
        for line, example in zip(lines, examples, strict=True)
        for text in example.expected
    ]
    bleu = compute_scores(lines, [example.reference for example in examples], language)["bleu"]
    kept = f"{sum(is_kept):,} of {len(is_kept):,}" if is_kept else ""
    return f"{kept} | {fallback.call_count} of {len(lines):,} | {bleu:.2f}"


def measure_latency_ratio(translate, lines: list[str], other_translate, other_lines) -> float:
    """The median ratio of the CPU times of single sentences, after a pass that compiles."""

    def measure_seconds(function, line: str) -> float:
        start = time.process_time()
        function([line])
        return time.process_time() - start

    pairs = list(zip(lines, other_lines, strict=True))[:_TIMED_SENTENCE_COUNT]
    ratios = [
        measure_seconds(translate, line) / measure_seconds(other_translate, other_line)
        for line, other_line in 2 * pairs
    ]
    return statistics.median(ratios[len(pairs) :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", required=True, help="A finished run with a test set.")
    parser.add_argument("--decoder", choices=("ar", "nar"), default="ar")
    arguments, rng = parser.parse_args(), random.Random(0)
    translator = Translator.load(arguments.workdir)
    translator.warn = lambda *_: None
    data = PreparedDataset(RunDirectory(arguments.workdir).data_directory)
    sides = (map(translator.tokenizer.decode, side) for side in data.load_dataset()[:2])
    lexicon = build_lexicon(list(itertools.islice(zip(*sides, strict=True), _LEXICON_PAIR_COUNT)))
    pairs = list(zip(*data.read_held_out("test"), strict=True))
    masked = [next(make_placeholder_pairs([pair], lexicon, 1), pair) for pair in pairs]

    terms = {make_word(rng): make_word(rng) for _ in range(_GLOSSARY_SIZE)}
    term_examples = [insert_terms(pair, terms, rng) for pair in masked]
    translate = partial(translator.translate, decoder=arguments.decoder, segment=False)
    with_glossary = partial(translate, glossary=translator.load_glossary(terms))
    plain_examples = [Example(*pair, []) for pair in pairs]
    print("| Input | Kept | Sentences with insertion | BLEU |\n|---|---|---|---|")
    for name, function, examples in (
        ("Unchanged, exact_spans=false", partial(translate, exact_spans=False), plain_examples),
        ("Unchanged", translate, plain_examples),
        ("With spans", translate, [insert_spans(pair, rng) for pair in masked]),
        ("With terms", with_glossary, term_examples),
    ):
        row = format_row(function, examples, translator.config.data.target_lang)
        print(f"| {name} | {row} |", flush=True)
    sources = [source for source, _ in pairs]
    for name, lines in {"no term": sources, "terms": [x.source for x in term_examples]}.items():
        ratio = measure_latency_ratio(with_glossary, lines, translate, sources)
        print(f"With the glossary, a sentence with {name} takes {ratio:.2f} times as long.")


if __name__ == "__main__":
    main()
