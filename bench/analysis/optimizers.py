"""Compares replayed optimizers: their losses, their anytime performance, and their gate."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from bench.analysis import gate
from bench.analysis.changes import list_suite_changes
from bench.analysis.claims import ExpectationResult
from bench.analysis.leaderboard import is_bounded
from bench.analysis.pooled import MIN_DATASETS_TO_GENERALIZE
from bench.analysis.statistics import (
    ALPHA,
    Estimate,
    PairedDifference,
    average_estimates,
    classify_difference,
    estimate_sample_mean,
)
from bench.errors import UserError
from bench.metrics import Array
from bench.storage.results import ProblemMetadata, ReplayData
from bench.suite.replay_schema import MIN_COMPARISON_SEEDS, ReplayExpectation, ReplayPart
from bench.suite.schema import DEFAULT_PART_NAME, Entry

LossColumn = Literal["cv_score", "held_out"]
LOSS_LABELS: dict[LossColumn, str] = {"cv_score": "inner loss", "held_out": "held-out loss"}
REPLAY_TOLERANCE = 0.0025
"""The relative difference in loss that counts as equivalent."""
DEFAULT_MARGINS: dict[LossColumn, float] = {"cv_score": 0.0075, "held_out": 0.02}
"""The default non-inferiority margins: about four standard errors of a difference at 20 seeds."""
PROBLEM_COLUMNS = ["dataset", "model", "fold"]
"""The columns that identify a problem within a part."""


class OptimizerLeaderboard:
    """The optimizers of one part, with losses relative to each problem's median loss.

    Its arrays have a row for each problem and a column for each seed.
    """

    def __init__(
        self, results: ReplayData, problems: list[ProblemMetadata], seeds: Collection[int] = ()
    ) -> None:
        self.results, self.problems = results, problems
        self.part = next(part for part in results.suite.part if part.name == problems[0].part)
        self.datasets = list(dict.fromkeys(problem.dataset for problem in problems))
        self.generalizes = len(self.datasets) >= MIN_DATASETS_TO_GENERALIZE
        runs = self.select_rows(results.runs)
        self.seeds = sorted(map(int, seeds or set(runs["seed"])))
        runs = runs[runs["seed"].isin(self.seeds)]
        self.runs = {
            str(name): rows.sort_values(["problem", "seed"])
            for name, rows in runs.groupby("optimizer", sort=False)
        }
        self.failed = [name for name, rows in self.runs.items() if (rows["status"] != "ok").any()]
        search_seeds = runs.dropna(subset="search_seed").groupby("dataset")["search_seed"]
        streams = {name: frozenset(seeds) for name, seeds in search_seeds}
        self._streams = [(*self.seeds, streams.get(dataset, dataset)) for dataset in self.datasets]
        self.succeeded = [name for name in self.runs if name not in self.failed]

    def filter_problems(
        self, model: str | None = None, dataset: str | None = None
    ) -> "OptimizerLeaderboard":
        """Return the leaderboard of the problems that have this `model` and `dataset`."""
        problems = (problem for problem in self.problems if model in (None, problem.model))
        return OptimizerLeaderboard(
            self.results, [problem for problem in problems if dataset in (None, problem.dataset)]
        )

    def select_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the rows of `table` that belong to these problems, with a `problem` index."""
        indexed = pd.DataFrame(
            [problem.keys | {"problem": index} for index, problem in enumerate(self.problems)]
        )
        return table.merge(indexed, on=["part", *PROBLEM_COLUMNS])

    def get_values(self, optimizer: str, column: str) -> Array:
        """Return `column` of the runs of `optimizer`."""
        values = self.runs[optimizer][column].to_numpy(dtype=float)
        return values.reshape(len(self.problems), len(self.seeds))

    def scale_scores(self, scores: Array, loss: LossColumn) -> Array:
        """Convert `scores`, whose first axis is the problem, to relative losses."""
        return np.asarray(self._to_losses(scores).T / self._scales[loss]).T

    def get_losses(self, optimizer: str, loss: LossColumn) -> Array:
        """Return the relative loss of each run's best trial."""
        return self.scale_scores(self.get_values(optimizer, loss), loss)

    def scale_trials(self) -> pd.DataFrame:
        """Return the trials, with `cv_score` as a relative loss."""
        trials = self.select_rows(self.results.trials)
        ends = self.scale_scores(np.tile([0.0, 1.0], (len(self.problems), 1)), "cv_score")
        zero, one = ends[trials["problem"]].T
        return trials.assign(cv_score=zero + (one - zero) * trials["cv_score"])

    def average_by_dataset(self, values: Array) -> Array:
        """Average `values` over each dataset's problems, so that each dataset counts once."""
        names = np.array([problem.dataset for problem in self.problems])
        return np.array([values[names == dataset].mean(axis=0) for dataset in self.datasets])

    def estimate_mean(self, values: Array, generalize: bool = False) -> Estimate:
        """Estimate the mean of `values`. With `generalize`, add the variance between datasets.

        Datasets with different random streams are independent. In format 1 they share theirs.
        """
        dataset_means = self.average_by_dataset(values)
        estimate = average_estimates(list(map(estimate_sample_mean, dataset_means, self._streams)))
        if not generalize:
            return estimate
        between = estimate_sample_mean(dataset_means.mean(axis=1), "tables")
        return Estimate(estimate.value, {**estimate.noise, **between.noise})

    def compare_optimizers(
        self, optimizer: str, other: str, loss: LossColumn, generalize: bool = False
    ) -> PairedDifference:
        """Return how much lower the loss of `optimizer` is than that of `other`."""
        return self.classify_gains(
            self.get_losses(other, loss) - self.get_losses(optimizer, loss), generalize
        )

    def classify_gains(self, gains: Array, generalize: bool = False) -> PairedDifference:
        """Return the verdict on paired `gains`, with Bonferroni's correction for all pairs."""
        variants = {False, generalize}  # Generalizing must never narrow the interval.
        differences = (
            classify_difference(
                self.estimate_mean(gains, variant), REPLAY_TOLERANCE, len(self.pairs) or 1
            )
            for variant in variants
        )
        return max(differences, key=lambda difference: difference.half_width)

    @cached_property
    def ranked(self) -> list[str]:
        """The optimizers whose runs all succeeded, by inner loss."""
        return sorted(
            self.succeeded,
            key=lambda name: self.estimate_mean(self.get_losses(name, "cv_score")).value,
        )

    @property
    def reference(self) -> str | None:
        """The suite's reference optimizer, or None unless all of its runs here succeeded."""
        name = self.results.suite.reference
        return name if name in self.succeeded else None

    @property
    def recommended_optimizer(self) -> str:
        """The best optimizer. Only a significantly better one replaces the reference."""
        if self.reference is None:
            return self.ranked[0]
        better = (
            name
            for name in self.ranked
            if self.compare_optimizers(name, self.reference, "cv_score").verdict == "better"
        )
        return next(better, self.reference)

    @property
    def random_optimizer(self) -> str | None:
        """The name of the part's random search, if it has one."""
        names = (name for name in self.ranked if self.part.resolve_optimizer(name) == "random")
        return next(names, None)

    @property
    def baseline_optimizer(self) -> str:
        """The optimizer to whose complete search times and curves are relative."""
        return self.random_optimizer or self.ranked[0]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each ranked optimizer with each that ranks below it."""
        return list(combinations(self.ranked, 2))

    def average_column(self, optimizer: str, column: str) -> float:
        """Return the mean of `column` over the runs of `optimizer`."""
        return float(self.get_values(optimizer, column).mean())

    def compute_time_ratio(self, optimizer: str, other: str, column: str = "seconds") -> float:
        """Return the geometric mean over problems of `column` divided by the seconds of `other`."""
        seconds = self.get_values(optimizer, column)
        other_seconds = self.get_values(other, "seconds")
        with np.errstate(divide="ignore", invalid="ignore"):
            return math.exp(np.log(seconds.mean(axis=1) / other_seconds.mean(axis=1)).mean())

    def _to_losses(self, scores: Array) -> Array:
        """Convert `scores` to losses. A bounded score such as AUC becomes 1 - score."""
        signs = np.array([-1 if problem.higher_is_better else 1 for problem in self.problems])
        maximums = np.array([is_bounded(problem.metric) for problem in self.problems])
        return np.asarray(maximums + signs * scores.T).T

    @cached_property
    def _scales(self) -> dict[LossColumn, Array]:
        scales = {}
        for loss in LOSS_LABELS:
            scores = np.hstack([self.get_values(name, loss) for name in self.succeeded])
            medians = np.median(abs(self._to_losses(scores)), axis=1)
            scales[loss] = np.where(medians > 0, medians, 1)
        return scales


def build_optimizer_leaderboards(results: ReplayData) -> list[OptimizerLeaderboard]:
    """Return a leaderboard for each part."""
    problems = results.manifest.problems
    return [
        OptimizerLeaderboard(
            results, [problem for problem in problems if problem.part == part.name]
        )
        for part in results.suite.part
    ]


def build_optimizer_frame(results: ReplayData) -> pd.DataFrame:
    """Return a row for each optimizer of each part, with its gap to the reference or the best."""
    rows = []
    for leaderboard in build_optimizer_leaderboards(results):
        for rank, name in enumerate([*leaderboard.ranked, *leaderboard.failed], 1):
            row: dict[str, object] = {
                "part": leaderboard.part.name,
                "optimizer": name,
                "rank": None,
            }
            for loss, label in zip(LOSS_LABELS, ("inner", "held_out"), strict=True):
                if name in leaderboard.failed:
                    row[f"{label}_verdict"] = "failed"
                    continue
                reference = leaderboard.reference or leaderboard.ranked[0]
                gain = leaderboard.compare_optimizers(name, reference, loss)
                row |= {
                    "rank": rank,
                    f"{label}_gap": 0 - gain.value,
                    f"{label}_margin": gain.half_width,
                }
                row[f"{label}_verdict"] = gain.verdict if name != reference else "reference"
            for column in ("trials", "budget_used", "seconds"):
                row[column] = leaderboard.average_column(name, column)
            rows.append(row)
    return pd.DataFrame(rows)


CURVE_TIME_FRACTIONS = np.geomspace(1 / 64, 4, 161)
"""The fractions of the baseline optimizer's time at which curves are evaluated."""
_RESAMPLE_COUNT = 1000
_MIN_BUDGET_USED = 0.99


