"""Language codes, and the names that corpus files give to languages, columns and directions."""

import enum
import functools
import re
from typing import NamedTuple

type Languages = tuple[str, str]
"""Source and target."""


class Direction(enum.Enum):
    """How a record's languages relate to the configured source and target language."""

    FORWARD = enum.auto()
    REVERSED = enum.auto()

    def orient[Item](self, pair: tuple[Item, Item]) -> tuple[Item, Item]:
        return pair if self is Direction.FORWARD else (pair[1], pair[0])


class ParsedName(NamedTuple):
    """A column name or language tag. `Source (de_AT)` has side "source" and qualifier "de at"."""

    side: str | None
    qualifier: str
    """The words other than the side and fillers such as "text"."""
    language: str = ""
    script: str | None = None
    territory: str | None = None


_SIDES = {"source": "source", "src": "source", "target": "target", "tgt": "target", "trg": "target"}
_WORD_BOUNDARY = re.compile(r"[-_:/\s()（）\[\]]+|\.(?=\w)|(?<=[a-z])(?=[A-Z])")
_FILLER = re.compile(r"(text|sentences?|translation)\d?")
_TRAILING_NOTE = re.compile(r"[(（\[][^(（\[]*[)）\]]\s*$")
_LOCALE = re.compile(r"[a-z]{2}[-_][A-Z]{2}")  # In de-CH, CH is not Chamorro.
_PAIR_SEPARATOR = re.compile(r"-*>|→| to |[-_2/|: ]")
_UNOFFICIAL_SUBTAGS = ("Hans", "chs"), ("Hant", "cht"), ("419", "xl"), ("", "xx")


@functools.lru_cache(maxsize=4096)
def get_base_language(code: str) -> str:
    """The standard language subtag: `zh` for `zh-CN`, `zho_Hans` and `cmn`.

    A code that is not a language tag, such as the file suffix `source`, only loses its case.
    """
    import langcodes

    subtag = re.split("[-_.]", code.lower())[0]
    try:
        return langcodes.standardize_tag(subtag, macro=True).partition("-")[0]
    except ValueError:
        return subtag


@functools.lru_cache(maxsize=4096)
def parse_name(text: str, languages: Languages) -> ParsedName:
    """Parses `de_AT`, `Source (German)` or `German (final)`. `de_url` has no language."""
    import langcodes

    text = text[:100]
    words = [word for word in _split_words(text) if not _FILLER.fullmatch(word)]
    side = next((_SIDES[word] for word in words if word in _SIDES), None)
    words = [word for word in words if word not in _SIDES]
    qualifier, tag = " ".join(words), _make_language_tag(words, languages)
    is_valid = re.match(r"\w{2,3}([-_]|$)", tag) and langcodes.tag_is_valid(tag)
    if not is_valid or (parsed := langcodes.get(tag)).extlangs:
        without_note, has_note = _TRAILING_NOTE.subn("", text)
        if has_note:
            return parse_name(without_note, languages)._replace(qualifier=qualifier)
        return ParsedName(side, qualifier)
    language, territory = get_base_language(parsed.language or "und"), parsed.territory
    # Many three-letter words, such as "yes", are ISO 639-3 codes.
    is_plausible = len(language) == 2 or language in map(get_base_language, languages)
    # `de_id` and `de_no` are columns of numbers, not German in Indonesia or Norway.
    is_number_column = territory in ("ID", "NO") and language not in ("id", "no", "nb", "nn")
    if not is_plausible or is_number_column:
        return ParsedName(side, qualifier)
    script = (parsed.maximize() if territory else parsed).script
    return ParsedName(side, qualifier, language, script, territory)


def find_mentioned_language(text: str, languages: Languages) -> str:
    """The language named in a text of up to four words: `en` for `English original`."""
    words, configured = _split_words(text), list(map(get_base_language, languages))
    codes = {word: parse_name(word, languages).language for word in words if len(words) <= 4}
    # Short words such as "it" and "no" are the codes of other languages too.
    mentions = (x for word, x in codes.items() if x in configured or (x and len(word) > 3))
    return parse_name(text, languages).language or next(mentions, "")


