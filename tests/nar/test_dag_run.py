"""A trained `combined-dag` run, through the commands that users call."""

import random
import re

import jax
import numpy as np
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.text_io import write_lines
from collab_nmt.errors import Interrupted
from collab_nmt.store.corpus_statistics import read_bigram_counts, write_bigram_counts
from collab_nmt.store.run_directory import RunDirectory, write_json
from collab_nmt.train.job import train
from tests.support import runs

pytestmark = pytest.mark.slow

WORDS = {"sehr": "very", "gut": "good", "rot": "red", "Hund": "dog", "Haus": "house", "1": "1"}
PHRASES = {"danke": "thank you so much my friend"}
SMALL_SETTINGS = {"hint.steps": None, "objective.coupling_ramp": 0}


def make_pairs(count, seed):
    """Random words with frequent repeats, and one word whose translation has six."""
    rng = random.Random(seed)
    sources = [rng.choices(list(WORDS), k=rng.randint(2, 7)) for _ in range(count)]
    sources = [["Hund", *words] for words in sources]
    pairs = [(" ".join(words), " ".join(map(WORDS.get, words))) for words in sources]
    return pairs + list(PHRASES.items()) * (count // 20)


TEST_SOURCES, TEST_TARGETS = map(list, zip(*make_pairs(40, seed=1), strict=True))


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dag")
    for name, pairs in (("train", make_pairs(2000, 0)), ("valid", make_pairs(30, 2))):
        for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            write_lines(directory / f"{name}.{language}", lines)
    settings = {"data.dir": directory, "data.train": "train", "data.valid": "valid"}
    settings |= {"data.test": "", "data.max_ratio": None, "model.decoder_layers": 1}
    settings |= {"train.steps": 300, "train.validate_every": 300}
    train(load_recipe("demo:combined-dag", settings), directory / "run", jax.devices()[:1])
    return directory / "run"


@pytest.fixture
def decode(cli):
    def run_decode(directory, *flags):
        stdin = "\n".join(TEST_SOURCES).encode()
        status, output, log = cli("decode", f"--workdir={directory}", *flags, stdin=stdin)
        assert status == 0, log
        return output.splitlines()

    return run_decode


def count_correct(lines):
    return sum(line == target for line, target in zip(lines, TEST_TARGETS, strict=True))


@pytest.mark.parametrize(
    "flag", ["--path_search=lookahead", "--path_search=viterbi", "--path_search=beam", "--rerank"]
)
def test_each_search_keeps_repeats_and_expands_a_short_source(trained_run, decode, flag):
    assert sum(bool(re.search(r"\b(\w+) \1\b", line)) for line in TEST_TARGETS) >= 10
    assert count_correct(decode(trained_run, "--decoder=nar", flag)) >= len(TEST_TARGETS) - 1


def test_speculative_output_equals_greedy_output(trained_run, decode):
    assert decode(trained_run, "--speculative") == decode(trained_run, "--beam=1")


@pytest.mark.parametrize("exact_spans", [False, True])
def test_nbest_candidates_are_distinct_and_sorted(trained_run, exact_spans):
    options = {"decoder": "nar", "exact_spans": exact_spans}
    candidate_lists = Translator.load(trained_run).nbest(TEST_SOURCES, 4, **options)
    for source, candidates in zip(TEST_SOURCES, candidate_lists, strict=True):
        texts, scores = zip(*candidates, strict=True)
        assert (len(set(texts)), list(scores)) == (len(texts), sorted(scores, reverse=True))
        if exact_spans and "1" in source:
            assert {text.count("1") for text in texts} == {source.count("1")}
        else:
            assert len(texts) == 4


def test_export_decodes_in_int8(trained_run, cli, decode, tmp_path):
    assert cli("export", f"--workdir={trained_run}", f"--output={tmp_path}/model")[0] == 0
    lines = decode(tmp_path / "model", "--decoder=nar", "--precision=int8")
    assert count_correct(lines) >= len(TEST_TARGETS) - 1


def test_trace_shows_the_translation_in_one_iteration(trained_run, cli):
    _, output, log = cli("decode", f"--workdir={trained_run}", "--trace", stdin=b"Hund sehr gut")
    assert (output, log) == ("dog very good\n", "iteration  1: dog very good\n")


def test_report_has_the_one_pass_search(trained_run, cli, tmp_path):
    assert cli("report", f"--workdir={trained_run}", f"--output={tmp_path}/page.html")[0] == 0
    assert "NAR, 1 iteration" in (tmp_path / "page.html").read_text()


def test_resumed_run_equals_an_uninterrupted_run(tmp_path, monkeypatch):
    runs.train_small_run(tmp_path / "expected", SMALL_SETTINGS, "combined-dag")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        runs.send_sigterm_at(patch, 7)
        runs.train_small_run(tmp_path / "resumed", SMALL_SETTINGS, "combined-dag")
    runs.train_small_run(tmp_path / "resumed", SMALL_SETTINGS, "combined-dag")
    runs.assert_same_run(tmp_path / "resumed", tmp_path / "expected")


def test_fine_tuning_keeps_the_parents_graph_and_depth(trained_run, tmp_path):
    settings = {"train.init_from": trained_run, "hint.steps": None}
    runs.prepare_corpus(tmp_path, [("Hund rot gut", "dog " * 7)] * 50, settings, "combined-dag")
    child, parent = (RunDirectory(x).read_config().model for x in (tmp_path / "run", trained_run))
    assert (child.upsampling, child.decoder_layers) == (parent.upsampling, 1)
    parent_total, child_total = (
        read_bigram_counts(RunDirectory(x))[:, 2].sum() for x in (trained_run, tmp_path / "run")
    )
    assert child_total > parent_total


def test_corrupt_bigram_counts_are_rejected_until_train_rebuilds_them(trained_run, cli, tmp_path):
    run = runs.copy_run(trained_run, tmp_path)
    content = run.bigrams_path.read_bytes()
    run.bigrams_path.write_bytes(content[:-1] + b"\x7f")
    status, _, log = cli("decode", f"--workdir={run.path}", stdin=b"Hund")
    assert (status, "bigrams.safetensors does not match" in log) == (2, True)
    assert cli("train", f"--workdir={run.path}")[0] == 0
    assert run.bigrams_path.read_bytes() == content


def test_stored_run_without_bigrams_gets_them_only_on_request(trained_run, cli, decode, tmp_path):
    run = runs.copy_run(trained_run, tmp_path)
    config, results = run.read_config_json(), run.read_results()
    del config["decode"]["bigram_weight"], results["settings"]["decode.bigram_weight"]
    write_json(run.config_path, config)
    write_json(run.results_path, results)
    run.bigrams_path.unlink()
    assert cli("train", f"--workdir={run.path}")[0] == 0
    assert count_correct(decode(run.path, "--decoder=nar")) >= len(TEST_TARGETS) - 1
    flags = f"--workdir={run.path}", "--decoder=nar", "--bigram_weight=0.3"
    status, _, log = cli("decode", *flags, stdin=b"Hund")
    assert (status, "needs bigram counts" in log) == (2, True)
    assert cli("train", f"--workdir={run.path}", "--config.decode.bigram_weight=0.3")[0] == 0
    assert run.read_results()["settings"]["decode.bigram_weight"] == 0.3
    assert cli("decode", *flags, stdin=b"Hund")[0] == 0


def test_export_has_no_bigram_counts_at_weight_zero(trained_run, cli, tmp_path):
    run = runs.copy_run(trained_run, tmp_path)
    assert cli("train", f"--workdir={run.path}", "--config.decode.bigram_weight=0")[0] == 0
    assert cli("export", f"--workdir={run.path}", f"--output={tmp_path}/model")[0] == 0
    assert not RunDirectory(tmp_path / "model").bigrams_path.exists()


def test_counts_of_another_vocabulary_are_rejected(trained_run, tmp_path):
    run = runs.copy_run(trained_run, tmp_path)
    write_bigram_counts(run, np.array([[5, 10**6, 2]], np.int32))
    with pytest.raises(UserError, match="no counts for this vocabulary"):
        Translator.load(run.path)


def test_fine_tuning_counts_the_targets_of_a_parent_without_counts(small_run, tmp_path):
    settings = {"train.init_from": small_run, "hint.steps": None}
    runs.prepare_corpus(tmp_path, [("Hund rot gut", "dog " * 7)] * 50, settings, "combined-dag")
    assert len(read_bigram_counts(RunDirectory(tmp_path / "run"))) > 50
