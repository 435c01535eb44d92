"""Suites are parsed and serialized without loss, and schema errors name the key and value."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import bench
from bench import catalog
from bench.suite.loader import parse_suite, read_suite, read_suite_config, serialize_suite
from bench.suite.replay_schema import parse_any_suite
from support import make_suite, write_suite


@pytest.mark.parametrize("name", catalog.list_suites())
def test_built_in_suite_round_trips_through_toml(name):
    parsed = parse_any_suite(read_suite_config(catalog.list_suites()[name]), name)
    assert (
        parse_any_suite(tomllib.loads(serialize_suite(parsed)), name).model_dump()
        == parsed.model_dump()
    )


@pytest.mark.parametrize("template", ["\ufeff{}", "{}\n\n"], ids=["bom", "blank"])
def test_suite_file_accepts_bom_and_crlf(template):
    text = Path(write_suite(make_suite())).read_text()
    Path("windows.toml").write_text(template.format(text), encoding="utf-8", newline="\r\n")
    assert read_suite(Path("windows.toml")) == read_suite(Path("suite_file.toml"))


TOML_VALUES = st.recursive(
    st.one_of(st.integers(-1, 5), st.floats(), st.booleans(), st.sampled_from(["", "none", "x"])),
    lambda nested: (
        st.lists(nested, max_size=3)
        | st.dictionaries(st.sampled_from(["folds", "low", "high", "name", "use", "x"]), nested)
    ),
    max_leaves=6,
)
KEY_PATHS = """seeds models entries part budget budget.trials protocol.outer protocol.inner.folds
    dataset dataset.data.drop model.m model.xgboost.space.eta model.xgboost.stages optimizer.o
    expect published report ensemble.e custom_metric.c title"""


@pytest.mark.slow
@settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(KEY_PATHS.split()), TOML_VALUES)
def test_arbitrary_value_is_rejected_or_round_trips(key_path, value):
    config = nested = make_suite()
    *path, key = key_path.split(".")
    for step in path:
        nested = nested.setdefault(step, {})
    nested[key] = value
    try:
        parsed = parse_suite(config, "source")
    except bench.UserError as error:
        assert str(error).startswith("source: ")
    else:
        text = serialize_suite(parsed)
        assert serialize_suite(parse_suite(tomllib.loads(text), "source")) == text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"threads": 0}, "threads: must be greater than 0, got 0"),
        ({"datasets": []}, "datasets: must have at least 1 item, got []"),
        ({"report": 3}, "report: must be a table, got 3"),
        ({"seeds": 0}, "seeds: the seed count must be from 1 to 100,000, got 0"),
        ({"entries": ["knn"]}, "entries: an entry must have the form 'model/optimizer', got 'knn'"),
        (
            {"dataset": {"time": ["a", "a"]}},
            "dataset.data.time: must be a valid string or have unique items, got ['a', 'a']",
        ),
        (
            {"protocol": {"inner": {"folds": 2, "shuffle": False, "seed": 1}}},
            "protocol.inner: `seed` requires `shuffle = true`, "
            "got folds = 2, shuffle = False, seed = 1",
        ),
    ],
)
def test_schema_error_states_key_rule_and_value(keys, message):
    with pytest.raises(bench.UserError) as raised:
        parse_suite(make_suite(**keys), "source")
    assert str(raised.value) == f"source: {message}"
