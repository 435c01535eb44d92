"""The units of a plan. A `Run` evaluates one entry on one `EvaluationSplit`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np

from bench.data.dataset import Dataset
from bench.data.table import Fold
from bench.execution.job import FitJob
from bench.hashing import compute_hash, derive_seed
from bench.metrics import LOSS, Array, Metric, get_built_in_metric
from bench.models.base import AUTO_ROUNDS, CLASS_WEIGHT, Model, Training
from bench.optimizers.base import Optimizer, Problem
from bench.optimizers.fixed import RecordedTrial, RecordedTrialsOptimizer
from bench.plugins import Plugin
from bench.suite.schema import (
    MAX_TRIALS,
    EnsembleSpec,
    Entry,
    ModelSpec,
    OptimizerSpec,
    RunKey,
    SuitePart,
)
from bench.suite.space import Params, expand_configuration

_REFIT_COST = 1.4
"""The cost of a refit relative to an inner fit, which has fewer rows and rounds."""
_FIT_OVERHEAD_CELLS = 100_000
"""The fixed cost of a fit, as an equivalent number of table cells."""
_CHECKPOINTS = [10 * 3**power for power in range(11)]


@dataclass(frozen=True, eq=False)
class EvaluationSplit:
    """One dataset, seed and outer fold, with its inner folds. All entries share it."""

    part: SuitePart
    dataset_name: str
    dataset: Dataset
    metric: Metric
    """The primary metric, which searches optimize and the leaderboard ranks by."""
    metrics: list[Metric]
    """All reported metrics."""
    threshold: float | str
    """The decision threshold, or the name of the metric to tune it for."""
    seed: int
    fold: int
    outer: Fold | None
    inner: list[Fold]
    blocks: Array | None = None
    """Each row's jackknife block, or None if no rows are scored."""

    @property
    def scored_folds(self) -> list[Fold]:
        """The outer fold, or the inner folds if there is no outer split."""
        return [self.outer] if self.outer else self.inner

    @cached_property
    def search_seed(self) -> int:
        """The optimizers' seed, which differs for each suite seed, outer fold and dataset.

        The order of the training labels identifies the dataset. So the seed does not depend on
        its name, its features, its target's unit or any test label.
        """
        labels = self.dataset.table.y
        rows = np.sort(self.outer.train) if self.outer else np.arange(len(labels))
        ordered_rows = rows[np.argsort(labels[rows], kind="stable")]
        return derive_seed(self.seed, ordered_rows.astype("<i8"))

    def get_run_key(self, entry: Entry) -> RunKey:
        """Return the key of the run of `entry` on this split."""
        return RunKey(self.part.name, self.dataset_name, *entry, self.seed, self.fold)


@dataclass(frozen=True)
class SelectedConfig:
    """The outcome of a search, which suffices to refit the model. The fields are stored."""

    params: Params
    rounds: int | None = None
    resolved: Params = field(default_factory=dict)
    """The parameters that the library derived from the data during the search."""
    threshold: float | None = None
    """A decision threshold from earlier results, which is not tuned again."""


