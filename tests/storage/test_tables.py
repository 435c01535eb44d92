"""The CSV encoding of the result tables."""

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bench.storage import tables

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1) | st.sampled_from(
    ["=1+1", "'", "'=x", "NA", "-1", "1e5", " ", "a\r\nb", "\r", '"', "@x", "null"]
)


@settings(
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(TEXT, st.floats(), st.integers(0, 2**31 - 1)), max_size=5), TEXT)
@pytest.mark.slow
def test_csv_round_trip_is_exact(records, metric):
    rows = [
        dict.fromkeys(tables.KEY_COLUMNS[:4], text)
        | {"seed": number, "fold": 0, "block": number, metric: value}
        for text, value, number in records
    ]
    expected = tables.build_table("jackknife", rows, [metric])
    actual = tables.from_csv(
        tables.to_csv(expected), tables.get_column_types("jackknife", [metric])
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
