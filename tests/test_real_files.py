"""Files as instruments, surveys, accounts and R write them, and output that loses nothing."""

import datetime as dt
import io
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import fastexcel
import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from expertree import read_table
from expertree.cli import main, predictions
from expertree.io.reading import remembered_formats
from expertree.io.writing import write_table

A, Y = [4.25, 3.5, 6.5, 5.0], [7.5, 1.25, 12.5, 7.25]


def read(text, *target, **options):
    return read_table(
        io.BytesIO(text.encode() if isinstance(text, str) else text), *target, **options
    )


def lines(pattern):
    return "".join(
        pattern.format(n=n, a=a, y=y) + "\n" for n, (a, y) in enumerate(zip(A, Y, strict=True), 1)
    )


def workbook(rows, more=lambda sheet, book: None):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate(rows):
            sheet.write_row(i, 1, row)
        more(sheet, book)
    return file.getvalue()


ROWS = [["a", "y"], *zip(A, Y, strict=True)]
FORMS = {
    "preamble": "Operator,someone\nMeasured,y\n,\na,y\n" + lines("{a},{y}"),
    "preamble in a sheet": workbook([["Measured", "y"], [], *ROWS]),
    "two headers": "a,y\nResponse,Response\n" + lines("{a},{y}"),
    "R": '"a" "y"\n' + lines('"{n}" {a} {y}'),
    "R with tabs": '"a"\t"y"\n' + lines('"{n}"\t{a}\t{y}'),
    "aligned": "     a      y\n" + lines("{a:6} {y:6}  "),
    "short rows": "a;y;remark\n" + lines("{a};{y}"),
    "footer": workbook([*ROWS, [], ["Method", "standard"], ["Reference", "blank"]]),
    "flags": "a\ty\n" + lines("{a} \t{y} ").replace("7.5 ", "7.5 p").replace("3.5 ", "3.5 be"),
    "like zlib": "x^2,a,y\n" + lines("1,{a},{y}"),
    "long cell": "a,y,remark\n" + lines("{a},{y},").replace(",\n", f',"{"x" * 140_000}"\n', 1),
    "escapes": "a,y,remark\n" + lines('{a},{y},"say \\"hi\\", {n}"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_export_gives_its_table(form):
    table = read(FORMS[form], "y")
    assert (table.frame["a"].to_list(), table.y.to_list()) == (A, Y)
    assert set(table.features) <= {"a", "remark"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["300.5", "-99.99", "301.25"], [300.5, None, 301.25]),
        ([" $-   ", "$3.28 ", "($1.50)"], [0, 3.28, -1.5]),
        (
            [":", ": c", ":", "4.5", "6.5 e", "1.5*", "2.5", "3"],
            [None, None, None, 4.5, 6.5, 1.5, 2.5, 3],
        ),
    ],
)
def test_marks_of_accounts_and_statistics_are_numbers_or_gaps(cells, expected):
    text = "x\ty\n" + "".join(f"{cell}\t{n}.5\n" for n, cell in enumerate(cells))
    assert read(text, "y").frame["x"].to_list() == expected


def test_one_cell_that_equals_the_targets_name_makes_no_header():
    text = "4.25,2.5,10\n5.5,4.75,3\n6.5,5.25,12\n"
    with pytest.raises(ValueError, match="--header none"):
        read(text, "3")
    assert read(text, "3", header="none").y.to_list() == [10, 3, 12]
    assert read(text, "10", header=1).y.to_list() == [3, 12]
    assert read("land,2019,2020\nA,1.5,3.5\nB,2.5,1.5\n", "2020").y.to_list() == [3.5, 1.5]


def test_short_lines_are_noted_but_a_file_that_breaks_off_is_an_error():
    text = "a,y,remark\n" + lines("{a},{y},fine") * 200
    assert "1 line (line 802)" in read(text + "1.5,2.5\n3.5,4.5,fine\n", "y").notes[0]
    with pytest.raises(ValueError, match=r"Line 802 has 2 cells.*cut off"):
        read(text + "1.5,2", "y")
    with pytest.raises(ValueError, match="Line 802 has 6 cells"):
        read(text + "1,2,3,4,5,6\n", "y")
    with pytest.raises(ValueError, match="Line 100802 has too many"):
        read(text + "1.25,2.25,fine\n" * 100_000 + "1,2,3,4,5,6\n", "y")


def test_a_sheets_dates_times_and_merged_cells_are_what_it_shows():
    def more(sheet, book):
        sheet.write_column(1, 2, [0.25, 0.5, 0.75], book.add_format({"num_format": "hh:mm"}))
        sheet.merge_range(1, 3, 2, 3, "north")

    days = [43831, dt.date(2020, 1, 10), 43849]
    rows = [["start", "clock", "site", "y"], *([day, None, "south", 1.5] for day in days)]
    rows[1][2] = rows[2][2] = None
    table = read(workbook(rows, more), "y")
    assert table.frame["start"].to_list() == [dt.date(2020, 1, day) for day in (1, 10, 19)]
    assert table.frame["clock"].to_list() == [dt.time(hour) for hour in (6, 12, 18)]
    assert table.frame["site"].to_list() == ["north", "north", "south"]
    assert "D2:D3" in table.notes[0]


