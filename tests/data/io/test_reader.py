"""A table is read identically from every file format, or rejected with the cause."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import ValidationError

from bench.errors import UserError
from bench.runtime.io import delimited, files
from bench.runtime.io.columns import ParsedTable, parse_table
from bench.runtime.io.options import Reading
from bench.runtime.io.reader import read_raw_table
from bench.types import TEXT_DTYPE

CLEAN_CSV = """\
age,income,ratio,city,joined,active
31,1234.5,0.30000000000000004,Zürich,2024-01-31,True
45,,-1.234,"São Paulo, SP",2024-02-01,False
27,98765.43,61.887365759999994,,2023-12-25,True
62,17.1,2,Köln,,False
"""
EXPECTED = pd.DataFrame(
    {
        "age": [31.0, 45.0, 27.0, 62.0],
        "income": [1234.5, np.nan, 98765.43, 17.1],
        "ratio": [0.30000000000000004, -1.234, 61.887365759999994, 2.0],
        "city": pd.Categorical(["Zürich", "São Paulo, SP", None, "Köln"]),
        "joined": np.array(["2024-01-31", "2024-02-01", "2023-12-25", "NaT"], "datetime64[us]"),
        "active": pd.Categorical(["True", "False", "True", "False"]),
    }
)
HEADER, *LINES = CLEAN_CSV.splitlines(keepends=True)
BODY = "".join(LINES)


def rewrite_csv(transform: Callable[[str], str] = str, **dialect: Any) -> str:
    text = io.StringIO()
    rows = csv.reader(io.StringIO(CLEAN_CSV))
    csv.writer(text, **dialect).writerows([transform(cell) for cell in row] for row in rows)
    return text.getvalue()


def write_file(directory: Path, content: str | bytes, name: str = "table.csv") -> Path:
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


def write_workbook(directory: Path, **sheets: list[list[Any]]) -> Path:
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "table.xlsx")
    return directory / "table.xlsx"


def make_zip(**members: str) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def load_table(source: Path | pd.DataFrame, **options: Any) -> ParsedTable:
    read_options = Reading(**options)
    return parse_table(read_raw_table(source, read_options), read_options)


def assert_frames_equal(frame: pd.DataFrame, expected: pd.DataFrame = EXPECTED) -> None:
    for name in expected.select_dtypes("category"):  # In pandas 2, text is of type object.
        levels = expected[name].cat.categories.astype(TEXT_DTYPE)
        expected = expected.assign(
            **{name: pd.Categorical.from_codes(expected[name].cat.codes, levels)}
        )
    pd.testing.assert_frame_equal(frame, expected, check_exact=True)


@pytest.fixture(params=["csv", "arrow"])
def csv_parser(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    if request.param == "arrow":
        monkeypatch.setattr(delimited, "_LARGE_BYTES", 0)


FILE_VARIANTS: dict[str, str | bytes] = {
    "clean": CLEAN_CSV,
    "semicolons": rewrite_csv(delimiter=";"),
    "tabs": rewrite_csv(delimiter="\t"),
    "pipes": rewrite_csv(delimiter="|"),
    "all quoted": rewrite_csv(quoting=csv.QUOTE_ALL),
    "single quotes": rewrite_csv(quotechar="'"),
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.strip(),
    "decimal commas": rewrite_csv(lambda cell: cell.replace(".", ","), delimiter=";"),
    "quoted decimal commas": rewrite_csv(lambda cell: cell.replace(".", ",")),
    "thousands": rewrite_csv(lambda cell: cell.replace("1234.", "1,234."), delimiter="\t"),
    "padded cells": rewrite_csv(lambda cell: f" {cell}\xa0"),
    "padded quotes": CLEAN_CSV.replace(',"', ', "').replace('",', '" ,'),
    "question marks": rewrite_csv(lambda cell: cell or "?"),
    "upper-case booleans": CLEAN_CSV.replace("True", "TRUE").replace("False", "false"),
    "separate accents": CLEAN_CSV.replace("ü", "u\u0308"),
    "empty rows": f"\n{HEADER}\n,,,,,\n   \n{BODY},,,,,\n\n",
    "rows of separators": f"{CLEAN_CSV},,,,,\n",
    "blank columns": CLEAN_CSV.replace("\n", ",,\n"),
    "separator after data only": HEADER + BODY.replace("\n", ",\n"),
    "title": f"Customers, 2024\n\n{CLEAN_CSV}",
    "padded title": f"Customers,,,,,\n,,,,,\n{CLEAN_CSV}",
    "comments": f"# one, two, three, four\n# five\n{CLEAN_CSV}",
    "separator line": f"sep=;\n{rewrite_csv(delimiter=';')}",
    "totals": f"{CLEAN_CSV}Total,100017.03,,,,\n",
    "source line": f"{CLEAN_CSV}\nSource: a statistics office, April 2016",
    "padded footnotes": f"{CLEAN_CSV},,,,,\nFigures are rounded,,,,,\n* provisional,,,,,\n",
    "row count": f"{CLEAN_CSV}(4 rows)\n",
    "repeated header": HEADER + LINES[0] + LINES[1] + HEADER + LINES[2] + LINES[3],
    **{name: CLEAN_CSV.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zstd": pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True),
    "zip": make_zip(table=CLEAN_CSV),
}


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_delimited_variant_equals_clean_file(tmp_path: Path, variant: str) -> None:
    assert_frames_equal(load_table(write_file(tmp_path, FILE_VARIANTS[variant])).frame)


def test_file_formats_parse_identically(tmp_path: Path) -> None:
    frame = pd.read_csv(
        io.StringIO(CLEAN_CSV), parse_dates=["joined"], float_precision="round_trip"
    )
    frame.to_parquet(tmp_path / "table.parquet")
    frame.drop(columns="ratio").to_excel(tmp_path / "table.xlsx", index=False)  # 16 digits only
    assert_frames_equal(load_table(frame).frame)
    assert_frames_equal(load_table(frame.convert_dtypes()).frame)
    assert_frames_equal(load_table(frame.astype(object)).frame)
    assert_frames_equal(load_table(tmp_path / "table.parquet").frame)
    assert_frames_equal(load_table(tmp_path / "table.xlsx").frame, EXPECTED.drop(columns="ratio"))


def test_arff_keeps_declared_types(tmp_path: Path) -> None:
    text = """% a comment
