"""The time-to-BLEU benchmark: trains a tiny AR model on Multi30k with collab_nmt and fairseq."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from collab_nmt import Translator
from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.evaluate.metrics import compute_scores
from collab_nmt.store.run_directory import RunDirectory
from scripts.benchmarks.baselines import (
    DEFAULT_DIRECTORY,
    BaselineEnvironment,
    get_native_float_dtypes,
)
from scripts.benchmarks.configurations import CORE_COUNT
from scripts.benchmarks.runners import MAIN_COMMAND, ROOT, format_flags, make_engine_command
from scripts.benchmarks.workload import write_dataset


def time_command(command: list[object], variables: Mapping[str, str]) -> float:
    """Returns the wall-clock seconds. The command's stdout goes to stderr."""
    start = time.perf_counter()
    subprocess.run(command, cwd=ROOT, env=os.environ | variables, stdout=2, check=True)
    return time.perf_counter() - start


def run_benchmark(arguments: argparse.Namespace, directory: Path) -> None:
    baselines, run = BaselineEnvironment(arguments.peers), RunDirectory(directory / "run")
    baselines.install()
    settings = {
        "data.dir": arguments.multi30k.resolve(),
        "data.placeholder_share": 0,
        "train.steps": arguments.ours,
        "train.validate_every": arguments.ours,
    }
    command = [*MAIN_COMMAND, "--config=multi30k:ar", f"--workdir={run.path}"]
    command += format_flags(settings, "config.")
    seconds = time_command(command, {"XDG_CACHE_HOME": str(directory)})

    dataset, translator = PreparedDataset(run.data_directory), Translator.load(run.path)
    valid_sources, valid_references = dataset.read_held_out("valid")
    test_sources, test_references = dataset.read_held_out("test")
    sources = valid_sources + test_sources
    rows = [("collab_nmt", arguments.ours, seconds, translator.translate(sources, segment=False))]

    input_path, output_path = directory / "sources.json", directory / "output.json"
    input_path.write_text(json.dumps(sources))
    job = {
        "method": "ar",
        "model_config": asdict(translator.config.model),
        "vocab_size": len(translator.tokenizer),
        "dataset_path": write_dataset(dataset.load_dataset(), directory),
        "tokenizer_path": run.tokenizer_path,
        "tokens_per_batch": translator.config.train.tokens_per_batch,
        "update_count": arguments.fairseq,
        "thread_count": CORE_COUNT,
        "input_path": input_path,
        "output_path": output_path,
    }
    for precision in get_native_float_dtypes():
        job["precision"] = precision
        command = make_engine_command(baselines.python, "fairseq_time_to_bleu", **job)
        seconds = time_command(command, baselines.get_variables())
        hypotheses = json.loads(output_path.read_bytes())
        rows.append((f"fairseq, {precision}", arguments.fairseq, seconds, hypotheses))

    print("| Toolkit | Updates | Time | Validation BLEU | Test BLEU |\n|---|---|---|---|---|")
    valid_size = len(valid_sources)
    for name, updates, seconds, hypotheses in rows:
        valid_bleu = compute_scores(hypotheses[:valid_size], valid_references, "en")["bleu"]
        test_bleu = compute_scores(hypotheses[valid_size:], test_references, "en")["bleu"]
        print(f"| {name} | {updates:,} | {seconds:.0f} s | {valid_bleu:.1f} | {test_bleu:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--multi30k", type=Path, default="data/multi30k", help="Its download directory.")
    add("--ours", type=int, default=1200, help="collab_nmt's update count. Default: 1200.")
    add("--fairseq", type=int, default=2850, help="fairseq's update count. Default: 2850.")
    add("--peers", type=Path, default=DEFAULT_DIRECTORY, help="Default: build/peers.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark(arguments, Path(directory))


if __name__ == "__main__":
    main()
