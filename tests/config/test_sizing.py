import itertools
import re

import pytest

from collab_nmt import UserError
from collab_nmt.config.recipes import load_recipe
from collab_nmt.config.sizing import PRESETS, CorpusSize, Hardware, plan_training
from collab_nmt.config.validation import validate_config

CPU, GPU = Hardware(is_cpu=True), Hardware(is_cpu=False)
DATA = {"data.source_lang": "de", "data.target_lang": "en", "data.train": "corpus"}
PAIR_COUNTS = [10**power for power in range(2, 9)]


def plan(pair_count, hardware, overrides=None, recipe="custom", character_count=100):
    corpus = CorpusSize(20 * pair_count, character_count)
    config = load_recipe(recipe, DATA | (overrides or {}))
    return validate_config(plan_training(config, corpus, hardware, nar_length_ratio=1))


@pytest.mark.parametrize("hardware", [CPU, GPU, Hardware(False, 8)])
def test_model_and_training_grow_with_the_corpus(hardware):
    configs = [plan(count, hardware) for count in PAIR_COUNTS]
    for smaller, larger in itertools.pairwise(configs):
        assert smaller.model.width <= larger.model.width
        assert smaller.data.vocab_size <= larger.data.vocab_size
        assert smaller.train.tokens_per_batch <= larger.train.tokens_per_batch
    for config in configs:
        assert config.optimizer.warmup + config.hint_steps < config.train.steps / 4
    assert configs[0].model.dropout > configs[-1].model.dropout


@pytest.mark.parametrize("pair_count", PAIR_COUNTS)
def test_cpu_run_stays_within_two_hours(pair_count):
    train = plan(pair_count, CPU).train
    assert train.steps * train.tokens_per_batch / 3877 < 2 * 3600  # The measured tokens per second.


@pytest.mark.parametrize(
    ("pair_count", "expected"), [(29_000, "tiny"), (160_000, "iwslt"), (4_500_000, "base")]
)
def test_accelerator_gets_the_size_that_is_usual_for_a_corpus(pair_count, expected):
    config = plan(pair_count, GPU)
    assert (config.model.size, config.model.ffn) == (expected, PRESETS[expected].model.ffn)
    assert re.match(rf"model.size={expected}, which suits .* minutes on 1 accel", config.sizing)


def test_vocabulary_has_room_for_every_character():
    assert plan(1000, CPU, character_count=3800).data.vocab_size > 3800 + 261


def test_flags_win():
    overrides = {"model.width": 64, "train.steps": 70, "optimizer.learning_rate": 0.5}
    config = plan(10**6, GPU, overrides)
    assert (config.model.width, config.train.steps, config.optimizer.learning_rate) == (64, 70, 0.5)


def test_size_flag_replaces_only_a_recipes_layers_and_optimizer():
    config = plan(29_000, CPU, {"model.size": "base"}, "multi30k")
    assert (config.model.width, config.optimizer.name) == (512, "adam")
    assert (config.train.steps, config.model.dropout) == (1000, 0.05)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.steps": 5, "train.epochs": 2}, "Choose one"),
        ({"data.weights": "1,2"}, "one number for each of the 1 corpora"),
        ({"data.weights": "nan"}, "above 0"),
        ({"data.reverse_model": "run"}, "which is not set"),
    ],
)
def test_conflicting_settings_are_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        load_recipe("custom", DATA | overrides)
