"""Printing, with control characters spelled out."""

import sys

from expertree.printing import printable


def say(*lines: str) -> None:
    """Print a command's result."""
    for line in lines:
        print(printable(line), flush=True)


def warn(*lines: str) -> None:
    """Print remarks and errors, apart from the result."""
    for line in lines:
        print(printable(line), file=sys.stderr)
