import pytest
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from collab_nmt import Translator
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import write_lines
from collab_nmt.evaluate import metrics
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train import evaluation

CHINESE = "今天早上火车晚点了十分钟。", "今天上午火车晚点了十分钟。"
THAI = "เช้านี้รถไฟมาช้าสิบนาที", "เช้านี้รถไฟมาสายสิบนาที"


@pytest.fixture
def run_evaluate(cli, tmp_path):
    """Runs `evaluate` on one hypothesis and its references."""

    def run(texts, *flags):
        for index, text in enumerate(texts):
            write_lines(tmp_path / str(index), [text])
        references = [f"--reference={tmp_path}/{index}" for index in range(1, len(texts))]
        return cli("evaluate", f"--hypothesis={tmp_path}/0", *references, *flags)

    return run


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ("zh zho zho_Hans cmn zh-TW yue yue_Hant", "zh"),
        ("ja jpn jpn_Jpan", "ja-mecab"),
        ("ko kor kor_Hang", "ko-mecab"),
        ("th tha_Thai km khm lo lao my mya bo bod dzo", "char"),
        ("en deu vi target", "13a"),
    ],
)
def test_select_bleu_tokenizer_by_language(codes, expected):
    assert {metrics.select_bleu_tokenizer(code) for code in codes.split()} == {expected}


@pytest.mark.parametrize(
    ("texts", "flags", "tokenizer"),
    [
        (CHINESE, ["--target_lang=zho_Hans"], "zh"),
        (CHINESE, [], "zh"),
        (THAI, ["--target_lang=th"], "char"),
        (THAI, ["--target_lang=target"], "char"),
        (CHINESE, ["--target_lang=ja", "--tokenize=char"], "char"),
    ],
)
def test_evaluate_scores_scripts_without_spaces(run_evaluate, texts, flags, tokenizer):
    metric = BLEU(tokenize=tokenizer)
    expected = metric.corpus_score(texts[:1], [texts[1:]]).score
    assert expected > 50
    assert f"BLEU {expected:.2f} ({metric.get_signature()})" in run_evaluate(texts, *flags)[1]


def test_tokenizer_selected_by_script_is_reported_once(run_evaluate):
    assert run_evaluate(THAI)[2].count("'char' is used") == 1


def test_unknown_tokenizer_is_rejected(run_evaluate):
    status, _, log = run_evaluate(THAI, "--tokenize=chars")
    assert (status, "Did you mean 'char'" in log) == (2, True)


def test_evaluate_uses_every_reference_for_every_score(run_evaluate, tmp_path):
    texts = "the old bus stops at our door", "the old bus stops here", "a bus stops at our door"
    _, output, _ = run_evaluate(texts, "--convention=tokenized", f"--baseline={tmp_path}/1")
    bleu, chrf = (
        metric.corpus_score(texts[:1], [texts[1:2], texts[2:]]).score for metric in (BLEU(), CHRF())
    )
    assert (
        output.count(f" {bleu:.2f}") == 4
    )  # BLEU, the convention, the length bucket, the bootstrap.
    assert f"chrF {chrf:.2f}" in output
    assert "nrefs:1" not in output


@pytest.mark.parametrize(("language", "texts"), [("zho_Hans", CHINESE), ("target", THAI)])
def test_validation_scores_scripts_without_spaces(small_run, monkeypatch, language, texts):
    run = RunDirectory(small_run)
    config = apply_overrides(run.read_config(), {"data.target_lang": language})
    monkeypatch.setattr(PreparedDataset, "read_split", lambda *_: [["Der Zug."], [texts[1]]])
    monkeypatch.setattr(Translator, "translate", lambda *_, **__: [texts[0]])
    assert min(evaluation.compute_validation_bleu(config, run, load_weights(run)).values()) > 50
