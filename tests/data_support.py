"""Helpers that load and plan datasets without training."""

from pathlib import Path

from bench.api.request import parse_request
from bench.data.dataset import load_dataset
from bench.data.sources import read_raw_dataset
from bench.plugins import PluginRegistry
from bench.suite.schema import DatasetSpec


def load_table(table_or_path, target="y", **keys):
    """Return the `Dataset` of a DataFrame or file, without leakage checks."""
    plugins, spec = PluginRegistry(Path()), DatasetSpec(target=target, **keys)
    return load_dataset(read_raw_dataset("table", spec, plugins, table_or_path), plugins)


def build_plan(subject, options=None):
    """Return the `Plan` that `bench.run(subject, **options)` would execute."""
    return parse_request(subject, options or {}).plan()
