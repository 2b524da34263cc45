"""Fakes of main.py, Slurm and gcloud that record their calls and run the launchers' shell text."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WORKDIR_FLAG = "--workdir=gs://bucket/run"
REQUIRED_FLAGS = {
    "local": ["--processes=2", "--retry_delay=0"],
    "slurm": ["--time=60"],
    "tpu": [
        "--zone=z",
        "--accelerator_type=a",
        "--runtime_version=r",
        "--poll=0",
        "--retry_delay=0",
    ],
}

PRELUDE = f"""\
#!{sys.executable} -IS
import json, os, signal, sys, time
CLUSTER_DIRECTORY, argv = os.environ["CLUSTER_DIRECTORY"], sys.argv[1:]
responses = json.loads(os.environ["RESPONSES"])
os.chdir(CLUSTER_DIRECTORY)

def record(name, value):
    with open(name + ".calls", "a") as file:
        file.write(json.dumps(value) + "\\n")

def next_response(name, default, counter=""):
    "The next configured response for `name`. The last one repeats."
    record("response-" + name + counter, 0)
    values = responses.get(name, [default])
    call_count = len(open("response-" + name + counter + ".calls").readlines())
    return values[min(call_count, len(values)) - 1]

def get_flag(name, default=None):
    return next((x.partition("=")[2] for x in argv if x.startswith(name + "=")), default)

def wait_for_file(path):
    for _ in range(3000):
        if os.path.exists(path):
            return
        time.sleep(0.01)
    sys.exit(99)

def run(*command, wait=True, **variables):
    return os.spawnvpe(os.P_WAIT if wait else os.P_NOWAIT, command[0], command,
                       os.environ | variables)
"""

MAIN = """
def handle_signal(signal_number, frame):
    record("saved", [signal_number, os.path.exists("slice")])
    sys.exit(128 + signal_number)

signal.signal(signal.SIGINT, handle_signal)
signal.signal(signal.SIGTERM, handle_signal)
rank = get_flag("--process_id", "0")
action = next_response("main", 0, rank)
action = action[int(rank)] if isinstance(action, list) else action
record("main", {"argv": argv, "rank": rank, "pid": os.getpid(), "env": dict(os.environ)})
print("process", rank, "read", repr(sys.stdin.read()), flush=True)
if action == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
if action == "wait":
    wait_for_file("release")
    action = 0
sys.exit(action)
"""

SBATCH = """
record("sbatch", argv)
open("job.sh", "w").write(sys.stdin.read())
for count in range(10):
    status = run("bash", "job.sh", SLURM_JOB_ID="7", SLURM_RESTART_COUNT=str(count))
    record("job", status)
    if os.path.exists("requeued"):
        os.remove("requeued")
    elif not responses.get("slurm_requeues") or status == 1:
        break
"""

SRUN = """
record("srun", argv)
if responses.get("signal_shell"):
    os.kill(os.getppid(), signal.SIGTERM)
command = argv[next(i for i, x in enumerate(argv) if not x.startswith("--")):]
os.execv(command[0], command)
"""

SCONTROL = """
record("scontrol", argv)
if argv == ["requeue", "7"]:
    open("requeued", "w")
else:
    assert argv == ["--oneliner", "show", "job", "7"]
    print("JobId=7", next_response("job", "JobState=RUNNING Reason=None"), "Requeue=1")
"""

GCLOUD = """
record("gcloud", argv)
kind, verb, name = argv[2:5]
slice_name = open("slice").read() if os.path.exists("slice") else None
if next_response(verb, "succeeds") == "fails":
    sys.exit("the request was rejected")
if verb == "create":
    open("slice", "x").write(name)
    os.mkdir("home")
elif verb == "delete":
    if name != slice_name:
        sys.exit("not found")
    os.remove("slice")
    os.rename("home", f"deleted-{os.getpid()}")
elif verb == "list":
    states = {"other-slice": "ACTIVE"}
    if slice_name:
        states[slice_name] = next_response(kind, "READY" if kind == "tpu-vm" else "ACTIVE")
    print(json.dumps([
        {"name": "projects/p/" + x, "state": state if kind == "tpu-vm" else {"state": state}}
        for x, state in states.items()
    ]))
elif verb == "scp":
    sys.exit(run("cp", name, "home"))
else:
    script = get_flag("--command")
    shell = ["bash", "-c", "cd home\\n" + script]
    if "main.py" in script:
        connection = next_response("connection", "stable")
        if connection == "drops":
            signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, the shell would ignore it.
            pid = run(*shell, wait=False)
            wait_for_file("main.calls")
            os.kill(pid, signal.SIGHUP)
            os.waitpid(pid, 0)
            sys.exit(255)
        if connection == "reconnects":
            open("release", "w")
        if connection == "repeats":
            run(*shell)
    sys.exit(run(*shell))
