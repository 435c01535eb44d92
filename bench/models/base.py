"""The `Model` protocol, its argument types, and helpers to implement it.

Plug-ins also import `Fitted` and `Rows` from here. bench/runtime/members/base.py defines them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from bench.errors import UserError, format_unknown_name
from bench.metrics import Array, Metric, Task
from bench.models.losses import Loss
from bench.runtime.members.base import Fitted as Fitted
from bench.runtime.members.base import Rows as Rows
from bench.runtime.members.base import TableContext as TableContext
from bench.suite.space import Dimension, Params, Space

ByColumn = Mapping[str, Any]
"""Maps each per-column parameter's main name to the value for a column that is not named.

None means that the parameter is a list of columns, or a list of such lists.
"""
Objective = Callable[[Array, Array], tuple[Array, Array]]
"""Maps labels and raw scores to the gradient and the Hessian of the loss."""

CLASS_WEIGHT = "class_weight"
"""A parameter of every model, which boostbench converts to row weights."""
AUTO_ROUNDS = "auto"
"""The round count that requests early stopping."""
MATRIX_NOTE = (
    "It cannot take the table as it is, so it gets a matrix that is one-hot encoded, "
    "and imputed and scaled where it needs that."
)
_RESERVED_REASONS = {
    "seed": "the run's seed determines it; to fix it, set the model's `seed`",
    "threads": "set the suite's `threads`",
    "stopping": "set the model's `early_stopping`, `stop_metric` or `keep`",
    "data": "boostbench sets it from the dataset",
    "output": "it does not change the model",
}


@dataclass(frozen=True)
class Training:
    """The settings of one fit.

    Attributes:
        params: The hyperparameters by main name, without the round count.
        rounds: The maximum number of boosting rounds, or None for a model without rounds.
        seed: The random seed.
        threads: The maximum number of threads.
        watch: The metric to compute on the validation rows after each round, if any.
        patience: Stop after this many rounds without an improvement in `watch`. 0 never stops.
        keep_best: Whether to keep the rounds up to the best one, and not all that were trained.
        objective: A custom objective that replaces the library's.
        log_target: Whether the target is log-transformed. boostbench applies the transform, so a
            model can ignore this.
    """

    params: Params
    rounds: int | None = None
    seed: int = 0
    threads: int = 1
    watch: Metric | None = None
    patience: int = 0
    keep_best: bool = False
    objective: Objective | None = None
    log_target: bool = False


@dataclass(frozen=True)
class Parameters:
    """The names and types of a library's hyperparameters.

    Attributes:
        names: Maps each accepted alias to its main name. A main name maps to itself.
        integers: The main names of the integer parameters.
        floats: The main names of the real-valued parameters.
        reserved: Maps each main name that a suite may not set to the reason. See `reserved`.
        rounds: The main name of the round count, if the model supports early stopping.
        default_rounds: The library's default round count.
        by_column: The parameters that a suite sets by column name (see `ByColumn`). The model
            receives indices into `Rows.X`.
        is_complete: Whether `names` lists every parameter. If not, `Model.unused` checks others.
    """

    names: Mapping[str, str]
    integers: Collection[str] = ()
    floats: Collection[str] = ()
    reserved: Mapping[str, str] = field(default_factory=dict)
    rounds: str | None = None
    default_rounds: int | None = None
    by_column: ByColumn = field(default_factory=dict)
    is_complete: bool = True

    def main(self, name: str) -> str:
        """Return the main name of the alias `name`. An unknown name is returned unchanged."""
        return self.names.get(name, name)

    def spellings(self, names: Iterable[str]) -> dict[str, str]:
        """Map each main name to its alias in `names`. Of two aliases, the later is kept."""
        return {self.main(name): name for name in names}

    def native(self, params: Mapping[str, Any]) -> Params:
        """Return `params` with each key replaced by its main name."""
        return {self.main(name): value for name, value in params.items()}


class Model(Protocol):
    """An adapter for one library and task.

    An implementation must define `parameters`, `space`, `prepare` and `fit`.

    Args:
        task: "binary", "multiclass" or "regression".
        classes: The number of classes, which is 0 in regression.

    Attributes:
        parameters: The names and types of the library's hyperparameters.
        space: The default search space.
        stages: The grids that the stepwise optimizer searches in sequence.
        portfolio: Configurations to try first, in order. One of them suits most tables.
        cost_powers: Exponents by main name. Fit time is roughly proportional to the product of
            these parameters, each raised to its exponent.
        cost: The fit time relative to LightGBM's.
        default_learning_rate: The library's default, unless it depends on the data.
        column_sampling: The main names of the parameters that enable column sampling below 1.
        device_params: The main names of the parameters that select a GPU.
        takes_weights: Whether the model supports `Rows.weight`.
        takes_frame: Whether the model needs `Rows.frame` and `Rows.context`.
        can_be_tried: Whether a fit on a few rows is fast and safe, so that planning may use one
            to validate parameters.
        suffix: The file suffix of the library's native format, or None to export a pickle.
    """

    task: Task
    classes: int
    parameters: Parameters
    space: Space
    stages: Sequence[Space] = ()
    portfolio: Sequence[Params] = ()
    cost_powers: Mapping[str, float] = {}
    cost: float = 1
    default_learning_rate: float | None = None
    column_sampling: Collection[str] = ()
    device_params: Collection[str] = ()
    takes_weights: bool = True
    takes_frame: bool = False
    can_be_tried: bool = False
    suffix: str | None = None

    def __init__(self, task: Task, classes: int) -> None:
        self.task, self.classes = task, classes

    def binning(self, training: Training) -> Params:
        """Identify the settings that `prepare` depends on.

        Args:
            training: The settings of a fit.

        Returns:
            The relevant settings. Fits for which they are equal share the result of `prepare`.
        """
        return {}

    def prepare(self, train: Rows, valid: Rows | None, training: Training) -> Any:
        """Convert one fold to the library's data structures.

        Args:
            train: The training rows.
            valid: The rows on which `Training.watch` is computed, or None.
            training: The settings of the first fit that uses the result.

        Returns:
            Any object. It is passed to `fit`, possibly many times.
        """

    def fit(self, prepared: Any, training: Training) -> Fitted:
        """Train a model.

        Args:
            prepared: The result of `prepare`. Other trials reuse it, so it must not be modified.
            training: The settings of this fit.

        Returns:
            The trained model.
        """

    def unused(self, params: Params) -> dict[str, str]:
        """Find the parameters that would have no effect, and raise if a value is invalid.

        Args:
            params: Hyperparameters by main name.

        Returns:
            The reason for each key of `params` that has no effect.
        """
        return {}

    def loss(self, params: Params) -> Loss:
        """Return the loss that the model minimizes with the hyperparameters `params`."""
        return Loss()

    def is_random(self, params: Params) -> bool:
        """Return whether the model depends on the seed with the hyperparameters `params`."""
        return True

    def is_thread_invariant(self, params: Params) -> bool:
        """Return whether, with `params`, more threads give the same model in less time."""
        return False

    def get_device(self, params: Params) -> str | None:
        """Return the GPU that `params` select, such as "cuda:0". It runs one fit at a time."""
        return None

    def is_deterministic(self, params: Params) -> bool:
        """Return whether, with `params` and a fixed seed, every fit gives the same model."""
        return True

    def can_stop(self, params: Params) -> bool:
        """Return whether, with `params`, a model's first n rounds equal a fit of n rounds."""
        return self.parameters.rounds is not None

    def named(self, saved: bytes, names: Sequence[str]) -> bytes:
        """Write feature names into a saved model, if its format supports them.

        Args:
            saved: The result of `Fitted.save`.
            names: The name of each column of `Rows.X`.

        Returns:
            The content of the file to export.
        """
        return saved

    def restore(self, saved: bytes, params: Params) -> Fitted:
        """Load a saved model. Required if `suffix` is set.

        Args:
            saved: The result of `Fitted.save`, possibly after `named`.
            params: The `native_params` of the model that was saved.

        Returns:
            A model with the same predictions.
        """
        raise TypeError(f"{type(self).__name__} has no native file format")


