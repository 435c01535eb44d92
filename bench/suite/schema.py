"""The schema of a suite file. docs/suites.md describes every key.

The field names are the keys of the file. A validator's message omits the path of its table,
which `describe_validation_error` adds.
"""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_serializer,
    model_validator,
)

from bench.runtime.io.options import Reading
from bench.suite.base import Number, Seed, StrictModel
from bench.suite.space import Params, Space, encode_params, encode_space

DEFAULT_PART_NAME = "main"
"""The name of the only part of a suite without [[part]] tables."""
DEFAULT_TRIALS = 30
DEFAULT_STARTUP_TRIALS = 3
"""Independent of the budget, so that a larger budget extends the trials of a smaller one."""
MAX_TRIALS = 100_000
MAX_ROUNDS = 1_000_000
MAX_FOLDS = 1000
MAX_SEEDS = 100_000
OPTUNA_ROLES = ("sampler", "pruner")
PLUGIN_KEYS = ("use", "recipe", "objective", *OPTUNA_ROLES)
"""The keys whose value may be a plug-in reference."""
_SPLIT_METHOD_KEYS = ("folds", "holdout", "column", "fold_column", "use")
_BLEND_DEFAULTS = {"picks": 6, "slower": 2.0}


def _reject_duplicates(items: list[Any]) -> list[Any]:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"must have unique items, got {item!r} twice")
        seen.add(item)
    return items


def _expand_seed_count(seeds: Any) -> Any:
    """Convert an integer n to the seeds 0 to n - 1."""
    if type(seeds) is not int:
        return seeds
    if not 1 <= seeds <= MAX_SEEDS:
        raise ValueError(f"the seed count must be from 1 to {MAX_SEEDS:,}, got {seeds}")
    return list(range(seeds))


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], AfterValidator(_reject_duplicates)]
Seeds = Annotated[
    list[Seed],
    Field(min_length=1),
    AfterValidator(_reject_duplicates),
    BeforeValidator(_expand_seed_count),
]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Threshold = Fraction | Literal["accuracy", "balanced_accuracy", "f1"]


class SplitSpec(StrictModel):
    """How rows are split into training and test rows.

    The method is k-fold (`folds`), a `holdout` fraction, the rows where `column` equals `test`,
    the fold numbers in `fold_column`, or a splitter object (`use`).
    """

    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None = None
    holdout: Fraction | None = None
    column: str | None = None
    test: str | int | bool | None = None
    fold_column: str | None = None
    use: str | None = None
    shuffle: bool = True
    stratify: bool = True
    seed: Seed | None = None
    gap: NonNegativeInt = 0
    max_train_rows: PositiveInt | None = None
    follow_outer: bool = False
    """For `inner`: reproduce any structure, such as groups, that the outer folds have."""

    @model_validator(mode="before")
    @classmethod
    def _disable_stratify_for_ordered_holdout(cls, config: Any) -> Any:
        if isinstance(config, dict) and "holdout" in config and config.get("shuffle") is False:
            return {"stratify": False} | config
        return config

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        keys = self.model_fields_set
        if sum(getattr(self, key) is not None for key in _SPLIT_METHOD_KEYS) != 1:
            rule = "set exactly one of `folds`, `holdout`, `column`, `fold_column` and `use`"
        elif (self.fold_column or self.use) and len(keys) > 1:
            rule = "`fold_column` or `use` must be the only key of its split"
        elif (self.column is None) != (self.test is None):
            rule = "`column` and `test` (its value in the test rows) must be set together"
        elif self.column is not None and keys != {"column", "test"}:
            rule = "`column` and `test` must be the only keys of their split"
        elif self.seed is not None and not self.shuffle:
            rule = "`seed` requires `shuffle = true`"
        elif self.holdout and self.stratify and not self.shuffle:
            rule = "an unshuffled `holdout` is the last rows, so `stratify` must be false"
        else:
            return self
        raise ValueError(f"{rule}, got {self._format_values(*type(self).model_fields)}")

    @property
    def columns(self) -> list[str]:
        """The dataset columns that define the split."""
        return [name for name in (self.column, self.fold_column) if name is not None]

    @property
    def is_generated(self) -> bool:
        """Whether boostbench assigns the rows, and not a column or a splitter."""
        return bool(self.folds or self.holdout)

    @property
    def may_follow_outer(self) -> bool:
        """Whether, as `inner`, it sets `follow_outer` or no key that controls row assignment."""
        is_default = self.model_fields_set.isdisjoint({"shuffle", "seed", "gap", "follow_outer"})
        return self.is_generated and (self.follow_outer or is_default)

    @model_serializer(mode="plain")
    def _serialize(self) -> dict[str, Any]:
        if not self.is_generated:
            return {key: value for key, value in self if key in self.model_fields_set}
        omitted_keys = [key for key in ("gap", "follow_outer") if not getattr(self, key)]
        return {key: value for key, value in self if value is not None and key not in omitted_keys}


