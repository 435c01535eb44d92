"""Runs searches whose trials are looked up in a recording, in parallel worker processes."""

import json
import signal
import sys
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from time import monotonic

import pyarrow as pa
from loky import ProcessPoolExecutor, cpu_count

from bench.errors import UserError, format_exception, format_traceback
from bench.execution.job import FitResult
from bench.execution.progress import ProgressReporter
from bench.execution.scheduler import FitCoroutine, run_synchronously
from bench.hashing import derive_seed
from bench.optimizers.base import Optimizer
from bench.optimizers.fixed import RecordedTrial, RecordedTrialsOptimizer
from bench.optimizers.search import SearchState, Trial
from bench.plugins import Plugin
from bench.replay.recording import RecordedProblem
from bench.suite.schema import Budget
from bench.suite.space import Params
from bench.timing import Stopwatch
from bench.types import Row

_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
_IDLE_TIMEOUT_SECONDS = 10
"""An idle worker exits after this time, so it does not outlive a parent that was killed."""


@dataclass(frozen=True, eq=False)
class ReplayBatch:
    """One task of a worker: the searches of one optimizer on one problem, for several seeds."""

    keys: Row
    """The key columns of its runs, except `seed`."""
    seeds: list[int]
    recorded_problem: RecordedProblem
    outcomes: pa.Table
    higher_is_better: bool
    optimizer: Plugin
    options: Params
    budget: Budget
    recorded_trials: Mapping[int, list[RecordedTrial]] = field(default_factory=dict)
    """Stored trials that replace the optimizer's proposals, by seed."""

    def run_searches(self, debug: bool = False) -> tuple[list[Row], list[Row]]:
        """Return the run rows and the trial rows. An exception fails its run, unless `debug`."""
        self.optimizer.load()  # The import does not count as the optimizer's time.
        run_rows, trial_rows = [], []
        for seed in self.seeds:
            search, keys = SearchState(includes_optimizer_time=False), self.keys | {"seed": seed}
            try:
                row = self._run_search(search, seed)
            except (Exception, SystemExit) as error:
                if debug:
                    raise
                traceback = None if isinstance(error, UserError) else format_traceback(error)
                row = {"status": "failed", "error": format_exception(error), "traceback": traceback}
            row["search_seed"] = self._derive_search_seed(seed)
            run_rows.append(keys | row | self._summarize_cost(search))
            trial_rows += self._build_trial_rows(search, keys)
        return run_rows, trial_rows

    def _derive_search_seed(self, seed: int) -> int:
        """Return the optimizer's seed, which differs for each `seed` and problem."""
        problem = self.recorded_problem
        return derive_seed(seed, problem.dataset, problem.model, problem.seed, problem.fold)

    def _run_search(self, search: SearchState, seed: int) -> Row:
        """Add the trials for `seed` to `search`, and return the scores of its best trial."""
        problem = self.recorded_problem.build_problem(self._derive_search_seed(seed), self.budget)
        stopwatch = Stopwatch()
        optimizer: Optimizer = (
            RecordedTrialsOptimizer(problem, self.recorded_trials[seed])
            if seed in self.recorded_trials
            else self.optimizer(problem, **self.options)
        )
        search.optimizer_seconds = stopwatch.get_elapsed_seconds()
        run_synchronously(search.run_optimizer(optimizer, problem, self.budget, self._replay_trial))
        best_trial = search.get_best_trial()
        if self.budget.seconds:
            best_trial = search.trials[self._find_incumbents(search)[-1]]
        outcome = self._get_outcome(best_trial)
        if outcome["held_out"] is None:
            raise UserError("the refit of the best configuration failed when it was recorded")
        return {
            "status": "ok",
            "cv_score": self._to_score(best_trial.loss),
            "held_out": outcome["held_out"],
            "trees": outcome["trees"],
        }

    def _find_incumbents(self, search: SearchState) -> list[int]:
        """Return the indices of the trials that improve on all with an earlier `end_time`.

        Once there is an incumbent, only one trial that ends beyond `budget.seconds` is considered.
        """
        indices, best_loss = list[int](), inf
        for index, trial in sorted(enumerate(search.trials), key=lambda pair: pair[1].end_time):
            if trial.loss is not None and trial.loss < best_loss:
                indices, best_loss = [*indices, index], trial.loss
            if indices and trial.end_time >= (self.budget.seconds or inf):
                break
        return indices

    def _replay_trial(self, trial: Trial, folds: range) -> FitCoroutine[list[FitResult]]:
        """Add the recorded losses of `folds` to `trial`, and return fits with their times."""
        yield []
        outcome = self._get_outcome(trial)
        trial.error = outcome["error"]
        if not trial.error:
            trial.losses += outcome["losses"][folds.start : folds.stop]
        setup_seconds = self.recorded_problem.setup_seconds / self.recorded_problem.folds
        step_seconds = (
            {f"setup {fold}": setup_seconds, f"training {fold}": outcome["seconds"][fold]}
            for fold in folds
        )
        return [FitResult(step_seconds=seconds) for seconds in step_seconds]

    def _get_outcome(self, trial: Trial) -> Row:
        """Return the recorded row for the parameters and the checkpoint of `trial`."""
        params, space = trial.params, self.recorded_problem.space
        nearest = {name: space[name].find_nearest(params[name]) for name in space if name in params}
        params_json = json.dumps(nearest, ensure_ascii=False)
        if (params_json, trial.checkpoint) not in self._outcomes_by_key:
            raise UserError(
                f"the recording lacks {params_json}. `Proposal.params` must have a value for "
                "exactly the dimensions whose condition holds."
            )
        return self._outcomes_by_key[params_json, trial.checkpoint]

    @cached_property
    def _outcomes_by_key(self) -> dict[tuple[str, int | None], Row]:
        return {(row["params"], row["paused_at"]): row for row in self.outcomes.to_pylist()}

    def _summarize_cost(self, search: SearchState) -> Row:
        usage = [(len(search.trials), self.budget.trials), (search.seconds, self.budget.seconds)]
        return {
            "trials": len(search.trials),
            "budget_used": round(max(used / limit for used, limit in usage if limit), 3),
            "seconds": round(search.seconds, 4),
            "own_seconds": round(search.optimizer_seconds, 4),
        }

    def _build_trial_rows(self, search: SearchState, keys: Row) -> list[Row]:
        incumbents, fixed_params = set(self._find_incumbents(search)), self.recorded_problem.params
        return [
            {
                **keys,
                "trial": index,
                "status": trial.status,
                "cv_score": self._to_score(trial.loss),
                "fold_scores": json.dumps(list(map(self._to_score, trial.losses))),
                "elapsed": round(trial.end_time, 4),
                "improves": index in incumbents,
                "held_out": self._get_outcome(trial)["held_out"] if index in incumbents else None,
                "params": json.dumps(fixed_params | trial.params, ensure_ascii=False),
            }
            for index, trial in enumerate(search.trials)
        ]

    def _to_score(self, loss: float | None) -> float | None:
        return 0.0 - loss if loss is not None and self.higher_is_better else loss