def is_by_name(value: Any) -> bool:
    """Return whether `value` is a dict by column, or a list that contains names at any depth."""
    if isinstance(value, list):
        return any(isinstance(item, str) or is_by_name(item) for item in value)
    return isinstance(value, dict)


def to_positional(value: Any, default: Any, columns: Sequence[str]) -> Any:
    """Convert a per-column parameter `value` from column names to indices in `columns`.

    `default` is the parameter's entry in `Parameters.by_column`.
    """
    if not is_by_name(value):
        return value
    if isinstance(value, dict) != (default is not None):
        raise UserError(f"got {value!r}; write it as {format_example(default, columns)}")
    for name in value:
        if not isinstance(name, list) and name not in columns:
            raise UserError(format_unknown_name("feature", str(name), set(columns)))
    if isinstance(value, dict):
        return [value.get(name, default) for name in columns]
    if all(isinstance(item, list) for item in value):
        return [to_positional(item, None, columns) for item in value]
    return [index for index, name in enumerate(columns) if name in value]


def format_example(default: Any, columns: Sequence[str]) -> str:
    """Return a TOML example of a per-column parameter whose `by_column` entry is `default`."""
    return f'["{columns[0]}"]' if default is None else f'{{ "{columns[0]}" = 1 }}'


def between(low: float, high: float, log: bool = False) -> Dimension:
    """Define a range for `Model.space`.

    Args:
        low: The inclusive lower bound.
        high: The inclusive upper bound. The range is of integers if both bounds are.
        log: Whether to sample on a logarithmic scale.
    """
    return Dimension(low=low, high=high, log=log)


def stage(**choices: list[Any]) -> Space:
    """Define a grid for `Model.stages` or `Model.space`.

    Args:
        **choices: The values of each parameter.
    """
    return {name: Dimension(choices=values) for name, values in choices.items()}


def configurations(space: Space, *rows: Sequence[Any], **defaults: Any) -> list[Params]:
    """Define a `Model.portfolio`.

    Args:
        space: The search space, which gives the order of the parameters.
        *rows: For each configuration, one value per dimension of `space`.
        **defaults: Values of other parameters, for use with a user's search space.
    """
    return [dict(zip(space, row, strict=True)) | defaults for row in rows]


def reserved(**names_by_reason: str) -> dict[str, str]:
    """Define `Parameters.reserved`.

    Args:
        **names_by_reason: Space-separated main names under the keys `seed`, `threads`,
            `stopping`, `data` and `output`.
    """
    return {
        name: _RESERVED_REASONS[reason]
        for reason, names in names_by_reason.items()
        for name in names.split()
    }
