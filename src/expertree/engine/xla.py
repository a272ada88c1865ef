"""Compiling with JAX. It is imported on first use, and its global settings are left alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

DEVICES = ("cpu", "gpu")


def check_device(device: str) -> None:
    """Raise a ValueError unless `device` can compute. Asking for the CPU does not import JAX."""
    if device not in DEVICES:
        raise ValueError(f"device must be one of {DEVICES}, not {device!r}.")
    if device != "cpu":
        _find(device)


@lru_cache
def _find(device: str) -> Any:
    import jax

    try:
        return jax.devices(device)[0]
    except RuntimeError as error:
        raise ValueError(
            f"device={device!r}, but JAX finds no such device. Install JAX for your card, as with "
            "pip install 'jax[cuda13]', or use device='cpu'."
        ) from error


@contextmanager
def computing_on(device: str, double: bool = False) -> Iterator[None]:
    """The scope for calls to compiled code. It is thread-local, so each worker enters its own."""
    import jax

    with (
        jax.default_device(_find(device)),
        jax.enable_x64(double),
        jax.default_matmul_precision("highest"),  # A GPU would round products to 10 bits.
    ):
        yield


@lru_cache(maxsize=32)
def compiled(function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
    """`function` with its leading arguments fixed, compiled on first call for each input shape.

    The cache is bounded, so a long search over architectures does not keep all their code.
    """
    import jax

    # The higher levels take a third longer to compile, and their code is no faster.
    options = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
    return jax.jit(partial(function, *fixed), compiler_options=options)
