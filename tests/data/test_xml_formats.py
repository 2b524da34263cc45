import pytest

from collab_nmt import UserError
from tests.support.corpora import (
    PAIRS,
    escape_rows,
    make_tmx,
    make_wmt_xml,
    make_xliff_1,
    make_xliff_2,
    open_corpus,
    read_corpus,
)

ESCAPED = escape_rows(PAIRS)


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ("Zimmer<ph>&amp;nbsp;</ph>12", "Zimmer 12"),
        ("Nr.<ph>&amp;nbsp;</ph>12", "Nr. 12"),
        ("Oben.<ph>&lt;/p>&lt;p></ph>Unten", "Oben. Unten"),
        ("Oben<ph/><ph/>Unten", "Oben Unten"),
        ("Hallo<ph>{0}</ph>, du <ph>{1}</ph>", "Hallo, du"),
        ("<bpt>&lt;b></bpt>W<ept>&lt;/b></ept>ort", "Wort"),
        ("你<ph/>好", "你好"),
        ("สวัสดี<ph/>ครับ<ph/>ผม", "สวัสดีครับผม"),
        ("좋은<ph/>아침", "좋은 아침"),
        ("Wo<!-- note -->rt", "Wort"),
    ],
)
def test_tmx_inline_codes_keep_word_boundaries(tmp_path, segment, expected):
    assert read_corpus(tmp_path, "a.tmx", make_tmx([(segment, "x")])) == [(expected, "x")]


def test_tmx_unit_with_two_variants_of_one_code_gives_the_first(tmp_path):
    tmx = make_tmx([("Auto", "Wagen", "car")], ("de", "de", "en"))
    assert read_corpus(tmp_path, "a.tmx", tmx) == [("Auto", "car")]


def test_xml_declares_its_own_encoding(tmp_path):
    tmx = '<?xml version="1.0" encoding="Shift_JIS"?>' + make_tmx([("犬", "dog")], ("ja", "en"))
    pairs = read_corpus(tmp_path, "a.tmx", tmx.encode("shift_jis"), languages=("ja", "en"))
    assert pairs == [("犬", "dog")]


@pytest.mark.parametrize(
    ("make_xliff", "segment"),
    [
        (make_xliff_1, '<g id="1">Ob</g>en<x id="2"/>links,<x ctype="lb"/><mrk>unten</mrk>'),
        (make_xliff_2, '<pc id="1">Ob</pc>en<ph id="2"/>links,<ph subType="xlf:lb"/><sc/>unten'),
    ],
)
def test_xliff_inline_codes_keep_word_boundaries(tmp_path, make_xliff, segment):
    pairs = read_corpus(tmp_path, "a.xlf", make_xliff([(segment, "x")]))
    assert pairs == [("Oben links, unten", "x")]


@pytest.mark.parametrize("make_xliff", [make_xliff_1, make_xliff_2])
def test_untranslated_xliff_units_are_skipped_and_counted(tmp_path, caplog, make_xliff):
    assert read_corpus(tmp_path, "a.xliff", make_xliff([("Offen", ""), *ESCAPED])) == PAIRS
    assert "1 of the 5 records" in caplog.text
    assert "['untranslated']" in caplog.text


@pytest.mark.parametrize(
    "attributes", ['mtype="x-sdl-deleted"', 'xmlns:mq="MQXliff" mtype="x-mq-tc" mq:tctype="del"']
)
def test_xliff_tracked_deletions_are_not_text(tmp_path, attributes):
    target = f'Good <mrk {attributes}>day</mrk><mrk mtype="x-sdl-added">night</mrk>'
    xliff = make_xliff_1([("Gute Nacht", target)])
    assert read_corpus(tmp_path, "a.sdlxliff", xliff) == [("Gute Nacht", "Good night")]


