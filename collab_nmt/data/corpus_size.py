"""Estimates the size of the training text, before there is a vocabulary."""

import itertools
from collections.abc import Iterator

from collab_nmt.config import DataConfig
from collab_nmt.config.sizing import CorpusSize
from collab_nmt.data.corpus import InputCorpora
from collab_nmt.data.text_io import Pair
from collab_nmt.text.glossary import WORD

_SAMPLE_SIZE = 20_000
_SAMPLE_STRIDE = 100  # After the first `_SAMPLE_SIZE` pairs.
_TOKENS_PER_WORD = 1.1


def measure_corpus(config: DataConfig, inputs: InputCorpora) -> CorpusSize:
    """Counts the words and the characters of a sample."""
    corpora: list[tuple[Iterator[Pair], float]] = [
        *zip(inputs.train.iter_corpora(), config.corpus_weights, strict=True),
        ((("", line) for line in inputs.read_monolingual()), 1),
    ]
    token_count, characters = 0.0, set[str]()
    for pairs, weight in corpora:
        for stride, part in ((1, itertools.islice(pairs, _SAMPLE_SIZE)), (_SAMPLE_STRIDE, pairs)):
            for source, target in itertools.islice(part, 0, None, stride):
                characters.update(source, target)
                for text in filter(None, (target, source if config.bidirectional else "")):
                    token_count += (
                        weight * stride * (_TOKENS_PER_WORD * len(WORD.findall(text)) + 1)
                    )
    return CorpusSize(max(round(token_count), 1), len(characters))
