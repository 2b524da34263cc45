"""Bidirectional training, corpus weights and back-translation."""

from collections import Counter

import jax
import pytest

from collab_nmt import Translator, UserError
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.sources import synthetic
from collab_nmt.data.text_io import write_lines
from collab_nmt.errors import Interrupted
from collab_nmt.inference import distillation
from collab_nmt.sequences import BACK_TRANSLATION_TAG, REVERSE_TAG
from collab_nmt.train import job
from tests.support import runs

PAIRS = list(dict(synthetic.generate_pairs("valid", "de", "en")).items())


def read_tagged_pairs(data, tag):
    decode, dataset = data.load_tokenizer().decode, data.load_dataset()
    pairs = zip(dataset.source, dataset.target, strict=True)
    return [(decode(source[1:]), decode(target)) for source, target in pairs if source[0] == tag]


def write_table(path, pairs):
    write_lines(path, map("\t".join, [("de", "en"), *pairs]))
    return path


def test_each_pair_is_mirrored_unless_it_has_held_out_text(tmp_path):
    overrides = {
        "data.bidirectional": True,
        "data.valid": write_table(tmp_path / "valid.tsv", [("Anders.", PAIRS[0][1])]),
        "data.test": write_table(tmp_path / "test.tsv", [PAIRS[1], PAIRS[2][::-1]]),
    }
    data = runs.prepare_corpus(tmp_path, PAIRS, overrides)
    assert list(data.iter_corpus_pairs()) == PAIRS[3:]
    assert read_tagged_pairs(data, REVERSE_TAG) == [pair[::-1] for pair in PAIRS[3:]]


def test_weights_repeat_or_thin_out_their_corpus(tmp_path):
    tables = [write_table(tmp_path / f"{n}.tsv", PAIRS[10 * n : 10 * n + 10]) for n in range(3)]
    overrides = {"data.train": ",".join(map(str, tables)), "data.weights": "1, 2.5, 0.3"}
    counts = Counter(runs.prepare_corpus(tmp_path, PAIRS, overrides).iter_corpus_pairs())
    weights = [[counts[pair] for pair in PAIRS[10 * n : 10 * n + 10]] for n in range(3)]
    assert [(sum(x), min(x), max(x)) for x in weights] == [(10, 1, 1), (25, 2, 3), (3, 0, 1)]


def test_one_directional_model_rejects_the_other_direction(small_run):
    translator = Translator.load(small_run)
    assert translator.select_target("eng") is translator
    with pytest.raises(UserError, match="translates into en, not into de"):
        translator.translate(["A dog."], target_lang="de")


@pytest.mark.slow
def test_bidirectional_model_translates_both_ways(tmp_path, cli):
    overrides = {"data.bidirectional": True, "train.steps": 500, "train.validate_every": 500}
    results = job.train(load_recipe("demo:ar", overrides), tmp_path / "run", jax.devices()[:1])
    reverse_bleu = results["test"]["ar"]["sets"]["en-de"]["bleu"]
    assert min(results["test"]["ar"]["bleu"], reverse_bleu) > 60
    _, _, log = cli("decode", f"--workdir={tmp_path / 'run'}", "--split=test", "--target_lang=de")
    assert f"BLEU {reverse_bleu:.2f}" in log
    assert cli("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'export'}")[0] == 0
    translator = Translator.load(tmp_path / "export", devices=jax.devices()[:1])
    assert translator.translate("The cat sees the book.", target_lang="de") == (
        "Die Katze sieht das Buch."
    )


@pytest.mark.slow
def test_back_translation_resumes_exactly_in_each_stage(tmp_path, monkeypatch):
    lines = [target for _, target in synthetic.generate_pairs("train", "de", "en")][:40]
    test_reference = next(synthetic.generate_pairs("test", "de", "en"))[1]
    write_lines(tmp_path / "text.en", [*lines, "", test_reference])
    settings = {"data.monolingual": tmp_path / "text.en", "data.train": "synthetic:train"}
    settings |= {"train.validate_every": 20, "hint.steps": 0, "data.max_ratio": None}
    monkeypatch.setattr(distillation, "_LINES_PER_PART", 16)
    runs.train_small_run(tmp_path / "expected", settings, "ar")
    pairs = read_tagged_pairs(PreparedDataset(tmp_path / "expected" / "data"), BACK_TRANSLATION_TAG)
    assert set(lines[:20]) & {target for _, target in pairs}
    assert {target for _, target in pairs} <= set(lines)

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        runs.send_sigterm_at(patch, 7)
        runs.train_small_run(tmp_path / "resumed", settings, "ar")
    write_part = distillation.write_atomically

    def write_part_and_stop(*arguments):
        write_part(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(distillation, "write_atomically", write_part_and_stop)
        runs.train_small_run(tmp_path / "resumed", settings, "ar")
    runs.train_small_run(tmp_path / "resumed", settings, "ar")
    runs.assert_same_run(tmp_path / "resumed", tmp_path / "expected")
