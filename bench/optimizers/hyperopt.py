"""Hyperopt's tree-structured Parzen estimator (TPE)."""

import math
from typing import Any

import hyperopt
import numpy as np
from hyperopt import hp

from bench.optimizers.base import Problem
from bench.optimizers.sequential import SequentialOptimizer
from bench.suite.space import Dimension, Params


class Hyperopt(SequentialOptimizer):
    """`hyperopt`: TPE. Hyperopt has no public ask/tell API, so this repeats the steps of `fmin`."""

    def __init__(self, problem: Problem, startup: int | str | None = None) -> None:
        super().__init__(problem, startup)
        expressions = {
            name: _build_expression(name, dimension.sampling_dimension)
            for name, dimension in self.space.items()
        }
        self._domain = hyperopt.Domain(None, expressions)
        self._trials = hyperopt.Trials()
        self._seed_generator = np.random.default_rng(problem.seed)  # The `rstate` of `fmin`.

    def sample_trial(self) -> Params:
        values = self._suggest_document()
        params = self.from_sampler_values(values)
        self._set_document_values({name: values[name] for name in params})
        return params

    def register_trial(self, params: Params) -> None:
        self._suggest_document()
        self._set_document_values(self.to_sampler_values(params))

    def report_loss(self, loss: float | None) -> None:
        result = {"status": "fail"} if loss is None else {"status": "ok", "loss": loss}
        self._document.update(state=hyperopt.JOB_STATE_DONE, result=result)
        self._trials.insert_trial_docs([self._document])
        self._trials.refresh()

    def _suggest_document(self) -> dict[str, Any]:
        """Create the document of the next trial, and return its value for each dimension."""
        ids, seed = self._trials.new_trial_ids(1), self._seed_generator.integers(2**31 - 1)
        options = {"n_startup_jobs": self.startup_count} if self.startup_count else {}
        (self._document,) = hyperopt.tpe.suggest(
            ids, self._domain, self._trials, seed, verbose=False, **options
        )
        return {name: self._document["misc"]["vals"][name][0] for name in self.space}

    def _set_document_values(self, values: dict[str, Any]) -> None:
        """Store `values` in the document. TPE learns nothing about a dimension that they omit."""
        misc = self._document["misc"]
        misc["vals"] = {name: [values[name]] if name in values else [] for name in self.space}
        misc["idxs"] = {name: [misc["tid"]] if name in values else [] for name in self.space}


def _build_expression(name: str, dimension: Dimension) -> Any:
    if dimension.choices:
        return hp.choice(name, list(range(len(dimension.choices))))
    # Half a step beyond each bound makes the bounds as likely as other values after rounding.
    margin = (dimension.step or dimension.is_integer) / 2
    low, high = dimension.bounds[0] - margin, dimension.bounds[1] + margin
    if dimension.log:
        return hp.loguniform(name, math.log(low), math.log(high))
    return hp.uniform(name, low, high)
