"""Measure the error rates of intervals, verdicts and the gate against known true scores.

    python benchmarks/calibration.py bank_marketing.csv,target=y,drop=duration ...

Samples of each table are cross-validated, and passed to boostbench's analysis. An entry's true
score is its mean score on the rest of the table, over all samples. benchmarks/README.md gives
the results.
"""

import argparse
import pickle
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, permutations
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from calibration_fits import COPIES, ENTRIES, METRICS_BY_TASK, fit_sample, read_table
from threadpoolctl import threadpool_limits

from bench.analysis.gate import classify_outcome, remove_variance_inflation
from bench.analysis.leaderboard import DatasetLeaderboard
from bench.analysis.statistics import ALPHA
from bench.metrics import METRICS, FoldPredictions, assign_blocks, compute_jackknife_scores
from bench.report.markup import format_table
from bench.storage import tables
from bench.storage.manifest import DatasetMetadata, Manifest, SplitMetadata
from bench.storage.results import ResultData, make_empty_predictions
from bench.suite.loader import parse_suite
from bench.suite.schema import Entry

Sample = dict[str, Any]
OutcomesByStatistic = defaultdict[str, list[float]]

FOLDS = ["a0", "a1", "a2", "a3", "a4"]
PROTOCOLS: dict[str, dict[str, list[list[str]]]] = {
    "row": {
        "5 folds × 2 seeds": [FOLDS, ["b0", "b1", "b2", "b3", "b4"]],
        "5 folds": [FOLDS],
        "3 folds": [["c0", "c1", "c2"]],
        "two holdouts": [["a0"], ["b0"]],
        "one holdout": [["a0"]],
        "one holdout, 3 seeds": [["a0"], ["d0"], ["e0"]],
    },
    "group": {"groups, 5 folds": [FOLDS], "groups, one holdout": [["a0"]]},
    "time": {"time, 5 folds": [FOLDS], "time, one holdout": [["a4"]]},
}
"""By `Table.kind` and protocol, the names of each seed's splits in calibration_fits.py."""
_ENTRIES = {name: Entry(*name.split("/")) for name in ENTRIES}
_MODELS = {entry.model: {"use": "lightgbm"} for entry in _ENTRIES.values()}


def load_samples(table_spec: str, sample_count: int, cache_directory: Path) -> list[Sample]:
    """Return `sample_count` fitted samples of a table, reusing those in `cache_directory`."""
    cache_directory /= re.sub(r"\W+", "-", Path(table_spec).name)
    cache_directory.mkdir(parents=True, exist_ok=True)
    table = read_table(table_spec)
    files = [cache_directory / f"{index}.pickle" for index in range(sample_count)]
    for index, file in enumerate(files):
        if not file.exists():
            file.write_bytes(pickle.dumps(fit_sample(table, index)))
    return [pickle.loads(file.read_bytes()) for file in files]


def build_result_data(sample: Sample, seeds: list[list[str]]) -> ResultData:
    """Return the results of a run of `sample` on the splits `seeds`, with a dataset per metric."""
    metrics = [METRICS[name] for name in METRICS_BY_TASK[sample["task"]]]
    splits = {
        (seed, fold): sample["splits"][name]
        for seed, names in enumerate(seeds)
        for fold, name in enumerate(names)
    }
    test_rows = np.unique(np.concatenate([split["test"] for split in splits.values()]))
    blocks = np.zeros(len(sample["y"]), dtype=int)
    blocks[test_rows] = assign_blocks(sample["unit"][test_rows], in_order=sample["kind"] == "time")
    rows: dict[str, list[Any]] = {name: [] for name in tables.COLUMNS}
    for run, split in splits.items():
        y, weight, block = (
            column[split["test"]] for column in (sample["y"], sample["weight"], blocks)
        )
        for name, prediction in split["predictions"].items():
            keys = dict(
                zip(tables.KEY_COLUMNS, ["main", "sample", *_ENTRIES[name], *run], strict=True)
            )
            scores = {metric.name: metric.score(y, prediction, weight) for metric in metrics}
            rows["runs"].append(keys | scores | {"status": "ok", "trials": 0})
            jackknife_rows = compute_jackknife_scores(
                metrics, [FoldPredictions(y, prediction, weight, block)], None
            )
            rows["jackknife"] += [keys | row for row in jackknife_rows]
    suite = {"datasets": ["sample"], "entries": ENTRIES, "model": _MODELS}
    role = {} if sample["kind"] == "row" else {sample["kind"]: "unit"}
    suite |= {"dataset": {"sample": {"target": "y"} | role}}
    manifest = Manifest.model_construct(
        higher_is_better={metric.name: metric.higher_is_better for metric in metrics},
        datasets=[_build_dataset_metadata(sample, metric.name, splits) for metric in metrics],
    )
    frames = {
        name: tables.build_table(name, rows[name], manifest.higher_is_better) for name in rows
    }
    return ResultData(
        parse_suite(suite, "sample"), manifest, predictions=make_empty_predictions(), **frames
    )


def _build_dataset_metadata(
    sample: Sample, metric: str, splits: dict[tuple[int, int], Any]
) -> DatasetMetadata:
    split_metadata = [
        SplitMetadata(
            seed=seed,
            fold=fold,
            sha256=split["test"].tobytes().hex(),
            train_rows=len(split["train"]),
            test_rows=len(split["test"]),
        )
        for (seed, fold), split in splits.items()
    ]
    counts = [] if sample["task"] == "regression" else np.bincount(sample["y"]).tolist()
    return DatasetMetadata.model_construct(
        rows=len(sample["y"]),
        classes={str(label): count for label, count in enumerate(counts) if count},
        part="main",
        name="sample",
        metric=metric,
        labels_sha256="",
        optimistic=False,
        splits=split_metadata,
    )


