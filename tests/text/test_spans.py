import pytest

from collab_nmt.text.numbers import localize_number, normalize_number
from collab_nmt.text.segmentation import split_sentences
from collab_nmt.text.spans import parse_template


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Nr. 4711 kostet 38,50 € oder 1 000 ¥.", ["4711", "38,50", "1 000"]),
        ("Am 2020-10-03 um 10:30, bei -5 Grad, A-7.", ["2020-10-03", "10:30", "-5", "7"]),
        ("Siehe (https://a.de/x?y=1), www.b.de.", ["https://a.de/x?y=1", "www.b.de"]),
        ("Siehe https://a.org/Hund_(Tier).", ["https://a.org/Hund_(Tier)"]),
        ("请访问https://a.cn/b了解，或https://a.cn/狗。", ["https://a.cn/b", "https://a.cn/狗"]),
        ("Schreib an 'o'neil+x@a.de'!", ["o'neil+x@a.de"]),
        ("%s hat %.2f%% von %1$d und %(n)s", ["%s", "%.2f", "%%", "%1$d", "%(n)s"]),
        ("{} {0} {a.b:>3} {{ x }} ${y}", ["{}", "{0}", "{a.b:>3}", "{{ x }}", "${y}"]),
        ("<a href='x>y' id=2>b</a><br/>", ["<a href='x>y' id=2>", "</a>", "<br/>"]),
        ("是-5度, „-5“, -$5, a .5", ["-5", "-5", "-$5", ".5"]),
        ("%dh {0,number} {% x %} <0> &#8364;", ["%d", "{0,number}", "{% x %}", "<0>", "&#8364;"]),
        ("https://a.org/x에서 https://a.org/y；", ["https://a.org/x", "https://a.org/y"]),
        (
            "Ein Info-https://a.org/1 und git+ssh://a.org/b",
            ["https://a.org/1", "git+ssh://a.org/b"],
        ),
        ("a < b, <bitte hier klicken>, {a und b}, z.B. x%ig", []),
        ("100万元, 2万5000, 5月3日, tháng 12", ["3"]),
    ],
)
def test_parse_template_finds_spans(text, expected):
    template = parse_template(text)
    assert [span.text for span in template.spans] == expected
    assert template.render() == text


@pytest.mark.parametrize(
    ("left", "right", "is_equal"),
    [
        ("1.000,5", "1,000.5", True),
        ("1 000", "1000", True),
        ("10.30", "10:30", True),
        ("٢٣", "23", True),
        ("1,5", "15", False),
        ("-5", "5", False),
        ("10-20", "10.20", False),
    ],
)
def test_numbers_are_equal_only_up_to_notation(left, right, is_equal):
    assert (normalize_number(left) == normalize_number(right)) == is_equal


@pytest.mark.parametrize(
    ("number", "languages", "expected"),
    [
        ("1.000,5", ("de", "en"), "1,000.5"),
        ("1,000", ("eng", "deu"), "1.000"),
        ("-1,5-2,5", ("de", "en"), "-1.5-2.5"),
        ("1 299,99", ("fr", "en"), "1 299.99"),
        ("3.14", ("en", "de"), "3.14"),
        ("3.10.2020", ("de", "en"), "3.10.2020"),
        ("192.168.100.200", ("de", "en"), "192.168.100.200"),
        ("1,5", ("source", "target"), "1,5"),
    ],
)
def test_localize_number_changes_only_unambiguous_separators(number, languages, expected):
    assert localize_number(number, languages) == expected


def test_sentence_boundaries_are_outside_tags():
    sentences = [
        '<b>Der <a title="Eins. Zwei">Hund</a> bellt.</b>',
        "<i><u>Die Katze</u></i> auch.",
    ]
    assert split_sentences(" ".join(sentences), "de") == sentences
