"""A synthetic German-English corpus from a small, model-written grammar.

It has agreement (gender, case and number), reordering (verb second, verb last) and more than one
correct translation (synonyms, adverb position). Scores on it say nothing about real quality.
"""

import itertools
import random
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from collab_nmt.errors import UserError, make_unknown_name_error

SPLIT_SIZES = {"train": 12_000, "valid": 100, "test": 100}

# German gender, singular and plural; English singular and plural.
_ANIMATE_NOUNS = [
    ("m", "Hund", "Hunde", "dog", "dogs"),
    ("m", "Vogel", "Vögel", "bird", "birds"),
    ("m", "Mann", "Männer", "man", "men"),
    ("f", "Katze", "Katzen", "cat", "cats"),
    ("f", "Frau", "Frauen", "woman", "women"),
    ("n", "Kind", "Kinder", "child", "children"),
    ("n", "Pferd", "Pferde", "horse", "horses"),
]
_INANIMATE_NOUNS = [
    ("m", "Ball", "Bälle", "ball", "balls"),
    ("m", "Apfel", "Äpfel", "apple", "apples"),
    ("f", "Blume", "Blumen", "flower", "flowers"),
    ("f", "Tasche", "Taschen", "bag", "bags"),
    ("n", "Buch", "Bücher", "book", "books"),
    ("n", "Ei", "Eier", "egg", "eggs"),
]
_ADJECTIVES = [
    ("groß", ["big", "large"]),
    ("klein", ["small", "little"]),
    ("alt", ["old"]),
    ("schön", ["beautiful"]),
    ("schwer", ["heavy"]),
]
# German singular, plural and participle; English singular, plural and past.
_VERBS = [
    ("sieht", "sehen", "gesehen", "sees", "see", "saw"),
    ("findet", "finden", "gefunden", "finds", "find", "found"),
    ("trägt", "tragen", "getragen", "carries", "carry", "carried"),
    ("holt", "holen", "geholt", "fetches", "fetch", "fetched"),
    ("versteckt", "verstecken", "versteckt", "hides", "hide", "hid"),
]
# Article and adjective ending, by gender or "p" for plural. Only the masculine shows its case.
_DEFINITE = {
    "m": ("der", "e"),
    "m-object": ("den", "en"),
    "f": ("die", "e"),
    "n": ("das", "e"),
    "p": ("die", "en"),
}
_INDEFINITE = {
    "m": ("ein", "er"),
    "m-object": ("einen", "en"),
    "f": ("eine", "e"),
    "n": ("ein", "es"),
    "p": ("zwei", "e"),
}


class Phrase(NamedTuple):
    german: str
    english: list[str]
    """Every correct translation."""


def generate_sentences(split: str) -> Iterator[Phrase]:
    """The sentences of a split. A hash of the German text keeps the splits disjoint."""
    if split not in SPLIT_SIZES:
        raise make_unknown_name_error("synthetic split", split, SPLIT_SIZES)
    rng = random.Random(split)
    sentences = (_sample_sentence(rng) for _ in itertools.count())
    held_out = {0: "valid", 1: "test"}

    def assign_split(sentence: Phrase) -> str:
        return held_out.get(zlib.crc32(sentence.german.encode()) % 10, "train")

    return itertools.islice((x for x in sentences if assign_split(x) == split), SPLIT_SIZES[split])


def generate_pairs(split: str, source_lang: str, target_lang: str) -> Iterator[tuple[str, str]]:
    """Each sentence of a split with one of its correct translations."""
    if {source_lang, target_lang} != {"de", "en"}:
        raise UserError("the synthetic corpus has the languages de and en only.")
    rng = random.Random(0)
    for sentence in generate_sentences(split):
        sides = {"de": sentence.german, "en": rng.choice(sentence.english)}
        yield sides[source_lang], sides[target_lang]


def _sample_noun_phrase(rng: random.Random, is_object: bool) -> tuple[Phrase, bool]:
    gender, *forms = rng.choice(_INANIMATE_NOUNS if is_object else _ANIMATE_NOUNS)
    plural, definite = rng.random() < 0.35, rng.random() < 0.5
    form = "p" if plural else "m-object" if gender == "m" and is_object else gender
    article, ending = (_DEFINITE if definite else _INDEFINITE)[form]
    german, english = forms[plural], [forms[2 + plural]]
    if rng.random() < 0.5:
        stem, meanings = rng.choice(_ADJECTIVES)
        german = f"{stem}{ending} {german}"
        english = [f"{meaning} {english[0]}" for meaning in meanings]

    def get_determiner(rest: str) -> str:
        return "the" if definite else "two" if plural else "an" if rest[0] in "aeiou" else "a"

    english = [f"{get_determiner(phrase)} {phrase}" for phrase in english]
    return Phrase(f"{article} {german}", english), plural


def _sample_sentence(rng: random.Random) -> Phrase:
    subject, plural = _sample_noun_phrase(rng, is_object=False)
    direct_object, _ = _sample_noun_phrase(rng, is_object=True)
    verb = rng.choice(_VERBS)
    finite, present = verb[plural], verb[3 + plural]
    have, can = ("haben", "können") if plural else ("hat", "kann")
    german, english = rng.choice(
        [
            (f"S {finite} O", [f"S {present} O"]),
            (f"S {can} O {verb[1]}", [f"S can {verb[4]} O"]),
            (f"heute {finite} S O", [f"today S {present} O", f"S {present} O today"]),
            (f"gestern {have} S O {verb[2]}", [f"yesterday S {verb[5]} O"]),
            (f"ich weiß, dass S O {finite}", [f"I know that S {present} O"]),
        ]
    )

    def fill_template(template: str, *phrases: str) -> str:
        substitutions = dict(zip("SO", phrases, strict=True))
        text = " ".join(substitutions.get(word, word) for word in template.split())
        return f"{text[0].upper()}{text[1:]}."

    choices = itertools.product(english, subject.english, direct_object.english)
    translations = [fill_template(*choice) for choice in choices]
    return Phrase(fill_template(german, subject.german, direct_object.german), translations)
