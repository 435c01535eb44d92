"""Measure the false positive rate and the power of a replay's `[[expect]]` claims.

Usage: python benchmarks/replay_gate.py [FIRST_SEED]

Each optimizer is replayed once under 100 seeds. The claims are evaluated on groups of 20.
"""

import sys
from dataclasses import replace
from itertools import islice

import numpy as np

import bench
from bench.optimizers.fixed import FixedSequenceOptimizer
from bench.optimizers.optuna import Optuna
from bench.optimizers.random import iter_random_params

SEED_COUNT, GROUP_SIZE, RESAMPLE_COUNT = 100, 20, 200


class TruncatedRandomSearch(FixedSequenceOptimizer):
    """A random search that ends after eight trials."""

    def __init__(self, problem):
        super().__init__(islice(iter_random_params(problem), 8))


class ReseededTpe(Optuna):
    """TPE with another seed, and therefore the same expected loss."""

    def __init__(self, problem):
        super().__init__(replace(problem, seed=problem.seed + 1_000_000))


def get_failures(results, seeds):
    runs = results.runs[results.runs.seed.isin(seeds)]
    return [not is_met for is_met in replace(results, runs=runs).expectations.values()]


if __name__ == "__main__":
    seeds = np.arange(SEED_COUNT) + (int(sys.argv[1]) if sys.argv[1:] else 100)
    optimizers = {
        "reseeded": {"use": f"{__file__}:ReseededTpe"},
        "ten_at_random": {"use": "optuna", "startup": 10},
        "one_at_random": {"use": "optuna", "startup": 1},
        "quits": {"use": f"{__file__}:TruncatedRandomSearch"},
    }
    names = [*optimizers, "random"]
    config = {
        "replay": "standard",
        "models": ["lightgbm"],
        "seeds": seeds.tolist(),
        "optimizer": optimizers,
    }
    expect = [{"entry": name, "not_worse_than": "optuna"} for name in names]
    results = bench.run(config | {"optimizers": ["optuna", *names], "expect": expect})
    generator = np.random.default_rng(0)
    disjoint_failures = [
        get_failures(results, seed_group) for seed_group in seeds.reshape(-1, GROUP_SIZE)
    ]
    resampled_failures = [
        get_failures(results, generator.permutation(seeds)[:GROUP_SIZE])
        for _ in range(RESAMPLE_COUNT)
    ]
    for name, failure_count, failure_rate in zip(
        names, np.sum(disjoint_failures, 0), np.mean(resampled_failures, 0), strict=True
    ):
        print(
            f"{name}: fails in {failure_count} of {len(disjoint_failures)} disjoint groups, "
            f"and in {failure_rate:.1%} of random groups"
        )
    print(*results.expectations, sep="\n")
