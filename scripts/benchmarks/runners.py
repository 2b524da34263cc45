"""The implementations of `Runner`, each of which times a subprocess."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from collab_nmt.store.run_directory import RunDirectory
from scripts.benchmarks.harness import BenchmarkResult

ROOT = Path(__file__).parents[2]
MAIN_COMMAND = [sys.executable, ROOT / "main.py"]

_POLL_SECONDS = 0.01
_IDLE_DELAY_SECONDS = 0.25  # OpenMP's threads spin for up to 0.2 s after their last task.
_COMPILE_TIME_PATTERN = re.compile(r"Finished (?:XLA compilation|jaxpr to MLIR) .* in (\S+) sec")

type OutputCheck = Callable[[list[str]], None]


class Program(NamedTuple):
    configuration: str
    command: Sequence[object]
    variables: Mapping[str, str]


def format_flags(values: Mapping[str, object], prefix: str = "") -> list[str]:
    return [f"--{prefix}{key}={value}" for key, value in values.items()]


def make_engine_command(python: object, engine: str, **job: Any) -> list[object]:
    """The command that runs the module `engines.<engine>`, which reads `job` with `read_job`."""
    return [python, "-m", f"scripts.benchmarks.engines.{engine}", json.dumps(job, default=str)]


class _ProcessRunner:
    """A program with a temporary directory for its logs and its initially empty cache."""

    def __init__(self, program: Program, parent_directory: Path) -> None:
        self.program, self.directory = program, Path(tempfile.mkdtemp(dir=parent_directory))
        self.process: subprocess.Popen[str] | None = None
        self.peak_bytes = 0

    def start_process(self, *arguments: str, **popen_options: Any) -> None:
        variables = os.environ | {"XDG_CACHE_HOME": str(self.directory), **self.program.variables}
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)
        is_first_start = self.process is None
        variables["JAX_LOG_COMPILES"] = str(int(is_first_start))
        command = [*map(str, self.program.command), *arguments]
        self.log_path = self.directory / ("first.log" if is_first_start else "later.log")
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=variables, stderr=log, text=True, **popen_options
            )

    def update_peak_memory(self) -> None:
        # A child's ru_maxrss starts at its parent's, so it would overstate the peak.
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        if match := re.search(r"VmHWM:\s*(\d+) kB", status):
            self.peak_bytes = max(self.peak_bytes, 1024 * int(match[1]))

    def make_exit_error(self) -> RuntimeError:
        status, log = self.process.wait(), self.log_path.read_text()[-3000:]
        return RuntimeError(f"{' '.join(self.process.args)} exited with status {status}:\n{log}")

    def make_result(self, times: list[float]) -> BenchmarkResult:
        log = (self.directory / "first.log").read_text()
        compile_seconds = sum(map(float, _COMPILE_TIME_PATTERN.findall(log)))
        return BenchmarkResult(self.program.configuration, times, self.peak_bytes, compile_seconds)

    def stop(self) -> None:
        if self.process:
            with contextlib.suppress(BrokenPipeError), self.process:
                self.process.kill()


class WorkerRunner(_ProcessRunner):
    """A module of `engines`, which stays loaded and times a round on request."""

    def __init__(
        self, program: Program, parent_directory: Path, check_output: OutputCheck | None = None
    ) -> None:
        super().__init__(program, parent_directory)
        self.check_output = check_output

    def start(self) -> None:
        self.start_process(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._read_reply()

    def measure_round(self) -> float:
        print(file=self.process.stdin, flush=True)
        reply = self._read_reply()
        if self.check_output:
            self.check_output(reply["output"])
        return reply["seconds"]

    def _read_reply(self) -> dict[str, Any]:
        line = self.process.stdout.readline()
        if not line:
            raise self.make_exit_error()
        self.update_peak_memory()
        time.sleep(_IDLE_DELAY_SECONDS)
        return json.loads(line)


class CommandRunner(_ProcessRunner):
    """A command that prints translations, timed from start to exit after one warm-up run."""

    def __init__(self, program: Program, parent_directory: Path, check_output: OutputCheck) -> None:
        super().__init__(program, parent_directory)
        self.check_output = check_output

    def start(self) -> None:
        self.measure_round()
        self.peak_bytes = 0

    def measure_round(self) -> float:
        output_path, start = self.directory / "output", time.perf_counter()
        with output_path.open("w") as file:
            self.start_process(stdin=subprocess.DEVNULL, stdout=file)
        while self.process.poll() is None:
            self.update_peak_memory()
            time.sleep(_POLL_SECONDS)
        seconds = time.perf_counter() - start
        if self.process.returncode:
            raise self.make_exit_error()
        self.check_output(output_path.read_text().split("\n")[:-1])
        return seconds


class TrainingRunner(_ProcessRunner):
    """A run of `main.py train`, timed by its metrics.jsonl and suspended between rounds."""

    def __init__(self, program: Program, parent_directory: Path, interval_count: int) -> None:
        """A round spans `interval_count` logging intervals."""
        super().__init__(program, parent_directory)
        self.run, self.interval_count = RunDirectory(self.directory / "run"), interval_count

    def start(self) -> None:
        self.start_process(f"--workdir={self.run.path}", stdout=subprocess.DEVNULL)
        self._train_until(1)

    def measure_round(self) -> float:
        # The next row only starts the round, since its interval includes the suspension.
        start_index = len(self.run.read_metrics())
        self.process.send_signal(signal.SIGCONT)
        rows = self._train_until(start_index + 1 + self.interval_count)
        start, end = rows[start_index], rows[start_index + self.interval_count]
        return (end["seconds"] - start["seconds"]) / (end["target_tokens"] - start["target_tokens"])

    def _train_until(self, row_count: int) -> list[dict[str, Any]]:
        while len(rows := self.run.read_metrics()) < row_count:
            if self.process.poll() is not None:
                raise self.make_exit_error()
            time.sleep(5 * _POLL_SECONDS)
        self.process.send_signal(signal.SIGSTOP)
        self.update_peak_memory()
        time.sleep(_IDLE_DELAY_SECONDS)
        return rows
