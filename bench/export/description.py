"""Resolve the class paths that pickles of format-2 models contain, starting with this module's."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

_LEGACY_CLASSES = {
    "bench.data.encode": ["Feature"],
    "bench.data.inputs": ["Input"],
    "bench.data.reading.columns": ["Column"],
    "bench.export.profile": ["Profile"],
    "bench.models.combine": ["Stack"],
    "bench.models.units": ["Unit"],
    "bench.plugins.objects": ["ObjectPlugin"],
    "bench.plugins.plugin": ["Plugin"],
    "bench.plugins.sources": ["Source"],
    "bench.suite.reading": ["Reading"],
}
"""By former module, the classes that pickles of format-2 models refer to."""


class _LegacyFields(dict[str, Any]):
    """Unpickles a dataclass or a pydantic model as the dict that model.json would contain."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.update(state.get("__dict__", state))


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        """Resolve this module's former classes, and register the other `_LEGACY_CLASSES`.

        A legacy pickle looks up `Description` before any of those.
        """
        if name not in ("Description", "Member", "Probe"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for module_name, class_names in _LEGACY_CLASSES.items():
            module = sys.modules.setdefault(module_name, ModuleType(module_name))
            vars(module).update(dict.fromkeys(class_names, _LegacyFields))
        return _LegacyFields
