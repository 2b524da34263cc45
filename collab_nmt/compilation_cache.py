"""Configures JAX's persistent compilation cache."""

import os

import jax

from collab_nmt.distributed import is_multi_host
from collab_nmt.filesystem import get_cache_directory


def enable_compilation_cache() -> None:
    """Call before the first compilation. A cache directory that the user has set is kept.

    A multi-host job gets no default cache. Only process 0 writes entries, so with a host-local
    directory it would skip compilations in which the other hosts take part.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None and not is_multi_host():
        directory = get_cache_directory() / "compiled"
        jax.config.update("jax_compilation_cache_dir", os.fspath(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
