"""Divides the translation of a text among the consecutive parts of that text."""

import itertools
import re
import string
from collections.abc import Iterator, Sequence

from collab_nmt.text.copying import HAN_KANA

_TOKEN = re.compile(rf"[^\s{re.escape(string.punctuation)}„“”«»{HAN_KANA}]+|\S")
_MAX_SHIFT = 8  # In tokens, from the boundary that the lengths suggest.
_SHIFT_COST = 0.1  # For each token of shift. A token that its part's hint has too gains 1.


def partition_translation(
    translation: str, parts: Sequence[str], hints: Sequence[str]
) -> list[str]:
    """One piece for each of `parts`, in order. They concatenate to `translation`.

    `hints` has the translation of each part alone. The first and the last part must not be blank.
    A blank part gets only whitespace, and any other gets a token if there are enough.
    """
    tokens = list(_TOKEN.finditer(translation))
    visible = [index for index, part in enumerate(parts) if part.strip()]
    boundaries = _iter_boundaries(
        [token[0].casefold() for token in tokens],
        [len(parts[index].strip()) + 1 for index in visible],
        [set(_TOKEN.findall(f"{parts[index]} {hints[index]}".casefold())) for index in visible],
    )
    pieces, offset = [""] * len(parts), 0
    for index, boundary in zip(visible, boundaries, strict=False):
        text_end = max(tokens[boundary - 1].end() if boundary else 0, offset)
        space_end = tokens[boundary].start() if boundary < len(tokens) else len(translation)
        pieces[index] += translation[offset:text_end]
        # The space goes to the side that had one, so that it stays outside a link.
        pieces[index + (not parts[index][-1].isspace())] += translation[text_end:space_end]
        offset = space_end
    pieces[-1] += translation[offset:]
    return pieces


def _iter_boundaries(
    tokens: Sequence[str], lengths: Sequence[int], vocabularies: Sequence[set[str]]
) -> Iterator[int]:
    """The index of the first token of each part but the first."""
    start, remaining_length = 0, sum(lengths)
    for index, (left, right) in enumerate(itertools.pairwise(vocabularies)):
        first = min(start + 1, len(tokens))
        last = max(len(tokens) - (len(lengths) - index - 1), first)
        expected = start + (len(tokens) - start) * lengths[index] / remaining_length
        center = min(max(round(expected), first), last)
        candidates = range(max(center - _MAX_SHIFT, first), min(center + _MAX_SHIFT, last) + 1)
        gains = ((tokens[x] in left) - (tokens[x] in right) for x in candidates[:-1])
        scores = zip(itertools.accumulate(gains, initial=0), candidates, strict=True)
        _, start = max((gain - _SHIFT_COST * abs(x - expected), x) for gain, x in scores)
        remaining_length -= lengths[index]
        yield start
