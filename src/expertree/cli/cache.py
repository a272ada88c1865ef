"""Compiled code that outlives the process. Only the command sets this up, as it is global."""

import os
import platform
from contextlib import suppress

import platformdirs

MAX_BYTES = 200_000_000
"""A few hundred shapes. JAX drops those that were used longest ago."""


def keep_compiled_code() -> None:
    """Point JAX at a folder that only this user can write to, unless the user chose otherwise."""
    # Machines that share a home folder may differ in their processors.
    folder = platformdirs.user_cache_path("expertree") / "compiled" / platform.node()
    with suppress(OSError):  # Without a home folder, everything is compiled afresh.
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MAX_BYTES))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
