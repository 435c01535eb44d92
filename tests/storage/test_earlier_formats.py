"""Results and models in formats 1 and 2."""

import json

import numpy as np
import pandas as pd
import pytest

import bench
from support import ROOT, make_table


@pytest.mark.parametrize(("version", "block_count"), [(1, 0), (2, 20)])
def test_results_and_model_of_each_format_load_completely(version, block_count):
    sample = ROOT / f"tests/formats/{version}"
    results, model = bench.load(sample / "results"), bench.load_model(sample / "model")
    assert (results.manifest.format, len(results.runs), len(results.trials)) == (version, 4, 6)
    assert (len(results.predictions), len(results.jackknife)) == (2 * 300, 4 * block_count)
    assert list(results.leaderboard.entry) == ["lightgbm/random", "lightgbm/default"]
    assert json.loads((sample / "model/model.json").read_text())["format"] == version
    expected = pd.read_csv(sample / "scored.csv")
    np.testing.assert_allclose(
        model.predict_proba(make_table(rows=5))[:, 1], expected.probability_yes
    )
