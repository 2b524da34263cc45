"""XML corpora: TMX, XLIFF 1.2 and 2, and WMT's test sets. Units are parsed one at a time."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collab_nmt.config import DataConfig
from collab_nmt.data.formats.table import Record, find_columns
from collab_nmt.data.text_io import join_lines, open_decompressed
from collab_nmt.errors import UserError

type Element = Any
type Unit = list[tuple[str, str]]  # Names and texts. A name repeats for each further reference.

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_UNITS = "{*}tu", "{*}TU", "{*}trans-unit", "{*}unit", "{*}doc"
_PLACEHOLDERS = "ph", "x", "cp"  # Inline code elements of TMX and XLIFF.
_DELETIONS = {("mtype", "x-sdl-deleted"), ("{MQXliff}tctype", "del")}  # Trados's and memoQ's.
# Two letters or digits, outside the scripts without spaces: Thai, Lao, Burmese, Khmer, kana, Han.
_WORD_EDGES = re.compile(r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u9fff]{2}")
_BREAK_TYPE = re.compile(r"(x-|xlf:)?(lb|pb|cb|br|tab)", re.IGNORECASE)
_BREAK_CODE = re.compile(r"<(\w+:)?(br|tab)\b|\\(n|t|line|par|tab)\b|^\s+$", re.IGNORECASE)
_SPACE_CODE = re.compile(r"&nbsp;|</?(p|div|li|t[dh]|h\d)\b", re.IGNORECASE)


def read_xml(path: Path, config: DataConfig) -> Iterator[Record]:
    for unit_number, unit in enumerate(_read_units(path, config), 1):
        first_texts = dict(reversed(unit))
        yield ("unit", unit_number), tuple(first_texts), tuple(first_texts.values())


def read_extra_references(path: Path, config: DataConfig) -> Iterator[list[str]]:
    """For each pair of a WMT test set, the references after its first."""
    for unit in _read_units(path, config):
        names = tuple(dict(unit))
        if "source" not in names and (indices := find_columns(names, config.languages)):
            yield [join_lines(text) for name, text in unit if name == names[indices[1]]][1:]


def _read_units(path: Path, config: DataConfig) -> Iterator[Unit]:
    from lxml import etree

    space = " " if config.reader_version > 1 else ""
    options = {"resolve_entities": "internal", "remove_comments": True, "remove_pis": True}
    with open_decompressed(path) as stream:
        try:
            for _, element in etree.iterparse(stream, tag=_UNITS, **options):
                yield from _split_unit(element, space)
                for node in (element, *element.iterancestors()):  # Frees the earlier units.
                    while node.getprevious() is not None:
                        del node.getparent()[0]
        except etree.XMLSyntaxError as error:
            remedy = " XML forbids control characters. Delete them." * ("Char value" in error.msg)
            cause = join_lines(error.msg)
            raise UserError(f"cannot parse {path} as XML: {cause}.{remedy}") from None


def _split_unit(unit: Element, space: str) -> Iterator[Unit]:
    if (tag := _get_tag(unit)) == "tu":
        segments = ((x, seg) for x in unit for seg in x if _get_tag(seg) == "seg")
        yield [(x.get(_XML_LANG) or x.get("lang", ""), _get_text(y, space)) for x, y in segments]
    elif tag == "doc":
        units: dict[tuple[str, int], Unit] = defaultdict(list)
        for side in unit.iterchildren("src", "ref"):
            occurrences: dict[str, Iterator[int]] = defaultdict(itertools.count)  # Ids may repeat.
            for seg in side.iter("seg"):
                texts = units[seg.get("id"), next(occurrences[seg.get("id")])]
                if text := _get_text(seg, space).strip():
                    texts.append((side.get("lang", ""), text))
        yield from units.values()
    else:
        ancestors = (x.attrib.items() for x in unit.iterancestors("{*}file", "{*}xliff"))
        labels = [x for items in ancestors for x in items if x[0].endswith(("-language", "Lang"))]
        for segment in unit.iterchildren("{*}segment") if tag == "unit" else [unit]:
            sides = list(segment.iterchildren("{*}source", "{*}target"))
            codes = [(f"{_get_tag(x)}-language", x.get(_XML_LANG, "")) for x in sides]
            texts = [(_get_tag(x), _get_text(x, space)) for x in sides]
            cells = [(name, text) for name, text in (*codes, *labels, *texts) if text.strip()]
            is_partial = 0 < _count_marks(segment, "target") < _count_marks(segment, "seg-source")
            yield cells if "target" in dict(cells) and not is_partial else [("untranslated", "")]


def _count_marks(unit: Element, side: str) -> int:
    """The number of XLIFF 1.2 segments with text in the child `side` of `unit`."""
    marks = (mark for x in unit.iterchildren(f"{{*}}{side}") for mark in x.iter("{*}mrk"))
    return sum(x.get("mtype") == "seg" and bool(_get_text(x, "").strip()) for x in marks)


def _get_tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _get_text(element: Element, space: str) -> str:
    """The text without inline codes. A break becomes a newline, and a word boundary `space`."""
    text = element.text or ""
    for child in element:
        tag, tail = _get_tag(child), child.tail or ""
        code = child.text or child.get("equiv-text", "")
        kind = child.get("subType") or child.get("ctype") or child.get("type", "")
        is_between_words = tag in _PLACEHOLDERS and _WORD_EDGES.match(text[-1:] + tail[:1])
        if tag not in (*_PLACEHOLDERS, "bpt", "ept", "it", "ut"):
            text += _get_text(child, space) if _DELETIONS.isdisjoint(child.items()) else ""
        elif _BREAK_TYPE.fullmatch(kind) or _BREAK_CODE.search(code):
            text += "\n"
        elif text[-1:].strip() and (is_between_words or _SPACE_CODE.search(code)):
            text += space
        text += tail
    return text