@RELATION steel
@attribute 'the grade' { 1 , 2 , 3 }
@attribute width integer
@attribute made date "yyyy-MM-dd"
@data
1,2.5,2024-01-31
% another
?,3,?
"""
    frame = load_table(write_file(tmp_path, text, "steel.arff")).frame
    assert list(frame["the grade"].cat.categories) == ["1"]
    assert frame["width"].tolist() == [2.5, 3]
    assert frame["made"][0] == pd.Timestamp("2024-01-31")
    assert frame.isna().sum().tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("java_format", "cell"),
    [
        ('"dd/MM/yyyy"', "01/02/2018"),
        ("'MM/dd/yy'", "02/01/18"),
        ("yyyyMMdd", "20180201"),
        ("\"yyyy-dd-MM'T'HH:mm\"", "2018-01-02T00:00"),
    ],
)
def test_arff_dates_use_declared_format(tmp_path: Path, java_format: str, cell: str) -> None:
    text = (
        f"@relation r\n@attribute 'the day' date {java_format}\n"
        f"@attribute y real\n@data\n{cell},1\n"
    )
    assert load_table(write_file(tmp_path, text)).frame["the day"][0] == pd.Timestamp("2018-02-01")
    with pytest.raises(UserError, match=r"date format.*got 'soon'"):
        load_table(write_file(tmp_path, f"{text}soon,2\n"))


def test_workbook_footer_is_dropped(tmp_path: Path) -> None:
    path = write_workbook(tmp_path, data=[["a", "b"], [1, 2], [3, 4], [], ["Source: a survey"]])
    assert load_table(path).frame.to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_space_aligned_columns_are_split(tmp_path: Path) -> None:
    frame = load_table(write_file(tmp_path, "a    b\n  1  22.5 \n333   4\n")).frame
    assert frame.to_dict("list") == {"a": [1, 333], "b": [22.5, 4]}


def test_tab_delimiter_is_detected_despite_commas(tmp_path: Path) -> None:
    text = "Week\t\n" + "".join(f"January {day}, 2016\t1,0{day},412\n" for day in range(10, 30))
    frame = load_table(write_file(tmp_path, text.encode("utf-16"))).frame
    assert frame.iloc[0].to_dict() == {"Week": pd.Timestamp("2016-01-10"), "Unnamed: 1": 1010412}


def test_unnamed_blank_columns_are_dropped(tmp_path: Path) -> None:
    text = "a;b;;,,,\n2,6;1360;;\n2;1292;;,\n;;;,,,\n"
    assert load_table(write_file(tmp_path, text)).frame.to_dict("list") == {
        "a": [2.6, 2],
        "b": [1360, 1292],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_large_file_handles_late_invalid_and_non_ascii_values(
    tmp_path: Path, encoding: str
) -> None:
    text = "x,y,city\n" + "0.125,1234567.5,somewhere in the north\n" * 30_000 + "oops,NA,Besançon\n"
    parsed = load_table(write_file(tmp_path, text.encode(encoding)))
    assert parsed.frame["city"].iloc[-1] == "Besançon"
    assert parsed.frame.isna().sum().tolist() == [1, 1, 0]
    assert "'oops'" in parsed.notes[-1]


@pytest.mark.usefixtures("csv_parser")
def test_delimited_file_preserves_identifiers(tmp_path: Path) -> None:
    path = write_file(tmp_path, "code,key,x\n007,9007199254740993123,0.5\n8,,1.5\n")
    raw = read_raw_table(path, Reading()).frame
    assert (raw["code"][0], raw["key"][0]) == ("007", "9007199254740993123")


def test_parquet_and_workbook_preserve_identifiers(tmp_path: Path) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pa.table({"key": [2**62 + 1, None], "x": [1, 2]}), tmp_path / "t")
    assert read_raw_table(tmp_path / "t", Reading()).frame["key"][0] == 2**62 + 1
    raw = read_raw_table(
        write_workbook(tmp_path, data=[["id", "x"], [7, 1], ["007", 2]]), Reading()
    )
    assert raw.frame.to_csv(index=False).split() == ["id,x", "7,1", "007,2"]


def test_column_names_are_unique_and_stripped(tmp_path: Path) -> None:
    raw = read_raw_table(write_file(tmp_path, " x ,x,,x.1,x,a[0]<b\n1,2,3,4,5,6\n"), Reading())
    assert list(raw.frame) == ["x", "x.2", "Unnamed: 2", "x.1", "x.3", "a[0]<b"]


def test_dataframe_keeps_rows_and_is_not_mutated() -> None:
    frame = pd.DataFrame({0: [1.0, np.nan, np.inf], " b": ["x", None, "?"]})
    frame.index = pd.Index([7, 8, 9], name="id")
    original = frame.copy()
    parsed = load_table(frame, missing=[1])
    assert list(parsed.frame) == ["id", "0", "b"]
    assert list(parsed.frame.index) == [0, 1, 2]
    assert_frames_equal(frame, original)
    assert frame.attrs == {}


@pytest.mark.parametrize("variant", ["title", "totals", "source line", "repeated header", "cp1252"])
def test_detected_layout_or_encoding_adds_note(tmp_path: Path, variant: str) -> None:
    assert len(load_table(write_file(tmp_path, FILE_VARIANTS[variant])).notes) == 1
    assert load_table(write_file(tmp_path, CLEAN_CSV)).notes == []


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (BODY, {"columns": list(EXPECTED)}),
        (CLEAN_CSV, {"columns": list(EXPECTED)}),
        (f"a,b,c,d,e,f\n{BODY}", {"columns": list(EXPECTED), "skip_rows": 1}),
        (f'"a,b,c,d,e,f\n\n{CLEAN_CSV}', {"skip_rows": 2}),
        (rewrite_csv(delimiter="~"), {"separator": "~"}),
        (rewrite_csv(delimiter="\t"), {"separator": r"\t"}),
        (CLEAN_CSV.encode("cp850"), {"encoding": "cp850"}),
    ],
)
def test_read_options_override_detection(
    tmp_path: Path, text: str | bytes, options: dict[str, Any]
) -> None:
    assert_frames_equal(load_table(write_file(tmp_path, text), **options).frame)


@pytest.mark.parametrize("header", ["0,1,2,label", "2019,2020,2021,label"])
def test_consecutive_numbers_are_a_header(tmp_path: Path, header: str) -> None:
    frame = load_table(write_file(tmp_path, f"{header}\n5,7,1,a\n3,2,9,b\n")).frame
    assert list(frame) == header.split(",")


def test_skip_rows_forces_numeric_header(tmp_path: Path) -> None:
    assert list(load_table(write_file(tmp_path, "400,450\n5,7\n3,2\n"), skip_rows=0).frame) == [
        "400",
        "450",
    ]


INVALID_FILES: dict[str, tuple[str | bytes, str]] = {
    "empty": ("", "empty"),
    "blank": (" \n\n", "empty"),
    "header only": (HEADER, "no rows"),
    "no header": (BODY, "`columns`"),
    "no header, all words": ("p,x,s\ne,x,s\np,b,y\n", "`columns`"),
    "units": (f"{HEADER}years,EUR,%,,,\n{BODY}", "`skip_rows`"),
    "truncated in a row": (CLEAN_CSV[:-12], "line 5.*truncated"),
    "truncated in a name": ("name,x,y\nAnn Lee,1,2\nBo Yang,3,4\nCy Mo", "line 4.*truncated"),
    "truncated in quotes": ('x,y\n1.5,a\n2.5,"b c', "line 3.*quote"),
    "stray quote": ("x,y\n" + "1.5,a\n" * 200 + '2.5,"b\n3.5,c\n', "line 202.*quote"),
    "extra cell": ("x,y\n" + "1.5,a\n" * 200 + "2.5,b,c\n", "line 202.*`separator`"),
    "truncated UTF-16": (CLEAN_CSV.encode("utf-16")[:-1], "`encoding`"),
    "truncated gzip": (gzip.compress(CLEAN_CSV.encode())[:-20], "truncated"),
    "truncated zstd": (pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True)[:-20], "truncated"),
    "truncated zip": (make_zip(table=CLEAN_CSV)[:-30], "truncated"),
    "truncated Parquet": (EXPECTED.to_parquet()[:-30], "truncated"),
    "truncated ARFF": (
        "@relation r\n@attribute a real\n@attribute b real\n@data\n1,2\n3",
        "truncated",
    ),
    "two files": (make_zip(train=CLEAN_CSV, test=CLEAN_CSV), "2 files"),
    "binary": (bytes(range(256)) * 20, "not text"),
}


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize("variant", INVALID_FILES)
def test_read_error_names_file_and_cause(tmp_path: Path, variant: str) -> None:
    content, cause = INVALID_FILES[variant]
    with pytest.raises(UserError, match=rf"table\.csv.*{cause}"):
        load_table(write_file(tmp_path, content))


def test_missing_file_and_directory_are_rejected(tmp_path: Path) -> None:
    with pytest.raises(UserError, match=r"absent\.csv: no such file"):
        load_table(tmp_path / "absent.csv")
    with pytest.raises(UserError, match="cannot read"):
        load_table(tmp_path)


def test_size_limits_are_enforced(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(UserError, match="at most 100,000 columns"):
        load_table(write_file(tmp_path, "x," * files.MAX_COLUMNS + "x\n"))
    monkeypatch.setattr(files, "MAX_TABLE_BYTES", 1000)
    for content in (CLEAN_CSV * 10, gzip.compress(CLEAN_CSV.encode() * 10)):
        with pytest.raises(UserError, match="limit"):
            load_table(write_file(tmp_path, content))


def test_workbook_handles_titles_margins_and_numeric_text(tmp_path: Path) -> None:
    rows: list[list[Any]] = [
        ["Sales"],
        [],
        ["a", "b", "c"],
        [1.234, "1.234", "x"],
        [],
        ["2,5", "7", "y"],
    ]
    path = write_workbook(tmp_path, about=[["Read me"]], data=[[None, *row] for row in rows])
    assert load_table(path).frame.to_dict("list") == {
        "a": [1.234, 2.5],
        "b": [1234, 7],
        "c": ["x", "y"],
    }


def test_ambiguous_sheet_is_rejected(tmp_path: Path) -> None:
    path = write_workbook(tmp_path, small=[["a", "b"], [1, 2]], large=[["a", "b"], [3, 4], [5, 6]])
    with pytest.raises(UserError, match="'small', 'large'; set `sheet`"):
        load_table(path)
    with pytest.raises(UserError, match="did you mean 'large'"):
        load_table(path, sheet="larg")
    assert load_table(path, sheet="large").frame["a"].tolist() == [3, 5]


def test_inapplicable_option_adds_note(tmp_path: Path) -> None:
    assert "`sheet`" in load_table(write_file(tmp_path, CLEAN_CSV), sheet="data").notes[0]


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-9"}, {"separator": "::"}, {"date_format": "dd/mm/yyyy"}]
)
def test_invalid_read_options_are_rejected(options: dict[str, Any]) -> None:
    with pytest.raises(ValidationError):
        Reading(**options)
