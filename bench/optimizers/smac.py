"""SMAC's hyperparameter optimization facade: expected improvement under a random forest."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bench.errors import UserError
from bench.optimizers.base import Problem
from bench.optimizers.sequential import SequentialOptimizer
from bench.suite.schema import DEFAULT_TRIALS, MAX_TRIALS
from bench.suite.space import Dimension, Params, Space

try:
    import ConfigSpace
    from smac import HyperparameterOptimizationFacade as Facade
    from smac import Scenario
    from smac.acquisition.maximizer import LocalSearch
    from smac.main.exceptions import ConfigurationSpaceExhaustedException
    from smac.runhistory import TrialInfo, TrialValue
except ImportError as error:
    raise UserError("`smac` requires SMAC: pip install 'boostbench[smac]'") from error


class Smac(SequentialOptimizer):
    """`smac`: Bayesian optimization with a random forest as the surrogate model.

    Args:
        retrain_after: The number of trials between fits of the surrogate model.
        challengers: The number of candidates on which the acquisition function is evaluated.
    """

    def __init__(
        self,
        problem: Problem,
        startup: int | str | None = None,
        retrain_after: int = 8,
        challengers: int = 10_000,
    ) -> None:
        super().__init__(problem, startup)
        for name, count in (("retrain_after", retrain_after), ("challengers", challengers)):
            if type(count) is not int or not 1 <= count <= MAX_TRIALS:
                raise ValueError(
                    f"`{name}` must be an integer from 1 to {MAX_TRIALS:,}, got {count!r}."
                )
        self._config_space = _build_config_space(self.space)
        with TemporaryDirectory() as output_directory:  # SMAC writes there only on construction.
            scenario = Scenario(
                self._config_space,
                name="search",
                output_directory=Path(output_directory),
                deterministic=True,
                n_trials=problem.trials or DEFAULT_TRIALS,
                seed=problem.seed,
            )
            forest = Facade.get_model(scenario)
            forest._rf_opts["n_jobs"] = 1  # More threads would compete with the fits for cores.
            # scikit-learn allocates this many leaves for each tree, and SMAC's default is 2**20.
            forest._rf_opts["max_leaf_nodes"] = (problem.trials or MAX_TRIALS) + 1
            maximizer = Facade.get_acquisition_maximizer(scenario, challengers=challengers)
            maximizer._local_search = _OrderedLocalSearch(self._config_space, seed=problem.seed)
            self._smac = Facade(
                scenario,
                model=forest,
                acquisition_maximizer=maximizer,
                initial_design=Facade.get_initial_design(
                    scenario,
                    n_configs=0 if self.startup_count else None,
                    additional_configs=list(map(self._to_configuration, self.startup_params)),
                ),
                intensifier=Facade.get_intensifier(scenario, max_config_calls=1),
                config_selector=Facade.get_config_selector(scenario, retrain_after=retrain_after),
                logging_level=False,
            )
        if self.startup_count:  # With their seed, random draws would repeat the startup values.
            self._config_space.seed(problem.seed + 2**31)

    def sample_trial(self) -> Params | None:
        try:
            self._trial = self._smac.ask()
        except ConfigurationSpaceExhaustedException:
            return None
        return self.from_sampler_values(self._trial.config)

    def register_trial(self, params: Params) -> None:
        self._trial = TrialInfo(self._to_configuration(params), seed=0)
        # Without an entry in the run history, SMAC would propose a failed trial again.
        self._smac.runhistory.add_running_trial(self._trial)

    def report_loss(self, loss: float | None) -> None:
        if loss is not None:  # SMAC gives a failure an infinite cost, which the forest cannot fit.
            self._smac.tell(self._trial, TrialValue(loss), save=False)

    def _to_configuration(self, params: Params) -> Any:
        return ConfigSpace.Configuration(self._config_space, self.to_sampler_values(params))


class _OrderedLocalSearch(LocalSearch):
    """Sorts the initial points. SMAC takes them from a set, whose order varies by process."""

    def _get_init_points_from_previous_configs(self, *arguments: Any) -> list[Any]:
        return sorted(super()._get_init_points_from_previous_configs(*arguments), key=repr)


def _build_config_space(space: Space) -> Any:
    config_space = ConfigSpace.ConfigurationSpace()
    config_space.add([_build_parameter(name, d.sampling_dimension) for name, d in space.items()])
    for name, dimension in space.items():
        conditions = [
            ConfigSpace.InCondition(
                config_space[name], config_space[parent], [*map(space[parent].encode, values)]
            )
            for parent, values in dimension.when.items()
        ]
        config_space.add(
            [ConfigSpace.AndConjunction(*conditions)] if len(conditions) > 1 else conditions
        )
    return config_space


def _build_parameter(name: str, dimension: Dimension) -> Any:
    if dimension.choices:
        return ConfigSpace.Categorical(name, range(len(dimension.choices)))
    create_parameter = ConfigSpace.Integer if dimension.is_integer else ConfigSpace.Float
    return create_parameter(name, dimension.bounds, log=dimension.log)
