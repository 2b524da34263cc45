"""A tokenized corpus, memory-mapped from disk."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from collab_nmt.sequences import EOS

SIDES = "source", "target"
_LENGTH_DTYPE = "<u2"


def get_token_dtype(vocab_size: int) -> str:
    return "<u2" if vocab_size <= 2**16 else "<u4"


class FlatSequences(NamedTuple):
    """Concatenated sentences, each followed by EOS."""

    tokens: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, " sentences"]


def flatten_sequences(sentences: Sequence[Sequence[int]], terminator: int = EOS) -> FlatSequences:
    lengths = np.fromiter(map(len, sentences), np.int64)
    tokens = np.fromiter(itertools.chain.from_iterable(sentences), np.int32, lengths.sum())
    return FlatSequences(np.insert(tokens, np.cumsum(lengths), terminator), lengths + 1)


class TokenArray:
    """`FlatSequences` stored in two files of little-endian integers."""

    def __init__(self, prefix: Path, dtype: str) -> None:
        self.tokens = np.asarray(np.memmap(prefix.with_suffix(".tokens"), dtype, "r"))
        self.lengths = np.fromfile(prefix.with_suffix(".lengths"), _LENGTH_DTYPE).astype(np.int32)
        self.starts = np.cumsum(self.lengths, dtype=np.int64)
        self.starts -= self.lengths

    @staticmethod
    def append(prefix: Path, sentences: FlatSequences, dtype: str) -> None:
        arrays = sentences.tokens.astype(dtype), sentences.lengths.astype(_LENGTH_DTYPE)
        for suffix, array in zip((".tokens", ".lengths"), arrays, strict=True):
            with prefix.with_suffix(suffix).open("ab") as file:
                file.write(array.tobytes())

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[list[int]]:
        """Each sentence's tokens, without EOS."""
        for start, length in zip(self.starts, self.lengths, strict=True):
            yield self.tokens[start : start + length - 1].tolist()


class IndexedDataset(NamedTuple):
    source: TokenArray
    target: TokenArray
    fertility: TokenArray | None = None
    """The fertility of each source token, in the same storage format."""

    @classmethod
    def load(cls, directory: Path, dtype: str) -> IndexedDataset:
        names = [*SIDES, "fertility"] if (directory / "fertility.tokens").exists() else SIDES
        return cls(*(TokenArray(directory / name, dtype) for name in names))
