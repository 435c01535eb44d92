"""Reproducible benchmarks of gradient boosters and hyperparameter optimizers.

`run` benchmarks a table or a suite and returns `Results`; `help(bench.run)` lists its options.
Invalid input raises `UserError`.

Each name is imported on first use, so that a worker or `--help` loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.api.export import export_model as export_model
    from bench.api.export import load_model as load_model
    from bench.api.gate import compare as compare
    from bench.api.gate import run_against as run_against
    from bench.api.inspect import inspect as inspect
    from bench.api.record import record as record
    from bench.api.results import Replay as Replay
    from bench.api.results import Results as Results
    from bench.api.results import load as load
    from bench.api.results import merge as merge
    from bench.api.run import dry_run as dry_run
    from bench.api.run import run as run
    from bench.api.verify import verify as verify
    from bench.errors import UserError as UserError

_MODULES = {
    "Replay": "api.results",
    "Results": "api.results",
    "UserError": "errors",
    "compare": "api.gate",
    "dry_run": "api.run",
    "export_model": "api.export",
    "inspect": "api.inspect",
    "load": "api.results",
    "load_model": "api.export",
    "merge": "api.results",
    "record": "api.record",
    "run": "api.run",
    "run_against": "api.gate",
    "verify": "api.verify",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(f"bench.{_MODULES[name]}"), name)
