"""Creates the runners of a case: each system, in each configuration that could be its fastest."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from collab_nmt.config.schema import DecodePrecision
from scripts.benchmarks import flops
from scripts.benchmarks.baselines import BaselineEnvironment, get_native_float_dtypes
from scripts.benchmarks.cases import INTERNAL_BASELINES, SEARCHES, BenchmarkCase, Search
from scripts.benchmarks.harness import Runner
from scripts.benchmarks.runners import (
    MAIN_COMMAND,
    CommandRunner,
    Program,
    TrainingRunner,
    WorkerRunner,
    format_flags,
    make_engine_command,
)
from scripts.benchmarks.workload import RECIPE, Workload, check_lengths

CORE_COUNT = len(os.sched_getaffinity(0))
# JAX would otherwise preallocate most of a GPU's memory, which the baseline needs too.
JAX_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_THREAD_COUNTS = sorted({1, min(4, CORE_COUNT), CORE_COUNT})
_UNREACHED_STEP = 10**6


@dataclass(frozen=True)
class RunnerFactory:
    case: BenchmarkCase
    workload: Workload
    baselines: BaselineEnvironment
    on_accelerator: bool
    torch_python: Path

    def create_runners(self) -> list[list[Runner]]:
        """For collab_nmt and then for each baseline model, one runner for each configuration.

        A baseline that trains one model for each decoder has two entries, whose times add up.
        """
        case = self.case
        if case.kind == "train":
            return [list(self._iter_training_runners()), *self._iter_baseline_training_runners()]
        search = SEARCHES[case.algorithm]
        ar_search = search if search.method == "ar" else SEARCHES["greedy"]
        baseline_runners = {
            **{name: self._iter_decoding_runners(x) for name, x in INTERNAL_BASELINES.items()},
            "fairseq": self._iter_fairseq_decoding_runners(search),
            "ctranslate2": self._iter_ctranslate2_runners(ar_search),
        }
        runners = [list(self._iter_decoding_runners(search))]
        if case.baseline:
            runners.append(list(baseline_runners[case.baseline]))
        return runners

    def count_flops(self) -> float:
        """collab_nmt's FLOPs in the timed unit: a target token, a sentence or a command."""
        case, workload, vocab_size = self.case, self.workload, len(self.workload.tokenizer)
        if case.kind == "train":
            length_ratio = len(workload.dataset.source.tokens) / len(workload.dataset.target.tokens)
            config = workload.make_config(case, case.algorithm)
            return flops.count_training_flops(config.model, vocab_size, length_ratio)
        sentence_flops = flops.count_decoding_flops(
            case.model_config, vocab_size, workload.sentence_length, SEARCHES[case.algorithm]
        )
        return sentence_flops * (self._sentences_per_round if case.kind == "command" else 1)

    def _iter_training_runners(self) -> Iterator[Runner]:
        case, update_count = self.case, self._updates_per_round
        # Logging synchronizes with the device, so fast updates are not all logged.
        log_every = min(update_count, 5 if self.on_accelerator else 2)
        settings = dict.fromkeys(("steps", "validate_every", "checkpoint_every"), _UNREACHED_STEP)
        settings |= {"tokens_per_batch": case.batch_size, "log_every": log_every}
        command = [*MAIN_COMMAND, f"--config={RECIPE}:{case.algorithm}"]
        command += format_flags(settings, "config.train.")
        command += format_flags(self.workload.get_settings(case), "config.")
        for precision in self._float_dtypes:
            precision_flag = f"--config.train.precision={precision}"
            program = Program(precision, [*command, precision_flag], JAX_ENVIRONMENT)
            yield TrainingRunner(program, self.workload.directory, update_count // log_every)

    def _iter_baseline_training_runners(self) -> Iterator[list[Runner]]:
        case, directory = self.case, self.workload.directory
        job = {
            "model_config": asdict(case.model_config),
            "vocab_size": len(self.workload.tokenizer),
            "dataset_path": self.workload.dataset_path,
            "tokens_per_batch": case.batch_size,
            "update_count": self._updates_per_round,
        }
        if case.baseline == "pytorch":
            command = make_engine_command(self.torch_python, "plain_pytorch", **job)
            yield [WorkerRunner(Program("bfloat16, compiled", command, {}), directory)]
            return
        for decoder in self.workload.make_config(case, case.algorithm).model.decoders:
            job["method"] = "ar" if decoder == "ar" else "cmlm"
            programs = [
                self._make_baseline_program("fairseq_model", precision, CORE_COUNT, job)
                for precision in self._float_dtypes
            ]
            yield [WorkerRunner(program, directory) for program in programs]

    def _iter_decoding_runners(self, search: Search) -> Iterator[Runner]:
        case = self.case
        model_directory = self.workload.export_model(case, search.method)
        options = search.options | {"batch_size": case.batch_size}
        precisions = get_args(DecodePrecision)
        if self.on_accelerator or case.baseline == "fairseq":  # fairseq has no int8.
            precisions = self._float_dtypes
        elif case.kind == "command" and not case.baseline:
            precisions = ["float32"]  # The start-up time of the default precision.
        for precision in precisions:
            job = self._make_decoding_job()
            if case.kind == "command":
                flags = {"workdir": model_directory, "input": job["input_path"]}
                flags |= {"precision": precision, **options}
                command = [*MAIN_COMMAND, "decode", "--segment=false", *format_flags(flags)]
            else:
                job |= {"model_directory": model_directory, "precision": precision}
                job["options"] = options | {"segment": False}
                command = make_engine_command(sys.executable, "translator", **job)
            yield self._create_decoding_runner(Program(precision, command, JAX_ENVIRONMENT), search)

    def _iter_fairseq_decoding_runners(self, search: Search) -> Iterator[Runner]:
        job = self._make_decoding_job() | {
            "method": "ar" if search.method == "ar" else "cmlm",
            "model_config": asdict(self.case.model_config),
            "vocab_size": len(self.workload.tokenizer),
            "sentence_length": self.workload.sentence_length,
            "options": search.options,
        }
        for precision in self._float_dtypes:
            for thread_count in _THREAD_COUNTS if self.case.batch_size == 1 else [CORE_COUNT]:
                program = self._make_baseline_program("fairseq_model", precision, thread_count, job)
                yield self._create_decoding_runner(program, search)

    def _iter_ctranslate2_runners(self, search: Search) -> Iterator[Runner]:
        job = self._make_decoding_job() | {
            "model_directory": self.workload.export_ctranslate2_model(self.case),
            "beam_size": search.options["beam"],
            "max_length": self.case.model_config.max_length,
            "batch_size": self.case.batch_size,
        }
        for precision in self.baselines.ctranslate2_dtypes:
            for thread_count in _THREAD_COUNTS:
                job["worker_count"] = 1 if self.case.batch_size == 1 else CORE_COUNT // thread_count
                program = self._make_baseline_program(
                    "ctranslate2_model", precision, thread_count, job
                )
                yield self._create_decoding_runner(program, search)

    def _make_baseline_program(
        self, engine: str, precision: str, thread_count: int, job: dict[str, Any]
    ) -> Program:
        configuration = f"{precision}, {job.get('worker_count', 1)}x{thread_count} threads"
        job = job | {"precision": precision, "thread_count": thread_count}
        command = make_engine_command(self.baselines.python, engine, **job)
        return Program(configuration, command, self.baselines.get_variables())

    def _create_decoding_runner(self, program: Program, search: Search) -> Runner:
        max_error = search.options.get("length_beam", 1) // 2
        if search.method == "dag":  # Its work depends on the source's length alone.
            max_error = self.workload.sentence_length - 1
        check_output = partial(
            check_lengths,
            line_count=self._sentences_per_round,
            sentence_length=self.workload.sentence_length,
            max_error=max_error,
        )
        runner_class = CommandRunner if self.case.kind == "command" else WorkerRunner
        return runner_class(program, self.workload.directory, check_output)

    def _make_decoding_job(self) -> dict[str, Any]:
        """At batch size 1, each sentence has a call of its own, so the time is a latency."""
        return {
            "input_path": self.workload.write_sentences(self._sentences_per_round),
            "tokenizer_path": self.workload.tokenizer_path,
            "lines_per_call": 1 if self.case.batch_size == 1 else self._sentences_per_round,
            "is_command": self.case.kind == "command",
        }

    @property
    def _sentences_per_round(self) -> int:
        """Against CTranslate2 there are two batches, which it can translate in parallel."""
        case = self.case
        if case.kind == "command":
            return case.batch_size
        if case.batch_size == 1:
            return 32 if case.model_size == "tiny" or self.on_accelerator else 8
        return case.batch_size * (2 if case.baseline == "ctranslate2" else 1)

    @property
    def _updates_per_round(self) -> int:
        return 10 if self.on_accelerator else 8 if self.case.model_config.width < 512 else 1

    @property
    def _float_dtypes(self) -> list[str]:
        return ["bfloat16"] if self.on_accelerator else get_native_float_dtypes()
