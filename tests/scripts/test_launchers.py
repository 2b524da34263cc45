"""The launchers, against fakes that record their calls and run the generated shell text."""

import os
import shlex
import signal
import sys

import pytest

from collab_nmt.errors import EXIT_TRANSIENT_ERROR
from tests.support.fake_cluster import WORKDIR_FLAG, FakeCluster

SHELL_SENSITIVE_ARGUMENTS = [
    "a b",
    "it's",
    '"q"',
    "$(touch injected)",
    "`id`",
    "x; y",
    "1\n2",
    "{0}\\",
    "",
    "--",
    "é",
]


@pytest.fixture
def cluster(tmp_path):
    cluster = FakeCluster(tmp_path)
    yield cluster
    (tmp_path / "release").touch()
    for launcher in cluster.launchers:
        launcher.kill()
        launcher.wait()


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="hosts have flock and setsid")
LAUNCHERS = ["local", "slurm", pytest.param("tpu", marks=needs_linux)]


@pytest.mark.parametrize("name", LAUNCHERS)
def test_launcher_passes_arguments_unchanged(cluster, name):
    arguments = [WORKDIR_FLAG, *SHELL_SENSITIVE_ARGUMENTS]
    assert cluster.run(name, arguments=arguments) == 0
    calls = cluster.read_calls("main")
    assert len(calls) == (2 if name == "local" else 1)
    for call in calls:
        assert call["argv"][: -3 if name == "local" else -1] == arguments
        assert name == "local" or call["argv"][-1] == "--distributed"
    assert not list(cluster.directory.rglob("injected"))


@pytest.mark.parametrize("name", LAUNCHERS)
@pytest.mark.parametrize(
    ("statuses", "start_count", "expected_status"),
    [([2, 0], 1, 2), ([130, 0], 1, 130), ([143, 1, 0], 3, 0), ([1], 2, 1), ([143], 3, 143)],
)
def test_launcher_restarts_according_to_exit_status(
    cluster, name, statuses, start_count, expected_status
):
    status = cluster.run(name, "--max_restarts=2", "--max_crashes=1", main=statuses)
    assert (cluster.read_calls("job")[-1] if name == "slurm" else status) == expected_status
    assert [call["rank"] for call in cluster.read_calls("main")].count("0") == start_count
    assert cluster.get_slice_operations() == (["create", "delete"] if name == "tpu" else [])


@pytest.mark.parametrize("name", LAUNCHERS)
def test_transient_errors_restart_up_to_max_restarts_and_are_not_crashes(cluster, name):
    status = cluster.run(name, "--max_restarts=1", "--max_crashes=0", main=[EXIT_TRANSIENT_ERROR])
    assert (cluster.read_calls("job")[-1] if name == "slurm" else status) == EXIT_TRANSIENT_ERROR
    assert [call["rank"] for call in cluster.read_calls("main")].count("0") == 2
    assert cluster.get_slice_operations() == (["create", "delete"] if name == "tpu" else [])


@pytest.mark.parametrize(
    ("name", "environment", "expected"),
    [
        ("slurm", {}, "runs/slurm/compiled"),
        ("slurm", {"JAX_COMPILATION_CACHE_DIR": "/shared/a b"}, "/shared/a b"),
        pytest.param("tpu", {}, "gs://bucket/run/compiled", marks=needs_linux),
    ],
)
def test_multi_host_launchers_share_the_compilation_cache(cluster, name, environment, expected):
    cluster.run(name, env=environment)
    assert cluster.read_calls("main")[0]["env"]["JAX_COMPILATION_CACHE_DIR"] == expected


@pytest.mark.parametrize("name", LAUNCHERS)
def test_dry_run_starts_no_program(cluster, name):
    assert cluster.run(name, "--dry_run") == 0
    assert WORKDIR_FLAG in cluster.stdout
    assert not list(cluster.directory.glob("*.calls"))
    assert not (cluster.directory / "runs").exists()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        (["local"], [], "after --"),
        (["local", "--processes=0"], [WORKDIR_FLAG], "at least 1"),
        (["local", "--gpus"], [WORKDIR_FLAG], "fewer GPUs"),
        (["tpu"], ["--config=demo"], "--workdir=gs://"),
        (["tpu"], [WORKDIR_FLAG, "--workdir", "runs/a"], "--workdir=gs://"),
    ],
)
def test_usage_errors_start_no_program(cluster, options, arguments, message):
    assert cluster.run(*options, arguments=arguments, env={"CUDA_VISIBLE_DEVICES": "3"}) == 2
    assert message in cluster.stderr
    assert not list(cluster.directory.glob("*.calls"))


