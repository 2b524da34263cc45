import os
import subprocess
import sys
import zipfile

import pytest

from tests.support import runs


@pytest.mark.slow
def test_wheel_trains_and_translates_outside_the_checkout(tmp_path):
    def run_command(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    build_command = sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path
    run_command(*build_command, cwd=runs.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    file_names = set(zipfile.ZipFile(wheel).namelist())
    assert {"collab_nmt/py.typed", "collab_nmt/recipes/wmt14.py"} < file_names
    site_directory = tmp_path / "site"
    install_command = sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"
    run_command(*install_command, "--target", site_directory, wheel)

    environment = os.environ | {"PYTHONPATH": str(site_directory), "JAX_NUM_CPU_DEVICES": "1"}
    options = {"cwd": tmp_path, "env": environment}
    program = site_directory / "bin" / "collab-nmt"
    workdir = "--workdir=runs/demo-de-en-combined"
    flags = runs.make_flags({"data.test": "", "train.validate_every": 20})
    assert "is finished" in run_command(program, *flags, **options)
    assert run_command(program, "decode", workdir, input="Der Hund.\n", **options).strip()
