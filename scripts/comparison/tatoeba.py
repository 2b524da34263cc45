"""Splits Tatoeba's table, which has no test set, into training and test data."""

import random
from pathlib import Path

from collab_nmt.config import DataConfig
from collab_nmt.data.corpus import ParallelText
from collab_nmt.data.sampling import compute_source_hash
from collab_nmt.data.text_io import write_lines
from scripts.comparison.plan import Settings

_MAX_TEST_SOURCES = 2000


def split_corpus(table_path: Path, output_directory: Path) -> Settings:
    """Writes both splits, and returns the settings that select them.

    A test source keeps one random reference, and none of its pairs is in the training data.
    """
    data_config = DataConfig(source_lang="de", target_lang="en", columns="en,de")
    pairs = list(ParallelText(str(table_path.resolve()), data_config))
    rng = random.Random(0)
    shuffled_pairs = rng.sample(pairs, len(pairs))
    pairs_by_source = {compute_source_hash(pair[0]): pair for pair in shuffled_pairs}
    test_size = min(_MAX_TEST_SOURCES, len(pairs_by_source) // 10)
    test_keys = rng.sample(list(pairs_by_source), test_size)
    test = {key: pairs_by_source[key] for key in test_keys}
    splits = {
        "train": [pair for pair in pairs if compute_source_hash(pair[0]) not in test],
        "test": test.values(),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, split_pairs in splits.items():
        sides = zip(*split_pairs, strict=True)
        for language, lines in zip(data_config.languages, sides, strict=True):
            write_lines(output_directory / f"{name}.{language}", lines)
    paths = {f"data.{name}": output_directory.resolve() / name for name in splits}
    return paths | {"data.source_lang": "de", "data.target_lang": "en"}