class AnytimePerformance:
    """The incumbents' losses as a function of the recorded training time."""

    def __init__(self, leaderboard: OptimizerLeaderboard) -> None:
        trials = leaderboard.results.trials
        incumbents = leaderboard.select_rows(
            trials[trials["improves"] & trials["optimizer"].isin(leaderboard.succeeded)]
        )
        self.leaderboard, incumbents = leaderboard, incumbents.sort_values("elapsed", kind="stable")
        self._steps = incumbents.assign(
            column=np.searchsorted(leaderboard.seeds, incumbents["seed"]),
            step=incumbents.groupby(["optimizer", "problem", "seed"]).cumcount(),
        )

    def get_losses_at(
        self, optimizer: str, loss: LossColumn, limits: Array, cost: str = "elapsed"
    ) -> Array:
        """Return the incumbent's relative loss by problem, seed and limit.

        `limits` has a row for each problem, and applies to `cost`: "elapsed" seconds or the "trial"
        index. Until its first trial ends, a run has the worst first loss on its problem.
        """
        costs = np.maximum.accumulate(self._pivot_by_step(optimizer, cost), axis=2)
        has_ended = costs[:, :, None, :] <= limits[:, None, :, None]
        losses = self.leaderboard.scale_scores(self._pivot_by_step(optimizer, loss), loss)
        initial = np.broadcast_to(self._worst_starts[loss][:, None, None], (*losses.shape[:2], 1))
        return np.take_along_axis(np.dstack([initial, losses]), has_ended.sum(axis=3), axis=2)

    @cached_property
    def common_time(self) -> Array:
        """For each problem, the mean time of the fastest optimizer that used its whole budget."""
        leaderboard = self.leaderboard
        complete = [
            name
            for name in leaderboard.ranked
            if leaderboard.average_column(name, "budget_used") >= _MIN_BUDGET_USED
        ]
        return np.asarray(
            np.min([self._average_seconds(name) for name in complete or leaderboard.ranked], axis=0)
        )

    def get_losses_at_common_time(self, optimizer: str, loss: LossColumn) -> Array:
        """Return the relative losses at `common_time`, by problem and seed."""
        return self.get_losses_at(optimizer, loss, self.common_time[:, None])[:, :, 0]

    def compute_time_curves(self, optimizer: str, loss: LossColumn) -> Array:
        """Return the loss above the baseline optimizer's final loss, by seed and time fraction."""
        seconds = np.outer(
            self._average_seconds(self.leaderboard.baseline_optimizer), CURVE_TIME_FRACTIONS
        )
        return self._subtract_baseline(self.get_losses_at(optimizer, loss, seconds), loss)

    def compute_trial_curves(self, optimizer: str, loss: LossColumn, trial_counts: Array) -> Array:
        """Return the loss above the baseline optimizer's final loss, by seed and trial count."""
        indices = np.tile(trial_counts - 1, (len(self.leaderboard.problems), 1))
        return self._subtract_baseline(self.get_losses_at(optimizer, loss, indices, "trial"), loss)

    def estimate_time_to_reach(
        self, optimizer: str, loss: LossColumn
    ) -> tuple[float, float, float]:
        """Return the time fraction from which `optimizer` matches the baseline's final loss.

        It is followed by a 95% bootstrap interval over seeds, and is infinite if that never
        happens.
        """
        curves = self.compute_time_curves(optimizer, loss)
        seed_count = len(curves)
        # RandomState's stream is the same in every version of NumPy, and so is the report.
        draws = np.random.RandomState(0).multinomial(
            seed_count, [1 / seed_count] * seed_count, _RESAMPLE_COUNT
        )
        is_behind = ~(np.vstack([np.ones(seed_count), draws]) @ curves <= 0)
        stays_ahead = ~np.logical_or.accumulate(is_behind[:, ::-1], axis=1)[:, ::-1]
        times = np.where(
            stays_ahead.any(axis=1), CURVE_TIME_FRACTIONS[stays_ahead.argmax(axis=1)], math.inf
        )
        if seed_count < MIN_COMPARISON_SEEDS:
            return times[0], math.nan, math.nan
        low, high = np.quantile(times[1:], [ALPHA / 2, 1 - ALPHA / 2], method="nearest")
        return times[0], low, high

    @cached_property
    def _worst_starts(self) -> dict[LossColumn, Array]:
        """On each problem, the highest scaled loss of any run's first finished trial."""
        worst = {}
        for loss in LOSS_LABELS:
            starts = np.hstack(
                [self._pivot_by_step(name, loss)[:, :, 0] for name in self.leaderboard.succeeded]
            )
            worst[loss] = np.nanmax(self.leaderboard.scale_scores(starts, loss), axis=1)
        return worst

    def _subtract_baseline(self, losses: Array, loss: LossColumn) -> Array:
        baseline_losses = self.leaderboard.get_losses(self.leaderboard.baseline_optimizer, loss)[
            :, :, None
        ]
        return np.asarray(
            self.leaderboard.average_by_dataset(losses - baseline_losses).mean(axis=0)
        )

    def _average_seconds(self, optimizer: str) -> Array:
        return np.asarray(self.leaderboard.get_values(optimizer, "seconds").mean(axis=1))

    def _pivot_by_step(self, optimizer: str, column: str) -> Array:
        """Return `column` by problem, seed and incumbent, padded with NaN."""
        rows = self._steps[self._steps["optimizer"] == optimizer]
        shape = len(self.leaderboard.problems), len(self.leaderboard.seeds), rows["step"].max() + 1
        values = np.full(shape, np.nan)
        values[rows["problem"], rows["column"], rows["step"]] = rows[column]
        return values


