"""Configures glibc's malloc. The setting is process-wide, so only the CLI applies it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def configure_malloc() -> None:
    """Call before JAX starts its threads.

    On a CPU, XLA allocates and frees its whole workspace at every step. By default glibc returns
    such a large block to the kernel, and the next step has a page fault for each 4 kB of it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
