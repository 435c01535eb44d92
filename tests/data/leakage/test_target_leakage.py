"""Columns that reveal the target stop the run."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import bench
from leakage_support import OPTIONS, compute_score, inspect_frame, make_amounts, make_generator
from support import make_suite, make_table, run, run_cli

TARGET_LEAKS = {
    "sum": (make_amounts().eval("y = a + b"), "sum or difference of 'a', 'b'"),
    "difference": (make_amounts().eval("y = a - c").round(1), "sum or difference of 'a', 'c'"),
    "product": (make_amounts().eval("y = a * b").round(2), "product or ratio of 'a', 'b'"),
    "ratio": (make_amounts().eval("y = a / c").round(2), "product or ratio of 'a', 'c'"),
    "sum with missing values": (
        make_amounts().eval("y = a + b").assign(a=lambda rows: rows.a.mask(rows.c > 28)),
        "sum or difference of 'a', 'b'",
    ),
    "logarithm": (make_amounts().rename(columns={"c": "y"}).eval("z = log(y)"), "by 'z'"),
    "rounded": (make_table("regression").assign(z=lambda rows: rows.y.round()), "by 'z'"),
    "label": (make_table().assign(z=lambda rows: rows.y.str.upper()), "by 'z'"),
    "threshold": (make_amounts().assign(y=lambda rows: rows.a > 20), "by 'a'"),
    "missing values": (
        make_table().assign(z=lambda rows: rows.colour.where(rows.y == "yes")),
        "'z' is missing",
    ),
    "some missing values": (
        make_table().assign(z=lambda rows: rows.a.where((rows.y == "yes") & (rows.noise > 0))),
        "'z' is missing",
    ),
}


@pytest.mark.parametrize("name", TARGET_LEAKS)
def test_target_leak_stops_run_until_dropped_or_allowed(name):
    frame, cause = TARGET_LEAKS[name]
    with pytest.raises(bench.UserError, match=cause) as raised:
        bench.dry_run(frame, **OPTIONS)
    assert inspect_frame(frame)["questions"] == [str(raised.value)]
    settings = re.findall(r"add `(.*)`", str(raised.value))
    assert len(settings) == 2
    for setting in settings:
        assert bench.dry_run(frame, **OPTIONS, **tomllib.loads(setting)).runs.sum() == 5


@pytest.mark.slow
def test_verify_and_export_skip_leakage_checks(monkeypatch):
    TARGET_LEAKS["sum"][0].to_csv("data.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("bench.data.leakage.detect_target_leakage", lambda dataset: [])
        run("data.csv", out="out", **OPTIONS)
    assert bench.verify("out", workers=1).passed
    run_cli("export", "out", "--out", "model")
    assert list(Path("model").glob("lightgbm*"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["date", "amount"])
def test_placeholder_value_that_reveals_target_stops_run(kind):
    frame = make_table()
    days = make_generator().integers(1, 900, len(frame))
    dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    values, placeholder = (dates, "2099-12-31") if kind == "date" else (days - 450.5, 0)
    frame["ended"] = np.where(frame.y == "yes", values, placeholder)
    with pytest.raises(bench.UserError, match="Whether 'ended' has its most frequent value"):
        bench.dry_run(frame, **OPTIONS)
    assert compute_score(frame, "auc", drop="ended") == compute_score(make_table(), "auc")


@pytest.mark.parametrize("scale", [1, 100])
def test_product_with_discount_is_detected(scale):
    frame = make_amounts().assign(off=make_generator(1).choice([0, 0.05, 0.1, 0.3], 400) * scale)
    frame["y"] = (frame.a * frame.b * (1 - frame.off / scale)).round(2)
    with pytest.raises(bench.UserError, match="product or ratio of 'a', 'b', 'off'"):
        bench.dry_run(frame, **OPTIONS)


def make_numbered_frame(is_sorted):
    """Return a numeric table with a row counter, optionally sorted by label first."""
    frame = make_table()[["a", "noise", "y"]]
    frame = frame.sort_values("y", ignore_index=True) if is_sorted else frame
    return frame.assign(row_id=np.arange(len(frame)))


# Without `shuffle`, the check for temporal leakage would report the sorted counter first.
SHUFFLED_OPTIONS = OPTIONS | {"shuffle": True}
ESTIMATOR_OPTIONS = SHUFFLED_OPTIONS | {"models": {"tree": DecisionTreeClassifier(max_depth=2)}}


@pytest.mark.parametrize(
    "options", [ESTIMATOR_OPTIONS, SHUFFLED_OPTIONS | {"recipe": FunctionTransformer()}]
)
def test_predictive_identifier_stops_user_code_until_dropped_or_allowed(options):
    frame = make_numbered_frame(is_sorted=True)
    with pytest.raises(bench.UserError, match=r"(?s)by 'row_id'.*`drop = .*`allow = "):
        bench.dry_run(frame, **options)
    for key in ("drop", "allow"):
        assert bench.dry_run(frame, **options, **{key: ["row_id"]}).runs.sum() > 0


def test_predictive_identifier_stops_suite_with_user_estimator():
    make_numbered_frame(is_sorted=True).to_csv("data.csv", index=False)
    model = {"tree": {"use": "sklearn.tree:ExtraTreeClassifier"}}
    with pytest.raises(bench.UserError, match="by 'row_id', which your estimator receives"):
        bench.dry_run(make_suite(models=["tree"], optimizers=["default"], model=model))


def test_dropping_predictive_identifier_removes_inflation():
    frame = make_numbered_frame(is_sorted=True)
    dropped, allowed = (
        run(frame, folds=2, **ESTIMATOR_OPTIONS, **{key: ["row_id"]}).runs.auc.mean()
        for key in ("drop", "allow")
    )
    assert dropped < 0.95 < allowed


@pytest.mark.parametrize(
    ("is_sorted", "options"), [(False, ESTIMATOR_OPTIONS), (True, SHUFFLED_OPTIONS)]
)
def test_identifier_does_not_stop_run_if_uninformative_or_withheld(is_sorted, options):
    assert bench.dry_run(make_numbered_frame(is_sorted), **options).runs.sum() > 0
