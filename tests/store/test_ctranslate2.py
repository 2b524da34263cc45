import contextlib
import itertools
import re
import sys

import ctranslate2
import jax
import numpy as np
import pytest
import sentencepiece

from collab_nmt import Translator
from collab_nmt.config.overrides import apply_overrides
from collab_nmt.data.sources import synthetic
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import serialize_weights
from collab_nmt.text.tokenizer import Tokenizer
from tests.support import models, runs

SIZES = {"model.layers": 2, "model.width": 16, "model.max_length": 16}
VARIANTS = {
    "default": {},
    "post-norm, learned source positions, untied": {
        "model.norm": "post",
        "model.encoder_positions": "learned",
        "model.tie_output": False,
    },
    "separate encoders, learned target positions, shallow decoder": {
        "model.decoder_layers": 1,
        "model.share_encoder": False,
        "model.ar_positions": "learned",
    },
}


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.train(itertools.chain(*synthetic.generate_pairs("valid", "de", "en")), 450)


@pytest.fixture
def make_native_export(tokenizer, tmp_path):
    """Writes a native export with random weights, and returns its path."""

    def write_export(method="combined", overrides=None):
        config = models.make_config(method, SIZES | (overrides or {}))
        run = RunDirectory(tmp_path / "native")
        run.path.mkdir()
        run.write_config(
            apply_overrides(config, {"decode.bigram_weight": 0}), {}, tokenizer, "export"
        )
        run.tokenizer_path.write_bytes(tokenizer.model)
        params = jax.device_get(models.make_model(config, len(tokenizer))[1])
        run.weights_path.write_bytes(serialize_weights(params))
        return run.path

    return write_export


@pytest.fixture
def convert_export(cli):
    return lambda directory, output: cli(
        "export", f"--workdir={directory}", f"--output={output}", "--format=ctranslate2"
    )


def load_documented_translate(parent):
    """The `translate` function of docs/export.md, for the export in `parent`/model-ct2."""
    snippets = re.findall(r"```python\n(.*?)```", (runs.ROOT / "docs/export.md").read_text(), re.S)
    namespace = {}
    with contextlib.chdir(parent):
        exec(snippets[-1], namespace)
    return namespace["translate"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_ctranslate2_matches_native_translations_and_scores(
    make_native_export, convert_export, tokenizer, tmp_path, variant
):
    directory, output = make_native_export(overrides=VARIANTS[variant]), tmp_path / "model-ct2"
    assert convert_export(directory, output)[0] == 0
    pairs = synthetic.generate_pairs("test", "de", "en")
    short_pairs = (pair for pair in pairs if max(map(len, tokenizer.encode(pair))) < 12)
    sources, targets = map(list, zip(*itertools.islice(short_pairs, 8), strict=True))
    translator = Translator.load(directory)

    translate = load_documented_translate(tmp_path)
    assert translate(sources, beam=1) == translator.translate(sources, beam=1)

    processor = sentencepiece.SentencePieceProcessor(str(output / "tokenizer.model"))
    results = ctranslate2.Translator(str(output), intra_threads=1).score_batch(
        processor.encode(sources, out_type=str), processor.encode(targets, out_type=str)
    )
    totals = [sum(result.log_probs) for result in results]
    np.testing.assert_allclose(totals, translator.score(sources, targets), rtol=2e-6)


def test_documented_function_accepts_an_overlong_line(make_native_export, convert_export, tmp_path):
    convert_export(make_native_export(), tmp_path / "model-ct2")
    assert load_documented_translate(tmp_path)(["Ein Hund läuft. " * 20])[0]


def test_export_replaces_the_other_format_and_keeps_unrelated_files(
    cli, convert_export, small_run, tmp_path
):
    output = tmp_path / "model"
    common_names = {"README.md", "config.json", "tokenizer.model", "notes"}
    cli("export", f"--workdir={small_run}", f"--output={output}")
    (output / "notes").write_text("unrelated")

    assert convert_export(small_run, output)[0] == 0
    converted_names = {"model.bin", "shared_vocabulary.json"}
    assert {x.name for x in output.iterdir()} == common_names | converted_names
    card = (output / "README.md").read_text()
    assert " AR test chrF" in card and "NAR" not in card

    assert cli("export", f"--workdir={small_run}", f"--output={output}")[0] == 0
    assert {x.name for x in output.iterdir()} == common_names | {"model.safetensors"}


def test_export_does_not_overwrite_an_unrelated_model(make_native_export, convert_export, tmp_path):
    output = tmp_path / "other"
    output.mkdir()
    (output / "config.json").write_text('{"add_source_eos": true}')
    (output / "model.bin").write_text("unrelated")
    assert "not an export" in convert_export(make_native_export(), output)[2]
    assert (output / "model.bin").read_text() == "unrelated"


def test_export_does_not_overwrite_its_source(make_native_export, convert_export):
    directory = make_native_export()
    _, _, stderr = convert_export(directory, directory / ".." / directory.name)
    assert "Choose another --output" in stderr
    assert RunDirectory(directory).weights_path.exists()


def test_conversion_rejects_a_model_without_an_ar_decoder(
    make_native_export, convert_export, tmp_path
):
    status, _, stderr = convert_export(make_native_export("cmlm"), tmp_path / "out")
    assert status == 2 and "only an AR decoder" in stderr
    assert not (tmp_path / "out").exists()


def test_conversion_without_ctranslate2_names_the_package(
    make_native_export, convert_export, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "ctranslate2.specs", None)
    status, _, stderr = convert_export(make_native_export(), tmp_path / "out")
    assert status == 2 and stderr.count("\n") == 1 and "pip install ctranslate2" in stderr
    assert not (tmp_path / "out").exists()


def test_decode_rejects_a_converted_model(cli, make_native_export, convert_export, tmp_path):
    convert_export(make_native_export(), tmp_path / "out")
    status, _, stderr = cli("decode", f"--workdir={tmp_path}/out")
    assert status == 2 and "only CTranslate2 runs" in stderr
