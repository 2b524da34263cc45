"""The cluster flags, through JAX's own initialization. Its runtime is a mock, with no socket."""

import argparse
import os
from unittest import mock

import jax
import pytest
from jax._src import distributed

from collab_nmt import compilation_cache
from collab_nmt.cli import cluster
from collab_nmt.distributed import ProcessGroup


@pytest.fixture
def runtime(monkeypatch):
    """Replaces JAX's distributed runtime. `settings` records the updates of JAX's config."""
    jax.devices()  # The real backend must not see the mock client.
    runtime, state = mock.Mock(settings={}), distributed.State()
    monkeypatch.setattr(distributed, "_jax", runtime)
    monkeypatch.setattr(distributed, "global_state", state)
    monkeypatch.setattr(distributed.config, "update", runtime.settings.__setitem__)
    monkeypatch.setattr(jax.config, "update", runtime.settings.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", state.initialize)
    monkeypatch.setattr("collab_nmt.distributed.get_process_group", ProcessGroup)
    monkeypatch.setattr(os, "environ", {})
    return runtime


def join_coordinator(address, process_count=2):
    cluster.create_process_group(
        argparse.Namespace(coordinator=address, num_processes=process_count, process_id=0)
    )


@pytest.mark.parametrize(
    ("address", "environment", "expected"),
    [
        ("127.0.0.1:8476", {}, "127.0.0.1:8476"),
        ("localhost:8476", {}, "localhost:8476"),
        ("[::1]:8476", {}, "[::1]:8476"),
        ("host0:8476", {}, "[::]:8476"),
        ("192.0.2.1:8476", {}, "[::]:8476"),
        ("host0:8476", {"JAX_COORDINATOR_BIND_ADDRESS": "192.0.2.1:8476"}, "192.0.2.1:8476"),
        ("localhost:8476", {"JAX_COORDINATOR_BIND_ADDRESS": "[::1]:8476"}, "[::1]:8476"),
    ],
)
def test_coordinator_bind_address(runtime, address, environment, expected):
    os.environ.update(environment)
    join_coordinator(address)
    assert runtime.get_distributed_runtime_service.call_args.args[0] == expected


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_NTASKS": "2"}, "all"),
        ({"SLURM_NTASKS": "8", "SLURM_LOCALID": "3"}, "3"),
        ({"SLURM_NTASKS": "2", "JAX_LOCAL_DEVICE_IDS": "1,2"}, "1,2"),
    ],
)
def test_visible_gpus_of_a_slurm_task_on_two_nodes(runtime, environment, expected):
    os.environ.update(SLURM_JOB_ID="7", SLURM_STEP_NODELIST="127.0.0.1", SLURM_STEP_NUM_NODES="2")
    os.environ.update({"SLURM_PROCID": "0", "SLURM_LOCALID": "0"} | environment)
    cluster.create_process_group(argparse.Namespace(distributed=True))
    assert runtime.settings.get("jax_cuda_visible_devices", "all") == expected


@pytest.mark.parametrize(
    ("address", "process_count", "expected"),
    [("127.0.0.1:8476", 2, True), ("host0:8476", 1, True), ("host0:8476", 2, False)],
)
def test_only_single_host_jobs_get_the_default_compilation_cache(
    runtime, monkeypatch, address, process_count, expected
):
    monkeypatch.setattr(type(jax.config), "values", {"jax_compilation_cache_dir": None})
    join_coordinator(address, process_count)
    compilation_cache.enable_compilation_cache()
    assert ("jax_compilation_cache_dir" in runtime.settings) == expected
