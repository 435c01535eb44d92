"""The built-in datasets match their dataset cards."""

import re
from hashlib import sha256
from pathlib import Path

import pytest

from bench import catalog
from bench.data.dataset import load_dataset
from bench.data.sources import read_raw_dataset
from bench.plugins import PluginRegistry
from bench.suite.schema import DatasetSpec


@pytest.mark.slow
def test_built_in_datasets_have_documented_shapes():
    expected = {  # task, rows, features, categorical features, classes
        "titanic": ("binary", 891, 7, 2, 2),
        "caravan": ("binary", 9822, 85, 0, 2),
        "german_credit": ("binary", 1000, 20, 13, 2),
        "spambase": ("binary", 4601, 57, 0, 2),
        "ionosphere": ("binary", 351, 33, 0, 2),
        "vehicle": ("multiclass", 846, 18, 0, 4),
        "segment": ("multiclass", 2310, 18, 0, 7),
        "satimage": ("multiclass", 6435, 36, 0, 6),
        "abalone": ("regression", 4177, 8, 1, 0),
        "concrete": ("regression", 1030, 8, 0, 0),
    }
    actual, plugins = {}, PluginRegistry(Path())
    for name in catalog.datasets():
        dataset = load_dataset(read_raw_dataset(name, DatasetSpec(), plugins, None), plugins)
        frame = dataset.table.frame
        categorical = frame.select_dtypes("category").shape[1]
        actual[name] = (dataset.task, *frame.shape, categorical, len(dataset.classes))
    assert actual == expected


@pytest.mark.parametrize("name", catalog.datasets())
def test_dataset_card_lists_file_hashes(name):
    directory = catalog.datasets()[name]
    documented_hashes = re.findall(
        r"[0-9a-f]{64}", (directory / "README.md").read_text(encoding="utf-8")
    )
    assert {sha256(path.read_bytes()).hexdigest() for path in directory.glob("*.gz")} <= set(
        documented_hashes
    )
