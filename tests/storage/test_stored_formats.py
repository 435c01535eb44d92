"""Stored samples open and verify, and the stored keys do not depend on internal names."""

import json

import pytest

import bench
from bench import environment
from bench.plugins import PluginRegistry
from bench.replay.recorder import describe_problem, plan_problems
from bench.replay.recording import Recording
from bench.suite.loader import read_suite
from support import ROOT, run

SAMPLES = ROOT / "tests/formats"


def list_key_paths(value, prefix=""):
    """Return the path of each key in a JSON value."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return {prefix}
    return {path for key in value for path in list_key_paths(value[key], f"{prefix}.{key}")}


def list_stored_keys(results):
    manifest = json.loads(results.manifest.model_dump_json(exclude={"files", "libraries"}))
    blend = json.loads(results.runs.query("model == 'blend'")["params"].iloc[0])
    picks = [{*pick, *pick["choice"]} for pick in blend["picked"]]
    return list_key_paths(manifest["datasets"]), set(manifest), set(blend), picks[0]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.slow
def test_results_with_blend_and_recipe_open_and_verify(version):
    results = bench.load(SAMPLES / f"{version}/blended_results")
    assert results.manifest.format == version
    assert results.leaderboard["auc"].notna().all()
    assert bench.verify(results, workers=1, trust=True).passed


@pytest.mark.slow
def test_new_results_have_the_keys_of_the_sample():
    directory = SAMPLES / "3/blended_results"
    results, sample = run(bench.load(directory).with_trust(True)), bench.load(directory)
    assert list_stored_keys(results) == list_stored_keys(sample)
    header = (directory / "runs.csv").read_text().partition("\n")[0]
    assert ",".join(results.runs.columns) == header


@pytest.mark.slow
def test_replay_of_format_2_opens_and_verifies():
    replay = bench.load(SAMPLES / "2/replay")
    assert replay.manifest.format == 2
    assert bench.verify(replay, workers=1).is_identical


def test_recorded_problem_keys_are_unchanged(monkeypatch):
    directory = SAMPLES / "1/recording"
    manifest = Recording.read(directory).index
    names = environment.get_training_environment().keys() & manifest.libraries.keys()
    versions = {name: manifest.libraries[name] for name in names}
    monkeypatch.setattr(environment, "get_training_environment", lambda: versions)
    suite = read_suite(directory / "suite.toml")
    plan = plan_problems(suite, PluginRegistry(directory), "the sample", {})
    keys = [describe_problem(planned, manifest.processor, versions).key for planned in plan.runs]
    assert keys == ["22ffb2b820f5e4dd"]  # As commit 6a44171 computes it.
