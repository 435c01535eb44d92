"""Type inference and schema application give the right values, and note their assumptions."""

import json
from dataclasses import asdict
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pytest

from bench.errors import UserError
from bench.runtime.io.columns import Column, ParsedTable, parse_table
from bench.runtime.io.files import RawTable
from bench.runtime.io.options import Reading

MEASUREMENTS = [f"{n}.5" for n in range(40)]


def parse_column(
    cells: Any, training: ParsedTable | None = None, separator: str = ",", **options: Any
) -> ParsedTable:
    table = RawTable(pd.DataFrame({"x": cells}), "table.csv", separator)
    schema = json.loads(json.dumps(asdict(training.columns["x"]))) if training else None
    return parse_table(table, Reading(**options), {"x": Column(**schema)} if schema else None)


def get_values(result: ParsedTable) -> list[Any]:
    return [None if pd.isna(value) else value for value in result.frame["x"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "7", " +2e3 "], [1234.5, 7, 2000]),
        (["1.234,5", "1.000"], [1234.5, 1000]),
        (["1 234,5", "1\xa0000"], [1234.5, 1000]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["−1.5", "(2.5)", "3.5-", "４.５"], [-1.5, -2.5, -3.5, 4.5]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["1.1%", "57 %"], [0.011, 0.57]),
        (["1", "NA", "n/a", "None", "-", "?", " ", "#DIV/0!"], [1, *[None] * 7]),
        (["", "?"], [None, None]),
        ([Decimal("1.234"), None], [1.234, None]),
        ([1.234, "2,5"], [1.234, 2.5]),
        ([timedelta(minutes=1), None], [60, None]),
    ],
)
def test_number_formats_are_parsed(cells: list[Any], expected: list[Any]) -> None:
    result = parse_column(cells)
    assert result.frame["x"].dtype == "float64"
    assert (get_values(result), result.notes) == (expected, [])


def test_floats_are_correctly_rounded() -> None:
    exact = (np.random.default_rng(0).normal(size=500) * 1000).tolist()
    assert get_values(parse_column([repr(value) for value in exact])) == exact
    assert (
        get_values(
            parse_column([f"{value:_}".replace("_", " ").replace(".", ",") for value in exact])
        )
        == exact
    )


def test_ambiguous_number_requires_decimal() -> None:
    with pytest.raises(UserError, match=r"table.csv, column 'x': '1,234'.*`decimal`"):
        parse_column(["12", "1,234"])
    with pytest.raises(UserError, match=r"'1\.234' could be 1\.234 or 1234"):
        parse_column(["12", "1.234"], separator=";")
    with pytest.raises(UserError, match="`decimal`"):
        parse_column(["12", "1.234"], separator="\t")
    assert get_values(parse_column(["1,234"], decimal=".")) == [1234]
    assert get_values(parse_column(["1,234"], decimal=",")) == [1.234]


def test_mixed_decimal_separators_are_rejected() -> None:
    with pytest.raises(UserError, match="`decimal`"):
        parse_column(["1.5", "2,5"] * 5)
    with pytest.raises(UserError, match="`decimal`"):
        parse_column(MEASUREMENTS, decimal=",")


@pytest.mark.parametrize("invalid_cells", [["oops"], ["<5", "12 kg", "l7"], ["unknown"] * 20])
def test_few_invalid_values_become_missing(invalid_cells: list[str]) -> None:
    result = parse_column(MEASUREMENTS + invalid_cells)
    assert get_values(result) == [*map(float, MEASUREMENTS), *[None] * len(invalid_cells)]
    assert repr(invalid_cells[0]) in result.notes[0]


@pytest.mark.parametrize(
    "cells",
    [[*"123" * 30, *"U" * 5], [*map(str, range(1000, 1075)), *(f"PC {n}" for n in range(25))]],
)
def test_codes_among_numbers_are_categorical_with_note(cells: list[str]) -> None:
    result = parse_column(cells)
    assert get_values(result) == cells
    assert "it is categorical" in result.notes[0]


def test_na_token_among_text_is_a_level() -> None:
    assert get_values(parse_column(["EU", "NA", "?"])) == ["EU", "NA", None]
    assert get_values(parse_column(["EU", "NA", "None", ""])) == ["EU", "NA", "None", None]
    result = parse_column(["EU", "NA"] * 50 + ["None", ""])  # pandas reads all as NaN.
    assert get_values(result)[-3:] == ["NA"] * 3
    assert "'NA'" in result.notes[0]
    assert get_values(parse_column(["EU", "NA"], missing=["NA"])) == ["EU", None]


@pytest.mark.parametrize(
    "cells",
    [
        ["10", "2.50", "NA"],
        ["10.0", "2.5", ""],
        ["10", "2,5", "?"],
        ["1.0e+01", "2.5", ""],
        [10, 2.5, None],
        [10, "2.5", None],
        np.array([10, 2.5, np.nan], "float32"),
        pd.Categorical([10, 2.5, None], [2.5, 10, 99]),
    ],
)
def test_numeric_levels_are_normalized(cells: Any) -> None:
    result = parse_column(cells, categorical=["x"])
    assert get_values(result) == ["10", "2.5", None]
    assert list(result.frame["x"].cat.categories) == ["10", "2.5"]


