"""`inspect`, which reports how a table is parsed and what the leakage checks find in it."""

from pathlib import Path
from typing import Any

from bench.api.arguments import parse_table_arguments, register_objects
from bench.data.leakage import detect_leakage
from bench.data.sources import read_raw_dataset
from bench.errors import UserError
from bench.plugins import PluginRegistry
from bench.runtime.io.columns import parse_table
from bench.runtime.io.files import RawTable
from bench.suite.loader import parse_suite
from bench.suite.schema import DatasetSpec

_SPLIT_KEYS = {"group", "together", "time"}


class Inspection(dict[str, Any]):
    """The result of `inspect`: a dict that a notebook displays as a table."""

    def _repr_html_(self) -> str:
        from bench.report.formats.notebook import render_inspection

        return render_inspection(self)


def inspect(table: Any, y: Any = None, **options: Any) -> Inspection:
    """Parse `table` and, if it has a target, run the leakage checks.

    Args:
        table: A file path, a pandas, polars or Arrow table, or a NumPy array. A table in memory
            needs `y` or `target`.
        y: The labels of an in-memory table.
        **options: The dataset and parsing options that `run` documents, such as `target`.

    Returns:
        A dict with `rows`, the row count; `columns`, each column's `kind`, `missing` count and
        `role`; `notes`, the automatic decisions; and `task`, which is None without a target.
        With a target, it also has `classes`, `positive`, `warnings`, `split`, the keys that `run`
        would split by, and `questions`, the findings that would stop `run`.
    """
    options = options if y is None else options | {"target": y}
    (name, options, frame), plugins = parse_table_arguments(table, options), PluginRegistry(Path())
    config = register_objects({"datasets": [name], "dataset": {name: options}}, plugins)
    spec = parse_suite(config, options.get("path", name)).part[0].dataset[name]
    raw_dataset = read_raw_dataset(name, spec, plugins, frame)
    raw_table = raw_dataset.train
    summary: dict[str, Any] = {"rows": len(raw_table.frame), "task": None}
    roles = dict.fromkeys(raw_table.frame.columns, "feature")
    if spec.target is not None:
        dataset, errors = detect_leakage(
            raw_dataset, plugins, spec.split_columns, choose_split=True
        )
        roles = dict.fromkeys(roles, "left out") | dict.fromkeys(dataset.columns, "feature")
        roles[spec.target] = "target"
        if dataset.spec.group:
            roles[dataset.spec.group] = "group"
        summary |= {
            "task": dataset.task,
            "classes": dataset.class_counts,
            "positive": dataset.spec.positive,
            "notes": dataset.notes,
            "warnings": dataset.warnings,
            "split": dataset.spec.model_dump(include=_SPLIT_KEYS, exclude_none=True),
            "questions": errors,
        }
    unused_columns = [name for name, role in roles.items() if role in ("left out", "group")]
    parsed = parse_table(
        raw_table, _mark_unparsable_columns(raw_table.select(unused_columns), spec)
    )
    missing_counts = parsed.frame.isna().sum().to_dict()
    columns = {
        name: {"kind": parsed.columns[name].kind, "missing": missing_counts[name], "role": role}
        for name, role in roles.items()
    }
    return Inspection({"notes": parsed.notes} | summary | {"columns": columns})


def _mark_unparsable_columns(unused: RawTable, spec: DatasetSpec) -> DatasetSpec:
    """Return `spec` with the unparsable columns of `unused` as categorical, so they cannot fail."""
    categorical = list(spec.categorical)
    for name in unused.frame.columns:
        try:
            parse_table(unused.select([name]), spec)
        except UserError:
            categorical.append(name)
    return spec.model_copy(update={"categorical": categorical})
