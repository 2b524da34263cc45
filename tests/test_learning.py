"""End-to-end tests: every method learns the demo's grammar, with each of its decoders."""

import jax
import pytest

from collab_nmt import Translator
from collab_nmt.config.methods import METHODS
from collab_nmt.config.recipes import load_recipe
from collab_nmt.data.sources import synthetic
from collab_nmt.train.job import train

SHORT_RUN = {"train.steps": 300, "train.validate_every": 300, "data.test": ""}
LONG_RUN = {"train.steps": 900, "train.validate_every": 900}
CASES = [
    ("combined", {}),
    *(pytest.param(name, {}, marks=pytest.mark.slow) for name in METHODS if name != "combined"),
    pytest.param("combined", {"model.nar": "disco"}, marks=pytest.mark.slow),
    pytest.param("combined", {"model.nar": "nat"}, marks=pytest.mark.slow),
    pytest.param("nat", {"model.copy": "fertility"}, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("method", "overrides"), CASES, ids=str)
def test_trained_model_translates_unseen_sentences(tmp_path, method, overrides):
    if "model.copy" in overrides:
        pytest.importorskip("eflomal", reason="the align extra is not installed")
    # Outside `dcmcl-disco`, DisCo needs more updates to produce one consistent word order.
    run_length = LONG_RUN if "disco" in (method, overrides.get("model.nar")) else {}
    config = load_recipe(f"demo:{method}", SHORT_RUN | overrides | run_length)
    train(config, tmp_path, jax.devices()[:1])
    translator, sentences = Translator.load(tmp_path), list(synthetic.generate_sentences("test"))
    sources = [sentence.german for sentence in sentences]
    for decoder in config.model.decoders:
        options = {"ar": {"beam": 1}, "nar": {"length_beam": 1}}[decoder]
        translations = translator.translate(sources, decoder=decoder, **options)
        pairs = zip(translations, sentences, strict=True)
        correct_count = sum(translation in sentence.english for translation, sentence in pairs)
        # A fifth of the sentences have two valid word orders, which a single iteration mixes.
        # The DAG mixes them only where both orders share their middle vertices.
        min_correct_count = {"nat": 70, "dag": 85}.get(decoder == "nar" and config.model.nar, 90)
        assert correct_count >= min_correct_count, decoder
