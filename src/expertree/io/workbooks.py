"""The sheets of an Excel workbook, as cells of text."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

import fastexcel
import polars as pl
from xlsxwriter.utility import xl_cell_to_rowcol

from expertree.io.numerals import GROUPED_BY_POINTS
from expertree.io.sources import Content, opened
from expertree.io.spelling import MISSING, matches
from expertree.printing import listed, quoted

_CELL = r'<c r="(\w+)"[^>/]*'


def workbook_sheets(
    content: Content, sheet: str | None, usual: str | None
) -> Iterator[tuple[str, pl.DataFrame, list[str]]]:
    """The name, cells and notes of `sheet`, or else of each visible one, the `usual` first."""
    with opened(content) as file:
        data = file.read()
    try:
        names = (book := fastexcel.read_excel(data)).sheet_names
        if sheet is not None and not matches(sheet, names):
            raise ValueError(
                f"No sheet is named {quoted(sheet)}. The sheets are {listed(map(quoted, names))}."
            )
        chosen = (
            [names[matches(sheet, names)[0]]] if sheet else sorted(names, key=lambda n: n != usual)
        )
        for name in chosen:
            xml = _checked_xml(data, name)
            text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if text.height and (name == usual or sheet or text.visible == "visible"):
                exact, stored = (
                    pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype))
                    for dtype in ("float", "boolean")
                )
                columns = zip(pl.DataFrame(text), exact, stored, strict=True)
                cells = pl.DataFrame({str(i): _as_text(*c) for i, c in enumerate(columns)})
                yield name, cells, _unmerge(cells, xml)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The file is not a readable workbook ({cause}).") from error


def _as_text(text: pl.Series, exact: pl.Series, stored: pl.Series) -> pl.Series:
    """Cells as text in which stored numbers keep all their digits, and have only one reading.

    Read as booleans, the cells that hold text are null in `stored`.
    """
    is_number = stored.is_not_null()
    rounded = is_number & (text.cast(pl.Float64, strict=False) != exact).fill_null(False)
    text = exact.cast(pl.String).zip_with(rounded, text)
    return (text + "0").zip_with(is_number & text.str.contains(GROUPED_BY_POINTS), text)


def _checked_xml(data: bytes, name: str) -> str:
    """The source of an xlsx sheet, which shows what fastexcel passes over. Else it is empty."""
    if not data.startswith(b"PK"):
        return ""
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" not in archive.namelist():
        return ""
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{part}"))
        for part in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    [entry] = [one for one in book.iterfind("{*}sheets/*") if one.get("name") == name]
    [path] = [link.attrib["Target"] for link in links if link.get("Id") in entry.attrib.values()]
    xml = archive.read(path[1:] if path[0] == "/" else f"xl/{path}").decode(errors="replace")
    for cell, error in re.findall(_CELL + r't="e"[^>]*>(?:<f[^v]*?>|<f.*?</f>)?<v>(.*?)</v>', xml):
        if error not in MISSING:
            raise ValueError(
                f"Sheet {quoted(name)}, cell {cell} holds {quoted(error)}. Correct it."
            )
    formulas = (
        re.findall(_CELL + r"><f(?:[^>]*/>|[^<]*</f>)(?:<v>([^<]*)</v>)?", xml)
        if "<f" in xml
        else []
    )
    # A program that cannot compute writes 0 or nothing, and asks Excel to compute on opening.
    if (
        formulas
        and {value for _, value in formulas} <= {"", "0"}
        and book.findall("{*}calcPr[@fullCalcOnLoad]")
    ):
        raise ValueError(
            f"Sheet {quoted(name)}, cell {formulas[0][0]} holds a formula that was never computed. "
            "Open the workbook in a spreadsheet program, and save it."
        )
    return xml


def _unmerge(cells: pl.DataFrame, xml: str) -> list[str]:
    """Give each row of a merged range the value that it shows, in place, and say so."""
    ranges = re.findall(r'<mergeCell ref="(\w+):(\w+)"', xml)
    filled = re.findall(r'<c r="([A-Z]+)\d+"[^>/]*><[vif]', xml) if ranges else []
    first = min((xl_cell_to_rowcol(f"{letters}1")[1] for letters in set(filled)), default=0)
    for (top, left), (bottom, _) in (map(xl_cell_to_rowcol, corners) for corners in ranges):
        if top < cells.height and 0 <= (j := left - first) < cells.width:
            rows = list(range(top, min(bottom + 1, cells.height)))
            cells.replace_column(j, cells[:, j].scatter(rows, cells[top, j]))
    where = listed(map(":".join, ranges))
    return [f"Merged cells ({where}) count in each of their rows, in their first column."] * bool(
        ranges
    )
