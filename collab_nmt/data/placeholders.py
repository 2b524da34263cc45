"""Makes training pairs with placeholders, from which a model learns to carry them."""

import itertools
import random
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from collab_nmt.data.text_io import Pair
from collab_nmt.text.glossary import SPACED_LETTER, WORD
from collab_nmt.text.spans import PLACEHOLDERS, Span, SpanKind, SpanMatch, Template, parse_template

_SAMPLE_SIZE = 20_000
_MAX_SAMPLE_WORDS = 60  # Distinct words in a sentence. The time is quadratic in their number.
_MIN_COUNT = 3
_MIN_DICE_COEFFICIENT = 0.5
_LINK_COUNT_WEIGHTS = (6, 4, 2, 1)  # Of one link in a pair, of two, and so on.
_TAG_DEPTH_WEIGHTS = (13, 6, 1)  # Of replacing a word, of one pair of tags, and of two.
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


class Entry(NamedTuple):
    translation: str
    sentence_count: int


type Lexicon = dict[str, Entry]
"""By casefolded source word."""


def build_lexicon(pairs: Sequence[Pair]) -> Lexicon:
    """The source and target words that each have their highest Dice coefficient with the other."""
    sample = [
        sides
        for pair in pairs[:: len(pairs) // _SAMPLE_SIZE + 1]
        if max(map(len, sides := list(map(_list_distinct_words, pair)))) <= _MAX_SAMPLE_WORDS
    ]
    if not sample:
        return {}
    words = list(dict.fromkeys(word for sides in sample for side in sides for word in side))
    ids = {word: index for index, word in enumerate(words)}
    sources, targets = (
        [np.fromiter(map(ids.get, sentence), np.int64) for sentence in side]
        for side in zip(*sample, strict=True)
    )
    keys = [np.add.outer(x * len(words), y).ravel() for x, y in zip(sources, targets, strict=True)]
    pair_keys, counts = np.unique_counts(np.concatenate(keys))
    source_ids, target_ids = np.divmod(pair_keys, max(len(words), 1))
    source_counts, target_counts = (np.bincount(np.concatenate(x)) for x in (sources, targets))
    dice = 2 * counts / (source_counts[source_ids] + target_counts[target_ids])
    candidates = np.flatnonzero((counts >= _MIN_COUNT) & (dice >= _MIN_DICE_COEFFICIENT))
    lexicon: Lexicon = {}
    linked_targets = set()
    for index in candidates[np.argsort(-dice[candidates], stable=True)]:
        source, target = words[source_ids[index]], words[target_ids[index]]
        if source not in lexicon and target not in linked_targets:
            lexicon[source] = Entry(target, int(counts[index]))
            linked_targets.add(target)
    return lexicon


def make_placeholder_pairs(pairs: Iterable[Pair], lexicon: Lexicon, share: float) -> Iterator[Pair]:
    """Copies about `share` of `pairs`. The selection and the copy depend only on a pair's text."""
    for pair in pairs:
        seed = zlib.crc32("\n".join(pair).encode())
        if seed < share * 2**32 and (copy := _mask_links(pair, lexicon, random.Random(seed))):
            yield copy


def _list_distinct_words(text: str) -> list[str]:
    return list(dict.fromkeys(filter(_LETTER_OR_DIGIT.match, WORD.findall(text.casefold()))))


def _find_words(text: str) -> Iterator[SpanMatch]:
    for match in WORD.finditer(text):
        if _LETTER_OR_DIGIT.match(match[0]):
            yield match.start(), match.end(), Span(match[0], SpanKind.TERM)


def _index_unique_spans(template: Template) -> dict[str, int]:
    keys = [span.text.casefold() for span in template.spans]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}


def _mask_links(pair: Pair, lexicon: Lexicon, rng: random.Random) -> Pair | None:
    """Masks a few words or spans together with their translations, and prefers rare ones."""
    source, target = (parse_template(text).split_parts(_find_words) for text in pair)
    target_indices, links = _index_unique_spans(target), []
    for word, index in _index_unique_spans(source).items():
        # A word that is on both sides, and is not just a short homograph, is a name or a span.
        is_copied = len(word) > 3 or source.spans[index].kind is not SpanKind.TERM
        translation, count = lexicon.get(word) or Entry(word * is_copied, _MIN_COUNT)
        if translation in target_indices:
            links.append((rng.random() * count**0.5, index, target_indices.pop(translation)))
    if not links:
        return None
    (link_count,) = rng.choices(range(1, len(_LINK_COUNT_WEIGHTS) + 1), _LINK_COUNT_WEIGHTS)
    # Inference starts with the first placeholder. The later ones must be learned too.
    offset = rng.choice([0, rng.randrange(len(PLACEHOLDERS))])
    placeholders = itertools.islice(itertools.cycle(PLACEHOLDERS), offset, None)
    texts = [[span.text for span in side.spans] for side in (source, target)]
    for indices in sorted(link[1:] for link in sorted(links)[:link_count]):
        (depth,) = rng.choices(range(len(_TAG_DEPTH_WEIGHTS)), _TAG_DEPTH_WEIGHTS)
        is_word = source.spans[indices[0]].kind is SpanKind.TERM
        symbols = "".join(itertools.islice(placeholders, 2 * depth * is_word or 1))
        for side, index in zip(texts, indices, strict=True):
            side[index] = symbols if len(symbols) == 1 else _wrap_word(side[index], symbols)
    return source.fill(texts[0]), target.fill(texts[1])


def _wrap_word(word: str, symbols: str) -> str:
    """As `make_model_input` shows a word between tags."""
    middle = len(symbols) // 2
    return symbols[:middle] + " " * bool(SPACED_LETTER.match(word)) + word + symbols[middle:]