@dataclass(frozen=True)
class BlendComponent:
    """One refit in a blend. `entry` names the member whose search proposed it."""

    entry: str
    choice: SelectedConfig
    seed: int
    weight: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ResolvedModel:
    """A model that is validated for one dataset. It converts parameters to fit jobs."""

    part: SuitePart
    dataset: Dataset
    spec: ModelSpec
    """The spec with `space` and `stages` resolved."""
    model: Model
    plugin: Plugin
    """The plug-in that provides `model`."""
    objective: Plugin | None
    custom_metrics: Mapping[str, Metric]
    uses_early_stopping: bool
    """Whether the protocol's early stopping determines a round count that is not fixed."""
    seed_offset: int = 0
    """Added to the seed of a model that samples columns, so that outer folds sample differently."""
    threads: int = 1
    """The threads per fit if the suite sets none, for a model that does not depend on them."""

    def with_seed(self, seed: int) -> Self:
        """Return a copy whose model uses `seed`."""
        return replace(self, spec=self.spec.model_copy(update={"seed": seed}))

    def get_metric(self, name: str) -> Metric:
        return self.custom_metrics.get(name) or get_built_in_metric(name)

    def get_objective_metric(self, native_params: Params) -> str | None:
        """Return the metric that `native_params` minimize, or None for the task's default."""
        metric = self.model.loss(native_params).metric
        return metric or ("rmsle" if self.dataset.spec.log_target else None)

    def merge_params(self, proposed: Params) -> Params:
        """Return the fixed and the `proposed` parameters, under the aliases that the suite uses."""
        params = self.spec.params | expand_configuration(proposed)
        return {name: params[name] for name in self.model.parameters.spellings(params).values()}

    def resolve_early_stopping(
        self, params: Params, assume_search: bool = False
    ) -> tuple[int | None, int]:
        """Return the maximum rounds and the early-stopping rounds for `params`.

        The former is None for a model without rounds, and the latter is 0 without early stopping.
        With `assume_search`, the protocol's limits apply even if `uses_early_stopping` is False.
        """
        schema, stopping_rounds = self.model.parameters, self.spec.early_stopping
        if schema.rounds is None:
            return None, 0
        if (round_count := schema.native(params).get(schema.rounds, AUTO_ROUNDS)) != AUTO_ROUNDS:
            return round_count, stopping_rounds or 0
        if not (assume_search or self.uses_early_stopping):
            return schema.default_rounds, 0
        protocol = self.part.protocol
        return (
            protocol.max_rounds,
            protocol.early_stopping if stopping_rounds is None else stopping_rounds,
        )

    def build_training(self, params: Params, seed: int) -> Training:
        """Return the settings for training `params` on an inner fold."""
        spec, native_params = self.spec, self.model.parameters.native(params)
        native_params.pop(self.model.parameters.rounds or "", None)
        if isinstance(weights := native_params.get(CLASS_WEIGHT), dict):
            native_params[CLASS_WEIGHT] = {
                str(self.dataset.classes.index(label)): weight for label, weight in weights.items()
            }
        elif weights == "none":
            del native_params[CLASS_WEIGHT]
        max_rounds, stopping_rounds = self.resolve_early_stopping(params)
        stop_metric = (
            spec.stop_metric or self.get_objective_metric(native_params) or LOSS[self.dataset.task]
        )
        if any(native_params.get(name) not in (None, 1) for name in self.model.column_sampling):
            seed = (seed + self.seed_offset) % 2**31
        is_thread_invariant = not self.objective and self.model.is_thread_invariant(native_params)
        return Training(
            params=native_params,
            rounds=max_rounds,
            seed=seed if spec.seed is None else spec.seed,
            threads=self.part.threads or (self.threads if is_thread_invariant else 1),
            watch=self.get_metric(stop_metric) if stopping_rounds else None,
            patience=stopping_rounds,
            keep_best=bool(stopping_rounds) and spec.keep == "best",
            objective=self.objective,
            log_target=bool(self.dataset.spec.log_target),
        )

    def build_refit_training(self, config: SelectedConfig, seed: int) -> Training:
        """Return the settings for training `config` for its round count, with no early stopping."""
        inner = self.build_training(config.params, seed)
        params, rounds = config.resolved | inner.params, config.rounds or inner.rounds
        return replace(inner, params=params, rounds=rounds, watch=None, patience=0, keep_best=False)

    def build_inner_jobs(self, split: EvaluationSplit, config: SelectedConfig) -> list[FitJob]:
        """Return the jobs with which a search scored `config` on the inner folds of `split`."""
        training = self.build_training(config.params, split.seed)
        if self.spec.keep == "mean":
            training = self.build_refit_training(config, split.seed)
        return [self.build_fit_job(fold, training) for fold in split.inner]

    def build_fit_job(
        self, fold: Fold, training: Training, artifact_names: tuple[str, ...] = ()
    ) -> FitJob:
        return FitJob(
            self.dataset.table,
            fold,
            self.plugin,
            self.dataset.task,
            self.model.classes,
            training,
            artifact_names,
            self.part.budget.fit_seconds,
            device=self.model.get_device(training.params),
            is_deterministic=self.model.is_deterministic(training.params),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ResolvedEntry(ResolvedModel):
    """A `ResolvedModel` with the optimizer that searches its parameters."""

    entry: Entry
    optimizer: Plugin
    options: OptimizerSpec
    search_inputs: set[str]
    """Which of the model's "space" and "stages" the optimizer searches."""
    estimated_trial_count: int = 0
    is_search_random: bool = False
    """Whether the optimizer's proposals depend on its seed."""
    uses_device: bool = False
    """Whether any of its configurations trains on a GPU."""
    is_deterministic: bool = True
    """Whether each of its configurations gives the same model every time."""
    is_search_adaptive: bool = True
    """Whether the optimizer's proposals depend on earlier losses."""
    trial_limit: int | None = None
    """Overrides a budget in seconds."""
    recorded_trials: list[RecordedTrial] | None = None
    """Overrides the optimizer's proposals."""
    fixed_config: SelectedConfig | None = None
    """Overrides the whole search."""

    def requires_search(self, split: EvaluationSplit) -> bool:
        """Return whether the entry has trials on `split`, rather than a single fit."""
        return self.fixed_config is None and (self.uses_early_stopping or split.outer is None)

    def get_search_seed(self, split: EvaluationSplit) -> int:
        """Return the optimizer's pinned seed, or else the one that `split` derives."""
        return split.search_seed if self.options.seed is None else self.options.seed

    def build_problem(self, split: EvaluationSplit) -> Problem:
        """Return the optimizer's input, with the model's portfolio projected onto the space."""
        space = self.spec.space or {}
        portfolio = (
            {
                name: nearest
                for name, value in self._filter_by_space(params).items()
                if (nearest := space[name].find_nearest(value)) is not None
            }
            for params in self.model.portfolio
        )
        max_rounds = self.resolve_early_stopping(self.spec.params, assume_search=True)[0] or 0
        return Problem(
            space=space,
            seed=self.get_search_seed(split),
            trials=self.part.budget.trials,
            folds=len(split.inner),
            stages=self.spec.stages or [],
            portfolio=list(filter(None, portfolio)),
            cost_powers=self._filter_by_space(self.model.cost_powers),
            checkpoints=[rounds for rounds in _CHECKPOINTS if rounds < max_rounds],
            is_timed=self.part.budget.seconds is not None,
        )

    def create_optimizer(self, problem: Problem) -> Optimizer:
        if self.recorded_trials is not None:
            return RecordedTrialsOptimizer(problem, self.recorded_trials)
        optimizer: Optimizer = self.optimizer(problem, **self.options.model_extra or {})
        return optimizer

    def compute_search_key(self, split: EvaluationSplit) -> str:
        """Hash everything that determines the trials on `split`. Recordings store the hash."""
        # The keys of the plug-ins replace their references, and those of the folds the split specs.
        ignored_keys = {"use", "objective", "space", "stages"} - self.search_inputs
        ignored_budget_keys = set() if self.search_inputs else {"trials", "seconds"}
        settings = [
            self.spec.model_dump(exclude=ignored_keys),
            self.options.model_dump(exclude={"use"}),
            self.part.protocol.model_dump(exclude={"outer", "inner"}),
            self.part.budget.model_dump(exclude=ignored_budget_keys),
        ]
        if self.recorded_trials or self.seed_offset:  # The keys of recordings have neither.
            settings.append({"recorded": self.recorded_trials, "seed_offset": self.seed_offset})
        metrics = [split.metric, *self.custom_metrics.values()]
        return compute_hash(
            [self.dataset.table.key, self.dataset.classes, [fold.key for fold in split.inner]],
            [code and code.key for code in (self.plugin, self.objective, self.optimizer, *metrics)],
            repr(settings),
            [split.seed, split.threshold, self.part.threads or self.threads, self.trial_limit],
            self.dataset.spec.log_target,
        )

    def _filter_by_space(self, values: Mapping[str, Any]) -> Params:
        """Return the `values` that have a dimension in the space, under the dimension's name."""
        schema = self.model.parameters
        aliases, native_values = schema.spellings(self.spec.space or {}), schema.native(values)
        return {aliases[name]: value for name, value in native_values.items() if name in aliases}


@dataclass(frozen=True, eq=False)
class Run:
    """One entry on one evaluation split. It has one member unless it is an `ensemble`."""

    evaluation_split: EvaluationSplit
    entry: Entry
    members: list[ResolvedEntry]
    ensemble: EnsembleSpec | None = None
    picks: list[BlendComponent] | None = None
    """A blend's components, if they are reused from earlier results."""

    @property
    def key(self) -> RunKey:
        """The key of the run's rows in the result tables."""
        return self.evaluation_split.get_run_key(self.entry)

    @property
    def has_user_code(self) -> bool:
        """Whether any plug-in or metric of the run is not built in."""
        plugins = [self.evaluation_split.dataset.table.recipe]
        for member in self.members:
            plugins += [member.plugin, member.objective, member.optimizer]
        return any(metric.source for metric in self.evaluation_split.metrics) or any(
            plugin.sources or not plugin.module for plugin in filter(None, plugins)
        )

    @property
    def uses_device(self) -> bool:
        """Whether any member trains on a GPU."""
        return any(member.uses_device for member in self.members)

    @property
    def estimated_fit_count(self) -> int:
        """The approximate number of fits. For an ensemble, it excludes the members' own runs."""
        split, inner_count = self.evaluation_split, len(self.evaluation_split.inner)
        if self.ensemble and self.ensemble.picks:
            return self.ensemble.picks
        if self.ensemble:
            seed_count, is_stack = len(self.ensemble.seeds or []), self.ensemble.use == "stack"
            return len(self.members) * seed_count * (1 + inner_count if is_stack else 1)
        trial_count = self.members[0].estimated_trial_count or isinstance(split.threshold, str)
        return trial_count * inner_count + len(split.scored_folds)

    @property
    def estimated_ready_fit_count(self) -> int:
        """The approximate number of fits that can run at once. A device runs only one at a time."""
        member, split = self.members[0], self.evaluation_split
        if self.ensemble or self.uses_device:
            return len(self.picks or []) * (not self.uses_device)
        is_sequential = member.is_search_adaptive or split.part.budget.seconds
        trial_count = min(member.estimated_trial_count, 1 if is_sequential else MAX_TRIALS)
        return max(trial_count * len(split.inner), 1)

    @property
    def estimated_fit_cost(self) -> float:
        """The relative cost of one fit, to order runs and to estimate the remaining time."""
        dataset = self.evaluation_split.dataset
        output_count = len(dataset.classes) if dataset.task == "multiclass" else 1
        costs = [member.model.cost for member in self.members]
        # A blend tends to select its most expensive members.
        slowdown = self.ensemble and self.ensemble.slower
        cost = max(costs) * slowdown * _REFIT_COST if slowdown else fmean(costs)
        return cost * output_count * (dataset.table.frame.size + _FIT_OVERHEAD_CELLS)
