"""An entry that reaches its round limit is marked, and is never called worse."""

import pytest

from bench.analysis.comparisons import compare_factor_levels
from bench.analysis.leaderboard import build_leaderboards
from support import get_summary, make_suite, make_table, run


def run_with_slow_model(**slow_keys):
    make_table("regression", rows=1000).to_csv("data.csv", index=False)
    params = {"learning_rate": 0.005} | slow_keys.pop("params", {})
    model = {
        "lightgbm": {"params": {"learning_rate": 0.5}},
        "xgboost": {"params": params, **slow_keys},
    }
    results = run(make_suite(models=list(model), model=model, optimizers=["stopped"]))
    return results, results.leaderboard.set_index("model")


@pytest.mark.parametrize("keys", [{}, {"params": {"n_estimators": 20}, "early_stopping": 5}])
def test_entry_at_round_limit_is_marked_and_not_called_worse(keys):
    results, table = run_with_slow_model(**keys)
    assert table.reached_round_limit.to_dict() == {"lightgbm": False, "xgboost": True}
    assert table.rmse_low["xgboost"] > table.rmse_high["lightgbm"]
    assert table.verdict["xgboost"] == "undecided"
    comparison = compare_factor_levels(build_leaderboards(results)[0], "model")
    assert comparison.gains["xgboost"].verdict == "undecided"
    assert comparison.additional_data == "rounds"
    summary = get_summary(results)
    assert "§ was still improving" in summary
    assert "unknown, because xgboost did not" in summary


def test_fixed_round_count_is_no_limit():
    _, table = run_with_slow_model(params={"n_estimators": 30})
    assert not table.reached_round_limit.any()
    assert table.verdict["xgboost"] == "worse"
