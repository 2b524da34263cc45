"""Kills training at random times, and checks that the result equals an uninterrupted run's.

    python -m scripts.soak [--kills 50] [--seed 0]

It runs on the CPU, and compares bit for bit. 70% of the signals go to a single-process run, and
the others to one process of a two-process run.
"""

import argparse
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from collab_nmt.store.checkpoints import read_arrays
from collab_nmt.store.run_directory import RunDirectory

MAIN_PATH = Path(__file__).parents[1] / "main.py"
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGINT
STEPS_PER_KILL = 12
GRACE_SECONDS = 20
EXIT_TIMEOUT_SECONDS = 600
# The tests train this run too. An epoch is about eight updates, and the hint is active for nine.
SMALL_RUN = {
    "data.train": "synthetic:valid",
    "data.vocab_size": 450,
    "model.layers": 1,
    "model.width": 16,
    "model.ffn": 32,
    "model.heads": 2,
    "model.dropout": 0.1,
    "model.max_length": 32,
    "hint.steps": 9,
    "optimizer.decay": "inverse_sqrt",
    "optimizer.warmup": 5,
    "train.tokens_per_batch": 192,
    "train.log_every": 1,
    "train.keep_best": 2,
}
SETTINGS = SMALL_RUN | {
    "train.patience": 0,
    # Checkpoints and validations are so frequent that many signals arrive during one.
    "train.checkpoint_every": 3,
    "train.validate_every": 10,
}


@dataclass(frozen=True)
class TrainingJob:
    """One `main.py train` command, which resumes each time that it starts."""

    run: RunDirectory
    step_count: int
    process_count: int

    @property
    def log_path(self) -> Path:
        return self.run.path.with_suffix(".log")

    def make_commands(self) -> list[list[str]]:
        cache_directory = self.run.path.with_suffix(".cache")
        settings = SETTINGS | {"train.steps": self.step_count, "data.cache": cache_directory}
        command = [sys.executable, str(MAIN_PATH), "--config=demo", f"--workdir={self.run.path}"]
        command += [f"--config.{key}={value}" for key, value in settings.items()]
        if self.process_count == 1:
            return [command]
        command.append(f"--coordinator=127.0.0.1:{find_free_port()}")
        command.append(f"--num_processes={self.process_count}")
        return [[*command, f"--process_id={index}"] for index in range(self.process_count)]

    @contextlib.contextmanager
    def start_processes(self) -> Iterator[list[subprocess.Popen[bytes]]]:
        """On exit, kills those that are still running."""
        with self.log_path.open("wb") as log_file, contextlib.ExitStack() as stack:
            processes = []
            for command in self.make_commands():
                process = subprocess.Popen(command, stdout=log_file, stderr=log_file)
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            yield processes

    def exit_with_log(self, message: str) -> None:
        sys.exit(f"{message}\n{self.log_path.read_text(errors='replace')}")


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> bool:
    """Returns False if `process` exits first."""
    while not condition():
        if process.poll() is not None:
            return False
        time.sleep(0.005)
    return True


def train_to_end(job: TrainingJob) -> None:
    with job.start_processes() as processes:
        statuses = [process.wait(EXIT_TIMEOUT_SECONDS) for process in processes]
    if any(statuses):
        job.exit_with_log(f"Training failed with the exit statuses {statuses}:")


def train_until_killed(job: TrainingJob, kill_step: int, rng: random.Random) -> str:
    """Signals one process at `kill_step`, or sometimes during start-up. Returns a description."""
    run = job.run
    # A resumed run replaces metrics.jsonl, which may have rows from after its last checkpoint.
    old_inode = run.metrics_path.stat().st_ino if run.metrics_path.exists() else None

    def has_reached_kill_step() -> bool:
        if not kill_step:
            return run.config_path.exists()
        is_replaced = run.metrics_path.exists() and run.metrics_path.stat().st_ino != old_inode
        return is_replaced and any(row["step"] >= kill_step for row in run.read_metrics()[-1:])

    kill_signal, process_index = rng.choice(SIGNALS), rng.randrange(job.process_count)
    with job.start_processes() as processes:
        if kill_step and rng.random() < 0.15:
            time.sleep(rng.uniform(0.5, 6))
        elif wait_until(has_reached_kill_step, processes[0]):
            time.sleep(rng.uniform(0, 0.1))
        else:
            job.exit_with_log(f"Training exited before step {kill_step}:")
        processes[process_index].send_signal(kill_signal)
        status = processes[process_index].wait(EXIT_TIMEOUT_SECONDS)
        # As under a launcher, the other process has a grace period before it is killed.
        with contextlib.suppress(subprocess.TimeoutExpired):
            processes[process_index - 1].wait(GRACE_SECONDS)
    if status not in (-kill_signal, 128 + kill_signal):
        job.exit_with_log(f"After {kill_signal.name} the exit status was {status}:")
    return f"{kill_signal.name} to process {process_index} of {job.process_count}"


def read_outputs(job: TrainingJob) -> dict[str, object]:
    """What a finished run has stored, without wall-clock times."""
    run = job.run

    def read_checkpoint_item(name: str) -> list[bytes]:
        arrays = read_arrays(run.checkpoint_directory / str(job.step_count) / name)
        return [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(arrays)]

    return {
        "final model": run.weights_path.read_bytes(),
        "metrics": [row | {"seconds": 0} for row in run.read_metrics()],
        "results": run.read_results() | {"seconds": 0},
        "checkpoints": sorted(path.name for path in run.list_checkpoint_directories()),
        "parameters": read_checkpoint_item("params"),
        "optimizer state": read_checkpoint_item("rest"),
    }


def run_soak_test(directory: Path, process_count: int, kill_count: int, rng: random.Random) -> None:
    step_count = STEPS_PER_KILL * (kill_count + 1)
    job, reference_job = (
        TrainingJob(RunDirectory(directory / f"{name}{process_count}"), step_count, process_count)
        for name in ("killed", "uninterrupted")
    )
    train_to_end(reference_job)
    random_steps = (rng.randrange(1, step_count - STEPS_PER_KILL) for _ in range(kill_count - 2))
    # The first signal arrives during data preparation, and the last during the final evaluation.
    kill_steps = [0, *sorted(random_steps), step_count]
    kill_counts = Counter(train_until_killed(job, step, rng) for step in kill_steps)
    train_to_end(job)
    for description, count in sorted(kill_counts.items()):
        print(f"{count:3} x {description}")
    outputs, expected = read_outputs(job), read_outputs(reference_job)
    if mismatches := [name for name in expected if outputs[name] != expected[name]]:
        sys.exit(f"The killed run differs from the uninterrupted one in: {', '.join(mismatches)}.")
    message = f"After {len(kill_steps)} kills, {step_count} updates equal the uninterrupted run's."
    print(message, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    two_process_kill_count = max(2, arguments.kills * 3 // 10)
    # A shell starts a background job with SIGINT ignored, which its children would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ["JAX_NUM_CPU_DEVICES"] = "1"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{directory}/compiled"
        run_soak_test(Path(directory), 1, arguments.kills - two_process_kill_count, rng)
        run_soak_test(Path(directory), 2, two_process_kill_count, rng)


if __name__ == "__main__":
    main()
