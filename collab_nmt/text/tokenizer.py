"""The joint SentencePiece vocabulary with byte fallback, and the Moses tokenizer."""

import hashlib
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import sentencepiece
from jaxtyping import Bool

from collab_nmt.errors import UserError
from collab_nmt.sequences import BOS, EOS, NUM_SPECIAL_TOKENS, PAD, UNK
from collab_nmt.text.languages import get_base_language

_SPACE_MARK = "▁"
_FIRST_MERGED_ID = NUM_SPECIAL_TOKENS + 256  # The byte pieces follow the special tokens.
_LINE_BREAK = re.compile(r"[\r\n]+")
_FINAL_PERIOD = re.compile(r"(?<=[^\s.])\.$")


def normalize_unicode(text: str) -> str:
    """NFC. Compatibility forms, such as ½, stay."""
    return unicodedata.normalize("NFC", text)


def normalize_text(text: str) -> str:
    return normalize_unicode(text).strip()


class Tokenizer:
    """BPE pieces, with UTF-8 bytes for any character that has no piece of its own."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)

    @classmethod
    def load(cls, path: Path) -> Tokenizer:
        try:
            return cls(path.read_bytes())
        except (OSError, RuntimeError) as error:
            raise UserError(f"cannot read the vocabulary {path}: {error}") from None

    @classmethod
    def train(cls, lines: Iterable[str], vocab_size: int) -> Tokenizer:
        """Learns `vocab_size` pieces, or as many as the text supports."""
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=map(normalize_text, lines),
                model_writer=model,
                model_type="bpe",
                vocab_size=vocab_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.9999,
                normalization_rule_name="identity",
                pad_id=PAD,
                unk_id=UNK,
                bos_id=BOS,
                eos_id=EOS,
                control_symbols=["<mask>"],
                minloglevel=2,
            )
        except RuntimeError as error:
            raise UserError(
                f"cannot train a vocabulary with data.vocab_size={vocab_size}. Raise it, or check "
                f"that each line of the training text is one sentence. SentencePiece: {error}"
            ) from None
        return cls(model.getvalue())

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    @property
    def pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(len(self))))

    @cached_property
    def merged_pieces(self) -> list[str]:
        """The pieces that BPE learned: no special token, byte or single character."""
        return [piece for piece in self.pieces[_FIRST_MERGED_ID:] if len(piece) > 1]

    def get_frequency_rank(self, token: int) -> int:
        """1 for the piece that BPE merged first. Single characters and bytes rank last."""
        return token - _FIRST_MERGED_ID + 1 if token >= _FIRST_MERGED_ID else len(self)

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.model).hexdigest()

    def encode(self, lines: Sequence[str], thread_count: int = -1) -> list[list[int]]:
        """The token ids of each line, without special tokens. A blank line has none."""
        lines = [normalize_text(line) for line in lines]
        encoded = self._processor.encode(lines, num_threads=thread_count)
        return [
            self._encode_with_space_marks(line) if _SPACE_MARK in line else ids
            for line, ids in zip(lines, encoded, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, with line breaks replaced by spaces."""
        return _LINE_BREAK.sub(" ", self._processor.decode(list(ids))).strip()

    def count_tokens_per_word(self, ids: list[int]) -> list[int]:
        """The number of tokens in each space-separated word of an encoded line."""
        pieces = self._processor.id_to_piece(ids)
        starts = [i for i, piece in enumerate(pieces) if i == 0 or piece[0] == _SPACE_MARK]
        return [end - start for start, end in itertools.pairwise([*starts, len(ids)])]

    @cached_property
    def whitespace_mask(self) -> Bool[np.ndarray, " vocab"]:
        """True for the tokens that decode to no visible text: whitespace and special tokens."""
        texts = self._processor.decode([[token] for token in range(len(self))])
        return np.array([not text.strip() for text in texts])

    def _encode_with_space_marks(self, line: str) -> list[int]:
        # SentencePiece would decode a literal space mark as a space, so such words use byte pieces.
        ids: list[int] = []
        for word in filter(None, line.split(" ")):
            if _SPACE_MARK in word:
                pieces = [_SPACE_MARK, *(f"<0x{byte:02X}>" for byte in word.encode())]
                ids += self._processor.piece_to_id(pieces)
            else:
                ids += self._processor.encode(word)
        return ids


def make_moses_tokenizer(language: str) -> Callable[[str], str]:
    """Escapes no entities. Like Moses, and unlike sacremoses, it splits off a final period."""
    from sacremoses import MosesTokenizer

    moses = MosesTokenizer(get_base_language(language))

    def tokenize(line: str) -> str:
        return _FINAL_PERIOD.sub(" .", moses.tokenize(line, return_str=True, escape=False))

    return tokenize
