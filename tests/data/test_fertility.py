import pytest

from collab_nmt import UserError
from collab_nmt.data.fertility import align_words, compute_fertilities
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from tests.support.runs import prepare_corpus

FERTILITY_OVERRIDES = {"model.copy": "fertility", "data.alignments": "links"}
PAIRS = [("a b", "x y y")] * 9 + [("", "dropped"), ("b a", "y y x")]


@pytest.mark.parametrize(
    ("links", "source_lengths", "target_lengths", "expected"),
    [
        ([(0, 1), (2, 0)], [1, 1, 1], [1, 2], [2, 0, 1]),
        ([(1, 1), (0, 3)], [1, 1], [1, 1, 1, 1], [1, 3]),
        ([(1, 0), (0, 0)], [2, 1], [3], [2, 1, 0]),
        ([], [1, 1], [2], [2, 0]),
    ],
)
def test_compute_fertilities_assigns_every_target_token(
    links, source_lengths, target_lengths, expected
):
    assert compute_fertilities(links, source_lengths, target_lengths) == expected


def test_fertilities_from_a_pharaoh_file_skip_dropped_pairs(tmp_path):
    write_lines(tmp_path / "links", ["0-0 1-1 1-2"] * 9 + ["", "0-0 1-2"])
    dataset = prepare_corpus(tmp_path, PAIRS, FERTILITY_OVERRIDES, "nat").load_dataset()
    assert list(dataset.fertility) == [[1, 2]] * 9 + [[2, 1]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["0-0"] * 10, "has 10 lines, but data.train has 11"),
        (["0-0"] * 10 + ["2-3"], "line 11: a link is outside"),
        (["0:0"] * 11, "line 1: links must look like"),
    ],
)
def test_invalid_pharaoh_file_is_rejected(tmp_path, lines, message):
    write_lines(tmp_path / "links", lines)
    with pytest.raises(UserError, match=message):
        prepare_corpus(tmp_path, PAIRS, FERTILITY_OVERRIDES, "nat")


def test_align_words_links_a_reordered_verb():
    pytest.importorskip("eflomal", reason="the align extra is not installed")
    pairs = [
        [line.strip(".").lower() for line in pair]
        for pair in synthetic.generate_pairs("train", "de", "en")
    ]
    alignments = align_words(*zip(*pairs, strict=True))
    is_linked = [
        (len(german.split()) - 1, english.split().index("finds")) in links
        for (german, english), links in zip(pairs, alignments, strict=True)
        if german.endswith("findet")
    ]
    assert sum(is_linked) > 0.8 * len(is_linked) > 0
