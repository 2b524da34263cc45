"""XLA's GPU compiler, set up to compile for H100s that the host does not have."""

import importlib.metadata
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts.benchmarks.runners import ROOT

DEFAULT_DIRECTORY = ROOT / "build" / "cuda-compiler"
H100_MEMORY_BYTES = 84_942_979_072

# The card's `GpuTargetConfigProto`.
_H100_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": H100_MEMORY_BYTES,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "max_blocks_per_multiprocessor": 32,
    "thread_dim_limit_x": 1024,
    "thread_dim_limit_y": 1024,
    "thread_dim_limit_z": 64,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "reserved_shared_memory_per_block": 2**10,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
    "driver_version": '"13.0.0"',
    "runtime_version": '"13.2.0"',
    "compile_time_toolkit_version": '"13.2.0"',
    "dnn_version": '"9.23.0"',
    "cub_version": '"3.1.2"',
}


def activate_compiler(directory: Path) -> None:
    """Installs JAX's CUDA plugin in `directory` if it is absent. Call it before JAX starts."""
    version = importlib.metadata.version("jax")
    if not (directory / f"jax_cuda13_plugin-{version}.dist-info").exists():
        packages = [f"jax-cuda13-plugin=={version}", f"jax-cuda13-pjrt=={version}"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade"]
        subprocess.run([*pip, "--target", directory, *packages, "nvidia-cuda-nvcc"], check=True)
    sys.path.append(str(directory.resolve()))


def get_h100_devices(count: int) -> list[Any]:
    """`count` devices of one host, which programs can be compiled for but not run on."""
    import jax
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # JAX registers its plugins on the first call.
    properties = " ".join(f"{name}: {value}" for name, value in _H100_PROPERTIES.items())
    target = f'platform_name: "CUDA" gpu_device_info {{ {properties} }}'
    target += ' device_description_str: "NVIDIA H100 80GB HBM3"'
    topology = f"1x1x{count}"
    return topologies.get_topology_desc("", "cuda", target_config=target, topology=topology).devices
