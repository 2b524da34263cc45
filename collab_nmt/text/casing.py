"""Truecases uppercase sentences and words, using only the vocabulary."""

import math
import re
from functools import cached_property

from collab_nmt.text.copying import is_url_or_email
from collab_nmt.text.languages import get_base_language
from collab_nmt.text.tokenizer import Tokenizer, normalize_text

# A vocabulary with a larger fraction of uppercase pieces was trained on uppercase text.
_MAX_UPPERCASE_FRACTION = 0.2
_MIN_UPPERCASE_FRACTION = 0.8  # An uppercase sentence may keep units such as km.
_MIN_EMPHASIS_LENGTH = 4
_DOTLESS_I_LANGUAGES = ("az", "tr")
_WORD = re.compile(r"\b[^\W\d_]+\b")  # Codes with a digit, such as MP3, do not match.
_CASELESS_LETTERS = str.maketrans("", "", "ßºª")  # Uppercase text often keeps these.


def is_uppercase(text: str) -> bool:
    """Whether all letters are uppercase, or 80% of them and three words. URLs do not count."""
    words = text.translate(_CASELESS_LETTERS).split()
    letters = [x for word in words if not is_url_or_email(word) for x in word if x.isalpha()]
    # `str.isupper` of the whole text is also true of Chinese with an acronym.
    fraction = sum(map(str.isupper, letters)) / max(len(letters), 1)
    return fraction == 1 or (
        fraction >= _MIN_UPPERCASE_FRACTION and sum(map(str.isupper, words)) >= 3
    )


def to_uppercase(text: str, language: str) -> str:
    has_dotless_i = get_base_language(language) in _DOTLESS_I_LANGUAGES
    return (text.replace("i", "İ") if has_dotless_i else text).upper()


class Truecaser:
    """Gives each word the casing that has the fewest tokens."""

    def __init__(self, tokenizer: Tokenizer, language: str) -> None:
        self._tokenizer, self._language = tokenizer, get_base_language(language)

    def truecase(self, sentence: str) -> str | None:
        """None unless `sentence` has uppercase words, and another casing has fewer tokens."""
        words = sentence.replace("ß", "").split()
        if not any(len(x) > 1 for x in filter(str.isupper, words)) or self._is_uppercase_vocabulary:
            return None
        sentence = normalize_text(sentence)
        first_word, is_all_uppercase = _WORD.search(sentence), is_uppercase(sentence)
        start = first_word.start() if first_word else 0

        def replace_word(match: re.Match[str]) -> str:
            word = match[0]
            if not word.translate(_CASELESS_LETTERS).isupper():
                return word
            truecased = self._truecase_word(word, match.start() == start)
            return truecased if is_all_uppercase or self._is_emphasis(word, truecased) else word

        truecased = _WORD.sub(replace_word, sentence)
        old_tokens, new_tokens = self._tokenizer.encode([sentence, truecased], thread_count=1)
        return truecased if len(new_tokens) < len(old_tokens) else None

    def _is_emphasis(self, word: str, truecased: str) -> bool:
        """In cased text, an acronym is short, or is not much rarer than its other casings."""
        old_tokens, new_tokens = self._tokenizer.encode([word, truecased], thread_count=1)
        return len(word) >= _MIN_EMPHASIS_LENGTH and 2 * len(new_tokens) < len(old_tokens)

    @cached_property
    def _is_uppercase_vocabulary(self) -> bool:
        pieces = [x for x in self._tokenizer.merged_pieces if sum(map(str.isalpha, x)) > 1]
        uppercase_count = sum(map(str.isupper, pieces))
        cased_count = sum(piece.lower() != piece.upper() for piece in pieces)
        return uppercase_count > _MAX_UPPERCASE_FRACTION * cased_count

    def _truecase_word(self, word: str, is_first: bool) -> str:
        if (self._language, word) == ("en", "I"):  # `i` is one token too.
            return word
        has_dotless_i = self._language in _DOTLESS_I_LANGUAGES
        lower = (word.replace("I", "ı") if has_dotless_i else word).replace("İ", "i").lower()
        spellings = [lower, lower.replace("ss", "ß")] if self._language == "de" else [lower]
        candidates = [*spellings, *(word[0] + spelling[1:] for spelling in spellings), word]
        best = min(dict.fromkeys(candidates), key=self._compute_cost)
        # A vocabulary of lowercased text has no piece for an uppercase letter.
        if is_first and len(self._tokenizer.encode([word[0]], thread_count=1)[0]) == 1:
            return word[0] + best[1:]
        return best

    def _compute_cost(self, word: str) -> tuple[int, int]:
        """The token count. Lowercase wins a tie, except in German, where frequency decides."""
        (tokens,) = self._tokenizer.encode([word], thread_count=1)
        ranks = map(self._tokenizer.get_frequency_rank, tokens)
        return len(tokens), math.prod(ranks) if self._language == "de" else 0