def check_replay_expectations(results: ReplayData) -> list[ExpectationResult]:
    """Check each `[[expect]]` table of a replay."""
    return [
        _check_non_inferiority(leaderboard, claim)
        for leaderboard in build_optimizer_leaderboards(results)
        if isinstance(leaderboard.part, ReplayPart)
        for claim in leaderboard.part.expect
    ]


def compare_replays(
    base: ReplayData,
    new: ReplayData,
    *,
    tolerance: float | None = None,
    max_slowdown: float | None = None,
    strict: bool = False,
) -> gate.Comparison:
    """Gate each optimizer of `base` on both losses. `tolerance` is a fraction of the loss."""
    gate.check_limits([tolerance], max_slowdown)
    before, after = (
        {leaderboard.part.name: leaderboard for leaderboard in build_optimizer_leaderboards(side)}
        for side in (base, new)
    )
    base_keys, new_keys = (
        [(part, name) for part, leaderboard in side.items() for name in leaderboard.runs]
        for side in (before, after)
    )
    if not set(base_keys) & set(new_keys):
        raise UserError("`base` and `new` have no optimizer of any part in common.")
    for part in before.keys() & after.keys():
        _require_same_problems(before[part], after[part])
        shared_seeds = {*before[part].seeds} & {*after[part].seeds}
        if len(shared_seeds) >= MIN_COMPARISON_SEEDS:
            for side in (before, after):
                side[part] = OptimizerLeaderboard(
                    side[part].results, side[part].problems, shared_seeds
                )
    tolerance = REPLAY_TOLERANCE if tolerance is None else tolerance
    tolerances = dict.fromkeys(LOSS_LABELS, tolerance)
    lines = [
        line
        for part, name in base_keys
        for line in _compare_optimizer(before[part], name, after.get(part), name, tolerances)
    ]
    return gate.Comparison(
        lines=gate.apply_gate_tests(lines, max_slowdown),
        strict=strict,
        environment=base.manifest.diff_environment(new.manifest),
        added=[f"{name} in {part}" for part, name in new_keys if (part, name) not in base_keys],
        changes=list_suite_changes(base, new),
    )


