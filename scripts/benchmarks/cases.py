"""The benchmark cases, and the suites that group them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from collab_nmt.config import BASE, IWSLT, TINY, ModelConfig
from collab_nmt.config.methods import METHODS


class CorpusSpec(NamedTuple):
    vocab_size: int
    max_length: int
    sentence_length: int
    """The token count of each decoded source sentence, and of its translation."""


class Search(NamedTuple):
    method: str
    options: dict[str, Any]


MODEL_SIZES = {"tiny": TINY, "iwslt": IWSLT, "base": BASE}
MODEL_SIZES["deploy"] = replace(BASE, decoder_layers=2)
TOY_MODEL = ModelConfig(layers=1, width=32, ffn=64, heads=2)
CORPUS_SPECS = {"short": CorpusSpec(8000, 64, 14), "wmt": CorpusSpec(32_000, 256, 25)}
SEARCHES = {
    "greedy": Search("ar", {"beam": 1}),
    "beam": Search("ar", {"beam": 4}),
    "mask-predict": Search("cmlm", {"iterations": 10, "length_beam": 5}),
    "rerank": Search(
        "dcmcl", {"decoder": "nar", "iterations": 10, "length_beam": 5, "rerank": True}
    ),
    # Easy-first stops when an iteration changes nothing, so only the first two always run.
    "easy-first": Search("disco", {"iterations": 2, "length_beam": 5}),
    "single-pass": Search("nat", {"iterations": 1, "length_beam": 1}),
    "dag": Search("dag", {"iterations": 1, "length_beam": 1}),
}
INTERNAL_BASELINES = {"vs-beam": SEARCHES["beam"], "vs-mask-predict": SEARCHES["mask-predict"]}
_DEFAULT_SUITE_FILTERS = (
    "train combined tiny,iwslt short",
    "train ar,cmlm tiny short",
    "decode mask-predict,beam fairseq tiny short",
    "decode mask-predict,beam fairseq iwslt short batch1",
    "decode ctranslate2 base wmt batch1",
    "decode dag vs-mask-predict base wmt batch1",
    "decode greedy,beam ctranslate2 base wmt batch64",
    "command beam base wmt",
)


class BenchmarkCase(NamedTuple):
    kind: str
    """train, decode (through `Translator`) or command (a `main.py decode` process)."""
    algorithm: str
    """A key of `METHODS` for training, or else of `SEARCHES`."""
    model_size: str
    corpus: str
    batch_size: int
    """Target tokens per update for training, or else sentences per batch."""
    baseline: str = ""
    """fairseq, ctranslate2, pytorch, a key of `INTERNAL_BASELINES`, or empty for none."""

    @property
    def tags(self) -> list[str]:
        tags = [self.kind, self.algorithm, self.model_size, self.corpus, f"batch{self.batch_size}"]
        return [*tags, self.baseline] if self.baseline else tags

    @property
    def model_config(self) -> ModelConfig:
        config = TOY_MODEL if self.model_size == "toy" else MODEL_SIZES[self.model_size]
        return replace(config, max_length=CORPUS_SPECS[self.corpus].max_length)

    def to_toy(self) -> BenchmarkCase:
        batch_size = 256 if self.kind == "train" else min(self.batch_size, 4)
        return self._replace(model_size="toy", corpus="short", batch_size=batch_size)


def select_cases(cases: Sequence[BenchmarkCase], filters: Sequence[str]) -> list[BenchmarkCase]:
    """The cases that match all `filters`. A filter is a comma-separated list of alternatives."""
    tag_sets = [set(alternatives.split(",")) for alternatives in filters]
    return [case for case in cases if all(tags.intersection(case.tags) for tags in tag_sets)]


def _iter_cpu_cases() -> Iterator[BenchmarkCase]:
    for size, corpus in itertools.product(("tiny", "iwslt", "base"), CORPUS_SPECS):
        for method in METHODS:
            # The other methods differ from these three in ways that the corpus does not affect.
            if method in ("combined", "cmlm", "ar") or corpus == "short":
                yield BenchmarkCase("train", method, size, corpus, 2048, "fairseq")
        for batch_size in (1, 64):
            for search in ("mask-predict", "beam", "easy-first"):
                yield BenchmarkCase("decode", search, size, corpus, batch_size, "fairseq")
            yield BenchmarkCase("decode", "rerank", size, corpus, batch_size)
            yield BenchmarkCase("decode", "dag", size, corpus, batch_size, "vs-mask-predict")
            for search in ("greedy", "beam", "single-pass", "dag"):
                yield BenchmarkCase("decode", search, size, corpus, batch_size, "ctranslate2")
        yield BenchmarkCase("command", "beam", size, corpus, 1)
        yield BenchmarkCase("command", "beam", size, corpus, 64, "ctranslate2")
        yield BenchmarkCase("command", "mask-predict", size, corpus, 64, "fairseq")
    for search, batch_size in itertools.product(("greedy", "beam"), (1, 64)):
        yield BenchmarkCase("decode", search, "deploy", "wmt", batch_size, "ctranslate2")


_CPU_CASES = list(_iter_cpu_cases())
SUITES = {
    "targets": [
        case
        for filters in _DEFAULT_SUITE_FILTERS
        for case in select_cases(_CPU_CASES, filters.split())
    ],
    "full": _CPU_CASES,
    "accelerator": [
        BenchmarkCase("train", "combined", "base", "wmt", 65_536, "pytorch"),
        BenchmarkCase("decode", "single-pass", "base", "wmt", 1, "vs-beam"),
        BenchmarkCase("decode", "dag", "base", "wmt", 1, "vs-beam"),
    ],
}
