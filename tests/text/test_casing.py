import pytest

from collab_nmt.text.casing import Truecaser, is_uppercase, to_uppercase
from collab_nmt.text.tokenizer import Tokenizer

CORPUS = ["Heute fährt der große Bus zur NASA.", "Morgen steht der Bus in der Straße."] * 20


def make_truecaser(lines, language="de"):
    return Truecaser(Tokenizer.train(lines, 400), language)


@pytest.mark.parametrize("sentence", [*CORPUS[:2], "Der Bus fährt zur B12."])
def test_truecase_restores_the_casing_of_the_training_text(sentence):
    lines = [*CORPUS, "Dort hält der Bus."]
    assert make_truecaser(lines).truecase(sentence.upper()) == sentence


@pytest.mark.parametrize("sentence", ["Heute fährt der BUS.", "NASA", "我坐BUS。", "12"])
def test_truecase_ignores_acronyms_and_cased_text(sentence):
    assert make_truecaser(CORPUS).truecase(sentence) is None


@pytest.mark.parametrize(
    ("sentence", "expected", "is_output_uppercase"),
    [
        ("MORGEN steht der Bus zur NASA.", "Morgen steht der Bus zur NASA.", False),
        ("MORGEN FÄHRT DER BUS 5 km.", "Morgen fährt der Bus 5 km.", True),
        ("DER BUS STEHT www.example.com", "Der Bus steht www.example.com", True),
    ],
)
def test_truecase_restores_capitals_in_mixed_text(sentence, expected, is_output_uppercase):
    assert make_truecaser([*CORPUS, "Dort hält der Bus."]).truecase(sentence) == expected
    assert is_uppercase(sentence) == is_output_uppercase


def test_truecase_ignores_uppercase_text_for_an_uppercase_vocabulary():
    lines = [*map(str.upper, CORPUS), *["Today the big coach goes to Boston."] * 20]
    assert make_truecaser(lines).truecase("BOSTON") is None


def test_truecase_lowercases_for_a_lowercased_vocabulary():
    truecaser = make_truecaser(map(str.lower, CORPUS))
    assert truecaser.truecase("DER BUS STEHT.") == "der bus steht."


def test_truecase_inverts_to_uppercase_in_turkish():
    sentence = "Bu ışık iyi."
    truecaser = make_truecaser([sentence] * 20, "tur")
    assert to_uppercase(sentence, "tur") == "BU IŞIK İYİ."
    assert truecaser.truecase("BU IŞIK İYİ.") == sentence
