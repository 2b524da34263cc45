import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from collab_nmt.inference.splitting import LineSplitter, TextOptions, split_to_fit
from collab_nmt.text.tokenizer import Tokenizer
from tests.support.texts import LINES, train_tokenizer

SENTENCE = "Am 7. Juni trifft Dr. Weber den Bus"


@pytest.mark.parametrize("max_tokens", [9, 12, 16])
def test_long_sentence_is_not_split_after_an_abbreviation_or_ordinal(max_tokens):
    tokenizer, line = Tokenizer.train([SENTENCE] * 20, 400), " ".join([SENTENCE] * 5)
    parts = split_to_fit(line, tokenizer.encode([line])[0], tokenizer, max_tokens, "de")
    texts = list(map(tokenizer.decode, parts))
    assert " ".join(texts) == line
    assert max(map(len, parts)) <= max_tokens
    assert not any(text.endswith(".") for text in texts)


def test_digits_are_translated_if_the_vocabulary_was_trained_on_them():
    tokenizer = Tokenizer.train([f"{n} {n * 7} {n * 13}" for n in range(200)], 320)
    (segment,) = LineSplitter(tokenizer, "source").split_line("4 28 52", TextOptions())
    assert (segment.template.parts, segment.is_copied) == (["4 28 52"], False)


@given(line=LINES, max_tokens=st.integers(7, 20))
def test_split_to_fit_keeps_all_characters(line, max_tokens):
    def sort_characters(text):
        return sorted(unicodedata.normalize("NFD", "".join(text.split())))

    tokenizer = train_tokenizer()
    parts = split_to_fit(line, tokenizer.encode([line])[0], tokenizer, max_tokens)
    assert all(0 < len(part) <= max_tokens for part in parts)
    joined = tokenizer.decode([token for part in parts for token in part])
    assert sort_characters(joined) == sort_characters(line)


def test_split_to_fit_prefers_sentence_ends_to_spaces():
    tokenizer, line = train_tokenizer(), "Der Hund sieht. Die Katze! " + "Hund " * 16
    parts = split_to_fit(line, tokenizer.encode([line])[0], tokenizer, 12)
    expected = ["Der Hund sieht.", "Die Katze!", *[" ".join(["Hund"] * 8)] * 2]
    assert list(map(tokenizer.decode, parts)) == expected