def test_a_formula_without_its_value_is_named():
    with pytest.raises(ValueError, match="cell C3 holds a formula that was never computed"):
        read(workbook(ROWS, lambda sheet, _: sheet.write_formula("C3", "=B3*2")))
    assert read(workbook(ROWS, lambda s, _: s.write_formula("C3", "=B3*2", None, 7)), "y").y[1] == 7


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    separator=st.sampled_from([",", ";", "\t", "|", " "]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Weekly export\n\n", "Site{s}north\nMeasured{s}y\n\n"]),
    header=st.sampled_from(["plain", "units", "row names", "none"]),
    footer=st.sampled_from(["", "\nSource{s}survey\n", "Total{s}1{s}2\n"]),
    mark=st.sampled_from(".,"),
    n_rows=st.sampled_from([12, 450]),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_a_table_reads_back_however_it_is_written_and_again_for_its_model(
    separator, encoding, title, header, footer, mark, n_rows, end
):
    rng = np.random.default_rng(0)
    towns, numbers = (
        rng.choice(["Köln", "São Paulo", "Málaga"], n_rows),
        rng.normal(50, 9, (2, n_rows)),
    )
    truth = pl.DataFrame({"town": towns, "size": numbers[0].round(2), "y": numbers[1].round(2)})
    top = {"none": [], "units": [truth.columns, ["", "m2", "EUR"]]}.get(header, [truth.columns])
    body = [[town, *(str(x).replace(".", mark) for x in rest)] for town, *rest in truth.rows()]
    body = [[f"r{n}"] * (header == "row names") + row for n, row in enumerate(body)]
    cells = ([f'"{c}"' if separator in c or not c else c for c in row] for row in top + body)
    footer = "" if header == "row names" else footer
    text = (
        title * (header != "none") + "".join(separator.join(row) + "\n" for row in cells) + footer
    )
    data = text.format(s=separator).replace("\n", end).encode(encoding)
    options = {"encoding": encoding} if encoding == "cp1252" else {}
    table = (
        read(data, "3", header="none", **options)
        if header == "none"
        else read(data, "y", **options)
    )
    assert table.frame[[*table.features, *table.targets]].rows() == truth.rows()
    model = SimpleNamespace(
        feature_kinds_={name: table.formats[name].kind for name in table.features},
        feature_levels_={},
        target_names_=table.targets,
        model_=SimpleNamespace(file_format=remembered_formats(table), extras={}),
    )
    assert read(data, like=model).X.rows() == table.X.rows()


def run(words):
    with pytest.raises(SystemExit) as ended:
        main(words.split())
    return ended.value.code


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).normal(size=(40, 2)).round(3)
    (tmp_path / "d.csv").write_text("".join(f"{a},{3 * a + b / 99:.3f},{b}\n" for a, b in rows))
    return tmp_path


FIT = "fit d.csv --header none --target 2 --model linear --tree 1 --out"


def test_predict_knows_the_columns_of_a_file_without_header_with_or_without_its_target(
    folder, capsys
):
    assert not run(f"{FIT} m.npz")
    for text in ("1,0,0.5\n", "1,0.5\n", "column 3;column 1\n0.5;1\n"):
        (folder / "new.csv").write_text(text)
        assert not run("predict m.npz new.csv --out p.csv"), capsys.readouterr().err
        assert pl.read_csv("p.csv").item() == pytest.approx(3, abs=0.02)


def test_no_spelling_of_a_path_overwrites_an_input(folder, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(folder))
    assert run(f"{FIT} d.csv".replace("d.csv", "~/d.csv", 1)) == 1
    assert "would be overwritten" in capsys.readouterr().err


def test_a_closed_pipe_does_not_cost_the_model(folder):
    reader, writer = os.pipe()
    os.close(reader)
    code = "from expertree.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, *f"{FIT} m.npz".split()], stdout=writer, check=True)
    os.close(writer)
    assert (folder / "m.npz").exists()


def test_a_stopped_command_leaves_no_file(folder, monkeypatch):
    assert not run(f"{FIT} m.npz")
    monkeypatch.setattr(predictions, "_columns", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("predict m.npz d.csv --out p.parquet") == 143
    assert sorted(os.listdir()) == ["d.csv", "m.npz"]


def test_what_a_format_cannot_hold_is_kept_as_text_or_refused(tmp_path):
    frame = pl.DataFrame(
        {"id": [2**62 + 1], "wait": [dt.timedelta(hours=3)], "born": [dt.date(1850, 1, 2)]}
    )
    write_table([frame], sheet := tmp_path / "p.xlsx")
    written = fastexcel.read_excel(sheet).load_sheet(0).to_polars()
    assert written.row(0) == (str(2**62 + 1), "PT3H", "1850-01-02")
    before = sheet.read_bytes()
    for column, cause in [(["x" * 40_000], "over 32,767 characters"), ([[1, 2]], "only .parquet")]:
        with pytest.raises(ValueError, match=cause):
            write_table([pl.DataFrame({"c": column})], sheet)
    assert sheet.read_bytes() == before


def test_the_errors_of_newer_spreadsheets_are_gaps():
    table = read(b"a,y\n#SPILL!,2\n3,4\n#CALC!,5\n5,6\n", "y")
    assert table.frame["a"].to_list() == [None, 3, None, 5]
