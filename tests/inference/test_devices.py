"""Decoding on several devices, and the defaults for each kind of device."""

import jax
import numpy as np
import pytest

from collab_nmt import Translator
from collab_nmt.config import BASE, DecodeConfig
from collab_nmt.data.sources import synthetic
from collab_nmt.inference import device_mesh
from collab_nmt.inference.bucketing import select_shape
from collab_nmt.inference.device_defaults import (
    create_inference_model,
    get_search_limits,
    resolve_precision,
)
from scripts.roofline.programs import H100
from tests.support.steps import CPU

PAIRS = list(synthetic.generate_pairs("test", "de", "en"))[:100]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


@pytest.fixture(scope="module")
def translators(small_run):
    """On one device, and on three."""
    return [Translator.load(small_run, devices=jax.devices()[:count]) for count in (1, 3)]


@pytest.mark.parametrize("decoder", ["ar", "nar"])
@pytest.mark.slow
def test_devices_share_the_work_and_give_the_output_of_one(translators, decoder, monkeypatch):
    token_counts, map_over_devices = [], device_mesh.map_over_devices

    def count_tokens_and_run(mesh, function, static_args, params, sequences, whitespace_mask):
        token_counts.append(sequences.segment_ids.sum(axis=(0, 2)))
        outputs = map_over_devices(mesh, function, static_args, params, sequences, whitespace_mask)
        assert jax.tree.leaves(outputs)[0].addressable_data(0).shape[1] == 1
        return outputs

    monkeypatch.setattr(device_mesh, "map_over_devices", count_tokens_and_run)
    expected, actual = (x.translate(SOURCES, decoder=decoder, batch_size=8) for x in translators)
    assert actual == expected
    shares = np.sum(token_counts, axis=0) / np.sum(token_counts)
    assert shares == pytest.approx([1 / 3] * 3, abs=0.03)


def test_scores_do_not_depend_on_the_device_count(translators):
    expected, actual = (x.score(SOURCES, TARGETS) for x in translators)
    assert actual == pytest.approx(expected, abs=1e-3)


def test_all_local_devices_are_the_default(small_run):
    assert Translator.load(small_run).engine.mesh.local_devices == jax.local_devices()


def test_only_accelerators_with_bfloat16_use_it_by_default():
    devices = CPU, H100, H100._replace(has_bfloat16=False)
    assert [resolve_precision("auto", x) for x in devices] == ["float32", "bfloat16", "float32"]


@pytest.mark.parametrize(
    ("device", "length", "options", "expected"),
    [
        (CPU, 256, {"beam": 5}, 32),
        (CPU, 20, {"beam": 256}, 8),
        (CPU, 256, {"beam": 256}, 1),
        (CPU, 20, {"batch_size": 20}, 10),
        (H100, 32, {"beam": 4}, 512),
        (H100, 256, {"beam": 4}, 256),
        (H100._replace(memory_bytes=8 * 10**9), 256, {"beam": 4}, 32),
    ],
    ids=str,
)
def test_batches_are_sized_by_tokens_times_beams(device, length, options, expected):
    model = create_inference_model(BASE, 32_000, resolve_precision("auto", device), device)
    limits = get_search_limits(model, device, 1, "ar", DecodeConfig(**options))
    assert select_shape(limits, length, 10_000, 10_000).row_count == expected
