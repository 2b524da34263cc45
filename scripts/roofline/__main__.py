"""Compiles a recipe's train step and searches for H100s, without one, and estimates their cost.

The memory is XLA's buffer plan. The time is a roofline model, not a measurement.
"""

import argparse
import collections
import sys
import time
from pathlib import Path
from typing import Any

from scripts.roofline import compiler
from scripts.roofline.hlo import Kernel, Module

# An H100's measured ceilings for copies and bfloat16 matmuls, and NVLink's nominal rate.
MEMORY_BYTES_PER_SECOND = 3e12
FLOPS_PER_SECOND = 800e12
LINK_BYTES_PER_SECOND = 450e9
MIN_KERNEL_SECONDS = 2e-6

_COLUMNS = ["Program", "GPUs", "Roofline", "Matmul floor", "Kernels", "Predicates", "Collectives"]
_COLUMNS += ["Traffic", "Memory", "Compilation"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.roofline", description=__doc__)
    add = parser.add_argument
    add("recipe", metavar="RECIPE[:METHOD]")
    add("settings", nargs="*", metavar="KEY=VALUE")
    add("--gpus", type=int, nargs="+", default=[1, 8], help="GPU counts. Default: 1 and 8.")
    add("--only", nargs="+", metavar="PROGRAM", help="train, or searches such as greedy.")
    add("--single", action="store_true", help="Search one sentence instead of a full batch.")
    add("--length", type=int, default=32, help="The searches' row length. Default: 32.")
    add("--profile", type=int, default=0, metavar="N", help="Print the N costliest kernel groups.")
    add("--compiler", type=Path, default=compiler.DEFAULT_DIRECTORY, help="Its directory.")
    return parser.parse_intermixed_args()


def estimate_seconds(kernel: Kernel) -> float:
    """Of all its launches, which overlap with no other kernel."""
    # A ring all-reduce sends each byte twice.
    rate = LINK_BYTES_PER_SECOND / 2 if kernel.kind == "collective" else MEMORY_BYTES_PER_SECOND
    seconds = kernel.byte_count / rate, kernel.flop_count / FLOPS_PER_SECOND, MIN_KERNEL_SECONDS
    return kernel.launch_count * max(seconds)


def format_costs(kernels: list[Kernel], memory: Any) -> list[str]:
    launch_counts: collections.Counter[str] = collections.Counter()
    for kernel in kernels:
        launch_counts[kernel.kind] += kernel.launch_count
    flop_count = sum(x.launch_count * x.flop_count for x in kernels)
    memory_bytes = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    memory_bytes += memory.output_size_in_bytes - memory.alias_size_in_bytes
    return [
        f"{1e3 * sum(map(estimate_seconds, kernels)):.1f} ms",
        f"{1e3 * flop_count / FLOPS_PER_SECOND:.1f} ms",
        f"{launch_counts['matmul'] + launch_counts['other']:,.0f}",
        f"{launch_counts['predicate']:,.0f}",
        f"{launch_counts['collective']:,.0f}",
        f"{sum(x.launch_count * x.byte_count for x in kernels) / 1e9:.1f} GB",
        f"{memory_bytes / 1e9:.1f} GB",
    ]


def print_profile(kernels: list[Kernel], row_count: int) -> None:
    seconds: collections.Counter[str] = collections.Counter()
    for kernel in kernels:
        seconds[f"{kernel.kind} {kernel.label}"] += estimate_seconds(kernel)
    for label, total in seconds.most_common(row_count):
        print(f"{1e3 * total:8.2f} ms  {label}", file=sys.stderr)


def main() -> None:
    arguments = parse_arguments()
    compiler.activate_compiler(arguments.compiler)
    from collab_nmt.config.recipes import load_recipe
    from scripts.roofline import programs

    config = load_recipe(arguments.recipe, dict(x.partition("=")[::2] for x in arguments.settings))
    names = programs.list_programs(config)
    if unknown_names := set(arguments.only or ()) - set(names):
        sys.exit(f"error: {unknown_names.pop()} is not one of the programs {', '.join(names)}.")
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for gpu_count in arguments.gpus:
        devices = compiler.get_h100_devices(gpu_count)
        for name in arguments.only or names:
            start = time.process_time()
            program = programs.lower_program(
                config, name, devices, arguments.length, arguments.single
            )
            compiled = program.lowered.compile()
            compilation_time = f"{time.process_time() - start:.0f} s"
            kernels = Module(compiled.as_text()).list_kernels(program.trip_counts)
            costs = format_costs(kernels, compiled.memory_analysis())
            row = [program.description, str(gpu_count), *costs, compilation_time]
            print(f"| {' | '.join(row)} |", flush=True)
            print_profile(kernels, arguments.profile)


if __name__ == "__main__":
    main()
