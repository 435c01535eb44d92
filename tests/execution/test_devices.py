"""Fits on a device: the scheduling with a simulated one, and the boosters on a real GPU."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import bench
from bench.models.base import Rows, Training
from bench.models.catboost import CatBoost
from support import make_suite, make_table, run, run_cli, write_suite

SIMULATED_MODEL = """
import json, os, time
import numpy as np
from bench.models.base import Fitted, Model, Parameters, between

def log(event, start):
    with open("events.jsonl", "a") as file:
        print(json.dumps([event, os.getpid(), start, time.monotonic()]), file=file)

class Noisy(Fitted):
    trees = None

    def __init__(self, noise):
        self.noise = noise

    def predict(self, rows, rounds=None):
        noise = self.noise * np.random.default_rng().normal(size=len(rows.X))
        return 1 / (1 + np.exp(noise - rows.X[:, 0]))

class Simulated(Model):
    parameters = Parameters({"x": "x", "device": "device", "noise": "noise"})
    space = {"x": between(0.0, 1.0)}

    def get_device(self, params):
        return params.get("device")

    def is_deterministic(self, params):
        return not params.get("noise")

    def prepare(self, train, valid, training):
        log("bin " + training.params["device"], time.monotonic())

    def fit(self, prepared, training):
        start = time.monotonic()
        time.sleep(0.01)
        log("fit " + training.params["device"], start)
        return Noisy(training.params.get("noise", 0))
"""
requires_gpu = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")


def make_simulated_suite(**params_by_model):
    Path("simulated.py").write_text(SIMULATED_MODEL)
    model = {
        name: {"use": "simulated.py:Simulated", "params": params}
        for name, params in params_by_model.items()
    }
    return make_suite(models=list(model), model=model, budget={"trials": 6})


def read_events():
    lines = Path("events.jsonl").read_text().splitlines()
    return pd.DataFrame(map(json.loads, lines), columns=["event", "process", "start", "end"])


@pytest.mark.slow
def test_device_runs_one_fit_at_a_time_and_bins_each_fold_once(csv):
    results = bench.run(make_simulated_suite(first={"device": "sim:0"}, second={"device": "sim:1"}))
    assert set(results.runs.status) == {"ok"}
    events = read_events()
    for device in ("sim:0", "sim:1"):
        fits = events[events.event == f"fit {device}"].sort_values("start")
        assert len(fits) == 2 * (6 * 2 + 1)
        assert fits.process.nunique() == 1
        assert all(first.end <= second.start for first, second in pairwise(fits.itertuples()))
        assert (events.event == f"bin {device}").sum() == 2 * (2 + 1)
    assert " + " in results.manifest.processor


@pytest.mark.slow
def test_verify_compares_nondeterministic_runs_within_the_tolerance(csv):
    config = make_simulated_suite(noisy={"device": "sim:0", "noise": 1e-4})
    results = run(write_suite(config), out="out")
    output = run_cli("verify", "out").stdout
    assert "2 of 2 runs, because their fits are not deterministic" in output
    assert "are within the tolerance" in output

    results.runs.loc[0, "auc"] -= 0.02
    verification = bench.verify(results)
    assert verification.largest_differences == {"auc": pytest.approx(0.02, abs=1e-3)}
    assert not verification.passed


@pytest.mark.parametrize(
    ("params", "index"),
    [({"device": "cuda"}, "0"), ({"device": "cuda:1"}, "1"), ({"task_type": "GPU"}, "0")],
)
def test_catboost_pins_its_algorithm_and_device_on_a_gpu(params, index):
    model = CatBoost("binary", 2)
    assert model.get_estimator_params(params | {"subsample": 0.5}, seed=0) == {
        "task_type": "GPU",
        "devices": index,
        "boosting_type": "Plain",
        "bootstrap_type": "Bernoulli",
        "subsample": 0.5,
    }
    assert "rsm" in model.unused(params | {"rsm": 0.5})
    assert not model.is_deterministic(params)


@requires_gpu
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("booster", ["xgboost", "catboost"])
def test_gpu_run_verifies_and_exports_a_model_for_a_cpu(booster, task):
    frame = make_table(task, rows=3000)
    frame.to_csv("data.csv", index=False)
    model = {"gpu": {"use": booster, "params": {"device": "cuda"}}, "cpu": {"use": booster}}
    config = make_suite(models=list(model), model=model, optimizers=["portfolio"])
    results = bench.run(config | {"budget": {"trials": 1}}, out="out")
    assert set(results.runs.status) == {"ok"}
    assert "NVIDIA" in results.manifest.processor
    gpu_score, cpu_score = results.runs.groupby("model")[results.manifest.datasets[0].metric].mean()
    assert gpu_score == pytest.approx(cpu_score, rel=0.1)
    verification = bench.verify("out")
    assert verification.passed, verification.differences
    assert verification.nondeterministic_count == (2 if booster == "catboost" else 0)

    bench.export_model("out", "model", entry="gpu/portfolio")
    run_cli("predict", "model", "data.csv", "--out", "scored.csv", CUDA_VISIBLE_DEVICES="")
    assert len(pd.read_csv("scored.csv")) == len(frame)


@requires_gpu
def test_catboost_uses_one_algorithm_for_any_round_count_on_a_gpu():
    frame, model = make_table(), CatBoost("binary", 2)
    rows = Rows(frame[["a", "b"]].to_numpy(), y=(frame.y == "yes").to_numpy(int))
    for rounds in (499, 500):
        training = Training({"device": "cuda", "depth": 1}, rounds)
        fitted = model.fit(model.prepare(rows, None, training), training)
        assert fitted.booster.get_all_params()["boosting_type"] == "Plain"


@requires_gpu
def test_catboost_stops_by_auc_on_a_gpu():
    frame, model = make_table(rows=1000), CatBoost("binary", 2)
    X, y = frame[["a", "b", "noise"]].to_numpy(), (frame.y == "yes").to_numpy(int)
    train, valid = Rows(X[:500], y=y[:500]), Rows(X[500:], y=y[500:])
    params, auc = {"device": "cuda", "learning_rate": 0.3}, bench.metrics.METRICS["auc"]
    training = Training(params, 100, watch=auc, patience=10, keep_best=True)
    fitted = model.fit(model.prepare(train, valid, training), training)
    round_counts = range(1, len(fitted.curve) + 1)
    expected = [roc_auc_score(valid.y, fitted.predict(valid, rounds)) for rounds in round_counts]
    assert list(fitted.curve) == pytest.approx(expected)
    assert fitted.rounds == np.argmax(expected) + 1 == len(expected) - 10
