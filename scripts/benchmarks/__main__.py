"""Times training and decoding against baseline toolkits, and prints a Markdown table.

python -m scripts.benchmarks --short=PREFIX --wmt=PREFIX [--suite=NAME] [TAG[,TAG] ...]
"""

import argparse
import functools
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import jax

from scripts.benchmarks import table
from scripts.benchmarks.baselines import DEFAULT_DIRECTORY, BaselineEnvironment
from scripts.benchmarks.cases import CORPUS_SPECS, SUITES, BenchmarkCase, select_cases
from scripts.benchmarks.configurations import CORE_COUNT, JAX_ENVIRONMENT, RunnerFactory
from scripts.benchmarks.harness import measure_alternately
from scripts.benchmarks.runners import Program, WorkerRunner, make_engine_command
from scripts.benchmarks.workload import Workload


def parse_arguments() -> tuple[argparse.Namespace, list[BenchmarkCase]]:
    parser = argparse.ArgumentParser(usage=__doc__)
    add = parser.add_argument
    add("tags", nargs="*", help="Select the cases with all these tags. A comma means or.")
    add("--suite", choices=SUITES, default="targets", help="Default: targets.")
    add("--short", type=Path, help="A German-English corpus of short sentences, such as Multi30k.")
    add("--wmt", type=Path, help="A German-English corpus of WMT's sentences.")
    add("--rounds", type=int, default=3, help="Measurements of each system. Default: 3.")
    add("--peers", type=Path, default=DEFAULT_DIRECTORY, help="Default: build/peers.")
    add("--torch_python", default=sys.executable, help="The Python of the PyTorch baseline.")
    add("--toy", action="store_true", help="Shrink the cases, as a smoke test.")
    add("--list", action="store_true", help="Print the selected cases' tags and exit.")
    arguments = parser.parse_intermixed_args()
    cases = select_cases(SUITES[arguments.suite], arguments.tags)
    if arguments.toy:
        cases = list(dict.fromkeys(case.to_toy() for case in cases))
    if not cases:
        parser.error(f"no case of --suite={arguments.suite} has all these tags. See --list")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {arguments.rounds}")
    for case in cases:
        if not (arguments.list or getattr(arguments, case.corpus)):
            parser.error(f"'{' '.join(case.tags)}' needs a corpus. Name one in --{case.corpus}")
    return arguments, cases


def measure_matmul_rate(precision: str, size: int, directory: Path) -> tuple[float, str]:
    """The FLOP/s of a square matmul, and the kind of device that ran it."""
    device_kinds: list[str] = []
    command = make_engine_command(sys.executable, "matmul", precision=precision, size=size)
    program = Program(precision, command, JAX_ENVIRONMENT)
    (result,) = measure_alternately([[WorkerRunner(program, directory, device_kinds.extend)]], 3)
    return 1 / min(result.times), device_kinds[0]


def get_cpu_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else "CPU"


def run_benchmarks(
    arguments: argparse.Namespace, cases: list[BenchmarkCase], directory: Path
) -> None:
    baselines = BaselineEnvironment(arguments.peers)
    if any(case.baseline in ("fairseq", "ctranslate2") for case in cases):
        baselines.install()

    @functools.cache
    def get_workload(corpus: str) -> Workload:
        return Workload(getattr(arguments, corpus), CORPUS_SPECS[corpus], directory / corpus)

    on_accelerator = arguments.suite == "accelerator"
    matrix_size = 256 if arguments.toy else 8192 if on_accelerator else 2048
    default_precision = "bfloat16" if on_accelerator else "float32"
    rate, device = measure_matmul_rate(default_precision, matrix_size, directory)
    if (device != "cpu") != on_accelerator and not arguments.toy:
        remedy = "Install its build for a GPU" if on_accelerator else "Set JAX_PLATFORMS=cpu"
        sys.exit(f"JAX runs on {device}, which --suite={arguments.suite} does not use. {remedy}.")
    matmul_rates = {default_precision: rate}
    print(f"{CORE_COUNT} cores of {get_cpu_name()}; JAX {version('jax')} on {device}.", end=" ")
    print(f"Medians of {arguments.rounds} rounds.\n\n{table.HEADER}", flush=True)
    for case in cases:
        workload = get_workload(case.corpus)
        factory = RunnerFactory(case, workload, baselines, on_accelerator, arguments.torch_python)
        result, *baseline_results = measure_alternately(factory.create_runners(), arguments.rounds)
        precision = result.configuration
        if precision not in matmul_rates:
            matmul_rates[precision], _ = measure_matmul_rate(precision, matrix_size, directory)
        utilization = factory.count_flops() / result.median / matmul_rates[precision]
        print(table.format_row(case, result, baseline_results, utilization), flush=True)
    rates_text = ", ".join(f"{name} {rate / 1e9:,.0f}" for name, rate in matmul_rates.items())
    print(f"\nMatmul rate in GFLOP/s: {rates_text}.")


def main() -> None:
    arguments, cases = parse_arguments()
    if arguments.list:
        print("\n".join(" ".join(case.tags) for case in cases))
        return
    jax.config.update("jax_platforms", "cpu")  # Only the timed processes use the accelerator.
    with tempfile.TemporaryDirectory() as directory:
        run_benchmarks(arguments, cases, Path(directory))


if __name__ == "__main__":
    main()
