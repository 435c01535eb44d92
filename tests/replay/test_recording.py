"""Writing, resuming, verifying and reading a recording."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import bench
from bench.replay.recording import Recording
from replay_support import MODELS, build_recording_config, build_replay_config
from support import COMMAND, ROOT, run, run_cli, write_suite

SLOW_MODEL_SOURCE = """
import os, time
from sklearn.naive_bayes import GaussianNB

class Slow(GaussianNB):
    def fit(self, X, y):
        if os.path.exists("wait"):
            time.sleep(60 if os.path.exists("rec/recording.json") else 0.1)
        return super().fit(X, y)
"""


def test_record_rejects_infinite_space(csv):
    model = {"lightgbm": {"space": {"learning_rate": {"low": 0.1, "high": 0.2}}}}
    with pytest.raises(bench.UserError, match="learning_rate: a recording needs a finite space"):
        bench.record(build_recording_config(models=["lightgbm"], model=model), out="rec")


@pytest.mark.slow
def test_record_rejects_directory_with_other_problems(csv, recording):
    before = (shutil.copytree(recording, Path("rec")) / "outcomes.parquet").read_bytes()
    with pytest.raises(bench.UserError, match="rec contains xgboost on data"):
        bench.record(build_recording_config(models=["lightgbm"]), out="rec")
    assert Path("rec/outcomes.parquet").read_bytes() == before


@pytest.mark.slow
def test_killed_recording_is_rejected_until_resumed(csv, recording):
    Path("slow.py").write_text(SLOW_MODEL_SOURCE)
    space = {"var_smoothing": {"low": 1e-9, "high": 1e-3, "levels": 12}}
    model = MODELS | {"slow": {"use": "slow.py:Slow", "space": space}}
    file = write_suite(build_recording_config(models=["lightgbm", "slow"], model=model))
    arguments = ["record", file, "--out", "rec", "--no-cache", "--workers", "1"]
    process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if line.startswith("To record"))
    Path("wait").touch()
    while not Path("rec/recording.json").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.wait()
    with pytest.raises(bench.UserError, match="lacks 1 of its problems"):
        bench.run({"replay": "rec"})
    Path("wait").unlink()
    assert "To record: 1 of 2 problems" in run_cli(*arguments).stderr
    resumed, uninterrupted = (
        run(build_replay_config(directory)).runs for directory in ("rec", recording)
    )
    assert list(resumed.cv_score) == list(uninterrupted.cv_score)


@pytest.mark.slow
def test_verify_retrains_sample_of_recording(recording):
    assert "5 of 54 configurations" in run_cli("verify", recording, "--sample", 5).stdout
    stored = Recording.read(recording)
    column_index = stored.outcomes.column_names.index("held_out")
    halved = [[score and score / 2 for score in stored.outcomes["held_out"].to_pylist()]]
    modified = Recording(stored.index, stored.outcomes.set_column(column_index, "held_out", halved))
    shutil.copytree(recording, copy := recording.with_name("forged"))
    for name, content in modified.serialize_files({}).items():
        (copy / name).write_bytes(content)
    assert "held_out is stored as" in run_cli("verify", copy, "--sample", 2, status=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("outcomes.parquet", lambda content: content[:-9], "outcomes.parquet is damaged"),
        ("recording.json", lambda content: content[:99], "recording.json is damaged"),
        ("recording.json", lambda c: json.dumps(json.loads(c) | {"format": 9}).encode(), "upgrade"),
    ],
)
def test_corrupt_or_newer_recording_is_rejected(recording, name, change, message):
    file = shutil.copytree(recording, Path("copy")) / name
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(bench.UserError, match=message):
        bench.run({"replay": "copy"})


@pytest.mark.slow
def test_format_1_recording_and_replay_load():
    samples = ROOT / "tests/formats/1"
    stored = bench.load(samples / "replay")
    assert bench.verify(samples / "replay").passed
    assert list(stored.leaderboard.columns[:3]) == ["part", "optimizer", "rank"]
    assert bench.compare(stored, bench.run(samples / "replay/suite.toml")).passed
    assert "README.md" in stored.render_report()