def test_code_levels_are_preserved() -> None:
    sections = parse_column(["1.1", "1.10", "1.2"], categorical=["x"])
    assert get_values(sections) == ["1.1", "1.10", "1.2"]
    assert get_values(parse_column(["1.10"], sections)) == ["1.10"]
    codes = ["007", "7", "2E10", "9007199254740993123", "9007199254740993124"]
    assert get_values(parse_column(codes, categorical=["x"])) == codes
    assert "`categorical`" in parse_column(codes).notes[0]


@pytest.mark.parametrize(
    "cells", [["TRUE", "false", "NA"], [True, False, None], [True, "FALSE", ""]]
)
def test_boolean_levels_are_normalized(cells: list[Any]) -> None:
    assert get_values(parse_column(cells)) == ["True", "False", None]


@pytest.mark.parametrize("marker", [-200, -200.0, "-200", "-200,0"])
@pytest.mark.parametrize("cells", [["-200,0", "-200", "1,5"], [-200, -200, 1.5]])
def test_missing_markers_match_numbers_by_value(marker: Any, cells: list[Any]) -> None:
    assert get_values(parse_column(cells, missing=[marker])) == [None, None, 1.5]
    assert get_values(parse_column(cells, missing=[marker], categorical=["x"])) == [
        None,
        None,
        "1.5",
    ]


def test_sentinel_adds_note() -> None:
    assert "-200" in parse_column([-200, -200, -200, 1.5, 3, 1400]).notes[0]
    assert parse_column([-200, -200, -200, -190, 3, 1400]).notes == []


def test_sentinel_note_appears_once_if_training_column_has_unit() -> None:
    notes = parse_column([-200, -200, -200, 1.5, 3, 1400], parse_column(["$5", "$7"])).notes
    assert len(notes) == 1 and "-200" in notes[0]


def test_infinite_values_are_missing_and_overflow_is_rejected() -> None:
    for cells in ([1.5, np.inf, -np.inf], ["1.5", "inf", "-Infinity"], ["1,5", "Inf", "1e999"]):
        result = parse_column(cells)
        assert get_values(result) == [1.5, None, None]
        assert "infinite" in result.notes[0]
    with pytest.raises(UserError, match=r"got -1e\+39.*`missing`"):
        parse_column([1, -1e39])
    assert get_values(parse_column([1, -1e39], missing=[-1e39])) == [1, None]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01 13:30"],
        ["2024/01/31", "2024/2/1 13:30:00"],
        ["2024-01-31T01:00:00+01:00", "2024-02-01T13:30:00Z"],
        ["31/01/2024", "01/02/2024 13:30"],
        ["1/31/24", "2/1/24 1:30 PM"],
        ["31.01.2024", "1.2.2024 13:30:00"],
        ["31-Jan-24", "01-Feb-24 13:30"],
        ["January 31, 2024", "February 1, 2024 13:30"],
        [date(2024, 1, 31), "2024-02-01 13:30"],
        pd.DatetimeIndex(["2024-01-31 01:00", "2024-02-01 14:30"], tz="Europe/Paris"),
    ],
)
def test_date_formats_are_parsed(cells: Any) -> None:
    result = parse_column(cells)
    assert result.frame["x"].dtype == "datetime64[us]"
    assert get_values(result) == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01 13:30")]


def test_ambiguous_date_requires_date_format() -> None:
    with pytest.raises(UserError, match=r"'x': the date '01/02/2024'.*`date_format`"):
        parse_column(["01/01/2024", "01/02/2024"])
    assert get_values(parse_column(["01/02/2024"], date_format="%d/%m/%Y")) == [
        pd.Timestamp("2024-02-01")
    ]


def test_numeric_date_format_requires_matching_length() -> None:
    assert get_values(parse_column([20240131], date_format="%Y%m%d")) == [
        pd.Timestamp("2024-01-31")
    ]
    assert get_values(parse_column([202411], date_format="%Y%m%d")) == [202411]


def test_spreadsheet_serial_dates_add_note() -> None:
    assert "dates" in parse_column([45001, 45392]).notes[0]


def test_invalid_date_becomes_missing_with_note() -> None:
    result = parse_column([*(f"2024-01-{day}" for day in range(10, 30)), "today"])
    assert get_values(result)[-1] is None
    assert "'today'" in result.notes[0]


@pytest.mark.parametrize(
    "cells", [["18.00.00", "10.00.00"], ["1.2.10", "1.3.11"], ["may", "jun"], ["$1", "€2"]]
)
def test_near_miss_numbers_and_dates_are_categorical(cells: list[str]) -> None:
    assert get_values(parse_column(cells)) == cells


