import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

ROOT = Path(__file__).parents[1]

# Set before JAX is imported, and inherited by the commands that tests start.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(ROOT / ".pytest_cache" / "jax")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# Prepared data must come from the code under test, and stay out of the user's own cache.
CACHE_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = CACHE_DIRECTORY.name

hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    directory = os.environ.get("COLLAB_NMT_TEST_DATA")
    if not directory:
        pytest.skip("set COLLAB_NMT_TEST_DATA to the directory of public corpora")
    return Path(directory)


@pytest.fixture(scope="session")
def small_run(tmp_path_factory):
    """A finished run of `combined`, too short to translate well. Tests must not change it."""
    from tests.support import runs

    directory = tmp_path_factory.mktemp("small") / "run"
    runs.train_small_run(directory)
    return directory


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs the CLI in this process, and returns (status, stdout, stderr)."""
    from collab_nmt.cli.main import main

    def run_cli(*arguments, stdin=b""):
        (tmp_path / "stdin").write_bytes(stdin)
        capfd.readouterr()
        with (tmp_path / "stdin").open() as stream:
            monkeypatch.setattr("sys.stdin", stream)
            status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run_cli