class TestLocal:
    def test_processes_form_one_job(self, cluster):
        assert cluster.run("local", "--devices=3", env={"JAX_PLATFORMS": ""}) == 0
        calls = sorted(cluster.read_calls("main"), key=lambda call: call["rank"])
        address = calls[0]["argv"][1]
        assert address.startswith("--coordinator=127.0.0.1:")
        for rank, call in enumerate(calls):
            assert call["argv"][1:] == [address, "--num_processes=2", f"--process_id={rank}"]
            assert call["env"].items() >= {("JAX_PLATFORMS", "cpu"), ("JAX_NUM_CPU_DEVICES", "3")}
        assert cluster.stdout == "process 0 read 'text'\n"

    def test_each_process_gets_one_visible_gpu(self, cluster):
        cluster.run("local", "--gpus", env={"CUDA_VISIBLE_DEVICES": "5,3,1"})
        gpus = {
            call["rank"]: call["env"]["CUDA_VISIBLE_DEVICES"] for call in cluster.read_calls("main")
        }
        assert gpus == {"0": "5", "1": "3"}

    @pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
    def test_signal_is_forwarded_to_all_processes_without_a_restart(self, cluster, signal_number):
        launcher = cluster.start("local", main=["wait"])
        cluster.wait_for_calls("main", 2)
        launcher.send_signal(signal_number)
        assert cluster.wait_for_exit(launcher) == 128 + signal_number
        assert [call[0] for call in cluster.read_calls("saved")] == [signal_number] * 2
        assert len(cluster.read_calls("main")) == 2

    def test_killed_process_terminates_the_others(self, cluster):
        status = cluster.run("local", "--grace=1", "--max_crashes=0", main=[["wait", "killed"]])
        assert status == 128 + signal.SIGKILL
        for call in cluster.read_calls("main"):
            with pytest.raises(ProcessLookupError):
                os.kill(call["pid"], 0)

    def test_a_signal_during_the_retry_delay_prevents_the_restart(self, cluster):
        launcher = cluster.start("local", "--retry_delay=600", main=[EXIT_TRANSIENT_ERROR])
        assert "transient error; resuming" in launcher.stderr.readline()
        launcher.send_signal(signal.SIGINT)
        assert cluster.wait_for_exit(launcher) == 130
        assert len(cluster.read_calls("main")) == 2

    def test_decode_never_restarts(self, cluster):
        assert cluster.run("local", arguments=["decode"], main=[1, 0]) == 1


class TestSlurm:
    def test_sbatch_and_srun_flags(self, cluster):
        cluster.run("slurm", "--nodes=2", "--gpus_per_node=4", "--sbatch=--partition=a b")
        [sbatch], [srun] = cluster.read_calls("sbatch"), cluster.read_calls("srun")
        assert {"--nodes=2", "--ntasks-per-node=4", "--gres=gpu:4", "--partition=a b"} < {*sbatch}
        assert {"--signal=TERM@300", "--requeue", "--open-mode=append"} < {*sbatch}
        assert {"--kill-on-bad-exit=0", "--wait=120", "--gpu-bind=none"} < {*srun}

    def test_a_dry_run_prints_what_is_submitted(self, cluster):
        cluster.run("slurm", "--dry_run", arguments=SHELL_SENSITIVE_ARGUMENTS)
        command, script = cluster.stdout.removesuffix("END_OF_JOB\n").split(" <<'END_OF_JOB'\n")
        cluster.run("slurm", arguments=SHELL_SENSITIVE_ARGUMENTS)
        assert [shlex.split(command)[1:]] == cluster.read_calls("sbatch")
        assert script == (cluster.directory / "job.sh").read_text()

    @pytest.mark.parametrize(
        ("state", "statuses"),
        [
            ("JobState=COMPLETING Reason=None", [143]),
            ("JobState=CANCELLED Reason=None", [143]),
            ("JobState=COMPLETING Reason=TimeLimit", [143, 0]),
        ],
    )
    def test_the_time_limit_requeues_and_scancel_does_not(self, cluster, state, statuses):
        cluster.run("slurm", main=[143, 0], job=[state], signal_shell=True)
        assert cluster.read_calls("job") == statuses

    def test_automatic_requeues_are_limited(self, cluster):
        preempted = {"main": [143], "job": ["JobState=COMPLETING"], "slurm_requeues": True}
        cluster.run("slurm", "--max_restarts=1", **preempted)
        assert cluster.read_calls("job") == [143, 143, 1]
        assert len(cluster.read_calls("main")) == 2


