"""Ways to find parameters."""

from collections.abc import Callable
from typing import Any, Protocol


class Resumable(Protocol):
    """Where a fit leaves its progress, as plain values and arrays, so that it survives a kill."""

    @property
    def is_kept(self) -> bool:
        """Whether there is a file at all."""

    def resume(self, *identity: object) -> Any:
        """The progress of an earlier run of the fit that `identity` describes, or None."""

    def offer(self, progress: Callable[[], Any]) -> None:
        """Write `progress()` if it is time to."""

    def discard(self) -> None:
        """The fit has ended."""
