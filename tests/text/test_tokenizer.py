import re
import unicodedata

import pytest
from hypothesis import example, given

from collab_nmt.sequences import MASK, NUM_SPECIAL_TOKENS
from tests.support import texts


@pytest.fixture(scope="module")
def tokenizer():
    return texts.train_tokenizer()


@given(line=texts.LINES)
@example(line="🦙 ₫")
@example(line="a </s> <s> <pad> <mask> <unk> b")
@example(line="，？ m² ½ … ﬁ")
@example(line="▁ a▁b\t\0\u2028\x85\xa0\ufeffc")
def test_encode_round_trips_without_special_tokens(tokenizer, line):
    (ids,) = tokenizer.encode([line])
    assert all(token >= NUM_SPECIAL_TOKENS for token in ids)
    assert tokenizer.decode(ids) == re.sub(" +", " ", unicodedata.normalize("NFC", line).strip())


def test_encode_normalizes_to_nfc(tokenizer):
    composed, decomposed = tokenizer.encode(["sch\u00f6n", "scho\u0308n"])
    assert composed == decomposed


def test_decode_removes_line_breaks_and_special_tokens(tokenizer):
    (ids,) = tokenizer.encode(["a\r\nb"])
    assert tokenizer.decode([*ids, MASK]) == "a b"


def test_whitespace_mask_marks_only_invisible_tokens(tokenizer):
    byte_tokens = [NUM_SPECIAL_TOKENS + ord(character) for character in "\n "]
    assert tokenizer.whitespace_mask[byte_tokens].all()
    assert not tokenizer.whitespace_mask[tokenizer.encode(["Hund"])[0][-1]]
