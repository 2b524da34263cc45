"""Spans and terms, first with fake models and then through `Translator` and the command line."""

import random
import re

import jax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from collab_nmt import Translator
from collab_nmt.config.recipes import load_recipe
from collab_nmt.inference.exact_spans import SpanKeeper
from collab_nmt.inference.rescoring import Candidate
from collab_nmt.text.glossary import Glossary
from collab_nmt.text.spans import parse_template
from collab_nmt.train import job

LITERALS = ["4711", "https://a.org/x?y=z", "me@b.org", "{name}", "%s", "%d", "\x01", "\x02", "term"]
TOKENS = st.recursive(
    st.sampled_from([*LITERALS, "word", "word,", "<br/>"]),
    lambda children: st.builds(
        lambda name, content: f"<{name}>{' '.join(content)}</{name}>",
        st.sampled_from("bi"),
        st.lists(children, max_size=3),
    ),
    max_leaves=6,
)
LINE = "Der <b>Hund</b> von {name} sieht 4711 Bälle auf https://a.org/x."


def translate(text, model, has_placeholders=True, terms=None):
    def translate_texts(inputs):
        return [[Candidate(model(text), 0.0)] for _, text in inputs]

    source = parse_template(text, Glossary((terms or {}).items()))
    results = SpanKeeper(("de", "en"), has_placeholders).translate({0: source}, translate_texts)
    return results[0][0].template.render()


def make_faulty_model(seed):
    """Reorders, and sometimes drops, repeats, joins or invents, words and placeholders."""
    rng = random.Random(seed)

    def model(text):
        tokens = re.findall(r"[\x01-\x06]|[^\s\x01-\x06]+", text)
        rng.shuffle(tokens)
        faults = ["", "{0} {0} ", "{0}", "{0} \x03 ", "41 "]
        texts = ((rng.choice(faults) if rng.random() < 0.1 else "{0} ").format(x) for x in tokens)
        return "".join(texts).strip() or "word"

    return model


@settings(max_examples=300)
@given(st.lists(TOKENS, max_size=5), st.integers(0, 1000), st.booleans())
def test_any_model_keeps_each_span_once_and_tags_nested(tokens, seed, has_placeholders):
    source = " ".join(["word", *tokens, "{name}"])
    output = translate(source, make_faulty_model(seed), has_placeholders, {"term": "listed"})
    expected = source.replace("term", "listed")
    for literal in [*LITERALS, "listed", "<b>", "</b>", "<i>", "</i>", "<br/>", "\x03"]:
        assert output.count(literal) == expected.count(literal)
    assert re.findall("%[sd]", output) == re.findall("%[sd]", source)
    etree.fromstring(re.sub("[\x01\x02]", "", f"<root>{output}</root>"))


@pytest.mark.parametrize(
    ("source", "outputs", "expected"),
    [
        (
            "Ein <b>Hund</b> sieht <i>Katzen</i>.",
            {"Ein \x01 Hund\x02 sieht \x03 Katzen\x04.": "\x03 Cats \x04, a\x01 dog\x02 sees."},
            "<i>Cats</i>, a <b>dog</b> sees.",
        ),
        ("{a} mag {b}.", {"\x01 mag \x02.": "\x02 \x02 pleases \x01."}, "{b} pleases {a}."),
        ("Der 3. Platz", {"Der 3. Platz": "The 3rd place"}, "The 3rd place"),
        ("Für 1,5 Tage", {"Für 1,5 Tage": "For 15 days", "Für \x01 Tage": "\x01 days"}, "1.5 days"),
        ("Ein Hund.", {"Ein Hund.": "A \x02 dog \x01."}, "A dog."),
        ("Hund bellt", {"Hund bellt": "\x01"}, "Hund bellt"),
    ],
)
def test_placeholders_are_replaced_where_the_model_put_them(source, outputs, expected):
    assert translate(source, outputs.__getitem__) == expected


@pytest.mark.parametrize(
    ("source", "outputs", "expected"),
    [
        ("Auftrag 4711 kam.", {"Auftrag 4711 kam.": "Order 41 came."}, "Order 4711 came."),
        (
            "Für 2 Mio. Leute",
            {"Für 2 Mio. Leute": "For 2,000,000 people", "Für Mio. Leute": "For million people"}
            | {"Für": "For", "Mio. Leute": "Million people"},
            "For 2 million people",
        ),
        (
            "Er liest www.a.de heute.",
            {"Er liest www.a.de heute.": "He reads w today.", "Er liest heute.": "He reads today."}
            | {"Er liest": "He reads", "heute.": "Today."},
            "He reads www.a.de today.",
        ),
    ],
)
def test_model_without_placeholder_training_keeps_spans(source, outputs, expected):
    assert translate(source, outputs.__getitem__, has_placeholders=False) == expected


