"""Installs fairseq and CTranslate2 in a separate virtualenv, and tunes them for the CPU."""

import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path

from scripts.benchmarks.runners import ROOT

DEFAULT_DIRECTORY = ROOT / "build" / "peers"

# omegaconf 2.0.6, which fairseq needs, has metadata that pip rejects from version 24.1.
_PIP_INSTALLS = (
    "pip<24.1",
    "torch==2.13.0 hydra-core==1.0.7 omegaconf==2.0.6 numpy<2 bitarray regex sacrebleu tqdm cffi"
    " cython packaging sentencepiece ctranslate2==4.9.6",
    "--no-deps fairseq==0.12.2",
)

# By default glibc returns large blocks to the kernel, and each step faults them in again.
_MALLOC_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "MALLOC_MMAP_MAX_": "0",
}


class BaselineEnvironment:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.python = self.directory / "venv" / "bin" / "python"
        self._mkl_shim_path = self.directory / "mkl_on_amd.so"

    def install(self) -> None:
        """Does nothing if these versions are already installed."""
        stamp_path, expected_stamp = self.directory / "installed.txt", "\n".join(_PIP_INSTALLS)
        if not stamp_path.exists() or stamp_path.read_text() != expected_stamp:
            print(f"Installing the baselines in {self.directory}.", file=sys.stderr)
            python = _find_program("python3.11")
            subprocess.run([python, "-m", "venv", self.directory / "venv"], check=True)
            for packages in _PIP_INSTALLS:
                pip = [self.python, "-m", "pip", "install", "--quiet", *packages.split()]
                subprocess.run(pip, check=True)
            stamp_path.write_text(expected_stamp)
        if _is_amd() and not self._mkl_shim_path.exists():
            # MKL uses its fast kernels only if this function reports an Intel CPU.
            source = b"int mkl_serv_intel_cpu_true(void) { return 1; }\n"
            flags = ["-shared", "-fPIC", "-x", "c", "-", "-o", self._mkl_shim_path]
            subprocess.run([_find_program("cc"), *flags], input=source, check=True)

    def get_variables(self) -> dict[str, str]:
        """The environment variables under which the baselines run fastest."""
        preload = f"{self._mkl_shim_path} {os.environ.get('LD_PRELOAD', '')}".strip()
        return _MALLOC_VARIABLES | ({"LD_PRELOAD": preload} if _is_amd() else {})

    @cached_property
    def ctranslate2_dtypes(self) -> list[str]:
        """The dtypes that CTranslate2 has kernels for on this processor."""
        code = "import ctranslate2; print(*ctranslate2.get_supported_compute_types('cpu'))"
        names = subprocess.check_output([self.python, "-c", code], text=True).split()
        return sorted({name.removesuffix("_float32") for name in names})


def get_native_float_dtypes() -> list[str]:
    """Omits bfloat16 if the CPU would emulate it, which is slower than float32."""
    has_bfloat16 = "bf16" in Path("/proc/cpuinfo").read_text()
    return ["float32", "bfloat16"] if has_bfloat16 else ["float32"]


def _is_amd() -> bool:
    return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _find_program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"The baselines need {name}. Put it on the PATH.")
