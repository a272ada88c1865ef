"""An awkward file gives the same table as the clean one, or an error that names the place."""

import datetime as dt
import gzip
import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from expertree import read_table

HEADER = ["day", "city", "member", "price", "change", "y"]
ROWS = [
    [dt.date(2024, 1, 31), "Zürich", True, 1234.5, -3.0, 10.25],
    [dt.date(2024, 2, 1), "Köln", False, 20.0, 4.5, 11.0],
    [dt.date(2023, 12, 5), "Zürich", False, None, -0.25, 12.5],
    [dt.date(2024, 3, 14), "München", True, 1000000.0, 7.0, 13.0],
]


def text_of(rows, separator=",", number=str, date=str, truth=("no", "yes"), gap="", end="\n"):
    def cell(value):
        spell = {float: number, dt.date: date, bool: truth.__getitem__, str: str}
        text = gap if value is None else spell[type(value)](value)
        return f'"{text}"' if separator in text else text

    return "".join(separator.join(map(cell, row)) + end for row in [HEADER, *rows])


def read(content, *target, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_table(io.BytesIO(data), *target, **options)


def column(cells, name="x", separator=";", **options):
    lines = [f"{name}{separator}y", *(f"{cell}{separator}{i}" for i, cell in enumerate(cells))]
    return read("\n".join(lines), "y", **options)


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def below_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


SPELLINGS = {
    "clean": text_of,
    "tabs": lambda rows: text_of(rows, "\t"),
    "bars": lambda rows: text_of(rows, "|"),
    "crlf": lambda rows: text_of(rows, end="\r\n"),
    "cr": lambda rows: text_of(rows, end="\r"),
    "spaces": lambda rows: text_of(rows).replace(",", " , "),
    "trailing separator": lambda rows: text_of(rows, end=",\n"),
    "byte order mark": lambda rows: text_of(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: text_of(rows, "\t").encode("utf-16"),
    "cp1252": lambda rows: text_of(rows).encode("cp1252"),
    "split accents": lambda rows: text_of(rows).replace("ü", "u\u0308"),
    "gzip": lambda rows: gzip.compress(text_of(rows).encode()),
    "german": lambda rows: text_of(rows, ";", german, lambda day: f"{day:%d.%m.%Y}"),
    "german with commas": lambda rows: text_of(rows, ",", german),
    "decimal commas": lambda rows: text_of(rows, ";", lambda x: str(x).replace(".", ",")),
    "french": lambda rows: text_of(rows, ";", lambda x: german(x).replace(".", "\u202f")),
    "thousands": lambda rows: text_of(rows, number="{:,}".format),
    "accounts": lambda rows: text_of(rows, number=lambda x: f"(${-x})" if x < 0 else f"${x}"),
    "minus sign": lambda rows: text_of(rows, number=lambda x: str(x).replace("-", "−")),
    "exponents": lambda rows: text_of(rows, number="{:E}".format),
    "month first": lambda rows: text_of(rows, date=lambda day: f"{day:%m/%d/%y}"),
    "month names": lambda rows: text_of(rows, date=lambda day: f"{day:%d %b %Y}"),
    "capitals": lambda rows: text_of(rows, truth=("FALSE", "True")),
    "n/a": lambda rows: text_of(rows, gap="#N/A"),
    "dash": lambda rows: text_of(rows, gap="-"),
    "title": lambda rows: "Prices\nExported 2024-05-01\n\n" + text_of(rows),
    "groups above": lambda rows: "About,,,Money,,\n" + text_of(rows),
    "units": lambda rows: below_header(text_of(rows), ",,,EUR,EUR,kg"),
    "empty rows": lambda rows: below_header(text_of(rows), ",,,,,\n") + ",,,,,\n\n",
    "total": lambda rows: text_of(rows) + "Total,,,5,5,5\n",
    "footnote": lambda rows: text_of(rows) + "\nSource: our own records\n",
}


@pytest.mark.parametrize("copies", [1, 150], ids=["short", "long"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_table(spelling, copies):
    rows = ROWS * copies
    table = read(SPELLINGS[spelling](rows), "y")
    assert_frame_equal(table.frame, pl.DataFrame(rows, schema=HEADER, orient="row"))
    assert (table.features, table.task) == (HEADER[:-1], "regression")


def test_parquet_and_workbooks_give_the_same_table(tmp_path):
    expected = pl.DataFrame(ROWS, schema=HEADER, orient="row").with_columns(pl.col("y") / 3)
    expected.write_parquet(tmp_path / "a [1].parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Cover").write(0, 0, "Annual report")
        sheet = book.add_worksheet("Data")
        for i, row in enumerate([["Prices"], [], HEADER, *expected.rows()]):
            sheet.write_row(i + 1, 1, row)
    for name in ("a [1].parquet", "a.xlsx"):
        assert_frame_equal(read_table(tmp_path / name, "y").frame, expected, rel_tol=1e-15)
    assert "The header is on line 4." in read_table(tmp_path / "a.xlsx", "y").notes
    with pytest.raises(ValueError, match="The sheets are 'Cover', 'Data'"):
        read_table(tmp_path / "a.xlsx", sheet="Other")


def test_a_workbook_tells_stored_numbers_from_typed_ones():
    file = io.BytesIO()
    typed = {"a": ["1.382,41", "2,5"], "b": ["3.284", "12"], "c": [3.284, 12.0]}
    pl.DataFrame(typed).write_excel(file)
    assert read(file.getvalue(), decimal=",").frame.row(0) == (1382.41, 3284, 3.284)
    with pytest.raises(ValueError, match=r"'b', row 2: '3\.284' can be read in two ways"):
        read(file.getvalue())


def test_japanese_header_over_several_lines():
    lines = ["ダウンロードした時刻", "", ",東京,東京", "年月日時,気温(℃),気温(℃)", ",,品質情報"]
    lines += [f"2017/1/1 {hour}:00:00,{hour}.5,{hour % 2}" for hour in range(1, 25)]
    table = read("\r\n".join(lines).encode("cp932"), "気温(℃)")
    assert table.features == ["年月日時", "気温(℃) 品質情報"]
    assert table.frame.row(-1) == (dt.datetime(2017, 1, 2), 24.5, 0)


def test_names_match_whatever_their_case_and_spacing():
    table = read(" Unit Price ,AMOUNT,x\n1,2,3\n4,5.5,6\n", "amount", ignore="unit_price")
    assert (table.targets, table.features) == (["AMOUNT"], ["x"])


@pytest.mark.parametrize("name", ["*", "$x$", "[kg]", "=1+1", "<script>", "literal", "count"])
def test_no_name_is_taken_for_a_pattern(name):
    table = column(["1,5", "2", ""], name)
    assert table.X.to_dict(as_series=False) == {name: [1.5, 2, None]}
    assert read(f"a,{name}\n1,yes\n2,\n3,no\n", name).y.to_list() == ["yes", "no"]


@pytest.mark.parametrize("copies", [1, 150], ids=["short", "long"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2024-01-01,Köln,no,about 4,1,1", "'price', line {}: 'about 4' is not a number"),
        ("2024-01-01,Köln,no,inf,1,1", "'price', line {}: 'inf' is infinite"),
        ("2024-02-30,Köln,no,4,1,1", "'day', line {}: '2024-02-30' is not a date"),
        ('2024-01-01,Köln,no,"4,5",1,1', "'price', line {}: '4,5' is not a number with '.'"),
        ("2024-01-01,Köln,no,4,1,1,1", "Line {} has 7 cells"),
    ],
)
def test_a_faulty_line_is_named(line, cause, copies):
    rows = ROWS * copies
    text = text_of(rows) + line + "\n" + text_of(ROWS).partition("\n")[2]
    with pytest.raises(ValueError, match=cause.format(len(rows) + 2)):
        read(text, "y")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n\n", "empty"),
        (b"x,y\n", "no rows"),
        (b"1,2\n3,4\n", "no header"),
        (b"x,yy\n1,2\n", "No column is named 'y'. Did you mean 'yy'"),
        (b"y,y\n1,2\n", r"Did you mean 'y \(column 1\)'"),
        (b"x,y\n1,\n2,NA\n", "No row has a value for 'y'"),
        (b"x,y\n1,2024-01-01\n", "must hold numbers or labels"),
        (gzip.compress(b"x,y\n1,2\n", mtime=0)[:-6], "gzip file is damaged"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b"PK\x03\x04 and no more", "not a readable workbook"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not CSV"),
    ],
)
def test_an_unusable_file_gets_its_cause(content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, "y")


@pytest.mark.parametrize(
    ("cells", "option", "first"),
    [
        (["1.234", "5.678"], {"decimal": "."}, 1.234),
        (["1.234", "5.678"], {"decimal": ","}, 1234),
        (["1,234", "5,678"], {"decimal": ","}, 1.234),
        (["01/02/2024", "03/04/2024"], {"date_order": "day-first"}, dt.date(2024, 2, 1)),
        (["01/02/2024", "03/04/2024"], {"date_order": "month-first"}, dt.date(2024, 1, 2)),
    ],
)
def test_what_is_ambiguous_needs_an_option(cells, option, first):
    with pytest.raises(ValueError, match=r"'x', line 2 .* two ways"):
        column(cells)
    assert column(cells, **option).frame["x"][0] == first


def test_one_column_settles_the_decimal_mark_of_another():
    assert read("x;y\n1.234;0,5\n5.678;2\n").frame["x"].to_list() == [1234, 5678]
    assert read("x;y\n1.234;0.5\n5.678;2\n").frame["x"].to_list() == [1.234, 5.678]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", ["40%", "5,5 %", "0"], [0.4, 0.055, 0]),
        ("x (%)", ["40%", "5%"], [40, 5]),
        ("x", ["7 m²", "8m²", "9"], [7, 8, 9]),
        ("x", ["12-", "１２"], [-12, 12]),
        ("x", ["01234", "90210"], ["01234", "90210"]),
        ("store_id", ["7", "12"], ["7", "12"]),
        ("x", ["1st", "2nd", "3rd"], ["1st", "2nd", "3rd"]),
        ("x", ["N", "F", "T"], ["N", "F", "T"]),
        ("x", ["male", "MALE", "male.", "male"], ["male"] * 4),
        ("x", ["AA", "Aa", "aa", "AA"], ["AA", "Aa", "aa", "AA"]),
        ("x", ["i", "I", "None"], ["i", "I", "None"]),
        ("x", ["0", "1", "2", "3+"] * 5, ["0", "1", "2", "3+"] * 5),
        ("x", ["18.00.00", "7:05 pm"], [dt.time(18), dt.time(19, 5)]),
        ("x", ["2024-01-31T10:00:00+02:00"], [dt.datetime(2024, 1, 31, 10)]),
        ("date", ["45322", "20240201"], [dt.date(2024, 1, 31), dt.date(2024, 2, 1)]),
        ("x", ["-999", "3", "4"], [None, 3, 4]),
        ("x", ["-999", "-800", "4"], [-999, -800, 4]),
    ],
)
def test_cells_are_read_as_people_mean_them(name, cells, expected):
    assert column(cells, name).frame[name].to_list() == expected


def test_a_stray_quote_swallows_no_rows():
    assert column(['5" nail', '"screw', "bolt"]).frame["x"].to_list() == [
        '5" nail',
        '"screw',
        "bolt",
    ]


def test_labels_stay_apart_on_request():
    assert column(["Abc", "ABC", "1.50"], categories="x").X["x"].to_list() == ["Abc", "ABC", "1.50"]


def test_mixed_units_are_refused():
    with pytest.raises(ValueError, match="line 5: '4 lb' is not in kg"):
        column(["1 kg", "2 kg", "3 kg", "4 lb"])
    with pytest.raises(ValueError, match="line 3: '2 million' is on another scale"):
        column(["900000", "2 million"])


def test_marks_for_gaps_can_be_given_and_the_search_for_codes_turned_off():
    text = "a,b,c\n-200,-200,-200\n-200,-200,-200\n1,2,3\n"
    assert read(text).frame.null_count().row(0) == (2, 2, 2)
    assert read(text, missing="").frame.null_count().row(0) == (0, 0, 0)
    table = column(["1", "low", "99.0", "2"], missing=["low", "99"])
    assert table.frame["x"].to_list() == [1, None, None, 2]


def test_what_is_left_out_is_reported():
    lines = [",order_id,remark,site,blank,t,y"]
    for i in range(30):
        lines.append(f"{i},{7 * i},called them on day {i},A,,{i},{'' if i == 3 else i / 7}")
    table = read("\n".join(lines), "y")
    assert table.features == ["t"]
    assert table.left_out == {
        "column 1": "a row number",
        "order_id": "an identifier",
        "remark": "free text",
        "site": "the same in every row",
        "blank": "empty",
    }
    assert table.notes == ["Left out 1 row without a target (line 5)."]
    assert read("\n".join(lines), "y", features="order_id").features == ["order_id"]


def test_a_long_sorted_column_of_labels_is_no_identifier():
    table = column([f"store {i // 10}" for i in range(30_000)])
    assert table.features == ["x"]


@pytest.mark.parametrize(
    ("name", "cells", "stated", "task", "y"),
    [
        ("y", "3 5 6", None, "regression", [3, 5, 6]),
        ("y", "0 1 1.0", None, "classification", [0, 1, 1]),
        ("class", "0 1 2", None, "classification", [0, 1, 2]),
        ("y", "yes YES no yes", None, "classification", ["yes", "yes", "no", "yes"]),
        ("y", "3 5.0 6", "classification", "classification", ["3", "5", "6"]),
        ("y", "0 1 1", "regression", "regression", [0, 1, 1]),
    ],
)
def test_the_task_follows_from_the_target_unless_stated(name, cells, stated, task, y):
    table = read("\n".join([name, *cells.split()]), name, task=stated)
    assert (table.task, table.y.to_list()) == (task, y)


def test_a_long_clean_file_is_read_exactly(tmp_path):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"label": rng.choice(["a,b", 'c"d', "e\nf"], 2000)})
    frame = frame.with_columns(x=pl.Series(rng.normal(size=2000)).scatter([5, 1500], None))
    frame.write_csv(tmp_path / "long.csv")
    table = read_table(tmp_path / "long.csv")
    assert_frame_equal(table.frame, frame, check_exact=True)
    assert not table.notes


