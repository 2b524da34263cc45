"""Submits main.py to Slurm, with one task per GPU. The job requeues itself until it is done."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from common import (
    EXIT_PREEMPTED,
    EXIT_SUCCESS,
    EXIT_TRANSIENT_ERROR,
    ROOT,
    TERMINAL_STATUSES,
    make_int_parser,
    parse_arguments,
)

JOB_SCRIPT_TEMPLATE = """\
#!/bin/bash
exit_with_error() {{ echo "launcher: $1" >&2; exit "${{status:-1}}"; }}
restarts=${{SLURM_RESTART_COUNT:-0}}
# Slurm also requeues by itself, after preemption or a node's failure.
((restarts <= {max_restarts})) || exit_with_error "no restarts are left."
# If SIGTERM terminated this shell, the job would end while the tasks save.
trap : TERM
# Only process 0 writes to the compilation cache, so it must be on storage that all nodes share.
export JAX_COMPILATION_CACHE_DIR=${{JAX_COMPILATION_CACHE_DIR:-{logs}/compiled}}
{srun}
status=$?
case $status in {terminal_statuses}) exit $status ;; esac
# The tasks get SIGTERM from scancel too. Only the job's state distinguishes the causes.
case $(scontrol --oneliner show job "$SLURM_JOB_ID") in
  *" JobState=RUNNING "* | *" Reason=TimeLimit "*) ;;
  *) exit_with_error "the job is no longer running, so it does not requeue itself." ;;
esac
if ((status != {preempted} && status != {transient_error})); then
  crash_log={logs}/$SLURM_JOB_ID.crashes
  echo $status >> "$crash_log"
  (($(wc -l < "$crash_log") <= {max_crashes})) || exit_with_error "too many crashes."
fi
((restarts < {max_restarts})) || exit_with_error "no restarts are left."
scontrol requeue "$SLURM_JOB_ID"
exit $status
"""


def make_job_script(options: argparse.Namespace) -> str:
    srun = [
        "srun",
        f"--cpus-per-task={options.cpus_per_task}",  # Some versions do not inherit it from sbatch.
        "--gpu-bind=none",  # JAX picks GPU number SLURM_LOCALID among all of the node's.
        # A task that has saved exits with 143, which must not kill those that still write.
        "--kill-on-bad-exit=0",
        f"--wait={options.grace}",
    ]
    program = [sys.executable, str(ROOT / "main.py"), *options.arguments, "--distributed"]
    return JOB_SCRIPT_TEMPLATE.format(
        srun=shlex.join(srun + program),
        terminal_statuses=" | ".join(map(str, TERMINAL_STATUSES)),
        preempted=EXIT_PREEMPTED,
        transient_error=EXIT_TRANSIENT_ERROR,
        logs=shlex.quote(str(options.logs)),
        max_restarts=options.max_restarts,
        max_crashes=options.max_crashes,
    )


def make_sbatch_command(options: argparse.Namespace) -> list[str]:
    return [
        "sbatch",
        "--job-name=collab-nmt",
        f"--nodes={options.nodes}",
        f"--ntasks-per-node={options.gpus_per_node}",
        f"--gres=gpu:{options.gpus_per_node}",
        f"--cpus-per-task={options.cpus_per_task}",
        f"--time={options.time}",
        f"--signal=TERM@{options.warning}",
        "--requeue",
        f"--output={str(options.logs).replace('%', '%%')}/%j.out",
        "--open-mode=append",
        *options.sbatch,
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--time", required=True, help="The time limit of one allocation, as in 24:00:00.")
    add("--nodes", type=make_int_parser(1), default=1, help="The node count.")
    add("--gpus_per_node", type=make_int_parser(1), default=1, help="GPUs (and tasks) per node.")
    add("--cpus_per_task", type=make_int_parser(1), default=4, help="CPUs per task.")
    add(
        "--warning", type=make_int_parser(1), default=300, help="Seconds from SIGTERM to the limit."
    )
    add("--logs", type=Path, default="runs/slurm", help="The directory for the job's log.")
    add(
        "--sbatch", action="append", default=[], help="Extra sbatch flag: --sbatch=--partition=gpu."
    )
    options = parse_arguments(parser)
    command, script = make_sbatch_command(options), make_job_script(options)
    if options.dry_run:
        print(f"{shlex.join(command)} <<'END_OF_JOB'\n{script}END_OF_JOB")
        return EXIT_SUCCESS
    if not shutil.which("sbatch"):
        parser.error("sbatch is not on PATH. Run this on the cluster's login node.")
    options.logs.mkdir(parents=True, exist_ok=True)
    return subprocess.run(command, input=os.fsencode(script)).returncode


if __name__ == "__main__":
    sys.exit(main())
