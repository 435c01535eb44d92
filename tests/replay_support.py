"""Suites for the replay tests."""

from support import BOOSTERS, make_suite

SPACE = {
    "learning_rate": {"low": 0.05, "high": 0.4, "log": True, "levels": 3},
    "max_depth": {"low": 2, "high": 4},
    # As a list, TOML would write this before the tables, and change the order of the dimensions.
    "reg_lambda": {"choices": [0.1, 10.0]},
}
MODELS = {name: {"space": SPACE} for name in BOOSTERS}
PROTOCOL = {"outer": {"holdout": 0.3}, "inner": {"folds": 3}, "max_rounds": 40}


def build_recording_config(data="data.csv", **keys):
    return make_suite({"path": str(data)}, PROTOCOL, **{"models": BOOSTERS, "model": MODELS} | keys)


def build_replay_config(recording, **keys):
    return {"replay": str(recording), "models": ["lightgbm"], "seeds": 5} | keys
