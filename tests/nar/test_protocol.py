"""A decoder is one file: nothing else in the package has to know its name."""

import shutil
import sys
from pathlib import Path

import jax
import pytest

from collab_nmt import Translator, UserError, nar
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.sources import synthetic
from collab_nmt.inference.options import resolve_options
from collab_nmt.store.run_directory import RunDirectory
from collab_nmt.store.weights import load_weights
from collab_nmt.train.job import train
from tests.support import runs

SENTENCES = list(synthetic.generate_sentences("test"))


@pytest.fixture(scope="module", autouse=True)
def added_decoders(tmp_path_factory):
    """Adds `upsampled`, and a copy of CMLM named `renamed`, to the package."""
    directory = tmp_path_factory.mktemp("decoders")
    shutil.copy(runs.ROOT / "tests/support/decoders/upsampled.py", directory)
    shutil.copy(Path(nar.__file__).with_name("cmlm.py"), directory / "renamed.py")
    nar.__path__.append(str(directory))
    yield
    nar.__path__.pop()
    for name in ("upsampled", "renamed"):
        sys.modules.pop(f"{nar.__name__}.{name}", None)


@pytest.fixture(scope="module")
def upsampled_run(tmp_path_factory):
    """Trained beside AR, with mutual learning and glancing through the decoder's alignment."""
    changes = {"model.nar": "upsampled", "hint.share": 0, "data.test": ""}
    changes |= {"objective.glance": 0.3, "objective.gate_nar": True}
    changes |= {"train.steps": 400, "train.validate_every": 400}
    run = RunDirectory(tmp_path_factory.mktemp("upsampled"))
    train(load_recipe("demo", changes), run.path, jax.devices()[:1])
    return run


@pytest.mark.slow
@pytest.mark.parametrize("rerank", [False, True])
def test_added_decoder_learns_to_translate(upsampled_run, rerank):
    translator = Translator.load(upsampled_run.path)
    lines = translator.translate([x.german for x in SENTENCES], decoder="nar", rerank=rerank)
    assert sum(line in x.english for line, x in zip(lines, SENTENCES, strict=True)) >= 60


@pytest.mark.slow
def test_added_decoder_has_its_own_length_and_parameters(upsampled_run):
    params = load_weights(upsampled_run)
    assert (
        len(params["decoder_nar"]["positions"]) == 2 * upsampled_run.read_config().model.max_length
    )
    assert params["upsampled"]["bias"].any()
    assert "length" not in params


@pytest.mark.slow
def test_added_decoder_logs_its_own_loss(upsampled_run):
    losses = [row["sequence"] for row in upsampled_run.read_metrics() if "mutual_nar" in row]
    assert losses[-1] < losses[0] / 2


@pytest.mark.slow
def test_added_decoder_has_a_default_trace(upsampled_run):
    translator, line = Translator.load(upsampled_run.path), SENTENCES[0].german
    (words,) = translator.trace(line)
    assert " ".join(word.text for word in words) == translator.translate(line, decoder="nar")


def test_renamed_decoder_keeps_its_options():
    config = load_recipe("demo", {"model.nar": "renamed", "objective.mask_ratio": 0.5})
    nar.check_decoder_settings(config)
    _, options = resolve_options(config, "nar", {"doubt_neighbours": True})
    assert (options.doubt_neighbours, options.iterations) == (True, 10)


@pytest.mark.parametrize("name", ["cmlm", "dag", "disco", "nat", "upsampled"])
def test_supported_settings_are_optional_settings(name):
    assert nar.get_decoder(name).supported_settings <= nar.OPTIONAL_SETTINGS


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("cmlm", {"model.copy": "fertility"}, "cmlm does not support model.copy"),
        ("disco", {"objective.mask_ratio": 0.5}, "disco does not support objective.mask_ratio"),
        ("nat", {"decode.iterations": 10}, "nat does not support decode.iterations"),
        ("combined", {"model.nar": "upsampled"}, "upsampled does not support hint.share"),
        ("combined", {"model.upsampling": 2}, "cmlm does not support model.upsampling"),
        ("combined", {"decode.speculative": True}, "cmlm does not support decode.speculative"),
        ("cmlm", {"objective.glance": 0.5, "objective.glance_schedule": "hint"}, "glance_schedule"),
        ("dag", {"decode.path_search": "lookahead", "decode.length_beam": 2}, "finds one path"),
        ("combined", {"model.nar": "disko"}, "Did you mean 'disco'"),
        ("combined", {"model.nar": "protocol"}, "unknown NAR decoder"),
        ("combined", {"model.nar": "..errors"}, "unknown NAR decoder"),
    ],
)
def test_train_rejects_settings_that_the_decoder_lacks(tmp_path, method, changes, message):
    with pytest.raises(UserError, match=message):
        train(load_recipe(f"demo:{method}", changes), tmp_path)
