"""COMET (DCMCL Table V), computed by `comet-score` in a subprocess.

unbabel-comet needs NumPy 1 and JAX needs NumPy 2, so the two cannot share an environment.
"""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from collab_nmt.data.text_io import write_lines
from collab_nmt.errors import UserError

MODEL = "Unbabel/wmt22-comet-da"

_UV_ARGUMENTS = (
    "tool",
    "run",
    "--python=3.12",  # The last version with builds of NumPy 1, which COMET needs.
    "--from=unbabel-comet==2.2.7",
    "--with=setuptools<81",  # Its dependencies import pkg_resources, which 81 removes.
    "comet-score",
)


def compute_comet(
    sources: Sequence[str], hypotheses: Sequence[str], references: Sequence[str]
) -> float:
    """The system score, times 100 as in the paper."""
    command = [*_find_comet_command(), f"--model={MODEL}", "--only_system", "--quiet"]
    command.append(f"--gpus={int(shutil.which('nvidia-smi') is not None)}")
    texts = {"sources": sources, "references": references, "translations": hypotheses}
    with tempfile.TemporaryDirectory() as directory:
        for name, lines in texts.items():
            # COMET would read a carriage return as a line break.
            write_lines(Path(directory, name), (line.replace("\r", " ") for line in lines))
            command += [f"--{name}", str(Path(directory, name))]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    match = re.search(r"\tscore: (\S+)$", result.stdout, re.MULTILINE)
    if result.returncode or not match:
        reason = result.stderr.strip().rpartition("\n")[2]
        raise UserError(f"COMET failed. It downloads {MODEL} on first use. Its error: {reason}")
    return 100 * float(match[1])


def _find_comet_command() -> list[str]:
    if program := shutil.which("comet-score"):
        return [program]
    if importlib.util.find_spec("uv"):
        return [sys.executable, "-m", "uv", *_UV_ARGUMENTS]
    raise UserError(
        "--source requires COMET, which is not installed. Run pip install uv, which fetches it, "
        "or put unbabel-comet's comet-score on the PATH."
    )
