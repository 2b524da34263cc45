import pytest

from collab_nmt.text.copying import has_words


@pytest.mark.parametrize(
    "text",
    [
        "1984",
        "3,99 £",
        "* * *",
        "🦙",
        "https://example.com/Katze?Seite=2#oben",
        "<http://user@example.com:8080/>",
        "https://example.com/wiki/猫",
        "**https://example.com**",
        "https://пример.example",
        "Example.com",
        "ℹ️",
        "a)",
        "WWW.EXAMPLE.COM",
        "example.com/katze",
        "jörg.weber+post@example.com.",
        "+49 30 1234, info@example.com",
    ],
)
def test_has_words_is_false_for_symbols_urls_and_emails(text):
    assert not has_words(text)


@pytest.mark.parametrize(
    "text",
    ["a", "猫", "3 Katzen", "z.B.", "und/oder", "Siehe www.example.com", "请联系info@example.com"],
)
def test_has_words_is_true_for_text_with_a_word(text):
    assert has_words(text)