def test_an_accent_far_down_a_file_still_sets_the_encoding():
    text = "city,y\n" + "Paris,1\nLyon,2\n" * 300 + "Orléans,3\nBesançon,4\n"
    assert read(text.encode("cp1252")).frame["city"][-2] == "Orléans"


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(-9000, 10**11), min_size=1, max_size=8),
    st.sampled_from(".,"),
    st.sampled_from(["", " ", "'", "other"]),
)
def test_numbers_survive_any_choice_of_marks(cents, decimal, thousands):
    thousands = thousands.replace("other", ".,".replace(decimal, ""))
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = [f"{cent / 100:,.2f}".translate(marks) for cent in cents]
    assert column(cells, separator="\t").frame["x"].to_list() == [cent / 100 for cent in cents]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 170), st.sampled_from(list(",;\t\"'\n\r\0\\.-e% "))), max_size=5
    )
)
def test_a_damaged_file_gives_a_table_or_a_value_error(edits):
    text = list(text_of(ROWS))
    for position, character in edits:
        text[position] = character
    try:
        table = read("".join(text), "y")
    except ValueError as error:
        assert str(error)  # noqa: PT017
    else:
        assert table.y.count() == table.X.height > 0


def test_a_row_of_units_that_are_all_dashes_is_no_row_of_data(tmp_path):
    (path := tmp_path / "t.csv").write_text("ratio,kind,count\n-,,-\n0.5,a,3\n0.7,b,4\n")
    table = read_table(path)
    assert table.frame["ratio"].to_list() == [0.5, 0.7]
    assert "Line 2 is read as part of the header." in table.notes
