"""Small models with random weights, and input batches for them."""

import functools

import jax
import numpy as np

from collab_nmt import nar
from collab_nmt.config.recipes import load_recipe
from collab_nmt.sequences import EOS, NUM_SPECIAL_TOKENS, Batch, PackedSequences

VOCAB_SIZE = 60


def make_config(method="combined", overrides=None):
    sizes = {"model.width": 8, "model.ffn": 12, "model.heads": 2, "model.max_length": 16}
    return load_recipe(f"demo:{method}", sizes | {"optimizer.name": "adam"} | (overrides or {}))


@functools.cache
def make_model(config, vocab_size=VOCAB_SIZE):
    """A model and random parameters. Initial values of 0 or 1 could hide bugs."""
    model = nar.create_model(config.model, vocab_size)
    with_hint = config.hint_steps > 0
    shapes = jax.eval_shape(lambda: nar.init_params(model, jax.random.key(0), with_hint))
    rng = np.random.default_rng(0)

    def sample_param(path, leaf):
        mean = float("scale" in str(path))
        return jax.device_put(np.float32(0.3 * rng.normal(size=leaf.shape) + mean))

    return model, jax.tree.map_with_path(sample_param, shapes)


def make_examples(count, seed=0):
    """(source, target, fertilities) triples, with one to six tokens on each side."""
    rng = np.random.default_rng(seed)
    examples = []
    for _ in range(count):
        source = rng.integers(NUM_SPECIAL_TOKENS, VOCAB_SIZE, rng.integers(1, 7))
        target = rng.integers(NUM_SPECIAL_TOKENS, VOCAB_SIZE, rng.integers(1, 7))
        fertilities = rng.multinomial(len(target), np.ones(len(source)) / len(source))
        examples.append((source.tolist(), target.tolist(), fertilities.tolist()))
    return examples


def make_batch(examples, rows, length=22, fertility=False):
    """Packs `examples` with plain loops. `rows` lists the example indices of each row."""
    # Axes: (source, target, fertilities), the fields of `PackedSequences`, rows, length.
    arrays = np.zeros((3, 3, len(rows), length), np.int32)
    example_ids = np.full((len(rows), max(map(len, rows))), -1, np.int32)
    for row, indices in enumerate(rows):
        example_ids[row, : len(indices)] = indices
        for side, final_value in enumerate((EOS, EOS, 0)):
            column = 0
            for segment_id, index in enumerate(indices, 1):
                for position, token in enumerate([*examples[index][side], final_value]):
                    arrays[side, :, row, column] = token, segment_id, position
                    column += 1
    source, target = PackedSequences(*arrays[0]), PackedSequences(*arrays[1])
    return Batch(source, target, example_ids, arrays[2, 0] if fertility else None)


def assert_trees_close(actual, expected, tolerance=1e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    leaves = zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True)
    for (path, left), right in leaves:
        np.testing.assert_allclose(left, right, tolerance, tolerance, err_msg=str(path))