"""

# A host's Python, which is too old if OLD_PYTHON is set, and the uv that its pip would install.
PYTHON3 = """\
#!/bin/bash
case "$1 $2" in
  -c*) [ -z "$OLD_PYTHON" ] ;;
  "-m pip") mkdir -p ../uv/bin; ln -s "$0" ../uv/bin/uv ;;
  "-m venv" | "venv --seed")
    mkdir -p .venv/bin
    echo "$*" > .venv/made
    echo 'python() { echo "$*" > .venv/pip; }' > .venv/bin/activate
    printf '#!/bin/bash\\nexec %q -IS "$@"\\n' "$REAL_PYTHON" > .venv/bin/python
    chmod +x .venv/bin/python ;;
esac
"""

# The agent holds the fingerprint in AGENT_KEY. A key file holds "plain" or "encrypted".
SSH_ADD = """\
#!/bin/bash
[ -n "$AGENT_KEY" ] && echo "3072 $AGENT_KEY comment (RSA)"
"""

SSH_KEYGEN = """\
#!/bin/bash
case $1 in
  -lf) echo "3072 SHA256:gcloud comment (RSA)" ;;
  -y) grep -q plain "${@: -1}" ;;
esac
"""


class FakeCluster:
    """A checkout whose main.py is a fake, and a PATH with fake Slurm, gcloud and ssh programs."""

    def __init__(self, directory):
        self.directory, self.checkout, self.launchers = directory, directory / "my checkout", []
        shutil.copytree(ROOT / "scripts/launch", self.checkout / "scripts/launch")
        shutil.copy(ROOT / "scripts/setup.sh", self.checkout / "scripts")
        (self.checkout / ".python-version").write_text("3.14\n")
        (self.checkout / "requirements.txt").touch()
        (self.checkout / "main.py").write_text(PRELUDE + MAIN)
        subprocess.run(["git", "init", "-q", "--template=", self.checkout], check=True)
        services = {"sbatch": SBATCH, "srun": SRUN, "scontrol": SCONTROL, "gcloud": GCLOUD}
        programs = {name: PRELUDE + text for name, text in services.items()}
        (directory / "bin").mkdir()
        programs |= dict.fromkeys(["python", "python3", "python3.14", "python3.15"], PYTHON3)
        programs |= {"ssh-add": SSH_ADD, "ssh-keygen": SSH_KEYGEN}
        for name, text in programs.items():
            (directory / "bin" / name).write_text(text)
            (directory / "bin" / name).chmod(0o755)

    def start(self, name, *options, arguments=(WORKDIR_FLAG,), env=None, **responses):
        """Starts a launcher. `responses` lists what each fake returns on successive calls."""
        script = self.checkout / f"scripts/launch/{name}.py"
        (self.directory / "stdin").write_text("text")
        with (self.directory / "stdin").open() as stdin:
            launcher = subprocess.Popen(
                [sys.executable, "-S", script, *REQUIRED_FLAGS[name], *options, "--", *arguments],
                cwd=self.directory,
                env={
                    "PATH": f"{self.directory / 'bin'}:{os.environ['PATH']}",
                    "HOME": str(self.directory),
                    "JAX_PLATFORMS": "cpu",
                    "REAL_PYTHON": sys.executable,
                    "CLUSTER_DIRECTORY": str(self.directory),
                    "RESPONSES": json.dumps(responses),
                    **(env or {}),
                },
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        self.launchers.append(launcher)
        return launcher

    def wait_for_exit(self, launcher):
        self.stdout, self.stderr = launcher.communicate(timeout=60)
        assert "Traceback" not in self.stderr
        return launcher.returncode

    def run(self, *options, **start_options):
        return self.wait_for_exit(self.start(*options, **start_options))

    def read_calls(self, name):
        path = self.directory / f"{name}.calls"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def wait_for_calls(self, name, count):
        for _ in range(3000):
            if len(self.read_calls(name)) >= count:
                return
            time.sleep(0.01)
        pytest.fail(f"{name} was not called")

    def write_ssh_key(self, content):
        (self.directory / ".ssh").mkdir()
        (self.directory / ".ssh/google_compute_engine").write_text(content)

    def get_slice_operations(self):
        return [argv[3] for argv in self.read_calls("gcloud") if argv[3] in ("create", "delete")]
