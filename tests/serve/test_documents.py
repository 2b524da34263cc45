"""Text and HTML documents, with fake models."""

import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from collab_nmt.serve.documents import HtmlDocument, TextDocument
from collab_nmt.text.partitioning import partition_translation

TEXTS = st.text("ab <>&\"'\n\xa0;#1", max_size=12).map(html.escape)
TAGS = st.sampled_from(["b", "a href='x?y=1&amp;z'", "P", "code", 'span translate="no"', "li\n"])
WELL_FORMED = st.recursive(
    TEXTS | st.sampled_from(["<br/>", "<x id='1'/>", "<!-- a > b -->"]),
    lambda children: st.builds(
        lambda tag, content: f"<{tag}>{''.join(content)}</{tag.split()[0]}>",
        TAGS,
        st.lists(children, max_size=4),
    ),
)


def translate(document, function):
    return document.render(list(map(function, document.lines)))


def test_text_keeps_line_breaks_and_indentation():
    assert translate(TextDocument("  a b \r\n\n \n\tc"), str.upper) == "  A B \r\n\n \n\tC"


@given(st.lists(WELL_FORMED).map("".join), st.text("x <>&/b.", min_size=1))
def test_html_keeps_its_markup_whatever_the_translation(source, translation):
    output = translate(HtmlDocument(source), lambda _: translation)
    etree.fromstring(f"<root>{output}</root>")
    assert re.findall("<[^>]*>", output) == re.findall("<[^>]*>", source)


@given(st.text('<>/!-&;ab ="\n', max_size=30))
def test_malformed_html_loses_no_letter(source):
    output = translate(HtmlDocument(source), lambda line: line)
    assert re.sub("[^ab]", "", html.unescape(output)) == re.sub("[^ab]", "", html.unescape(source))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p title='a'>\n b &amp; c\n</p>", "<p title='a'>\n B &amp; C\n</p>"),
        ("a <b>b <i>c</i></b> d.", "A <b>B <i>C</i></b> D."),
        ("10<sup>3</sup> h<sub>2</sub>o a-<b>b</b>", "10<sup>3</sup> H<sub>2</sub>O A-<b>B</b>"),
        ("<a>a</a><a>b</a>", "<a>A</a><a>B</a>"),
        (
            "<ul><li translate=no>a<li>b<li translate=no>c</ul>d",
            "<ul><li translate=no>a<li>B<li translate=no>c</ul>D",
        ),
        ("<b>a</b> <i>b</i>", "<b>A</b> <i>B</i>"),
        ("a<script>b<c</script>d<br>e", "A<script>b<c</script>D<br>E"),
        ("<i translate=no>a<i>b</i>c</i> d", "<i translate=no>a<i>b</i>c</i> D"),
        (
            "<p class='x notranslate'>a</p><img translate=no>b",
            "<p class='x notranslate'>a</p><img translate=no>B",
        ),
        ("<!doctype html><title>a</title>1 < 2", "<!doctype html><title>A</title>1 &lt; 2"),
    ],
)
def test_html_translates_only_its_text(source, expected):
    assert translate(HtmlDocument(source), str.upper) == expected


def test_inline_tags_surround_their_words_in_the_sentences_translation():
    translations = {
        "Ein großer Hund läuft am Strand.": "There is a big dog running on the beach.",
        "Ein": "A man",
        "großer Hund": "Big dog.",
        "läuft am Strand.": "running on the beach.",
    }
    output = translate(HtmlDocument("Ein <a>großer Hund</a> läuft am Strand."), translations.get)
    assert output == "There is a <a>big dog</a> running on the beach."


@given(st.text("ab 狗.,", max_size=40), st.lists(st.text("ab ", min_size=1), max_size=5))
def test_pieces_concatenate_to_the_translation(translation, inner_parts):
    parts = ["a", *inner_parts, "b"]
    pieces = partition_translation(translation, parts, parts)
    assert "".join(pieces) == translation
    if len(translation.split()) >= len(parts):
        assert [bool(x.strip()) for x in pieces] == [bool(x.strip()) for x in parts]