def replay_batches(
    batches: list[ReplayBatch], workers: int | None, debug: bool, show_progress: bool | None
) -> tuple[list[Row], list[Row]]:
    """Return the run rows and trial rows of `batches` in order. `debug` runs them in process."""

    progress = ProgressReporter(
        {(b, seed): (1, 1) for b in batches for seed in b.seeds}, show_progress
    )
    executor = ProcessPoolExecutor(
        min(workers or sys.maxsize, cpu_count(), len(batches) or 1),
        timeout=_IDLE_TIMEOUT_SECONDS,
        initializer=_initialize_worker,
        env=_SINGLE_THREAD_ENVIRONMENT,
    )
    run_rows, trial_rows, start_time = list[Row](), list[Row](), monotonic()
    try:
        results = (
            (batch.run_searches(debug) for batch in batches)
            if debug
            else executor.map(ReplayBatch.run_searches, batches)
        )
        with closing(progress):
            for batch, (batch_run_rows, batch_trial_rows) in zip(batches, results, strict=True):
                run_rows += batch_run_rows
                trial_rows += batch_trial_rows
                seconds_per_search = (monotonic() - start_time) / len(batch.seeds)
                for seed in batch.seeds:
                    progress.finish_task((batch, seed))
                    progress.record_fit_time((batch, seed), seconds_per_search)
                start_time = monotonic()
                progress.refresh()
    except BrokenExecutor as error:
        raise UserError(
            "A replay worker process died, because an optimizer crashed or memory ran out."
        ) from error
    finally:
        executor.shutdown(kill_workers=True)
    return run_rows, trial_rows


def _initialize_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent process handles Ctrl-C.
    sys.stdout = sys.stderr  # An optimizer's output must not mix with the results on stdout.
