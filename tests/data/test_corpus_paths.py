"""Resolution of corpus names to files."""

import pytest

from collab_nmt import UserError
from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.text_io import write_lines


def read_files(directory, files, spec):
    for name in files:
        (directory / name).write_text("text\n")
    return list(ParallelText(spec, DataConfig("de", "en", dir=str(directory))))


def test_language_suffixes_may_be_uppercase(tmp_path):
    assert read_files(tmp_path, ["U.DE", "U.EN"], "U") == [("text", "text")]


def test_suffixes_may_be_other_codes_of_the_languages(tmp_path):
    for name, text in {"x.eng.gz": "dog", "x.zho_CN.gz": "狗", "x.fra.gz": "chien"}.items():
        write_lines(tmp_path / name, [text])
    assert list(ParallelText("x", DataConfig("en", "zh", dir=str(tmp_path)))) == [("dog", "狗")]


@pytest.mark.parametrize(
    ("files", "spec", "message"),
    [
        (["de-en.txt.zip"], "de-en.txt.zip", "Unzip"),
        (["de-en.txt.zip"], "de-en.txt", "Unzip"),
        (["de-en.tar.gz"], "de-en.tar.gz", "untar"),
        (["E.de-en.de", "E.de-en.en"], "E.de-en.de,E.de-en.en", r"prefix, once: E\.de-en$"),
        (["c.en.gz"], "c.en.gz", "prefix, once: c$"),
        (["x.src", "x.trg"], "x", r"found x\.src, x\.trg"),
        (["x.de", "x.en-GB", "x.en-US"], "x", r"found x\.de, x\.en-GB, x\.en-US"),
        (["x.de.tc", "x.en.tc"], "x", r"found x\.de\.tc"),
        (["x.de.txt", "x.en.txt"], "x.de.txt", "prefix, once: x$"),
        (["x.de.xml", "x.en.xml"], "x.en.xml", "prefix, once: x$"),
        ([], "x.parquet", r"there is no file x\.parquet,"),
        (["Corpus, final.tsv"], "Corpus, final.tsv", "Commas join corpora"),
    ],
)
def test_unresolved_corpus_name_is_rejected_with_a_remedy(tmp_path, files, spec, message):
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files, spec)
