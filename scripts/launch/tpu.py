"""Runs main.py on a new Cloud TPU slice, replaces the slice after preemption, and deletes it."""

import argparse
import hashlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from common import (
    EXIT_CRASHED,
    EXIT_PREEMPTED,
    EXIT_SUCCESS,
    EXIT_TRANSIENT_ERROR,
    EXIT_USAGE_ERROR,
    ROOT,
    TERMINAL_STATUSES,
    RestartPolicy,
    add_retry_delay_flag,
    install_signal_handlers,
    log_message,
    parse_arguments,
    sleep_until_signal,
)

EXIT_SSH_FAILED = 255
MAX_DELETE_ATTEMPTS = 20
SLICE_ENDED_STATES = ("FAILED", "SUSPENDING", "SUSPENDED", "DELETING", "ABSENT")

# gcloud sends a command again after a dropped connection, so each of these is idempotent.
INSTALL_SCRIPT = """\
set -e
exec 9> lock
flock 9
mkdir -p checkout
cd checkout
tar -xzf ../checkout.tar.gz
source scripts/setup.sh
if [ ! -f .venv/bin/activate ] && ! "python$python_version" -c 'import ensurepip' 2> /dev/null; then
  python3 -m pip install --quiet --target=../uv uv
  ../uv/bin/uv venv --seed --python="$python_version" .venv
fi
ACCELERATOR=tpu activate_environment requirements.txt"""

# The training is detached and holds the lock. A second connection waits, then reads its status.
ATTACH_SCRIPT = """\
touch log
log_size=$(wc -c < log)
tail --bytes=+$((log_size + 1)) --follow --sleep-interval=0.1 --pid=$$ log &
setsid --wait flock lock bash -s >> log 2>&1 <<< {training}
exit "$(cat attempt-{attempt}/status || echo 1)\""""

TRAINING_SCRIPT = """\
[ ! -e stop ] && mkdir attempt-{attempt} 2> /dev/null || exit
export JAX_COMPILATION_CACHE_DIR={cache_directory}
(cd checkout && exec .venv/bin/python -u main.py {arguments} --distributed) < /dev/null &
echo $! > pid
wait $!
echo $? > attempt-{attempt}/status
rm pid"""

STOP_SCRIPT = 'touch stop; [ ! -f pid ] || kill -TERM "$(cat pid)"; flock --wait {grace} lock true'


