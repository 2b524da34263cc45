"""Times data preparation at WMT14's scale, on copies of a sample of English-German pairs.

    python -m scripts.benchmarks.prepare PREFIX [--pairs 450000 4500000] [--new_words 0.01]

Copies have far fewer distinct words than real text, which makes the vocabulary cheap to learn.
--new_words replaces that fraction of the words with new ones.
"""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from collab_nmt.data.batch_iterator import IteratorState, collate_batch, iter_batch_indices
from collab_nmt.data.packing import compute_batch_shape
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import read_lines, write_lines

MAIN_PATH = Path(__file__).parents[2] / "main.py"


def write_corpus(sample_prefix: str, prefix: Path, pair_count: int, new_word_rate: float) -> None:
    rng = random.Random(0)
    for language in ("en", "de"):
        lines = list(read_lines(Path(f"{sample_prefix}.{language}")))
        vocabulary = sorted({word for line in lines for word in line.split() if word.isalpha()})

        def add_new_word(line: str, vocabulary: list[str] = vocabulary) -> str:
            words = line.split(" ")
            if rng.random() < new_word_rate * len(words):
                new_word = rng.choice(vocabulary)[:6] + rng.choice(vocabulary)[-5:]
                words[rng.randrange(len(words))] = new_word
            return " ".join(words)

        copies = itertools.islice(itertools.cycle(lines), pair_count)
        output_lines = map(add_new_word, copies) if new_word_rate else copies
        write_lines(Path(f"{prefix}.{language}"), output_lines)


def measure_command(arguments: list[str], stop_prefix: str = "") -> str:
    """The time and peak memory of main.py, until it exits or logs a line with `stop_prefix`."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, MAIN_PATH, *arguments], stderr=subprocess.PIPE, text=True
    )
    log = []
    for line in process.stderr:
        if stop_prefix and line.startswith(stop_prefix):
            break
        log.append(line)
    seconds = time.perf_counter() - start
    if stop_prefix:
        os.kill(process.pid, signal.SIGKILL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != (-signal.SIGKILL if stop_prefix else 0):
        sys.exit("".join(log))
    return f"{seconds:.0f} s, {usage.ru_maxrss / 1e6 * 1.024:.2f} GB"


def measure_batching_rate(prepared: PreparedDataset) -> float:
    """Target tokens per CPU second, including the first epoch's shuffle."""
    dataset = prepared.load_dataset()
    shape = compute_batch_shape(dataset.source.lengths, dataset.target.lengths, 65_536)
    start, token_count = time.process_time(), 0
    for indices, _ in itertools.islice(iter_batch_indices(dataset, shape, 0, IteratorState()), 300):
        token_count += int((collate_batch(dataset, indices, shape).target.segment_ids > 0).sum())
    return token_count / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("prefix")
    parser.add_argument("--pairs", type=int, nargs="+", default=[450_000, 4_500_000])
    parser.add_argument("--new_words", type=float, default=0.0)
    arguments = parser.parse_args()
    for pair_count in arguments.pairs:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            write_corpus(arguments.prefix, directory / "train", pair_count, arguments.new_words)
            data = {"train": directory / "train", "cache": directory / "cache"}
            data |= {"valid": "", "test": ""}
            flags = ["--config=wmt14", f"--workdir={directory / 'run'}"]
            flags += [f"--config.data.{key}={value}" for key, value in data.items()]
            cost = measure_command(["prepare", *flags])
            print(f"{pair_count:,} pairs. Preparing: {cost}", flush=True)
            rate = measure_batching_rate(PreparedDataset(directory / "run" / "data"))
            print(f"  Batches: {rate / 1e6:.1f}M target tokens/s", flush=True)
            # A CPU would take many minutes at the recipe's batch size.
            flags += ["--config.train.tokens_per_batch=256", "--config.train.log_every=1"]
            cost = measure_command(flags, "step 1/")
            print(f"  To the end of the first update: {cost}", flush=True)


if __name__ == "__main__":
    main()
