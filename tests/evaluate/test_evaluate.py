import re
import subprocess
import sys

import pytest

from collab_nmt.data.text_io import read_lines, write_lines
from collab_nmt.evaluate import analyses, conventions


def run_sacrebleu(*arguments):
    command = [sys.executable, "-m", "sacrebleu", *map(str, arguments), "--format=text", "-w", "2"]
    return subprocess.check_output(command, text=True)


@pytest.fixture
def run_evaluate(cli, tmp_path):
    """Runs `evaluate`. Each keyword is a flag, and its value the lines of that flag's file."""

    def run(**texts):
        for flag, lines in texts.items():
            write_lines(tmp_path / flag, lines)
        return cli("evaluate", *(f"--{flag}={tmp_path / flag}" for flag in texts))

    return run


@pytest.mark.parametrize(
    ("pair", "system", "published_bleu"),
    [
        ("de-en", "UEdin", 33.678),
        ("de-en", "VolcTrans-GLAT", 35.047),
        ("en-zh", "Facebook-AI", 35.942),
    ],
)
def test_evaluate_reproduces_published_wmt21_scores(cli, public_data, pair, system, published_bleu):
    stem, language = public_data / "scored" / f"newstest2021.{pair}", pair[-2:]
    flags = f"--hypothesis={stem}.hyp.{system}.{language}", f"--reference={stem}.ref.A.{language}"
    _, output, _ = cli("evaluate", *flags, f"--target_lang={language}")
    assert output.startswith(f"BLEU {published_bleu:.2f} (")
    assert ("tok:zh" in output) == (language == "zh")
    if language == "zh":
        assert "Give --target_lang" in cli("evaluate", *flags)[2]


REFERENCES = [f"the {n} small dogs , and {n % 7} cats , ran {n % 3} miles home" for n in range(40)]


def make_hypotheses(error_interval):
    """`REFERENCES` with one wrong word in every `error_interval` lines."""
    return [
        line if line_number % error_interval else line.replace("dogs", "hounds")
        for line_number, line in enumerate(REFERENCES, 1)
    ]


def test_chrf_matches_the_sacrebleu_command(run_evaluate, tmp_path):
    _, output, _ = run_evaluate(hypothesis=make_hypotheses(5), reference=REFERENCES)
    files = tmp_path / "reference", "-i", tmp_path / "hypothesis"
    expected = run_sacrebleu(*files, "-m", "chrf", "--chrf-word-order=2")
    signature, score = re.match(r"chrF2\+\+\|(\S+) = (\S+)", expected).groups()
    assert f"chrF++ {score} ({signature})" in output


def test_p_values_match_the_sacrebleu_command(run_evaluate, tmp_path):
    _, output, _ = run_evaluate(
        hypothesis=make_hypotheses(5), reference=REFERENCES, baseline=make_hypotheses(4)
    )
    files = tmp_path / "reference", "-i", tmp_path / "baseline", tmp_path / "hypothesis"
    flags = "-m", "bleu", "chrf", "--chrf-word-order=2", "--paired-bs"
    expected = re.findall(r"\(p = ([\d.]+)\)", run_sacrebleu(*files, *flags))
    assert len(expected) == 2
    assert re.findall(r"p = (\S+)", output) == expected


def test_p_values_are_one_for_identical_systems(run_evaluate):
    hypotheses = make_hypotheses(5)
    _, output, _ = run_evaluate(hypothesis=hypotheses, reference=REFERENCES, baseline=hypotheses)
    assert list(map(float, re.findall(r"p = (\S+)", output))) == [1, 1]


def test_evaluate_ignores_trailing_blank_lines(run_evaluate):
    lines = ["Ein sch\u00f6ner Hund l\u00e4uft."]
    padded_lines = [*lines, " ", ""]
    expected = run_evaluate(hypothesis=lines, reference=lines)
    assert expected[1].startswith("BLEU 100.00")
    assert run_evaluate(hypothesis=padded_lines, reference=lines) == expected
    assert run_evaluate(hypothesis=lines, reference=padded_lines) == expected


def test_evaluate_warns_about_decomposed_unicode(run_evaluate):
    _, _, log = run_evaluate(hypothesis=["scho\u0308n"], reference=["sch\u00f6n"])
    assert "of the translation are not in composed Unicode" in log


def test_repetition_rate_counts_adjacent_tokens_within_a_line():
    assert analyses.compute_repetition_rate(["a a a b,", "b a b", "b b"], "en") == 30


def test_length_buckets_use_the_reference_length():
    references = [" ".join(map(str, range(length))) for length in (10, 11, 20, 70)]
    hypotheses = [references[0], "x", "y", references[3]]
    buckets = analyses.compute_bleu_by_length(hypotheses, references, "en")
    rounded = [bucket._replace(bleu=round(bucket.bleu)) for bucket in buckets]
    assert rounded == [("1-10", 1, 100), ("11-20", 2, 0), ("51+", 1, 100)]


@pytest.mark.parametrize(
    ("convention", "language", "line", "expected"),
    [
        ("moses", "en", "It's well-known.", "It 's well-known ."),
        ("iwslt14", "en", "It's well-known.", "it 's well-known ."),
        ("wmt14", "de", "Ein EU-Gipfel, ja.", "Ein EU ##AT##-##AT## Gipfel , ja ."),
        ("wmt16", "ro", "Ţara şi țăranii.", "Tara si taranii ."),
        ("wmt16", "en", "A café.", "A café ."),
        ("tokenized", "", "It &apos;s so.", "It &apos;s so."),
    ],
)
def test_tokenize_lines_applies_the_convention(convention, language, line, expected):
    assert conventions.tokenize_lines([line], convention, language) == [expected]


def test_iwslt14_convention_reproduces_the_published_test_set(public_data):
    directory = public_data / "iwslt14"
    xml = (directory / "xml" / "IWSLT14.TED.tst2011.de-en.en.xml").read_text()
    lines = conventions.tokenize_lines(re.findall(r"<seg[^>]*>(.*)</seg>", xml), "iwslt14", "en")
    published_lines = {
        line.replace("&apos;", "'").replace("&quot;", '"')
        for line in read_lines(directory / "test.en")
    }
    assert sum(line in published_lines for line in lines) > 0.98 * len(lines) > 1000


@pytest.fixture
def fake_comet(tmp_path, monkeypatch):
    """A `comet-score` that fails unless its source is "s s", its translation "t" and so on."""
    program = tmp_path / "comet-score"
    program.write_text(
        f"#!{sys.executable}\nimport sys\n"
        "texts = [open(sys.argv[sys.argv.index(flag) + 1]).readlines()\n"
        "         for flag in ('--sources', '--translations', '--references')]\n"
        "assert texts == [['s s\\n'], ['t\\n'], ['r\\n']], 'unexpected texts'\n"
        "print('file\\tscore: 0.7571')\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_comet_receives_the_three_texts(run_evaluate, fake_comet):
    assert "COMET 75.71" in run_evaluate(hypothesis=["t"], reference=["r"], source=["s\rs"])[1]


def test_comet_failure_is_reported_after_the_other_scores(run_evaluate, fake_comet):
    status, output, log = run_evaluate(hypothesis=["t"], reference=["r"], source=["other"])
    assert status == 2
    assert "BLEU" in output
    assert "unexpected texts" in log
