"""An exported blend selects among the trials that its runs picked, and repeats no search."""

import json

import pytest

import bench
from bench.execution.trainer import Trainer
from support import make_suite, run


@pytest.mark.parametrize(("slower", "export_slower"), [(1, 2), (2, 2)])
def test_exported_blend_trains_only_picked_trials(csv, monkeypatch, slower, export_slower):
    blend = {"use": "blend", "picks": 1, "slower": slower, "export_slower": export_slower}
    space = {"learning_rate": [0.1, 0.3], "num_leaves": [2, 6]}
    config = make_suite(
        protocol={"outer": {"folds": 3}},
        model={"lightgbm": {"space": space}},
        optimizers=["grid"],
        budget={"trials": 4},
        ensembles=["all"],
        ensemble={"all": blend},
    )
    results = run(config)
    picked = {
        (pick["choice"]["params"]["learning_rate"] * slower, pick["choice"]["params"]["num_leaves"])
        for text in results.runs.query("model == 'all'").params
        for pick in json.loads(text)["picked"]
    }
    jobs, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda self, job: jobs.append(job) or train(self, job))

    (member,) = bench.export_model(results, "model", entry="all/blend", debug=True).members

    inner_params = [job.training.params for job in jobs if job.training.watch]
    assert {(params["learning_rate"], params["num_leaves"]) for params in inner_params} == picked
    assert len(inner_params) == 3 * len(picked)
    rate = member.settings["learning_rate"] * slower * export_slower
    assert (rate, member.settings["num_leaves"]) in picked
