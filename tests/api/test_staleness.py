"""`report --check` on results that other code trained."""

import json
from dataclasses import replace
from pathlib import Path

import lightgbm
import pytest

import bench
from bench.api.staleness import check_scores
from support import ROOT, make_suite, make_table, run, run_cli


def set_other_version(results):
    libraries = results.manifest.libraries | {"boostbench": "0.1.0+other"}
    return replace(results, manifest=results.manifest.model_copy(update={"libraries": libraries}))


@pytest.mark.slow
def test_check_fails_only_if_other_code_gave_other_scores(no_figures, csv, monkeypatch):
    def store_as_other_version(directory):
        results = run(make_suite(optimizers=["default"]), out=directory, cache=False)
        assert check_scores(results) is None
        path = Path(directory, "manifest.json")
        manifest = json.loads(path.read_text())
        manifest["libraries"]["boostbench"] = "0.1.0+other"
        path.write_text(json.dumps(manifest))
        bench.load(directory).write_report()

    store_as_other_version("same")
    assert "1 of its 2 runs is unchanged" in run_cli("report", "same", "--check").stdout
    booster = lightgbm.Booster
    monkeypatch.setattr(
        "lightgbm.Booster", lambda params, data: booster(params | {"lambda_l2": 9}, data)
    )
    store_as_other_version("changed")
    output = run_cli("report", "changed", "--check", status=1).stdout
    assert "Stale scores: changed was trained by other code" in output


@pytest.mark.slow
def test_other_proposals_are_stale_but_changed_data_is_not(csv, monkeypatch):
    results = set_other_version(run(make_suite()))
    assert not check_scores(results).is_stale
    with monkeypatch.context() as patch:
        patch.setattr("bench.plan.run.derive_seed", lambda *values: 1)
        assert "now propose other trials" in check_scores(results).text
    make_table(seed=1).to_csv(csv, index=False)
    check = check_scores(results)
    assert (check.is_stale, "could not be checked" in check.text) == (False, True)


def test_searches_of_earlier_formats_are_stale():
    assert check_scores(bench.load(ROOT / "tests/formats/2/results")).is_stale
