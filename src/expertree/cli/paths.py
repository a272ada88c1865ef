"""Where results may be written."""

import os
from itertools import count
from pathlib import Path


def check_outputs(inputs: list[str | Path | None], outputs: list[Path | None]) -> None:
    """Before any work: refuse an output that cannot be written, or would replace an input."""
    paths = [path for path in outputs if path is not None]
    sources = [
        "/dev/stdin" if source == "-" else os.path.expanduser(source) for source in inputs if source
    ]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("Two outputs have the same name.")
    for path in paths:
        if path.is_file() and any(os.path.exists(s) and path.samefile(s) for s in sources):
            raise ValueError(f"{path} is an input, and would be overwritten. Choose another name.")
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot write {path}: its folder does not exist.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise ValueError(f"Cannot write {path}: permission denied.")


def unused(path: Path) -> Path:
    """`path`, or if that is taken the first free one of name-2, name-3 and so on."""
    names = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
