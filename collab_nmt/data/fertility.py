"""Fertilities: how many target tokens each source token accounts for, from word alignments."""

import itertools
import logging
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from collab_nmt.data.indexed_dataset import IndexedDataset
from collab_nmt.data.text_io import read_lines
from collab_nmt.errors import UserError
from collab_nmt.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

type Links = list[tuple[int, int]]
"""(source word, target word), counted from 0."""

_LINK = re.compile(r"(\d+)-(\d+)")


def iter_aligner_fertilities(dataset: IndexedDataset) -> Iterator[list[int]]:
    """Each pair's fertilities, from an alignment of its tokens."""
    source, target = dataset.source, dataset.target
    lines = ((" ".join(map(str, tokens)) for tokens in side) for side in (source, target))
    examples = zip(align_words(*lines), source, target, strict=True)
    for links, source_tokens, target_tokens in examples:
        yield compute_fertilities(links, [1] * len(source_tokens), [1] * len(target_tokens))


def iter_pharaoh_fertilities(
    path: Path, dataset: IndexedDataset, tokenizer: Tokenizer, keep_mask: Sequence[int]
) -> Iterator[list[int]]:
    """Each kept pair's fertilities. `path` and `keep_mask` also cover the filtered-out pairs."""
    line_count = sum(1 for _ in read_lines(path))
    if line_count != len(keep_mask):
        raise UserError(
            f"{path} has {line_count} lines, but data.train has {len(keep_mask)} pairs."
        )
    kept_links = itertools.compress(enumerate(read_pharaoh(path), 1), keep_mask)
    examples = zip(kept_links, dataset.source, dataset.target, strict=True)
    for (line_number, links), *pair in examples:
        source, target = (tokenizer.count_tokens_per_word(tokens) for tokens in pair)
        if any(s >= len(source) or t >= len(target) for s, t in links):
            raise UserError(
                f"{path}, line {line_number}: a link is outside this pair's {len(source)} and "
                f"{len(target)} words. Links are source-target, count from 0, and count words "
                "that spaces separate."
            )
        yield compute_fertilities(links, source, target)


def read_pharaoh(path: Path) -> Iterator[Links]:
    """One line of links, such as `0-0 1-2`, for each sentence pair."""
    for line_number, line in enumerate(read_lines(path), 1):
        matches = [_LINK.fullmatch(link) for link in line.split()]
        if not all(matches):
            raise UserError(f"{path}, line {line_number}: links must look like 0-0 1-2 2-1.")
        yield [(int(match[1]), int(match[2])) for match in matches if match]


def align_words(sources: Iterable[str], targets: Iterable[str]) -> Iterator[Links]:
    """Links each target word to at most one source word. Words are separated by spaces."""
    try:
        import eflomal
    except ImportError:
        raise UserError(
            "fertilities need word alignments. Install the aligner with pip install eflomal, "
            "or name a Pharaoh file in data.alignments."
        ) from None
    log.info("Aligning with eflomal.")
    with tempfile.TemporaryDirectory() as directory:
        links_path = Path(directory) / "links"
        eflomal.Aligner().align(sources, targets, links_filename_fwd=str(links_path), quiet=True)
        yield from read_pharaoh(links_path)


def compute_fertilities(
    links: Links, source_lengths: Sequence[int], target_lengths: Sequence[int]
) -> list[int]:
    """One count for each source token. The counts add up to the number of target tokens.

    `source_lengths` and `target_lengths` give each word's number of tokens. A target word belongs
    to its first linked source word or, without a link, to the same one as the previous word. A
    source word's count is spread evenly over its tokens.
    """
    source_by_target = {target: source for source, target in sorted(links, reverse=True)}
    source_index = source_by_target[min(source_by_target)] if source_by_target else 0
    totals = [0] * len(source_lengths)
    for target_index, token_count in enumerate(target_lengths):
        source_index = source_by_target.get(target_index, source_index)
        totals[source_index] += token_count
    fertilities = (
        ((total + length - 1 - offset) // length for offset in range(length))
        for total, length in zip(totals, source_lengths, strict=True)
    )
    return list(itertools.chain.from_iterable(fertilities))