def _require_same_problems(base: OptimizerLeaderboard, new: OptimizerLeaderboard) -> None:
    if [problem.key for problem in base.problems] != [problem.key for problem in new.problems]:
        raise UserError(
            f"the problems of part {base.part.name!r} differ between the two results: "
            "give both the same recording, models and datasets"
        )
    if base.part.budget != new.part.budget:
        raise UserError(f"the budgets of part {base.part.name!r} differ between the two results")
    if min(len(base.seeds), len(new.seeds)) < MIN_COMPARISON_SEEDS:
        raise UserError(f"Both results must have at least {MIN_COMPARISON_SEEDS} seeds.")


def _compare_optimizer(
    base: OptimizerLeaderboard,
    base_name: str,
    new: OptimizerLeaderboard | None,
    name: str,
    tolerances: dict[LossColumn, float],
) -> list[gate.EntryComparison]:
    """Compare the optimizer `name` of `new` with `base_name` of `base`, on each loss."""
    lines = []
    for loss, metric in LOSS_LABELS.items():
        tolerance = tolerances[loss]
        line = gate.EntryComparison(
            base.part.name, _describe_problems(base), name, metric, False, math.nan, tolerance
        )
        if new is None or name not in new.runs:
            line = replace(line, outcome="fail", reason="missing")
        elif name in new.failed and base_name in base.failed:
            line = replace(line, outcome="inconclusive", reason="no score on either side")
        elif name in new.failed:
            line = replace(line, outcome="fail", reason="its runs fail")
        elif base_name in base.failed:
            line = replace(line, outcome="pass", reason="no score in the base")
        else:
            base_loss = base.estimate_mean(base.get_losses(base_name, loss))
            new_loss = new.estimate_mean(base.scale_scores(new.get_values(name, loss), loss))
            seconds = base.average_column(base_name, "seconds")
            line = replace(
                line,
                base=base_loss.value,
                new=new_loss.value,
                gain=base_loss - new_loss,
                null_drop=tolerance,  # With many seeds, any change at all becomes significant.
                time_ratio=new.average_column(name, "seconds") / seconds if seconds else math.nan,
                budget_used=new.average_column(name, "budget_used"),
            )
        lines.append(line)
    return lines