class TpuSlice:
    """One queued resource and its TPU. A random suffix makes its name unique to this launcher."""

    def __init__(self, options: argparse.Namespace, workdir: str, archive: Path) -> None:
        self.options, self.signals = options, install_signal_handlers()
        self.cache_directory = f"{workdir}/compiled"  # JAX needs one that all hosts share.
        self.name_prefix = f"collab-nmt-{hashlib.sha256(os.fsencode(workdir)).hexdigest()[:8]}-"
        self.name = self.name_prefix + secrets.token_hex(4)
        self.create_command = self.make_gcloud_command(
            "queued-resources",
            "create",
            self.name,
            f"--node-id={self.name}",
            f"--accelerator-type={options.accelerator_type}",
            f"--runtime-version={options.runtime_version}",
            *(["--spot"] if options.spot else []),
            *options.create,
        )
        scp_arguments = [str(archive), f"{self.name}:", "--worker=all"]
        self.copy_command = self.make_gcloud_command("tpu-vm", "scp", *scp_arguments)
        self.install_command = self.make_ssh_command(INSTALL_SCRIPT)
        self.stop_command = self.make_ssh_command(STOP_SCRIPT.format(grace=options.grace))

    def make_gcloud_command(self, *arguments: str) -> list[str]:
        project = [f"--project={self.options.project}"] if self.options.project else []
        location = [f"--zone={self.options.zone}", *project]
        return ["gcloud", "compute", "tpus", *arguments, *location, "--quiet"]

    def make_ssh_command(self, script: str) -> list[str]:
        # Without keep-alives, a connection to a preempted host would hang.
        flags = ["--worker=all", "--ssh-flag=-oServerAliveInterval=30", f"--command={script}"]
        return self.make_gcloud_command("tpu-vm", "ssh", self.name, *flags)

    def make_training_command(self, attempt: int) -> list[str]:
        training = TRAINING_SCRIPT.format(
            attempt=attempt,
            cache_directory=shlex.quote(self.cache_directory),
            arguments=shlex.join(self.options.arguments),
        )
        script = ATTACH_SCRIPT.format(attempt=attempt, training=shlex.quote(training))
        return self.make_ssh_command(script)

    def make_delete_command(self, name: str) -> list[str]:
        return self.make_gcloud_command("queued-resources", "delete", name, "--force")

    def list_states(self, resource_type: str) -> dict[str, str] | None:
        """Maps resource names to states, or returns None if gcloud fails.

        `describe` would fail both for a missing resource and for a network error.
        """
        output = run_command(self.make_gcloud_command(resource_type, "list", "--format=json"))
        if output is None:
            return None
        states = {}
        for resource in json.loads(output):
            name, state = resource["name"].rpartition("/")[2], resource.get("state", {})
            states[name] = state if isinstance(state, str) else state.get("state", "")
        return states

    def poll_state(self, resource_type: str) -> str:
        """Retries while gcloud fails, since a network error does not imply an unhealthy slice."""
        while not self.signals:
            sleep_until_signal(self.options.poll, self.signals)
            if (states := self.list_states(resource_type)) is not None:
                return states.get(self.name, "ABSENT")
        return "ABSENT"

    def stream_command(self, command: list[str]) -> int:
        """Shows the output of `command` until it exits, or until the launcher gets a signal."""
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        while child.poll() is None:
            if self.signals:
                os.killpg(child.pid, signal.SIGTERM)  # The group holds gcloud's ssh clients.
                child.wait()
                return 128 + self.signals[0]
            time.sleep(0.02)
        return child.returncode

    def install_checkout(self) -> int:
        """Copies the archive to all workers and installs it. Returns the exit status."""
        return self.stream_command(self.copy_command) or self.stream_command(self.install_command)

    def create_and_train(self, restart_policy: RestartPolicy) -> tuple[int, bool]:
        """Creates the slice and trains on it. Returns (exit status, whether to recreate it)."""
        remedy = self.format_delete_command(self.name)
        log_message(f"requesting a slice. If this launcher is killed, delete it:\n{remedy}")
        if run_command(self.create_command) is None:
            return EXIT_USAGE_ERROR, False
        while (state := self.poll_state("queued-resources")) != "ACTIVE":
            if self.signals:
                return 128 + self.signals[0], False
            log_message(f"the request is {state}.")
            if state in SLICE_ENDED_STATES:
                status = EXIT_CRASHED if state == "FAILED" else EXIT_PREEMPTED
                return status, restart_policy.consume_restart(status)
        attempt, is_installed = 0, False
        while True:
            status = EXIT_SUCCESS if is_installed else self.install_checkout()
            if status == EXIT_SUCCESS:
                is_installed = True
                status = self.stream_command(self.make_training_command(attempt))
            if status in TERMINAL_STATUSES and not self.signals:
                return status, False
            if status == EXIT_TRANSIENT_ERROR:
                sleep_until_signal(self.options.retry_delay, self.signals)
            is_healthy = self.poll_state("tpu-vm") == "READY"
            if self.signals:
                status = 128 + self.signals[0]
                break
            if not is_healthy:
                return EXIT_PREEMPTED, restart_policy.consume_restart(EXIT_PREEMPTED)
            is_disconnected = status == EXIT_SSH_FAILED
            if not restart_policy.consume_restart(EXIT_PREEMPTED if is_disconnected else status):
                break
            if not is_disconnected:  # Otherwise the next connection attaches to the same attempt.
                attempt += 1
        if is_installed:
            log_message("asking any training that still runs to save.")
            run_command(self.stop_command)
        return status, False

    def delete(self) -> None:
        """Retries, since a queued resource can reject deletion while it changes state."""
        log_message(f"deleting {self.name}.")
        for _ in range(MAX_DELETE_ATTEMPTS):
            if run_command(self.make_delete_command(self.name)) is not None:
                return
            states = self.list_states("queued-resources")
            if states is not None and self.name not in states:
                return
            if len(self.signals) > 1:
                break
            time.sleep(self.options.poll)
        remedy = self.format_delete_command(self.name)
        sys.exit(f"error: the slice may STILL BE BILLED. Delete it:\n{remedy}")

    def format_delete_command(self, name: str) -> str:
        return f"  {shlex.join(self.make_delete_command(name))}"