@pytest.mark.parametrize("translations", [("Come.", ""), ("Come.",), ("Come.", "Sit.")])
def test_segmented_xliff_unit_is_read_only_if_fully_translated(tmp_path, translations):
    def mark_segments(texts):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{x}</mrk>' for n, x in enumerate(texts))

    segmented = f"<seg-source>{mark_segments(['Komm.', 'Sitz.'])}</seg-source><target>"
    xliff = make_xliff_1([("Komm. Sitz.", mark_segments(translations)), *ESCAPED])
    expected = [("Komm. Sitz.", "Come. Sit.")] if "Sit." in translations else []
    assert (
        read_corpus(tmp_path, "a.xlf", xliff.replace("<target>", segmented, 1)) == expected + PAIRS
    )


def test_xliff_match_proposals_are_not_translations(tmp_path):
    proposal = "<alt-trans><source>Alt</source><target>Old</target></alt-trans><source>"
    xliff = make_xliff_1(ESCAPED).replace("<source>", proposal)
    assert read_corpus(tmp_path, "a.xlf", xliff) == PAIRS


def test_each_xliff_file_element_has_its_own_languages(tmp_path):
    french = make_xliff_1([("Oui", "Yes")], ("fr", "en")).removesuffix("</xliff>")
    german = make_xliff_1(escape_rows(pair[::-1] for pair in PAIRS), ("en-GB", "de-DE"))
    assert read_corpus(tmp_path, "a.xlf", french + german[german.index("<file") :]) == PAIRS


def test_xliff_target_overrides_its_files_language(tmp_path):
    xliff = make_xliff_1([("Ja", "Oui"), *ESCAPED]).replace("<target>O", '<target xml:lang="fr">O')
    assert read_corpus(tmp_path, "a.xlf", xliff) == PAIRS


def test_wmt_test_set_keeps_every_reference(tmp_path):
    documents = [("Eins", "One", "A"), ("Zwei", "", "B")], [("Drei", "Three")], [("Testsuite",)]
    corpus = open_corpus(tmp_path, "test.de-en.xml", make_wmt_xml(*documents))
    expected = [("Eins", "One", "A"), ("Zwei", "B", "B"), ("Drei", "Three", "Three")]
    assert corpus.read_with_references() == expected


def test_wmt_segments_with_one_id_are_not_merged(tmp_path):
    content = make_wmt_xml(ESCAPED).replace('id="3"', 'id="1"')
    assert open_corpus(tmp_path, "a.xml", content).read_with_references() == PAIRS


def test_reversed_wmt_test_set_has_its_source_as_the_only_reference(tmp_path):
    content = make_wmt_xml([("Eins", "One", "A")])
    corpus = open_corpus(tmp_path, "a.xml", content, languages=("en", "de"))
    assert corpus.read_with_references() == [("One", "Eins")]


@pytest.mark.parametrize(
    "entities",
    [
        '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)),
        f'<!ENTITY e0 "{"ha" * 50_000}"><!ENTITY e9 "{"&e0;" * 50_000}">',
    ],
    ids=["exponential", "quadratic"],
)
@pytest.mark.parametrize("make_xml", [make_tmx, make_xliff_1, make_wmt_xml])
def test_entity_expansion_is_rejected(tmp_path, make_xml, entities):
    with pytest.raises(UserError, match="amplification"):
        read_corpus(tmp_path, "a.xml", f"<!DOCTYPE a [{entities}]>" + make_xml([("&e9;", "x")]))


@pytest.mark.parametrize("doctype", ['SYSTEM "tmx14.dtd"', '[<!ENTITY e SYSTEM "{}">]'])
def test_external_entities_are_rejected(tmp_path, doctype):
    (tmp_path / "other").write_text("text")
    tmx = f"<!DOCTYPE tmx {doctype.format(tmp_path / 'other')}>" + make_tmx([("a&e;b", "x")])
    with pytest.raises(UserError, match="Entity 'e' not defined"):
        read_corpus(tmp_path, "a.tmx", tmx)
