"""Printing, with control characters spelled out."""

import os
import sys
from typing import TextIO

from expertree.printing import printable


def say(*lines: str) -> None:
    """Print a command's result."""
    _print(lines, sys.stdout)


def warn(*lines: str) -> None:
    """Print remarks and errors, apart from the result."""
    _print(lines, sys.stderr)


def _print(lines: tuple[str, ...], stream: TextIO) -> None:
    """If the reader has gone, as `head` does, the work goes on unheard."""
    try:
        for line in lines:
            print(printable(line), file=stream, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