@needs_linux
class TestTpu:
    @pytest.mark.parametrize(
        ("old_python", "venv_command"), [("", "-m venv"), ("yes", "--python=3.14")]
    )
    def test_the_checkout_is_copied_and_installed(self, cluster, old_python, venv_command):
        excluded = ["secret.json", ".venv/key", "runs/a", "data/a"]
        for name in [*excluded, "package/data/a.py"]:
            (cluster.checkout / name).parent.mkdir(parents=True, exist_ok=True)
            (cluster.checkout / name).touch()
        (cluster.checkout / ".gitignore").write_text("secret.json\n")
        assert cluster.run("tpu", "--spot", env={"OLD_PYTHON": old_python}) == 0
        [copy] = cluster.directory.glob("deleted-*/checkout")
        assert (copy / "package/data/a.py").exists()
        assert not [name for name in [*excluded, ".git"] if (copy / name).exists()]
        assert venv_command in (copy / ".venv/made").read_text()
        assert "jax[tpu]" in (copy / ".venv/pip").read_text()
        assert "--spot" in cluster.read_calls("gcloud")[1]
        assert "process 0" in cluster.stdout
        assert "--config.data.dir=gs://" in cluster.stderr

    @pytest.mark.parametrize(
        ("key", "agent_key", "remedy"),
        [
            ("plain", "SHA256:other", "Run: ssh-add"),
            (None, "SHA256:other", "Run: ssh-keygen"),
            ("encrypted", "", 'Run: eval "$(ssh-agent)"'),
        ],
    )
    def test_an_unusable_ssh_key_fails_before_any_request(self, cluster, key, agent_key, remedy):
        if key:
            cluster.write_ssh_key(key)
        assert cluster.run("tpu", env={"AGENT_KEY": agent_key}) == 2
        assert remedy in cluster.stderr
        assert not cluster.read_calls("gcloud")

    @pytest.mark.parametrize(("key", "agent_key"), [("encrypted", "SHA256:gcloud"), ("plain", "")])
    def test_a_usable_ssh_key_is_accepted(self, cluster, key, agent_key):
        cluster.write_ssh_key(key)
        assert cluster.run("tpu", env={"AGENT_KEY": agent_key}) == 0

    def test_preemption_replaces_the_slice(self, cluster):
        responses = {
            "tpu-vm": ["PREEMPTED"],
            "queued-resources": ["WAITING_FOR_RESOURCES", "ACTIVE"],
        }
        assert cluster.run("tpu", "--max_crashes=0", main=["killed", 0], **responses) == 0
        assert cluster.get_slice_operations() == ["create", "delete"] * 2

    def test_failed_requests_are_bounded_and_deleted(self, cluster):
        assert cluster.run("tpu", "--max_crashes=1", **{"queued-resources": ["FAILED"]}) == 1
        assert cluster.get_slice_operations() == ["create", "delete"] * 2

    def test_dropped_connection_keeps_the_training_process_and_the_slice(self, cluster):
        responses = {
            "connection": ["drops", "reconnects"],
            "list": ["succeeds", "succeeds", "fails", "succeeds"],
        }
        assert cluster.run("tpu", "--max_crashes=0", main=["wait"], **responses) == 0
        assert len(cluster.read_calls("main")) == 1
        assert cluster.get_slice_operations() == ["create", "delete"]

    def test_a_command_that_gcloud_repeats_trains_once(self, cluster):
        assert cluster.run("tpu", main=[2, 0], connection=["repeats"]) == 2
        assert len(cluster.read_calls("main")) == 1

    def test_sigint_saves_before_deleting_the_slice(self, cluster):
        launcher = cluster.start("tpu", main=["wait"])
        cluster.wait_for_calls("main", 1)
        launcher.send_signal(signal.SIGINT)
        assert cluster.wait_for_exit(launcher) == 130
        assert cluster.read_calls("saved") == [[signal.SIGTERM, True]]
        assert cluster.get_slice_operations() == ["create", "delete"]

    def test_sigint_deletes_a_pending_request(self, cluster):
        waiting = {"queued-resources": ["PROVISIONING"], "delete": ["fails", "succeeds"]}
        launcher = cluster.start("tpu", **waiting)
        cluster.wait_for_calls("gcloud", 3)
        launcher.send_signal(signal.SIGINT)
        assert cluster.wait_for_exit(launcher) == 130
        assert not (cluster.directory / "slice").exists()

    def test_undeleted_slice_is_reported_and_blocks_a_second_launch(self, cluster):
        assert cluster.run("tpu", delete=["fails"]) == 1
        name = (cluster.directory / "slice").read_text()
        assert f"delete {name} --force" in cluster.stderr.partition("STILL BE BILLED")[2]
        operations = cluster.get_slice_operations()
        assert cluster.run("tpu") == 2
        assert name in cluster.stderr
        assert cluster.get_slice_operations() == operations

    def test_rejected_request_deletes_no_other_slice(self, cluster):
        assert cluster.run("tpu", create=["fails"]) == 2
        assert "the request was rejected" in cluster.stderr
        assert not [argv for argv in cluster.read_calls("gcloud") if "other-slice" in argv]
