"""scripts/setup.sh, against fake programs and devices."""

import os
import subprocess
import sys

import pytest

from tests.support.runs import ROOT


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def run_setup(command, program_directory, **variables):
    environment = {"PATH": f"{program_directory}:{os.environ['PATH']}", **variables}
    arguments = ["bash", "-euo", "pipefail", "-c", f"source scripts/setup.sh; {command}"]
    return subprocess.run(arguments, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("smi_script", "pci_device", "platforms", "expected"),
    [
        ("echo 'GPU 0: a card'", "0x0042", "", "cuda"),
        ("echo 'GPU 0: a card'", "0x0042", "cpu", "cpu"),
        ("echo 'no driver'; exit 9", "0x0042", "", "cpu"),
        ("exit 127", "0x0063", "", "tpu"),
    ],
)
def test_detect_accelerator_inspects_the_host(
    tmp_path, smi_script, pci_device, platforms, expected
):
    write_program(tmp_path / "nvidia-smi", smi_script)
    (tmp_path / "pci_device").mkdir()
    (tmp_path / "pci_device" / "vendor").write_text("0x1ae0\n")
    (tmp_path / "pci_device" / "device").write_text(f"{pci_device}\n")
    variables = {"PCI_DEVICES": str(tmp_path), "JAX_PLATFORMS": platforms}
    result = run_setup("detect_accelerator", tmp_path, **variables)
    assert result.returncode == 0
    assert result.stdout.strip() == expected


@pytest.mark.parametrize(
    ("python", "venv", "remedy"),
    [
        ("old/bin/python", "new", "Install it"),
        ("none", "new", "Install it"),
        ("", "old", "Delete it"),
    ],
)
def test_activate_environment_rejects_an_old_or_missing_python(tmp_path, python, venv, remedy):
    program_directory = tmp_path / "old" / "bin"
    program_directory.mkdir(parents=True)
    (program_directory / "activate").touch()
    (program_directory / "python").write_text(
        f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 12, 1)\nexec(sys.argv[2])\n"
    )
    (program_directory / "python").chmod(0o755)
    variables = {"PYTHON": python and str(tmp_path / python), "VENV": str(tmp_path / venv)}
    result = run_setup("activate_environment", tmp_path, **variables)
    assert result.returncode == 2
    assert remedy in result.stderr
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("smi_script", "expected"),
    [
        ("echo '580.65.06, 7.5'", "jax[cuda13]"),
        ("echo '595.10, 12.0'; echo '595.10, 9.0'", "jax[cuda13]"),
        ("echo '575.57.08, 9.0'", "jax[cuda12]"),
        ("echo '580.65.06, 9.0'; echo '580.65.06, 7.0'", "jax[cuda12]"),
        ("echo 'Field compute_cap is not a valid field to query.'; exit 2", "jax[cuda12]"),
        ("exit 127", "jax[cuda12]"),
    ],
)
def test_cuda_13_is_selected_only_if_the_driver_and_every_gpu_support_it(
    tmp_path, smi_script, expected
):
    write_program(tmp_path / "nvidia-smi", smi_script)
    result = run_setup(f"select_jax_build '{tmp_path}'", tmp_path, ACCELERATOR="cuda")
    assert result.stdout.strip() == expected


@pytest.mark.parametrize(
    ("accelerator", "status", "output"),
    [("cuda", 0, "jax[cuda12]"), ("cuda12", 0, "jax[cuda12]"), ("cuda13", 2, "")],
)
def test_an_environment_never_gets_a_second_cuda_version(tmp_path, accelerator, status, output):
    write_program(tmp_path / "nvidia-smi", "echo '580.65.06, 9.0'")
    (tmp_path / "lib/python3.14/site-packages/jax_cuda12_plugin").mkdir(parents=True)
    result = run_setup(f"select_jax_build '{tmp_path}'", tmp_path, ACCELERATOR=accelerator)
    assert (result.returncode, result.stdout.strip()) == (status, output)


@pytest.mark.parametrize(
    "usable", [["python3.14", "python3.15", "python3"], ["python3.15", "python3"], ["python3"]]
)
def test_find_python_prefers_3_14_and_accepts_newer(tmp_path, usable):
    for name in ("python3.14", "python3.15", "python3"):
        write_program(tmp_path / name, "exit 0" if name in usable else "exit 127")
    assert run_setup("find_python", tmp_path).stdout.strip() == usable[0]