def may_mention_language(text: str, languages: Languages) -> bool:
    """A fast necessary condition for `text` to name one of `languages`."""
    configured, name_words = list(map(get_base_language, languages)), _load_name_words(languages)
    return any(
        word in name_words or (len(word) <= 3 and get_base_language(word) in configured)
        for word in _split_words(_PAIR_SEPARATOR.sub(" ", text))
    )


@functools.lru_cache(maxsize=4096)
def find_matches(names: tuple[str, ...], code: str, languages: Languages) -> list[int]:
    """The indices of the names that match `code` best. An exact code precedes a variant."""
    expected, scores = parse_name(code, languages), {}
    for index, text in enumerate(names):
        name = parse_name(text, languages)
        exactness = (
            text.strip().casefold() == code.casefold(),
            name.qualifier == expected.qualifier != "",
        )
        subtags = (name.script, expected.script), (name.territory, expected.territory)
        is_other_variant = any(a and b and a != b for a, b in subtags)
        if any(exactness) or (name.language == expected.language != "" and not is_other_variant):
            # "id" and "no" are row numbers far more often than Indonesian and Norwegian.
            scores[index] = name.qualifier not in ("id", "no"), text == code, exactness
    return [index for index, score in scores.items() if score == max(scores.values())]


@functools.lru_cache(maxsize=4096)
def get_direction(tags: tuple[str, ...], languages: Languages) -> Direction | None:
    """The direction of `("de", "en")`, `("de", "")` or `("de-en",)`. None for other languages."""
    if len(tags) == 1:
        directions = (get_direction(pair, languages) for pair in _split_pair(tags[0]))
        return next(filter(None, directions), None)
    tag_indices = [index for index, tag in enumerate(tags) if tag]
    for direction in Direction if tag_indices else ():
        codes = direction.orient(languages)
        if all(find_matches(tags, codes[index], languages) == [index] for index in tag_indices):
            return direction
    return None


def parse_language_pair(tags: tuple[str, ...], languages: Languages) -> set[str]:
    """The two different languages of `("de", "fr")` or `("de-fr",)`, or else the empty set."""
    if len(tags) == 1:
        pairs = [] if _LOCALE.fullmatch(tags[0]) else _split_pair(tags[0])
        return next(filter(None, (parse_language_pair(pair, languages) for pair in pairs)), set())
    codes = {parse_name(tag, languages).language for tag in tags} - {""}
    return codes if len(codes) == 2 else set()


def _make_language_tag(words: list[str], languages: Languages) -> str:
    """Replaces names with subtags: `de-AT` for "german austria", `en` for "english en"."""
    codes, subtags = _load_names(languages)
    name_length = max((n for n in range(len(words) + 1) if " ".join(words[:n]) in codes), default=0)
    if name_length and (code := codes[" ".join(words[:name_length])]) != words[0]:
        remainder = words[name_length:]
        words = remainder if remainder[:1] == [code] else [code, *remainder]
    suffix = subtags.get(" ".join(words[1:]), "-".join(words[1:]))
    return "-".join([*words[:1], suffix]).strip("-")


def _split_pair(text: str) -> list[tuple[str, str]]:
    """Every way to split `text` at a separator, since `pt-BR-en` has several."""
    return [(text[: x.start()], text[x.end() :]) for x in _PAIR_SEPARATOR.finditer(text[:40], 1)]


def _split_words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD_BOUNDARY.split(text) if word]


@functools.cache
def _load_name_words(languages: Languages) -> set[str]:
    configured, codes = set(map(get_base_language, languages)), _load_names(languages)[0]
    names = (name for name, code in codes.items() if get_base_language(code) in configured)
    return set(" ".join(names).split())


@functools.cache
def _load_names(languages: Languages) -> list[dict[str, str]]:
    """Language codes by name, in English and in `languages`, and subtags by English name."""
    from babel import Locale, localedata

    english, pair = Locale("en"), list(map(get_base_language, languages))
    locales = [*(Locale(code) for code in pair if localedata.exists(code)), english]
    codes = [(x, name) for locale in locales for x, name in locale.languages.items()]
    codes = [(x, name) for x, name in codes if len(x.partition("_")[0]) == 2 or x in pair]
    subtags = [*english.scripts.items(), *english.territories.items(), *_UNOFFICIAL_SUBTAGS]
    return [{" ".join(_split_words(name)): x for x, name in items} for items in (codes, subtags)]
