"""The `expertree` command. Its modules import the rest late, so that --help answers at once."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import typer

from expertree.cli.evaluate import evaluate
from expertree.cli.explain import explain
from expertree.cli.fit import fit
from expertree.cli.predict import predict
from expertree.cli.serving import distill, export
from expertree.cli.terminal import warn

app = typer.Typer(
    help="Fit a hierarchical mixture of experts to a table, predict with it, and explain it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich is slow to import, and takes [kg] for markup.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (fit, predict, evaluate, explain, distill, export):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("expertree", version("expertree"))
        raise typer.Exit


@app.callback()
def _common(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
    ),
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. An error is one message and exit status 1; Ctrl-C is status 130."""
    # Searching the libraries' many objects for cycles would take a tenth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings(), _ending_tidily():
        warnings.showwarning = lambda message, *_: warn(f"Warning: {message}")
        try:
            app(arguments, prog_name="expertree")
        except Exception as error:
            if os.environ.get("EXPERTREE_DEBUG"):
                raise
            warn(f"Error: {_cause(error)}")
            sys.exit(1)


@contextmanager
def _ending_tidily() -> Iterator[None]:
    """On SIGTERM, unwind as for any error, so that no half-written file stays behind."""

    def end(number: int, _: object) -> None:
        warn("Error: the command was stopped. No file was replaced by a partial one.")
        sys.exit(128 + number)

    before = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {error.filename}"
    if isinstance(error, ValueError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory."
    return f"{type(error).__name__}: {error} (set EXPERTREE_DEBUG=1 for a traceback)"
