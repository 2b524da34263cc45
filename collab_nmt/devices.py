"""The properties of a device that the defaults of training and decoding depend on."""

from pathlib import Path
from typing import NamedTuple

import jax

from collab_nmt.model.output_projection import ChunkLimits

_DEFAULT_MEMORY_BYTES = 12 * 2**30  # For an accelerator whose allocator reports no limit.
_BYTES_PER_LOGIT = 16  # Two heads' logits and gradients, and one array in float32.
_LOGITS_MEMORY_FRACTION = 0.15


class DeviceSpec(NamedTuple):
    is_cpu: bool
    has_bfloat16: bool
    """Whether it multiplies bfloat16 natively. Emulated, that is slower than float32."""
    memory_bytes: int = 0
    """What JAX may allocate on an accelerator."""
    cuda_major_version: int = 0
    """Of the compute capability. 0 for other devices."""

    def get_chunk_limits(self, vocab_size: int) -> ChunkLimits:
        """An accelerator needs large matmuls and few loop iterations."""
        if self.is_cpu:
            return ChunkLimits()
        count = int(_LOGITS_MEMORY_FRACTION * self.memory_bytes / (_BYTES_PER_LOGIT * vocab_size))
        return ChunkLimits(4096, _round_down_to_power_of_two(count))


def get_device_spec(device: jax.Device) -> DeviceSpec:
    """The spec of one of this process's devices."""
    if device.platform == "cpu":
        cpuinfo_path = Path("/proc/cpuinfo")
        return DeviceSpec(
            True, cpuinfo_path.is_file() and "avx512_bf16" in cpuinfo_path.read_text()
        )
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    cuda_major_version = int(major) if major.isdecimal() else 0  # AMD has names like "gfx942".
    memory_bytes = (device.memory_stats() or {}).get("bytes_limit", _DEFAULT_MEMORY_BYTES)
    return DeviceSpec(False, not 0 < cuda_major_version < 8, memory_bytes, cuda_major_version)


def _round_down_to_power_of_two(value: int) -> int:
    """The result is at least 1."""
    return 1 << max(value.bit_length() - 1, 0)
