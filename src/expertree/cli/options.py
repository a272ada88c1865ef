"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def option(help: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False, **settings)


DATA_HELP = "A CSV, TSV, gzip, Parquet or Excel file, or - for standard input."
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Target = Annotated[
    list[str] | None, option("The target column, if it has another name here.", "COL")
]
Weights = Annotated[str | None, option("A column that says how many times each row counts.", "COL")]
Offset = Annotated[str | None, option("A column that is added to the linear predictor.", "COL")]
Exposure = Annotated[str | None, option("A column of time or units at risk, for counts.", "COL")]
Trials = Annotated[str | None, option("The column of trials, for the binomial family.", "COL")]
Event = Annotated[str | None, option("A column that is 0 where y is only a lower limit.", "COL")]
Below = Annotated[str | None, option("A column that is 1 where y is only an upper limit.", "COL")]
Upper = Annotated[str | None, option("The other end of an interval that begins at y.", "COL")]
Entry = Annotated[str | None, option("The time from which each row was observed.", "COL")]
Report = Annotated[Path | None, option("Write one self-contained HTML page.", "FILE.html")]

_FILE_OPTIONS = {
    "sheet": Annotated[str | None, option("The sheet of a workbook.", "NAME")],
    "header": Annotated[str | None, option("The line of the column names, or none.", "N|none")],
    "encoding": Annotated[str | None, option("The file's encoding, such as cp1252.", "NAME")],
    "separator": Annotated[str | None, option("What separates the columns, or 'tab'.", "CHAR")],
    "decimal": Annotated[Literal[".", ","] | None, option("The decimal mark.")],
    "date_order": Annotated[
        Literal["day-first", "month-first"] | None, option("How to read 01/02/2024.")
    ],
    "missing": Annotated[
        list[str] | None, option("A further word or number that marks a gap. Repeatable.", "TEXT")
    ],
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `read_table`. It gets them as the dict `reading`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in _FILE_OPTIONS}
        if reading["separator"] in ("tab", "\\t"):
            reading["separator"] = "\t"
        if (reading["header"] or "").isdecimal():
            reading["header"] = int(reading["header"])
        command(**arguments, reading=reading)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _FILE_OPTIONS.items()
    ]
    with_options.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in own + shared}
    return with_options


def tree_shape(text: str) -> Any:
    levels = text.lower().replace("×", "x").split("x")
    if all(level.isdecimal() for level in levels):
        return tuple(map(int, levels)) if len(levels) > 1 else int(text)
    if text != "auto":
        raise ValueError(f"--tree must be like 4, 2x3 or auto, not {text!r}.")
    return text
