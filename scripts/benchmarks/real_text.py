"""Times a trained run on its test set, beside CTranslate2 and another version of this package."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collab_nmt.data.prepared_dataset import PreparedDataset
from collab_nmt.data.text_io import write_lines
from collab_nmt.evaluate.metrics import compute_scores
from collab_nmt.store.export import export_model
from collab_nmt.store.run_directory import RunDirectory
from scripts.benchmarks import cases
from scripts.benchmarks.baselines import DEFAULT_DIRECTORY, BaselineEnvironment
from scripts.benchmarks.configurations import CORE_COUNT, JAX_ENVIRONMENT
from scripts.benchmarks.harness import measure_alternately
from scripts.benchmarks.runners import ROOT, Program, WorkerRunner, make_engine_command

SEARCHES = {name: cases.SEARCHES[name].options for name in ("greedy", "beam")}
SEARCHES["nar"] = {"decoder": "nar"}
_CTRANSLATE2_BATCH_SIZE = 64


class TextRunner(WorkerRunner):
    """Keeps its translations, and the time of its first run, which has empty caches."""

    def __init__(self, program: Program, parent_directory: Path) -> None:
        self.translations: list[str] = []
        super().__init__(program, parent_directory, self._set_translations)

    def start(self) -> None:
        start_time = time.perf_counter()
        super().start()
        self.first_run_seconds = time.perf_counter() - start_time

    def _set_translations(self, lines: list[str]) -> None:
        self.translations = lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workdir", type=Path, required=True, help="A finished run with a test set.")
    add("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    add("--precision", default="float32", choices=("float32", "int8"), help="Of all programs.")
    add("--set", action="append", default=[], metavar="OPTION=VALUE", help="For our NAR search.")
    add("--other", type=Path, help="A checkout of another version, which must open the run.")
    add("--peers", type=Path, default=DEFAULT_DIRECTORY, help="The baselines' directory.")
    add("--rounds", type=int, default=3)
    return parser.parse_args()


def iter_programs(
    arguments: argparse.Namespace, search: str, job: dict[str, Any], export_directory: Path
) -> Iterator[Program]:
    def make_command(options: dict[str, Any]) -> list[object]:
        model = {"model_directory": arguments.workdir.resolve(), "options": options}
        return make_engine_command(sys.executable, "translator", **job, **model)

    options, run = SEARCHES[search], RunDirectory(arguments.workdir.resolve())
    overrides = dict(x.partition("=")[::2] for x in arguments.set if search == "nar")
    yield Program("Ours", make_command(options | overrides | {"shortlist": False}), JAX_ENVIRONMENT)
    if run.read_config().decode.shortlist:
        yield Program("Ours, shortlist", make_command(options | overrides), JAX_ENVIRONMENT)
    if arguments.other:
        paths = os.pathsep.join(map(str, (arguments.other.resolve(), ROOT)))
        variables = JAX_ENVIRONMENT | {"PYTHONSAFEPATH": "1", "PYTHONPATH": paths}
        yield Program("Other version", make_command(options), variables)
    if search != "nar":
        baselines = BaselineEnvironment(arguments.peers)
        baselines.install()
        if not export_directory.exists():
            export_model(run, RunDirectory(export_directory), "ctranslate2")
        command = make_engine_command(
            baselines.python,
            "ctranslate2_model",
            **job,
            model_directory=export_directory,
            tokenizer_path=run.tokenizer_path,
            beam_size=options["beam"],
            max_length=run.read_config().model.max_length,
            batch_size=_CTRANSLATE2_BATCH_SIZE,
            worker_count=CORE_COUNT,
            thread_count=1,
        )
        yield Program("CTranslate2", command, baselines.get_variables())


def main() -> None:
    arguments = parse_arguments()
    run = RunDirectory(arguments.workdir)
    sources, references = PreparedDataset(run.data_directory).read_held_out("test")
    language = run.read_config().data.target_lang
    print("| Search | Program | BLEU | Per sentence | First run |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_lines(directory / "input", sources)
        job = {"input_path": directory / "input", "lines_per_call": len(sources)}
        job |= {"is_command": False, "precision": arguments.precision}
        for search in arguments.searches:
            programs = iter_programs(arguments, search, job, directory / "export")
            runners = [TextRunner(program, directory) for program in programs]
            results = measure_alternately([[runner] for runner in runners], arguments.rounds)
            for runner, result in zip(runners, results, strict=True):
                bleu = compute_scores(runner.translations, references, language)["bleu"]
                times = f"{1000 * result.median:.2f} ms | {runner.first_run_seconds:.1f} s"
                print(f"| {search} | {result.configuration} | {bleu:.2f} | {times} |", flush=True)


if __name__ == "__main__":
    main()