def _check_non_inferiority(
    part_leaderboard: OptimizerLeaderboard, expectation: ReplayExpectation
) -> ExpectationResult:
    model, name = Entry.parse(expectation.entry)
    other = Entry.parse(expectation.not_worse_than).optimizer
    leaderboard = part_leaderboard.filter_problems(model or None, expectation.dataset)
    claim = f"{expectation.entry} is not worse than {expectation.not_worse_than}"
    claim += f" on {_describe_problems(leaderboard)}"
    claim += "" if leaderboard.part.name == DEFAULT_PART_NAME else f" in {leaderboard.part.name}"
    for optimizer in (name, other):
        if optimizer in leaderboard.failed:
            return ExpectationResult(False, f"{claim}: runs of {optimizer} failed")
    margin = expectation.margin
    margins = DEFAULT_MARGINS if margin is None else dict.fromkeys(LOSS_LABELS, margin)
    lines = gate.apply_gate_tests(
        _compare_optimizer(leaderboard, other, leaderboard, name, margins)
    )
    findings = list(map(_describe_gap, lines))
    outcomes = {line.outcome for line in lines}
    if outcomes - {"pass"} == {"inconclusive"}:
        findings.append("a gap beyond the margin is neither shown nor ruled out, so add seeds")
    if (unused := 1 - lines[0].budget_used) >= 0.005:
        findings.append(f"it left {unused:.0%} of its budget unused")
    claim += ", within a margin of " + " and ".join(
        f"{margins[loss]:.2%} for the {label}" for loss, label in LOSS_LABELS.items()
    )
    return ExpectationResult(outcomes == {"pass"}, f"{claim}: {'; '.join(findings)}")


def _describe_gap(line: gate.EntryComparison) -> str:
    """Describe the difference in loss with its one-sided 95% bound."""
    gap = -line.gain.value
    if line.outcome == "fail":
        bound = (
            f"significantly worse, by at least {2 * gap - gate.get_drop_upper_bound(line.gain):.2%}"
        )
    else:
        bound = f"at most {max(gate.get_drop_upper_bound(line.gain), 0):.2%} higher"
    return f"its {line.metric} is {abs(gap):.2%} {'higher' if gap > 0 else 'lower'} ({bound})"


def _describe_problems(leaderboard: OptimizerLeaderboard) -> str:
    return (
        f"{len(leaderboard.problems)} problems"
        if leaderboard.problems[1:]
        else leaderboard.datasets[0]
    )
