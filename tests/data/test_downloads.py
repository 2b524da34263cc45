"""Downloads, archive extraction and TFDS exports. Fake archives are served from 127.0.0.1."""

import dataclasses
import gzip
import hashlib
import importlib.util
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from collab_nmt import UserError
from collab_nmt.config import DataConfig, Download
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import download, iwslt14, synthetic
from collab_nmt.data.sources.download import extract_archive, fetch_file
from collab_nmt.errors import TransientError
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.train import job
from tests.support import runs
from tests.support.corpora import make_sgml, make_tgz
from tests.support.http_server import serve_files

TRAIN_PAIRS = list(synthetic.generate_pairs("valid", "de", "en"))
TEST_PAIRS = list(synthetic.generate_pairs("test", "de", "en"))
GZIP_FILES = {"t.de.gz": gzip.compress(b"Hund\n"), "t.en.gz": gzip.compress(b"dog\n")}
LARGE_CONTENT = random.Random(0).randbytes(3_000_000)
needs_tfds = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_datasets"), reason="TFDS needs Python 3.14"
)


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Records the delays between download attempts, and does not sleep."""
    delays = []
    monkeypatch.setattr(download._download_with_retries.retry, "sleep", delays.append)
    return delays


def list_downloads(server):
    return tuple(
        Download(f"{server.base_url}/{name}", hashlib.sha256(content).hexdigest())
        for name, content in server.files.items()
    )


def make_parallel_files(pattern, pairs, format_lines=list, languages=("de", "en")):
    """Archive members for both sides of `pairs`. `pattern` has {} for the language code."""
    sides = zip(languages, zip(*pairs, strict=True), strict=True)
    return {pattern.format(language): format_lines(lines) for language, lines in sides}


def make_newstest_files(name, pairs, source_lang="de"):
    source, reference = (make_sgml(lines) for lines in zip(*pairs, strict=True))
    prefix = f"dev/{name}-{source_lang}en"
    return {f"{prefix}-src.{source_lang}.sgm": source, f"{prefix}-ref.en.sgm": reference}


def test_download_with_a_wrong_checksum_is_discarded_and_can_be_retried(tmp_path):
    with serve_files(dict(GZIP_FILES)) as server:
        config = DataConfig("de", "en", dir=str(tmp_path), downloads=list_downloads(server))
        server.files["t.en.gz"] = gzip.compress(b"cat\n")
        with pytest.raises(UserError, match=r"(?s)SHA-256.*save it as .*t\.en\.gz"):
            ParallelText("t", config)
        assert [path.name for path in tmp_path.glob("t.*")] == ["t.de.gz"]
        server.files |= GZIP_FILES
        assert list(ParallelText("t", config)) == [("Hund", "dog")]


def test_existing_files_are_not_downloaded_again(tmp_path):
    with serve_files(GZIP_FILES) as server:
        config = DataConfig("de", "en", dir=str(tmp_path), downloads=list_downloads(server))
        ParallelText("t", config)
        server.error_statuses.append(404)
        assert list(ParallelText("t", config)) == [("Hund", "dog")]


def test_fetch_resumes_an_interrupted_download(tmp_path):
    with serve_files({"big": LARGE_CONTENT}) as server:
        server.truncate_once.add("big")
        path = fetch_file(list_downloads(server)[0], tmp_path / "big")
    assert path.read_bytes() == LARGE_CONTENT
    assert server.resumed_at >= 1_000_000


def test_fetch_restarts_from_byte_zero_without_range_support(tmp_path):
    with serve_files({"big": LARGE_CONTENT}) as server:
        server.truncate_once.add("big")
        server.supports_range = False
        path = fetch_file(list_downloads(server)[0], tmp_path / "big")
    assert path.read_bytes() == LARGE_CONTENT
    assert not list(tmp_path.glob("*.part"))


def test_fetch_retries_server_errors_with_exponential_backoff(tmp_path, retry_delays):
    with serve_files({"file": b"text"}) as server:
        server.error_statuses += [503, 429, 500]
        assert fetch_file(list_downloads(server)[0], tmp_path / "file").read_bytes() == b"text"
    assert retry_delays == [1, 2, 4]


def test_fetch_raises_transient_error_after_five_attempts(tmp_path):
    with serve_files({"file": b"text"}) as server:
        server.error_statuses += [503] * 6
        with pytest.raises(TransientError, match=r"(?s)503.*save it as"):
            fetch_file(list_downloads(server)[0], tmp_path / "file")
    assert server.error_statuses == [503]
    assert not (tmp_path / "file").exists()


@pytest.mark.parametrize("status", [403, 404])
def test_fetch_does_not_retry_client_errors(tmp_path, status):
    with serve_files({"file": b"text"}) as server:
        server.error_statuses.append(status)
        with pytest.raises(UserError, match=str(status)):
            fetch_file(list_downloads(server)[0], tmp_path / "file")


@needs_tfds
def test_tfds_subprocess_propagates_transient_errors(tmp_path, monkeypatch):
    # The subprocess inherits sys.path, and so runs this at startup.
    (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep = lambda seconds: None\n")
    monkeypatch.syspath_prepend(tmp_path)
    names = "training-parallel-ep-v8.tgz", "dev.tgz", "en-ro.tmx.gz"
    with serve_files(dict.fromkeys(names, b"")) as server:
        server.error_statuses += [503] * 5
        config = DataConfig("en", "ro", dir=str(tmp_path), downloads=list_downloads(server))
        with pytest.raises(TransientError, match=r"^cannot download .* 503"):
            ParallelText("tfds:wmt16_translate/ro-en:train", config)


def test_tfds_corpus_without_tfds_names_the_python_version(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(UserError, match=r"needs tensorflow-datasets.*Python 3\.14"):
        ParallelText("tfds:wmt14_translate/de-en:test", DataConfig("de", "en", dir=str(tmp_path)))


def test_exported_tfds_corpus_opens_without_tfds(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    export_directory = tmp_path / "tfds/wmt14_translate/de-en"
    export_directory.mkdir(parents=True)
    (export_directory / "test.de").write_text("Hund\n")
    (export_directory / "test.en").write_text("dog\n")
    config = DataConfig("de", "en", dir=str(tmp_path))
    assert list(ParallelText("tfds:wmt14_translate/de-en:test", config)) == [("Hund", "dog")]


@needs_tfds
@pytest.mark.parametrize("recipe", ["wmt16", "dmcl_roen"])
def test_setimes_mirror_has_the_name_and_checksum_that_tfds_lists(recipe):
    [mirror] = load_recipe(recipe).data.downloads
    package_directory = Path(importlib.util.find_spec("tensorflow_datasets").origin).parent
    checksums = (package_directory / "url_checksums/wmt16_translate.txt").read_text()
    assert f"\t{mirror.sha256}\t{mirror.name}\n" in checksums


def test_extract_archive_skips_members_outside_the_output_directory(tmp_path):
    (tmp_path / "a.tgz").write_bytes(make_tgz({"../escaped": ["x"], "kept": ["y"]}))
    output_directory = extract_archive(tmp_path / "a.tgz", tmp_path / "output")
    assert [path.name for path in output_directory.iterdir()] == ["kept"]
    assert not (tmp_path / "escaped").exists()


def test_extract_archive_rejects_a_corrupt_archive(tmp_path):
    (tmp_path / "a.tgz").write_bytes(b"<html>moved</html>")
    with pytest.raises(UserError, match="cannot extract"):
        extract_archive(tmp_path / "a.tgz", tmp_path / "output")


@pytest.fixture(scope="module")
def wmt14_run(tmp_path_factory):
    """A short English-to-German run of the wmt14 recipe, from fake archives."""
    directory = tmp_path_factory.mktemp("wmt14")
    test_pairs = [("Salz &amp; Pfeffer", "salt &amp; pepper"), *TEST_PAIRS[:20]]
    europarl = make_parallel_files("training/europarl-v7.de-en.{}", TRAIN_PAIRS[:40])
    common_crawl = make_parallel_files("commoncrawl.de-en.{}", TRAIN_PAIRS[40:70])
    commentary = make_parallel_files("training/news-commentary-v9.de-en.{}", TRAIN_PAIRS[70:])
    valid = make_parallel_files("dev/newstest2013.{}", TEST_PAIRS[20:])
    archives = {
        "training-parallel-europarl-v7.tgz": make_tgz(europarl),
        "training-parallel-commoncrawl.tgz": make_tgz(common_crawl),
        "training-parallel-nc-v9.tgz": make_tgz(commentary),
        "dev.tgz": make_tgz(valid | make_newstest_files("newstest2014", test_pairs)),
    }
    overrides = runs.SMALL_RUN_SETTINGS | {"hint.steps": 0, "train.steps": 4}
    overrides |= {"data.dir": directory / "data", "data.max_ratio": 4}
    del overrides["data.train"]
    config = load_recipe("wmt14:ar", overrides)
    with serve_files(archives) as server:
        data_config = dataclasses.replace(config.data, downloads=list_downloads(server))
        config = dataclasses.replace(config, data=data_config)
        results = job.train(config, directory / "run", jax.devices()[:1])
    return SimpleNamespace(
        data_config=data_config,
        results=results,
        download_count=server.response_count,
        prepared=PreparedDataset(RunDirectory(directory / "run").data_directory),
    )


@needs_tfds
@pytest.mark.slow
def test_wmt14_recipe_runs_from_download_to_test_score(wmt14_run):
    assert wmt14_run.download_count == 4
    assert wmt14_run.results["test"]["ar"]["chrf"] > 0
    assert wmt14_run.results["test"]["ar"]["convention"] == "wmt14"


@needs_tfds
@pytest.mark.usefixtures("wmt14_run")
def test_tfds_export_does_not_import_tensorflow_in_the_training_process():
    assert not [name for name in sys.modules if name.startswith("tensorflow")]


@needs_tfds
def test_tfds_export_keeps_the_order_and_the_configured_direction(wmt14_run):
    prepared = wmt14_run.prepared
    sources = map(prepared.load_tokenizer().decode, prepared.load_dataset().source)
    assert list(sources) == [english for _, english in TRAIN_PAIRS]
    expected = ["salt & pepper", *(english for _, english in TEST_PAIRS[:20])]
    assert prepared.read_held_out("test")[0] == expected


@needs_tfds
def test_tfds_export_is_reused_in_the_reverse_direction(wmt14_run):
    config = dataclasses.replace(wmt14_run.data_config, source_lang="de", target_lang="en")
    assert list(ParallelText(config.valid, config)) == TEST_PAIRS[20:]


@needs_tfds
def test_tfds_export_continues_after_a_dead_url_is_fetched_manually(tmp_path):
    pattern = "training-parallel-ep-v8/europarl-v8.ro-en.{}"
    europarl = make_parallel_files(pattern, [("da", "yes")], languages=("ro", "en"))
    dev = make_newstest_files("newsdev2016", [("unu", "one")], "ro")
    dev |= make_newstest_files("newstest2016", [("doi", "two")], "ro")
    archives = {"training-parallel-ep-v8.tgz": make_tgz(europarl), "dev.tgz": make_tgz(dev)}
    with serve_files(archives) as server:
        dead = Download(f"{server.base_url}/en-ro.tmx.gz", None)
        config = DataConfig(
            "en", "ro", dir=str(tmp_path), downloads=(*list_downloads(server), dead)
        )
        with pytest.raises(UserError, match=rf"(?s)404.*save it as {tmp_path}/en-ro\.tmx\.gz"):
            ParallelText("tfds:wmt16_translate/ro-en:train", config)
        unit = '<tuv xml:lang="en"><seg>no</seg></tuv><tuv xml:lang="ro"><seg>nu</seg></tuv>'
        tmx = f"<tmx><tu>{unit}</tu></tmx>"
        (tmp_path / "en-ro.tmx.gz").write_bytes(gzip.compress(tmx.encode()))
        pairs = list(ParallelText("tfds:wmt16_translate/ro-en:train", config))
    assert (pairs, server.response_count) == ([("yes", "da"), ("no", "nu")], 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        pytest.param(
            "tfds:wmt14_translate/fr-en:train", "has en, fr, not de and en", marks=needs_tfds
        ),
        pytest.param(
            "tfds:wmt41_translate/de-en:train", "wmt41_translate not found", marks=needs_tfds
        ),
        ("tfds:wmt14_translate/de-en", "one whole split"),
        pytest.param(
            "tfds:wmt14_translate/de-en:valid", "Did you mean 'validation'", marks=needs_tfds
        ),
        ("iwslt14:dev", "Choose from: train, valid, test"),
        ("iwslt14:train", "needs its archive de-en.tgz"),
    ],
)
def test_invalid_corpus_spec_is_rejected_before_any_download(tmp_path, spec, message):
    parts = "europarl-v7", "commoncrawl", "nc-v9"
    names = ["dev.tgz", *(f"training-parallel-{part}.tgz" for part in parts)]
    with serve_files(dict.fromkeys(names, b"")) as server, pytest.raises(UserError, match=message):
        ParallelText(
            spec, DataConfig("de", "en", dir=str(tmp_path), downloads=list_downloads(server))
        )
    assert not server.response_count


def test_iwslt14_preprocessing_matches_the_fairseq_script(tmp_path):
    talk = [(f"Satz {n}, gut.", f"Line {n}, isn't it") for n in range(2, 50)]
    header = [(f"<{tag}>x</{tag}>",) * 2 for tag in ("url", "keywords", "talkid")]
    filtered_pairs = [("Kurz", "Much too long"), ("", ""), ("a " * 176, "b " * 176)]
    title = "<title>Der Titel</title>", "<title>The Title</title>"
    members = make_parallel_files(
        "de-en/train.tags.de-en.{}", [*header, title, *filtered_pairs, *talk]
    )
    for name in iwslt14._TEST_SETS:
        pattern = f"de-en/IWSLT14.{name}.de-en.{{}}.xml"
        members |= make_parallel_files(pattern, [(name[-4:], "It’s")], make_sgml)
    data = load_recipe("iwslt14", {"data.dir": tmp_path}).data
    with serve_files({"de-en.tgz": make_tgz(members)}) as server:
        data = dataclasses.replace(data, downloads=list_downloads(server))
        specs = data.train, data.valid, data.test
        train, valid, test = (list(ParallelText(spec, data)) for spec in specs)
    assert (train[0], len(train)) == (("der titel", "the title"), 47)
    assert valid == [(f"satz {n} , gut .", f"line {n} , isn 't it") for n in (23, 46)]
    assert test == [(year, "it 's") for year in ("2010", "2012", "2010", "2011", "2012")]
