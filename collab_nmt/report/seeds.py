"""Summarizes the systems whose runs differ only in their seed."""

import statistics
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from collab_nmt.config.overrides import flatten_config
from collab_nmt.report.run_summary import RunSummary
from collab_nmt.report.scores import System

# Corpora are compared by content. The other settings change at most the rounding of a run.
_IGNORED_KEYS = frozenset(
    {"seed", "data.train", "data.valid", "data.test", "data.alignments", "data.dir", "data.cache"}
    | {"train.tokens_per_pass", "train.weight_shards", "train.remat", "train.fused_attention"}
    | {"train.log_every", "train.checkpoint_every", "decode.batch_size"}
)


class Spread(NamedTuple):
    mean: float
    standard_deviation: float | None
    """The sample standard deviation. None for a single value."""

    @classmethod
    def from_values(cls, values: Sequence[float]) -> Spread:
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


class SeedGroup(NamedTuple):
    systems: list[System]
    """One for each seed."""
    bleu: Spread
    chrf: Spread


def group_by_seed(systems: Sequence[System]) -> list[SeedGroup]:
    """The groups of the finished runs. Empty unless one of them has several seeds."""
    groups: dict[Hashable, dict[int, System]] = {}
    for system in systems:
        if system.run.directory.is_finished():
            by_seed = groups.setdefault((_get_experiment_key(system.run), system.search), {})
            by_seed.setdefault(system.run.config.seed, system)  # A repeated seed is no new sample.
    if all(len(by_seed) == 1 for by_seed in groups.values()):
        return []
    return [_summarize_systems(list(by_seed.values())) for by_seed in groups.values()]


def _get_experiment_key(run: RunSummary) -> Hashable:
    settings = {key: x for key, x in flatten_config(run.config).items() if key not in _IGNORED_KEYS}
    hashes = run.directory.read_corpus_hashes()
    return *settings.items(), *map(hashes.get, ("train", "valid", "alignments"))


def _summarize_systems(systems: list[System]) -> SeedGroup:
    bleu = Spread.from_values([system.scores["bleu"] for system in systems])
    return SeedGroup(systems, bleu, Spread.from_values([x.scores["chrf"] for x in systems]))
