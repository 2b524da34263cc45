"""Selects the search settings to compare, and measures their output and latency."""

import itertools
import os
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from tqdm import tqdm

from collab_nmt import nar
from collab_nmt.config import Config
from collab_nmt.inference.options import resolve_options
from collab_nmt.inference.translator import Translator

MAX_TIMED_SENTENCES = 50  # These are translated one at a time, and the others in batches.
_LINES_PER_PROGRESS_UPDATE = 512
_NAR_ITERATION_COUNTS = (1, 2, 4, 10)


class Search(NamedTuple):
    """A decoder, and the option that trades its speed for quality."""

    decoder: str
    size: int
    """The beam size for AR, or the iteration count for NAR."""
    rescored_count: int = 0
    """If positive, an AR decoder ranks this many NAR candidates."""

    @property
    def options(self) -> dict[str, int]:
        return {"beam" if self.decoder == "ar" else "iterations": self.size}

    def __str__(self) -> str:
        if self.decoder == "ar":
            return f"AR, beam {self.size}"
        if self.rescored_count:
            return f"NAR, {self.rescored_count} candidates ranked by AR"
        return f"NAR, {self.size} iteration{'s' * (self.size > 1)}"


RESCORED_SEARCH = Search("nar", 1, rescored_count=5)
"""DMCL's noisy parallel decoding, with m = 5."""


class DecodeMeasurement(NamedTuple):
    translations: list[str]
    latency_ms: float
    """The median time for one sentence, at batch size 1."""


def select_evenly_spaced(total: int, max_count: int) -> list[int]:
    """Up to `max_count` indices below `total`. A corpus's first lines may be a single document."""
    count = min(total, max_count)
    return [(2 * index + 1) * total // (2 * count) for index in range(count)]


def get_default_search(config: Config, decoder: str) -> Search:
    """The search that `decode` uses by default, and that scored the test set."""
    _, settings = resolve_options(config, decoder, {})
    return Search(decoder, settings.beam if decoder == "ar" else settings.iterations or 1)


def list_searches(config: Config) -> list[Search]:
    """The default searches, greedy AR search, and several NAR iteration counts."""
    searches = {get_default_search(config, decoder) for decoder in config.model.decoders}
    if config.model.ar:
        searches.add(Search("ar", 1))
    if has_iterative_decoder(config):
        searches |= {Search("nar", count) for count in _NAR_ITERATION_COUNTS}
    return sorted(searches)


def has_iterative_decoder(config: Config) -> bool:
    if config.model.nar is None:
        return False
    return "decode.iterations" in nar.get_decoder(config.model.nar).supported_settings


def has_single_pass_decoder(config: Config) -> bool:
    return config.model.nar is not None and not has_iterative_decoder(config)


def measure_decoding(
    translator: Translator,
    sources: Sequence[str],
    search: Search,
    rescorer: Translator | None = None,
) -> DecodeMeasurement:
    """Translates all of `sources`, and times at most `MAX_TIMED_SENTENCES` of them.

    `rescorer` ranks the candidates of a rescored search. It may be `translator`.
    """
    options: dict[str, Any] = dict(search.options)
    if search.rescored_count:
        options |= {"length_beam": search.rescored_count, "path_search": "auto"}
        options |= {"rerank": True} if rescorer is translator else {"rescorer": rescorer}

    def translate(indices: Sequence[int]) -> dict[int, str]:
        lines = [sources[index] for index in indices]
        lines = translator.translate(lines, decoder=search.decoder, segment=False, **options)
        return dict(zip(indices, lines, strict=True))

    translations: dict[int, str] = {}
    durations = []
    with tqdm(total=len(sources), unit=" sentences", disable=None, leave=False) as progress_bar:
        for index in select_evenly_spaced(len(sources), MAX_TIMED_SENTENCES):
            translations |= translate([index])  # The warm-up compiles this sentence's shapes.
            start = time.perf_counter()
            translate([index])
            durations.append(time.perf_counter() - start)
            progress_bar.update()
        untimed_indices = [index for index in range(len(sources)) if index not in translations]
        for chunk in itertools.batched(untimed_indices, _LINES_PER_PROGRESS_UPDATE):
            translations |= translate(chunk)
            progress_bar.update(len(chunk))
    ordered_translations = [translations[index] for index in range(len(sources))]
    return DecodeMeasurement(ordered_translations, 1e3 * statistics.median(durations))


def describe_device() -> str:
    device, core_count = jax.devices()[0], os.process_cpu_count()
    return f"a CPU with {core_count} cores" if device.platform == "cpu" else device.device_kind