@pytest.mark.parametrize(
    "source",
    [
        "Das <b>Haus</b>tier und <b>Hund</b> bellt, zwei<b>drei</b> <i><b>vier</b></i>.",
        'Sag "<b>Hallo</b>" zu l\'<b>aide</b> per E-<b>Mail</b> <x id="1"/> da',
        "H<sub>2</sub>O und CO<sub>2</sub> in 10<sup>3</sup> <b> weit </b> weg",
        "Noch %dh und %s%s <video controls>Film</video>",
        "请打开<b>设置</b>和{name}的3个文件。",
    ],
)
@pytest.mark.parametrize("has_placeholders", [True, False])
def test_identity_model_changes_no_space(source, has_placeholders):
    assert translate(source, str, has_placeholders) == source


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("Die <b>Katze</b>n schlafen", "The \x01 cats\x02 sleep", "The <b>cats</b> sleep"),
        ("我的狗猫很好。", "My\x01\x02are good.", "My dog cat are good."),
        ("Es wiegt 1,500 kg", "It weighs 1500 kg", "It weighs 1.500 kg"),
        ("Bis 12345 um 10.30", "Until 12.345 at 10:30", "Until 12345 at 10:30"),
    ],
)
def test_model_cannot_join_words_or_change_a_value(source, output, expected):
    assert translate(source, lambda _: output, terms={"狗": "dog", "猫": "cat"}) == expected


def test_candidate_that_empties_an_element_is_rejected():
    assert (
        translate("Ein <b>Hund</b>", lambda x: x.replace(" Hund\x02", "\x02 Hund"))
        == "Ein <b>Hund</b>"
    )


def test_only_an_initial_term_is_capitalized():
    terms = {"Hund": "dog", "npm": "npm"}
    assert translate("„Hund und Hund“", str, terms=terms) == "„Dog und dog“"
    assert translate("npm läuft", str, terms=terms) == "npm läuft"


@pytest.fixture(scope="module")
def translator(small_run):
    return Translator.load(small_run, devices=jax.devices()[:1])


@pytest.mark.parametrize("decoder", ["ar", "nar"])
def test_every_candidate_has_the_spans_and_terms(translator, decoder):
    options = {"decoder": decoder, "glossary": {"Hund": "quokka"}}
    for candidates in translator.nbest([LINE, LINE.replace("sieht", "SIEHT")], 2, **options):
        for text, _ in candidates:
            for span in ("<b>", "quokka", "</b>", "{name}", "4711", "https://a.org/x"):
                assert text.count(span) == 1


def test_uppercase_sentence_keeps_the_case_of_its_spans(translator):
    assert "{name}" in translator.translate("DER HUND SIEHT {name} UND DIE TASCHEN.")


def test_exact_spans_can_be_disabled(translator):
    assert "4711" not in translator.translate("Der Hund sieht 4711 Bälle.", exact_spans=False)


def test_decode_reads_a_glossary_and_does_not_overwrite_it(cli, small_run, tmp_path):
    (path := tmp_path / "terms.tsv").write_text("Hund\tquokka\n")
    flags = "decode", f"--workdir={small_run}", f"--glossary={path}"
    assert cli(*flags, stdin=b"Hund!\n")[:2] == (0, "quokka!\n")
    assert cli(*flags, f"--output={path}", stdin=b"Hund!\n")[0] == 2
    assert path.read_text() == "Hund\tquokka\n"


@pytest.mark.slow
def test_trained_model_moves_spans_with_their_words(tmp_path):
    overrides = {"data.placeholder_share": 0.5, "train.steps": 400, "train.validate_every": 400}
    job.train(load_recipe("demo:ar", overrides), tmp_path, jax.devices()[:1])
    translator = Translator.load(tmp_path, devices=jax.devices()[:1])
    line = "Gestern hat die <b>Katze</b> den Zauberstab gefunden."
    output = translator.translate(line, glossary={"Zauberstab": "magic wand"})
    assert output == "Yesterday the <b>cat</b> found the magic wand."