def compute_true_scores(
    samples: list[Sample], seeds: list[list[str]], metric: str
) -> dict[Entry, float]:
    """Return each entry's mean `metric` outside the samples. Reseeded copies share one mean."""
    splits = [sample["splits"][name] for sample in samples for names in seeds for name in names]
    true_scores = {
        entry: np.nanmean([s["truths"][entry][metric] for s in splits]) for entry in ENTRIES
    }
    for copies in COPIES:
        true_scores |= dict.fromkeys(copies, fmean(true_scores[entry] for entry in copies))
    return {_ENTRIES[entry]: float(score) for entry, score in true_scores.items()}


def iter_outcomes(
    leaderboard: DatasetLeaderboard, true_scores: dict[Entry, float]
) -> Iterator[tuple[str, float]]:
    """Yield the name of a statistic and a value, for each check of `leaderboard`."""

    def get_true_gain(entry: Entry, over: Entry) -> float:
        return leaderboard.get_sign() * (true_scores[entry] - true_scores[over])

    is_wrong = False
    for entry, difference in leaderboard.differences_from_best.items():
        true_gain = get_true_gain(entry, leaderboard.ranked[0])
        is_wrong |= difference.verdict == "worse" and true_gain >= 0
        is_wrong |= difference.verdict == "equivalent" and abs(true_gain) > leaderboard.tolerance
        yield "decided", difference.verdict != "undecided"
        if np.isfinite(difference.half_width):
            yield "width", difference.half_width / leaderboard.tolerance
    yield "wrong", is_wrong
    for entry in leaderboard.ranked:
        score = leaderboard.estimate_score(entry)
        yield "score misses", abs(score.value - true_scores[entry]) > score.get_half_width()
    for pair in combinations(leaderboard.ranked, 2):
        gain = leaderboard.estimate_gain(*pair)
        yield "gap misses", abs(gain.value - get_true_gain(*pair)) > gain.get_half_width()
    for new, base in permutations(leaderboard.ranked, 2):
        # Simulate a gate with one comparison, in which `base` has changed to `new`.
        change = remove_variance_inflation(leaderboard.estimate_gain(new, base))
        tolerance = leaderboard.get_tolerance(leaderboard.get_score(base))
        gate_fails = (
            classify_outcome(change, tolerance, change.compute_p_value() <= ALPHA) == "fail"
        )
        if get_true_gain(new, base) == 0:
            yield "false alarms", gate_fails
        elif -get_true_gain(new, base) > tolerance:
            yield "caught", gate_fails


def accumulate_outcomes(
    samples: list[Sample], outcomes_by_protocol: dict[str, OutcomesByStatistic]
) -> None:
    """Add the outcomes of `samples` for each protocol. "alone" means without the jackknife."""
    for protocol, seeds in PROTOCOLS[samples[0]["kind"]].items():
        true_scores_by_metric = {
            name: compute_true_scores(samples, seeds, name)
            for name in METRICS_BY_TASK[samples[0]["task"]]
        }
        outcomes = outcomes_by_protocol.setdefault(protocol, defaultdict(list))
        for sample in samples:
            results = build_result_data(sample, seeds)
            without_jackknife = replace(results, jackknife=results.jackknife[:0])
            for dataset in results.manifest.datasets:
                leaderboard = DatasetLeaderboard(results, dataset)
                true_scores = true_scores_by_metric[dataset.metric]
                for statistic, outcome in iter_outcomes(leaderboard, true_scores):
                    outcomes[statistic].append(outcome)
                if leaderboard.split_count > 1:
                    for statistic, outcome in iter_outcomes(
                        DatasetLeaderboard(without_jackknife, dataset), true_scores
                    ):
                        outcomes[f"{statistic} alone"].append(outcome)


def format_statistics(outcomes: OutcomesByStatistic) -> dict[str, str]:
    """Return the printed table's row for the `outcomes` of one protocol."""

    def format_rate(statistic: str) -> str:
        return f"{fmean(outcomes[statistic]):.1%}" if outcomes[statistic] else "–"

    plain_widths = outcomes["width alone"]
    return {
        "leaderboards": f"{len(outcomes['wrong']):,}",
        "wrong": format_rate("wrong"),
        "gap misses": format_rate("gap misses"),
        "score misses": format_rate("score misses"),
        "decided (alone)": f"{format_rate('decided')} ({format_rate('decided alone')})",
        "width": f"{fmean(outcomes['width']) / fmean(plain_widths):.2f}" if plain_widths else "–",
        "false alarms": format_rate("false alarms"),
        "caught (alone)": f"{format_rate('caught')} ({format_rate('caught alone')})",
    }


def main() -> None:
    """Print a row of statistics for each protocol."""
    parser = argparse.ArgumentParser(description="Calibrate the verdicts and the gate.")
    parser.add_argument("tables", nargs="+", help=read_table.__doc__)
    parser.add_argument("--samples", type=int, default=60, help="samples of each table")
    parser.add_argument("--fits", type=Path, help="a trusted directory that caches the fits")
    arguments = parser.parse_args()
    outcomes_by_protocol: dict[str, OutcomesByStatistic] = {}
    with tempfile.TemporaryDirectory() as temporary_directory, threadpool_limits(1):
        for table_spec in arguments.tables:
            print(table_spec, file=sys.stderr)
            cache_directory = arguments.fits or Path(temporary_directory)
            accumulate_outcomes(
                load_samples(table_spec, arguments.samples, cache_directory), outcomes_by_protocol
            )
    print(
        format_table(
            [
                {"split": name} | format_statistics(outcomes)
                for name, outcomes in outcomes_by_protocol.items()
            ],
            left=["split"],
        )
    )


if __name__ == "__main__":
    main()