def run_command(command: list[str]) -> str | None:
    """Returns stdout, or None on failure. A new session prevents Ctrl-C from interrupting it."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True
    )
    if result.returncode:
        log_message(result.stderr.strip())
    return None if result.returncode else result.stdout


def archive_checkout(archive: Path) -> bool:
    """Archives the working tree without ignored files. Returns False if git cannot list it."""
    list_command = ["git", "-C", str(ROOT), "ls-files", "-z", "--cached", "--others"]
    list_command += ["--exclude-standard", "--", ":!data/", ":!runs/", ":!.venv*"]
    names = run_command(list_command)
    with tarfile.open(archive, "w:gz") as tar:
        for name in (names or "").split("\0")[:-1]:
            if (ROOT / name).exists():  # git also lists files whose deletion is not yet staged.
                tar.add(ROOT / name, name, recursive=False)
    return bool(names)


def get_ssh_key_error() -> str | None:
    """Returns an error message if gcloud cannot use its SSH key on several workers.

    gcloud rejects an ssh-agent that holds only other keys. With no agent or an empty one it reads
    the key file, which it creates if needed, and ssh has no terminal to ask for a passphrase.
    """
    key_path = Path.home() / ".ssh" / "google_compute_engine"

    def run_ssh_tool(*command: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    agent_keys = run_ssh_tool("ssh-add", "-l")
    remedy = f"ssh-add {shlex.quote(str(key_path))}"
    if agent_keys.returncode:
        read_key_command = "ssh-keygen", "-y", "-P", "", "-f", key_path
        if key_path.exists() and run_ssh_tool(*read_key_command).returncode:
            return f'ssh cannot read {key_path} unattended. Run: eval "$(ssh-agent)" && {remedy}'
        return None
    if key_path.exists():
        fingerprint = run_ssh_tool("ssh-keygen", "-lf", key_path).stdout.split()[1:2]
        if set(fingerprint) & set(agent_keys.stdout.split()):
            return None
    else:
        remedy = f"ssh-keygen -t rsa -f {shlex.quote(str(key_path))} && {remedy}"
    return f"ssh-agent lacks the key that gcloud needs for several workers. Run: {remedy}"


def get_gcs_flag_value(arguments: list[str], flag: str) -> str | None:
    """The flag's value among main.py's arguments, if that is in Cloud Storage."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, dest="path", default="")
    path: str = parser.parse_known_args(arguments)[0].path
    return path.rstrip("/") if path.startswith("gs://") else None


def run_with_restarts(tpu: TpuSlice, restart_policy: RestartPolicy) -> int:
    if (states := tpu.list_states("queued-resources")) is None:
        return EXIT_USAGE_ERROR
    for name in states:
        if name.startswith(tpu.name_prefix):
            remedy = tpu.format_delete_command(name)
            log_message(f"{name} has the same --workdir. If nobody uses it, delete it:\n{remedy}")
            return EXIT_USAGE_ERROR
    while not tpu.signals:
        try:
            status, should_recreate = tpu.create_and_train(restart_policy)
        finally:
            tpu.delete()
        if not should_recreate:
            return status
    return 128 + tpu.signals[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--zone", required=True, help="As in us-west4-a.")
    add("--accelerator_type", required=True, help="As in v5litepod-16.")
    add("--runtime_version", required=True, help="As in v2-alpha-tpuv5-lite.")
    add("--project", help="Overrides gcloud's configured project.")
    add("--spot", action="store_true", help="Request Spot VMs, which can be preempted.")
    add("--create", action="append", default=[], help="Extra gcloud flag: --create=--reserved.")
    add("--poll", type=float, default=30, help="Seconds between polls of the slice's state.")
    add_retry_delay_flag(parser)
    options = parse_arguments(parser)
    if not 0 <= options.poll <= 3600:
        parser.error("--poll must be from 0 to 3600.")
    if not (workdir := get_gcs_flag_value(options.arguments, "--workdir")):
        parser.error("give --workdir=gs://... after --: hosts share no disk, and theirs are wiped.")
    if not get_gcs_flag_value(options.arguments, "--config.data.dir"):
        log_message("with --config.data.dir=gs://..., a new slice reuses the downloaded data.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        archive = Path(temporary_directory, "checkout.tar.gz")
        tpu = TpuSlice(options, workdir, archive)
        if options.dry_run:
            commands = [tpu.create_command, tpu.copy_command, tpu.install_command]
            commands += [tpu.make_training_command(0), tpu.make_delete_command(tpu.name)]
            print(*map(shlex.join, commands), sep="\n")
            return EXIT_SUCCESS
        if not all(map(shutil.which, ("gcloud", "git", "ssh-add", "ssh-keygen"))):
            parser.error("gcloud, git, ssh-add and ssh-keygen must be on PATH.")
        if key_error := get_ssh_key_error():
            parser.error(key_error)
        if not archive_checkout(archive):
            parser.error("run this from a git checkout: git lists the files that are safe to copy.")
        return run_with_restarts(tpu, RestartPolicy(options.max_restarts, options.max_crashes))


if __name__ == "__main__":
    sys.exit(main())