@pytest.mark.parametrize(
    ("training_cells", "cell", "expected"),
    [
        (["1,234.5"], "1,234", 1234),
        (["1,5"], "1,234", 1.234),
        (["31/01/2024"], "01/02/2024", pd.Timestamp("2024-02-01")),
        (["31/01/2024"], "2024-01-02", pd.Timestamp("2024-01-02")),
        (["31/01/2024"], "", None),
        (["EU", "NA"], "NA", "NA"),
        (["true", "false"], "NA", None),
        (["A1", "7"], 7.0, "7"),
        (["A1", "007"], "007", "007"),
    ],
)
def test_schema_applies_to_single_row(training_cells: list[str], cell: Any, expected: Any) -> None:
    training = parse_column(training_cells)
    result = parse_column([cell], training)
    assert get_values(result) == [expected]
    assert result.columns["x"].kind == training.columns["x"].kind


def test_schema_decimal_is_ignored_for_other_delimiter() -> None:
    assert get_values(parse_column(["1.234"], parse_column(["1,5"], separator=";"))) == [1.234]
    with pytest.raises(UserError, match="`decimal`"):
        parse_column(["1,234"], parse_column(["1.5"]), separator=";")


@pytest.mark.parametrize("training_cells", [["1.5"], ["2024-01-31"]])
def test_schema_rejects_other_column_type(training_cells: list[str]) -> None:
    with pytest.raises(UserError, match=r"'x'.*'red'"):
        parse_column(["red"], parse_column(training_cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["196.23 kg", "7KG", "0"], [196.23, 7, 0]),
        (["1,5 m²", "20 m²"], [1.5, 20]),
        (["-3.5 °C", "12 °C"], [-3.5, 12]),
        (["36 months", "1 month"], [36, 1]),
        (["USD 12", "USD 1,200.5"], [12, 1200.5]),
        (["1.5 kg", "2 kg", "500 g"], [1.5, 2, 0.5]),
        (["$1.2M", "$350K", "$900"], [1.2e6, 350e3, 900]),
        (["12:18:51", "00:00:05", "12:30"], [44331, 5, 45000]),
        (["12:05 AM", "1:30 pm"], [300, 48600]),
        (["59:30", "1:02:03"], [3570, 3723]),
        (["1:23.5", "0:59.25"], [83.5, 59.25]),
        ([time(1, 30), None], [5400, None]),
        (["2h 50m", "19h", "5m", "2h50"], [10200, 68400, 300, 10200]),
        (["1 hr 5 mins", "PT1H5M", "1 day, 2 hours"], [3900, 3900, 93600]),
        (["1 days 02:00:00", "0 days 00:01:00"], [93600, 60]),
    ],
)
def test_units_times_and_durations_are_numeric(cells: list[Any], expected: list[Any]) -> None:
    result = parse_column(cells)
    assert get_values(result) == expected
    assert "read as" in result.notes[0]


@pytest.mark.parametrize(
    "suffixes", ["A", "AB", "abdm", ["st", "nd", "th"], [" A", " B"], ["XY"], ["-xy"], [" Jan"]]
)
def test_codes_are_not_quantities(suffixes: Any) -> None:
    codes = [f"{number}{suffix}" for number in range(1, 30) for suffix in suffixes]
    assert get_values(parse_column(codes)) == codes


def test_labels_with_numeric_prefix_stay_categorical() -> None:
    styles = ["1Story", "2Story"] * 100 + ["1.5Fin"]
    assert get_values(parse_column(styles)) == styles


@pytest.mark.parametrize(
    "templates", [("{} kg", "{} cm"), ("${}", "€{}"), ("{}%", "{}"), ("{} mg/dL", "{} mmol/L")]
)
def test_incompatible_units_are_rejected(templates: tuple[str, str]) -> None:
    cells = [template.format(number) for number in MEASUREMENTS for template in templates]
    with pytest.raises(UserError, match=r"cannot be converted to the unit.*`categorical`"):
        parse_column(cells)
    assert parse_column(cells, categorical=["x"]).columns["x"].kind == "categorical"


@pytest.mark.parametrize(
    ("training_cells", "cell", "expected"),
    [
        ("1.5 kg", "500 g", 0.5),
        ("1.5 kg", "3", 3),
        ("$5", "3", 3),
        ("2h 50m", "5m", 300),
        ("59:30", "10:00", 600),
        ("1.5 kg", "3 cm", None),
        ("$5", "€3", None),
        ("5%", "3", None),
        ("5", "3%", None),
        ("2h 50m", "170", None),
    ],
)
def test_schema_converts_to_training_unit(training_cells: str, cell: str, expected: Any) -> None:
    if expected is None:
        with pytest.raises(UserError, match=r"column 'x'.*training table"):
            parse_column([cell], parse_column([training_cells]))
    else:
        assert get_values(parse_column([cell], parse_column([training_cells]))) == [expected]


def test_format_1_schema_ignores_units() -> None:
    schemas = {"x": Column("numeric"), "at": Column("categorical", words=True)}
    cells = pd.DataFrame({"x": ["10%", "10"], "at": ["12:30", ""]})
    frame = parse_table(RawTable(cells), Reading(), schemas).frame
    assert (list(frame["x"]), list(frame["at"].cat.codes)) == ([0.1, 10], [0, -1])


def test_levels_are_normalized_to_nfc() -> None:
    assert get_values(parse_column(["Ko\u0308ln", "K\xf6ln"])) == ["K\xf6ln"] * 2
