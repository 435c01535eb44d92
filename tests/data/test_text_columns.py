"""Notes on text columns that built-in models cannot use."""

import numpy as np
import pandas as pd
import pytest

import bench
from support import make_table


@pytest.mark.slow
def test_unrecognized_dates_get_note_that_names_date_format():
    dates = pd.date_range("2021-01-01", periods=300).strftime("%Y_%m_%d")
    assert "`date_format`" in bench.inspect(make_table().assign(day=dates), target="y")["notes"][-1]


@pytest.mark.slow
@pytest.mark.parametrize("repeated_count", [0, 100])
def test_free_text_gets_note_that_names_vectorizer(repeated_count):
    words = np.random.default_rng(0).choice(["good", "late", "box", "very", "the"], (300, 8))
    reviews = ["no comment"] * repeated_count + [" ".join(row) for row in words[repeated_count:]]
    notes = bench.inspect(make_table().assign(review=reviews), target="y")["notes"]
    (note,) = [note for note in notes if "free text" in note]
    assert "'review'" in note
    assert "TfidfVectorizer" in note