# The tags are in angle brackets so that `describe_validation_error` removes them from key paths.
OuterSplitSpec = Annotated[
    Annotated[SplitSpec, Tag("<table>")] | Annotated[Literal["none"], Tag("<string>")],
    Discriminator(lambda value: "<table>" if isinstance(value, dict | SplitSpec) else "<string>"),
]


class EvaluationProtocol(StrictModel):
    """Nested cross-validation: `inner` splits select a trial, and `outer` splits score it."""

    outer: OuterSplitSpec = Field(default_factory=lambda: SplitSpec(folds=5))
    inner: SplitSpec = Field(default_factory=lambda: SplitSpec(folds=3))
    max_rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] = 2000
    early_stopping: NonNegativeInt = 50
    threshold: Threshold = 0.5


class Budget(StrictModel):
    """The limits of one run's search (`trials`, `seconds`), and the timeout of one fit."""

    trials: Annotated[PositiveInt, Field(le=MAX_TRIALS)] | None = None
    seconds: PositiveFloat | None = None
    fit_seconds: PositiveFloat | None = None


class DatasetSpec(Reading):
    """A dataset's source, the roles of its columns, and its overrides of the protocol."""

    use: str | None = None
    path: str | None = None
    test_path: str | None = None
    openml: PositiveInt | None = None
    repeats: PositiveInt | None = None
    target: str | None = None
    task: Literal["binary", "multiclass", "regression"] | None = None
    positive: str | int | float | bool | None = None
    drop: list[str] = []
    keep: Names | None = None
    allow: Names = []
    group: str | None = None
    together: Annotated[Names, Field(min_length=1)] | None = None
    time: str | Annotated[Names, Field(min_length=1)] | None = None
    shuffle: Literal[True] | None = None
    weight: str | None = None
    offset: str | None = None
    log_target: bool | None = None
    recipe: str | None = None
    metric: str | None = None
    outer: OuterSplitSpec | None = None
    inner: SplitSpec | None = None
    threshold: Threshold | None = None

    @property
    def split_columns(self) -> list[str]:
        """The columns that define this dataset's `outer` and `inner` splits."""
        splits = (split for split in (self.outer, self.inner) if isinstance(split, SplitSpec))
        return [name for split in splits for name in split.columns]

    @property
    def is_in_memory(self) -> bool:
        """Whether the data was passed as a DataFrame. Valid only in a resolved suite."""
        return not (self.path or self.use or self.openml)

    @property
    def has_predefined_test_rows(self) -> bool:
        """Whether a test file or an OpenML task defines the outer split."""
        return bool(self.test_path or (self.openml and not self.outer))

    @property
    def has_dependent_rows(self) -> bool:
        """Whether the rows are split by group or by time."""
        return bool(self.group or self.together or self.time)

    @property
    def time_columns(self) -> list[str]:
        """The columns in `time`, from the coarsest to the finest."""
        return [self.time] if isinstance(self.time, str) else self.time or []


class ModelSpec(StrictModel):
    """A booster or estimator with its fixed parameters, search space and early stopping."""

    use: str | None = None
    params: Annotated[Params, BeforeValidator(encode_params)] = {}
    space: Annotated[Space | None, BeforeValidator(encode_space)] = None
    stages: list[Annotated[Space, BeforeValidator(encode_space)]] | None = None
    seed: Seed | None = None
    early_stopping: NonNegativeInt | None = None
    stop_metric: str | None = None
    keep: Literal["best", "last", "mean"] = "best"
    objective: str | None = None
    # Omitted if False, because the keys of recorded problems include a hash of this spec.
    pretuned: bool = Field(default=False, exclude_if=lambda value: not value)
    """Whether `params` come from an earlier search, which may have included the test rows."""


class OptimizerSpec(StrictModel):
    """An optimizer. Keys other than `use` and `seed` are passed to its constructor."""

    model_config = ConfigDict(extra="allow")

    use: str | None = None
    seed: Seed | None = None


