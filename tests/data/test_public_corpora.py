import pytest

from collab_nmt.config import DataConfig
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.sources import iwslt14
from collab_nmt.data.sources.download import compute_file_hash


def read_pairs(directory, name, source, target, **options):
    return list(ParallelText(name, DataConfig(source, target, dir=str(directory), **options)))


@pytest.mark.parametrize(
    ("name", "source", "target", "count"),
    [
        ("multi30k/train", "de", "en", 29_000),
        ("multi30k/val,multi30k/test_2016_flickr", "de", "en", 2014),
        ("tatoeba/deu.txt", "de", "en", 169_197),
        ("tatoeba/vie.txt", "en", "vi", 9426),
        ("wmt/newstest2009", "en", "de", 2525),
        ("wmt/newstest2013", "en", "de", 3000),
        ("wmt/newstest2014", "en", "de", 3003),
        ("wmt/newsdev2016,wmt/newstest2016", "en", "ro", 2 * 1999),
        ("wmt/train_sample", "en", "de", 10_000),
        ("iwslt14/test", "de", "en", 6750),
        ("iwslt15/tst2012", "en", "vi", 1553),
        ("iwslt15/tst2013", "en", "vi", 1268),
        ("tmx/tico19.en-fr.tmx", "fr", "en", 3071),
    ],
)
def test_public_corpus_has_the_expected_pair_count(public_data, name, source, target, count):
    other_language = source if target == "en" else target
    assert (
        len(read_pairs(public_data, name, source, target, columns=f"en,{other_language}")) == count
    )


def test_tatoeba_cells_are_read_unchanged(public_data):
    lines = (public_data / "tatoeba/deu.txt").read_bytes().decode().split("\n")[:-1]
    cells = [tuple(cell.strip() for cell in line.split("\t")) for line in lines]
    assert read_pairs(public_data, "tatoeba/deu.txt", "en", "de", columns="en,de") == cells


def test_sgml_test_set_equals_its_plain_copy(public_data):
    sets = (read_pairs(public_data, f"wmt/newstest2014{x}", "en", "de") for x in ("", "-deen"))
    plain, sgml = ([(en.split(), de.split()) for en, de in pairs] for pairs in sets)
    assert sgml == plain


def test_iwslt14_test_set_equals_the_reference_copy(public_data):
    reference = read_pairs(public_data, "iwslt14/test", "de", "en", unescape=True)
    assert list(iwslt14.read_test_pairs(public_data / "iwslt14/xml")) == reference


@pytest.mark.parametrize("recipe", ["multi30k", "iwslt15"])
def test_recipes_have_the_hashes_of_the_published_files(public_data, recipe):
    hashes = {download.name: download.sha256 for download in load_recipe(recipe).data.downloads}
    files = {path.name: compute_file_hash(path) for path in (public_data / recipe).iterdir()}
    assert len(files) >= 4
    assert files.items() <= hashes.items()
