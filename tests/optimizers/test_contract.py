"""`check_optimizer`, and its result for every built-in optimizer."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.optimizers.base import Proposal
from bench.optimizers.contract import DEFAULT_SPACE, check_optimizer
from bench.suite.space import Dimension
from optimizer_support import OPTIMIZERS

FAST_OPTIONS = {"smac": {"challengers": 100, "retrain_after": 20}}


def mark_slow_optimizers(*slow_names):
    """Return all optimizer names as test parameters, with the `slow` marker on `slow_names`."""
    return [
        pytest.param(name, marks=[pytest.mark.slow] * (name in slow_names)) for name in OPTIMIZERS
    ]


@st.composite
def generate_dimension(draw):
    kind = draw(st.sampled_from(["choices", "integers", "floats"]))
    if kind == "choices":
        values = st.one_of(st.integers(2, 9), st.text("ab", max_size=2), st.booleans())
        return Dimension(choices=draw(st.lists(values, min_size=1, max_size=4, unique=True)))
    unit = 1 if kind == "integers" else draw(st.sampled_from([1e-6, 0.1, 2.5]))
    low, width = draw(st.integers(-5, 20)), draw(st.integers(1, 40))
    shape = draw(st.sampled_from(["plain", "stepped", "log"][: 2 + (low > 0)]))
    step = round(unit * draw(st.integers(1, width)), 9) if shape == "stepped" else None
    bounds = {"low": round(low * unit, 9), "high": round((low + width) * unit, 9)}
    return Dimension(**bounds, step=step, log=shape == "log")


@pytest.mark.parametrize("name", mark_slow_optimizers("smac"))
def test_built_in_optimizer_passes_contract(name):
    check_optimizer(OPTIMIZERS[name], **FAST_OPTIONS.get(name, {}))


@pytest.mark.parametrize("name", mark_slow_optimizers("smac", "race", "hyperopt"))
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(st.sampled_from("pqrs"), generate_dimension(), min_size=1),
    st.integers(0, 2**31 - 1),
)
def test_proposals_have_valid_bounds_and_types(name, space, seed):
    for proposal in check_optimizer(OPTIMIZERS[name], space, seed, **FAST_OPTIONS.get(name, {})):
        for key, value in proposal.params.items():
            dimension = space[key]
            if dimension.choices:
                assert repr(value) in map(repr, dimension.choices)
            else:
                assert type(value) is type(dimension.low)
                assert dimension.low <= value <= dimension.high


def test_contract_rejects_global_random_state():
    class UnseededOptimizer(OPTIMIZERS["default"]):
        def ask(self):
            return Proposal({"rate": random.uniform(0.01, 0.1)})

    with pytest.raises(AssertionError, match="must depend only on"):
        check_optimizer(UnseededOptimizer)


@pytest.mark.parametrize("name", ["grid", "random", "optuna", "hyperopt", "cmaes"])
def test_conditional_dimension_is_proposed_only_when_active(name):
    proposals = [proposal.params for proposal in check_optimizer(OPTIMIZERS[name], DEFAULT_SPACE)]
    assert {"share" in params for params in proposals} == {True, False}
    assert all(("share" in params) == (params["kind"] == "sampled") for params in proposals)