class EnsembleSpec(StrictModel):
    """An entry that combines the predictions of other entries."""

    use: Literal["mean", "vote", "stack", "blend"]
    members: Annotated[Names, Field(min_length=1)] | None = None
    seeds: Seeds | None = None
    picks: Annotated[int, Field(ge=1, le=1000)] | None = None
    slower: Annotated[float, Field(ge=1, le=100)] | None = None
    export_slower: Annotated[float, Field(ge=1, le=100)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_blend_defaults(cls, config: Any) -> Any:
        is_blend = isinstance(config, dict) and config.get("use") == "blend"
        return _BLEND_DEFAULTS | config if is_blend else config

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if self.use == "blend":
            if self.seeds:
                raise ValueError(
                    "a blend takes no seeds, because it seeds each selected trial itself, got "
                    + self._format_values("seeds")
                )
        elif self.picks or self.slower or self.export_slower:
            raise ValueError(
                "`picks`, `slower` and `export_slower` are for a blend only, got "
                + self._format_values("use", "picks", "slower", "export_slower")
            )
        elif len(self.members or []) * len(self.seeds or [0]) < 2:
            raise ValueError(
                "an ensemble must have at least 2 `members`, or 1 member and at least 2 `seeds`, "
                f"got {self._format_values('members', 'seeds')}"
            )
        return self


class MetricSpec(StrictModel):
    """A custom metric: a function of labels and predictions."""

    use: str
    better: Literal["higher", "lower"]
    takes: Literal["classes"] | None = None


class ReportSpec(StrictModel):
    """The data to store for the report, and the `tolerance` for a negligible score difference."""

    predictions: bool = True
    anytime: bool = False
    explain: bool = True
    tolerance: NonNegativeFloat | None = None


class Expectation(StrictModel):
    """A requirement for `entry` on `dataset` or, if that is None, on the part's datasets."""

    entry: str
    dataset: str | None = None
    metric: str | None = None
    reaches: float | None = None
    not_worse_than: str | None = None
    margin: NonNegativeFloat | None = None
    max_trees: PositiveInt | None = None

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if (self.reaches, self.not_worse_than, self.max_trees) == (None, None, None):
            raise ValueError(
                "set at least one of `reaches`, `not_worse_than` and `max_trees`, got none of them"
            )
        if self.margin is not None and self.not_worse_than is None:
            raise ValueError(f"`margin` requires `not_worse_than`, got only margin = {self.margin}")
        return self


class ResultReference(StrictModel):
    """A reference to one value in the suite's results.

    `measure` is a metric, cv_score, trees, rounds, seconds, params.NAME or importance.NAME.
    """

    part: str
    dataset: str
    entry: str
    measure: str
    label: str | None = None


class PublishedResult(StrictModel):
    """An external result to compare with. `steps` lie between `rerun` and `held_out`."""

    label: str
    value: Number | None = None
    rerun: ResultReference
    steps: list[ResultReference] = []
    held_out: ResultReference | None = None
    why: str


class Entry(NamedTuple):
    """A model and an optimizer. For an ensemble, they are its name and its `use`."""

    model: str
    optimizer: str

    def __str__(self) -> str:
        return f"{self.model}/{self.optimizer}"

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Parse "model/optimizer". Without a slash, `model` is empty."""
        model, _, optimizer = text.rpartition("/")
        return cls(model, optimizer)


class RunKey(NamedTuple):
    """The identifier of a run. Every stored table starts with these columns."""

    part: str
    dataset: str
    model: str
    optimizer: str
    seed: int
    fold: int

    def __str__(self) -> str:
        entry = Entry(self.model, self.optimizer)
        return f"{entry} on {self.dataset} (part {self.part}, seed {self.seed}, fold {self.fold})"

    @property
    def dataset_key(self) -> tuple[str, str]:
        """The part and the dataset."""
        return self.part, self.dataset

    @property
    def entry_key(self) -> tuple[str, str, str, str]:
        """The part, dataset, model and optimizer, which identify a leaderboard row."""
        return self.part, self.dataset, self.model, self.optimizer


class SuitePart(StrictModel):
    """Datasets × entries under one protocol. Each part is ranked separately.

    A plural key (`models`) lists the names to run. Its singular (`model`) holds their definitions.
    """

    name: Name = DEFAULT_PART_NAME
    description: str | None = None
    datasets: Annotated[Names, Field(min_length=1)]
    models: Names = []
    optimizers: Names = []
    entries: Names = []
    ensembles: Names = []
    seeds: Seeds = [0, 1]
    metric: str | None = None
    threads: PositiveInt | None = None
    budget: Budget = Field(default_factory=Budget)
    protocol: EvaluationProtocol = Field(default_factory=EvaluationProtocol)
    report: ReportSpec = Field(default_factory=ReportSpec)
    dataset: dict[str, DatasetSpec] = {}
    model: dict[str, ModelSpec] = {}
    optimizer: dict[str, OptimizerSpec] = {}
    ensemble: dict[str, EnsembleSpec] = {}
    custom_metric: dict[str, MetricSpec] = {}
    expect: list[Expectation] = []

    @property
    def searched_entries(self) -> list[Entry]:
        """The product of `models` and `optimizers`, followed by `entries`, without duplicates.

        A pretuned model in `models` is not searched again.
        """
        product = [
            Entry(model, "default" if model in self.pretuned_models else optimizer)
            for model in self.models
            for optimizer in self.optimizers
        ]
        return list(dict.fromkeys([*product, *map(Entry.parse, self.entries)]))

    @property
    def all_entries(self) -> list[Entry]:
        """The rows of the leaderboard: the searched entries, followed by the ensembles."""
        ensemble_entries = [Entry(name, self.ensemble[name].use) for name in self.ensembles]
        return self.searched_entries + ensemble_entries

    @property
    def pretuned_models(self) -> list[str]:
        """The models whose parameters come from an earlier search."""
        return [name for name, spec in self.model.items() if spec.pretuned]

    @property
    def uses_plugins(self) -> bool:
        """Whether any dataset, model, optimizer or metric refers to a plug-in."""
        sections = self.dataset, self.model, self.optimizer, self.custom_metric
        specs = [spec for section in sections for spec in section.values()]
        return any(":" in str(getattr(spec, key, "")) for spec in specs for key in PLUGIN_KEYS)

    @property
    def expected_metrics(self) -> list[str]:
        """The metrics that the expectations name."""
        return sorted({expectation.metric for expectation in self.expect if expectation.metric})

    def list_members(self, ensemble: str) -> list[str]:
        """Return the entries in `ensemble`. The default is all that are not pretuned."""
        return self.ensemble[ensemble].members or [
            str(entry) for entry in self.searched_entries if entry.model not in self.pretuned_models
        ]

    def is_pretuned(self, entry: Entry) -> bool:
        """Return whether `entry` or a member of it has parameters from an earlier search."""
        is_ensemble = entry.model in self.ensemble and entry not in self.searched_entries
        members = map(Entry.parse, self.list_members(entry.model)) if is_ensemble else [entry]
        return any(member.model in self.pretuned_models for member in members)

    def resolve_model(self, name: str) -> str:
        """Return the built-in name or plug-in reference of the model `name`."""
        return self.model.get(name, ModelSpec()).use or name

    def resolve_optimizer(self, name: str) -> str:
        """Return the built-in name or plug-in reference of the optimizer `name`."""
        return self.optimizer.get(name, OptimizerSpec()).use or name


class BaseSuite(StrictModel):
    """The top-level keys that affect only the report, in trained and in replayed suites."""

    title: str
    about: str | None = None
    reference: Name | None = None
    """The entry, or in a replay the optimizer, with which all others are compared."""
    display_names: Annotated[dict[str, Name], Field(exclude_if=lambda names: not names)] = {}
    """The name in reports of each entry, model or optimizer that has another one."""

    @model_validator(mode="after")
    def _validate_display_names(self) -> Self:
        if len(set(self.display_names.values())) < len(self.display_names):
            raise ValueError(f"`display_names` must be unique, got {self.display_names}")
        return self

    def get_display_name(self, name: "str | Entry") -> str:
        """Return the name in reports of an entry, a model or an optimizer."""
        if isinstance(name, Entry) and str(name) not in self.display_names:
            return "/".join(map(self.get_display_name, name))
        return self.display_names.get(str(name), str(name))


class Suite(BaseSuite):
    """A validated suite, in which the shared top-level keys are merged into each part."""

    source: str | None = None
    part: list[SuitePart]
    published: list[PublishedResult] = []

    @property
    def entry_names(self) -> list[str]:
        """The names of the leaderboard rows of all parts."""
        return [str(entry) for part in self.part for entry in part.all_entries]

    def get_part(self, name: str) -> SuitePart:
        return next(part for part in self.part if part.name == name)
