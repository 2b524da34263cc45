import pytest
import sentencex
from hypothesis import example, given
from hypothesis import strategies as st

from collab_nmt.text.segmentation import join_sentences, split_copied_tokens, split_sentences

FRAGMENTS = [
    *".!?。…„“\"'()「」 \r\n\0\x85\u2028🦙\u00a0B",
    ". ",
    "Dr. ",
    "3. ",
    "Das",
    "und",
    "你好",
]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "Der Zug hält. |Wer steigt aus? |Niemand!"),
        ("deu_Latn", "Am 7. Juni kauft Prof. Weber u. a. Brot in St. Gallen. |Es regnet."),
        ("de", "Sie wurde im 2. Rennen Dritte. |Er trug die Nummer 8. |Das half nicht."),
        ("de", "Der Zug hält. |12 Leute steigen laut Abs. 3 an Gleis Nr. 4 aus."),
        ("en", "It left on Sept. 11 with approx. 30 people. |2 stayed."),
        ("de", "AM 7. JUNI KOMMT DR. WEBER. |ER BLEIBT."),
        ("de", "Sie ruft: „Der Bus kommt.“ |Alle laufen los."),
        ("de", "„Der Bus kommt. |Lauft ihr mit? |Wir warten nicht.“"),
        ("de", "Das Stück „Wer klopft? Niemand“ läuft heute."),
        ("de", "„Kommst du?“, fragt sie."),
        ("de", "Erste Zeile\r|Zweite Zeile\u2028|Dritte Zeile"),
        ("en", "Open https://example.com/Find?Name=Tom or Notes.TXT now. |Then wait."),
        ("en", 'Is it "really true"? asks Tom.'),
        ("en", 'she said : " it rains . "'),
        ("fr", "Il voit M. Martin. |Il part."),
        ("zho_Hans", "下雨了。|她说：“回家吧。”|我们走了！"),
        ("ja", "彼は「行く。」と答えた。|雨が降った。"),
        ("de", "Es regnet. |(Der Zug hält.) |**Alle warten.** |Niemand kommt… |Es wird kalt."),
        ("de", "der zug hält bzw. steht am gleis. |niemand steigt aus."),
        ("source", "The bus stops. |Nobody leaves."),
    ],
)
def test_split_sentences_splits_at_sentence_ends_only(language, text):
    expected = [sentence.strip() for sentence in text.split("|")]
    assert split_sentences(text.replace("|", ""), language) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("de", "• |Der Zug hält."),
        ("de", "b) |🙂 |Der Zug hält |🚂🚂"),
        ("de", "2. |Der Zug hält."),
        ("en", "2. |Trains stop."),
        ("de", "2. Klasse ist voll."),
        ("en", "- 5 degrees is cold."),
        ("de", "https://example.com/zug |Der Zug hält. |info@example.com"),
        ("en", "example.com sells tickets at www.example.com"),
    ],
)
def test_split_copied_tokens_separates_markers_emoji_and_addresses(language, text):
    expected = [part.strip() for part in text.split("|")]
    assert split_copied_tokens(text.replace("|", ""), language) == expected


@given(
    fragments=st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=40),
    repeat_count=st.sampled_from([1, 150]),
    language=st.sampled_from(["de", "en", "zh", "ja", "el", ""]),
)
@example(fragments=["Ligne B\u00a0. Fin."], repeat_count=1, language="fr")
def test_split_sentences_drops_only_whitespace(fragments, repeat_count, language):
    line = "".join(fragments) * repeat_count
    sentences = [
        y for x in split_sentences(line, language) for y in split_copied_tokens(x, language)
    ]
    assert "".join("".join(sentences).split()) == "".join(line.split())
    assert all(sentences)


def test_split_sentences_is_unaffected_by_window_edges():
    sentences = [f"Dr. Weber zählt am 7. Juni {'sehr ' * (n % 9)}viele Vögel." for n in range(300)]
    assert split_sentences(" ".join(sentences), "de") == sentences


@pytest.mark.parametrize("unit", ["„a. B ", "Wort ", "Es regnet. "])
def test_split_sentences_passes_bounded_windows_to_sentencex(monkeypatch, unit):
    sizes, find_boundaries = [], sentencex.get_sentence_boundaries

    def record_size(language, text):
        sizes.append(len(text))
        return find_boundaries(language, text)

    monkeypatch.setattr(sentencex, "get_sentence_boundaries", record_size)
    split_sentences(unit * 5000, "de")
    assert max(sizes) <= 2048
    assert sum(sizes) <= 10 * len(unit) * 5000


@pytest.mark.parametrize(
    ("sentences", "separator"),
    [
        (["It rains.", "We stay."], " "),
        (["下雨了。", "她说：“回家吧。”", "我们走了。"], ""),
        (["雨が降った。", "帰ります。"], ""),
        (["비가 옵니다.", "집에 갑니다."], " "),
        (["ฝนตก", "เรากลับบ้าน"], " "),
        (["下雨 了 。", "我们 走 。"], " "),
        (["https://example.com/a", "下雨了。"], " "),
    ],
)
def test_join_sentences_uses_the_separator_of_the_script(sentences, separator):
    assert join_sentences(sentences) == separator.join(sentences)
