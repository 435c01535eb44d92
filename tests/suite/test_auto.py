"""The automatic suite of a table."""

import pytest

import bench
from bench.suite.auto import derive_dataset_name
from support import make_table


def test_dataset_name_drops_only_format_suffixes():
    names = map(derive_dataset_name, ["sales.2023.csv", "a/sales.2024.CSV.gz", "sales", ".csv"])
    assert list(names) == ["sales.2023", "sales.2024", "sales", "csv"]


@pytest.mark.slow
def test_automatic_protocol_depends_on_table_size():
    plans = (bench.dry_run(make_table(rows=rows), target="y") for rows in (300, 3000, 101_000))
    assert [set(plan.runs) for plan in plans] == [{5}, {3}, {1}]


@pytest.mark.slow
def test_large_table_searches_larger_trees_and_learning_rates():
    (part,) = bench.dry_run(make_table(rows=40_000), target="y").attrs["suite"].part
    lightgbm, catboost = part.model["lightgbm"], part.model["catboost"]
    assert lightgbm.space["num_leaves"].bounds == (32, 200)
    assert lightgbm.space["learning_rate"].bounds == (0.11, 0.28)
    assert catboost.space["depth"].bounds == (6, 8)
    assert catboost.params["learning_rate"] == 0.2
