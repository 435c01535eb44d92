"""The time of each command, on table shapes that were not used for performance tuning."""

from pathlib import Path

import pytest
import tomli_w

from workloads import generate_table

SHAPES = {
    "2,000 × 10": {"row_count": 2000, "column_count": 10},
    "200,000 × 20": {"row_count": 200_000, "column_count": 20},
    "1,000 × 3,000": {"row_count": 1000, "column_count": 3000},
    "100 classes": {"row_count": 10_000, "column_count": 10, "class_count": 100},
    "50,000 levels": {"row_count": 200_000, "column_count": 10, "level_count": 50_000},
}
PREDICT_SCRIPT = """
import bench, pandas
bench.load_model("model").predict_proba(pandas.read_csv("table.csv"))
"""


@pytest.mark.parametrize("shape", SHAPES)
def test_commands_from_table_to_predictions(timer, shape):
    generate_table(**SHAPES[shape]).to_csv("table.csv", index=False)
    task = "multiclass" if "class_count" in SHAPES[shape] else "binary"
    members = ["xgboost/default", "lightgbm/default"]
    config = {
        "datasets": ["t"],
        "entries": members,
        "ensembles": ["both"],
        "seeds": [0],
        "protocol": {"outer": {"holdout": 0.2}},
        "dataset": {"t": {"path": "table.csv", "target": "y", "task": task}},
        "model": {name: {"params": {"n_estimators": 10}} for name in ("xgboost", "lightgbm")},
        "ensemble": {"both": {"use": "mean", "members": members}},
    }
    Path("s.toml").write_text(tomli_w.dumps(config))
    commands = [
        "inspect table.csv --target y",
        "run s.toml --out out",
        "report out",
        "compare out out",
        "verify out",
        "export out --entry both/mean --out model",
        "predict model table.csv --out scored.csv",
    ]
    times = {c.split()[0]: timer.run_command(*c.split()).seconds for c in commands}
    times["load_model"] = timer.run_python("-c", PREDICT_SCRIPT).seconds
    timer.add_summary_row(
        shape, ", ".join(f"{name} {seconds:.1f}" for name, seconds in times.items())
    )


def test_reading_time_by_format(timer):
    frame = generate_table(30_000, 20, level_count=50)
    frame.to_csv("t.csv", index=False)
    frame.to_csv("t.utf16.csv.gz", index=False, sep=";", decimal=",", encoding="utf-16")
    frame.to_parquet("t.parquet")
    frame.to_excel("t.xlsx", index=False)
    arff_types = {name: "numeric" if frame[name].dtype.kind in "if" else "string" for name in frame}
    header = "".join(f"@attribute {name} {arff_type}\n" for name, arff_type in arff_types.items())
    Path("t.arff").write_text(
        f"@relation t\n{header}@data\n{frame.to_csv(index=False, header=False)}"
    )
    times = {
        f.name[2:]: timer.run_command("inspect", f).seconds for f in sorted(Path().glob("t.*"))
    }
    timer.add_summary_row(
        "inspect 30,000 × 22", ", ".join(f"{n} {s:.1f}" for n, s in times.items())
    )
