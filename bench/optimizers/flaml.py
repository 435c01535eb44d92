"""FLAML's cost-frugal optimizer (CFO), a randomized local search."""

from typing import Any

from bench.errors import UserError
from bench.optimizers.base import Problem
from bench.optimizers.sequential import SequentialOptimizer
from bench.suite.space import Dimension, Params

try:
    from flaml.tune.sample import choice, lograndint, loguniform, randint, uniform
    from flaml.tune.searcher.blendsearch import CFO
except ImportError as error:
    raise UserError("`cfo` requires FLAML: pip install 'boostbench[flaml]'") from error

_MAX_SUGGEST_ATTEMPTS = 100


class Cfo(SequentialOptimizer):
    """`cfo`: a local search from the best startup trial.

    CFO receives no training times, so its proposals never depend on the clock.

    Args:
        low_cost: The cheapest value of each dimension that affects training time. The default is
            derived from `problem.cost_powers`.
    """

    def __init__(
        self, problem: Problem, startup: int | str | None = None, low_cost: Params | None = None
    ) -> None:
        super().__init__(problem, startup)
        for name, value in (low_cost or {}).items():
            if name not in self.space or not self.space[name].contains(value):
                raise ValueError(f"`low_cost` must lie in the `space`, got {name} = {value!r}.")
        self._searcher = CFO(
            metric="loss",
            mode="min",
            space={name: _build_domain(d.sampling_dimension) for name, d in self.space.items()},
            low_cost_partial_config=self.to_sampler_values(
                _get_low_cost_params(problem) if low_cost is None else low_cost
            ),
            points_to_evaluate=list(map(self.to_sampler_values, self.startup_params)),
            seed=problem.seed,
        )
        self._trial_id = 0
        self._config: Any = None

    def sample_trial(self) -> Params | None:
        for _ in range(_MAX_SUGGEST_ATTEMPTS):  # CFO suggests None instead of a duplicate.
            if self._suggest_config():
                return self.from_sampler_values(self._config)
        return None

    def register_trial(self, params: Params) -> None:
        self._suggest_config()  # CFO takes `params` from `points_to_evaluate`.

    def report_loss(self, loss: float | None) -> None:
        if self._config is not None:
            flattened = {f"config/{name}": value for name, value in self._config.items()}
            result = None if loss is None else {"loss": loss, "config": self._config, **flattened}
            if result:  # FLAML's runner makes this call too. Without it, the step sizes differ.
                self._searcher.on_trial_result(str(self._trial_id), result)
            self._searcher.on_trial_complete(str(self._trial_id), result, error=loss is None)

    def _suggest_config(self) -> bool:
        """Start the next trial, and return whether CFO suggested a configuration for it."""
        self._trial_id += 1
        self._config = self._searcher.suggest(str(self._trial_id))
        return self._config is not None


def _get_low_cost_params(problem: Problem) -> Params:
    """Return the cheaper bound of each range in `problem.cost_powers`."""
    space, powers = problem.space, problem.cost_powers.items()
    return {
        name: space[name].bounds[power < 0] for name, power in powers if not space[name].choices
    }


def _build_domain(dimension: Dimension) -> Any:
    if dimension.choices:
        return choice(list(range(len(dimension.choices))))
    low, high = dimension.bounds
    if dimension.is_integer:  # FLAML excludes the upper bound.
        return (lograndint if dimension.log else randint)(low, high + 1)
    return (loguniform if dimension.log else uniform)(low, high)
