"""A file that lets a killed fit go on from where it was."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from expertree.store import archive
from expertree.store.codecs import VALUE

KIND = "checkpoint"
SECONDS_BETWEEN_WRITES = 5.0
MOST_OF_THE_TIME = 0.05
"""The largest share of a fit that goes to writing its checkpoint."""


class Checkpoint:
    """The progress of one fit, which its `arguments` and its data identify.

    Without a path nothing is kept.
    """

    def __init__(self, path: str | os.PathLike[str] | None, arguments: object = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise ValueError(f"checkpoint must be None or the path of a file, not {path!r}.")
        self.path, self.is_kept, self._arguments, self._due = path, path is not None, arguments, 0.0

    def resume(self, *identity: object) -> Any:
        """The progress that an earlier run left, or None."""
        if self.path is None:
            return None
        self._fingerprint = joblib.hash((self._arguments, identity), coerce_mmap=True)
        return archive.read(self.path, self._reader) if Path(self.path).exists() else None

    def offer(self, progress: Callable[[], Any]) -> None:
        """Write `progress()` if it is time to."""
        began = time.monotonic()
        if self.path is not None and began >= self._due:
            archive.write(self.path, KIND, {"state": VALUE.write((self._fingerprint, progress()))})
            took = time.monotonic() - began
            self._due = began + max(SECONDS_BETWEEN_WRITES, took / MOST_OF_THE_TIME)

    def discard(self) -> None:
        """The fit has ended."""
        if self.path is not None:
            Path(self.path).unlink(missing_ok=True)

    def _reader(self, kind: str) -> Callable[[Any], Any]:
        def progress_of(contents: Any) -> Any:
            if kind != KIND:
                raise ValueError("it is a model, not a checkpoint; choose another path")
            fingerprint, progress = VALUE.read(contents["state"])
            if fingerprint != self._fingerprint:
                raise ValueError(
                    "it is the checkpoint of a fit with other data or arguments; delete it, or "
                    "choose another path"
                )
            return progress

        return progress_of
