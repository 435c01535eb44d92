"""Plug-ins that are given as Python objects, such as a class that a notebook defines."""

import dis
import inspect
import io
import pickle
import re
import sys
from _thread import LockType, allocate_lock
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from bench.errors import UserError, format_exception
from bench.hashing import compute_hash
from bench.plugins.dependencies import find_dependencies, is_user_module
from bench.plugins.loader import Plugin


@dataclass(frozen=True)
class ObjectPlugin(Plugin):
    """A snapshot of an object: `load` unpickles the same `content` that `key` hashes."""

    content: bytes = b""
    summary: str = ""

    def load(self) -> Any:
        self.install_modules()
        return self._copy

    @cached_property
    def _copy(self) -> Any:
        return pickle.loads(self.content)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_copy"}


def make_object_plugin(name: str, value: Any) -> ObjectPlugin:
    """Pickle `value` with its state, the user code that it needs, and that code's globals."""
    pickler = _Pickler(buffer := io.BytesIO())
    try:
        pickler.dump_value(value)
    except Exception as error:
        raise UserError(
            f"{name!r} must be picklable to be sent to a worker: {format_exception(error)}"
        ) from error
    content = buffer.getvalue()
    sources, installed = find_dependencies(sorted(pickler.imported_modules), None)
    key = compute_hash(content, installed, {name: source.code for name, source in sources.items()})
    summary = " ".join(_summarize_object(value).split())[:200]
    return ObjectPlugin("", name, key, sources, None, installed, (), content, summary)


def list_imported_modules(value: Any) -> set[str]:
    """Return the installed modules that a cloudpickle of `value` imports, also when called."""
    pickler = _Pickler(io.BytesIO(), inlines_user_modules=False)
    pickler.dump(value)
    return pickler.imported_modules


def _summarize_object(value: Any) -> str:
    """Return the name or repr of `value`, or a call with a sampler's or pruner's arguments.

    Those are the scalar attributes that differ from the constructor's parameter of the same name.
    """
    is_optuna_object = any(base.__module__.startswith("optuna.") for base in type(value).__mro__)
    if not is_optuna_object or hasattr(value, "fit"):
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    arguments = []
    for name, parameter in inspect.signature(type(value)).parameters.items():
        item = getattr(value, name, getattr(value, f"_{name}", None))
        is_setting = name != "seed" and not name.startswith("warn_")
        if isinstance(item, str | int | float) and is_setting and item != parameter.default:
            arguments.append(f"{name}={item!r}")
    return f"{type(value).__name__}({', '.join(arguments)})"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles user code by value, and records the modules that this code imports."""

    def __init__(self, file: io.BytesIO, inlines_user_modules: bool = True) -> None:
        super().__init__(file)
        self._inlines_user_modules = inlines_user_modules
        self.by_value_modules, self.imported_modules = list[ModuleType](), set[str]()

    def dump_value(self, value: Any) -> None:
        """Pickle `value`, and restore cloudpickle's registry."""
        try:
            self.dump(value)
        finally:
            for module in self.by_value_modules:
                cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LockType):  # Optuna's genetic samplers have a lock.
            return allocate_lock, ()
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            self._register_module(sys.modules.get(name))
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and isinstance(reduced, tuple):
            self.imported_modules.update(
                _iter_code_imports(value.__code__, value.__globals__.get("__package__"))
            )
        if isinstance(value, type) and isinstance(reduced, tuple):
            # Drop cloudpickle's class tracking id, or unpickling would modify the original class.
            arguments = (None if _is_class_tracking_id(item) else item for item in reduced[1])
            return reduced[0], tuple(arguments), *reduced[2:]
        return reduced

    def _register_module(self, module: ModuleType | None) -> None:
        if module is None or module.__name__ == "__main__":
            return
        if not is_user_module(module):
            self.imported_modules.add(module.__name__)
        elif (
            self._inlines_user_modules
            and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.by_value_modules.append(module)


def _iter_code_imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield every module name that an import statement in `code` could load."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    windows = zip(instructions, instructions[1:], instructions[2:], strict=False)
    for level, names, instruction in windows:
        if instruction.opname == "IMPORT_NAME":
            module = resolve_name("." * level.argval + instruction.argval, package)
            yield from (module, *(f"{module}.{name}" for name in names.argval or ()))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_imports(constant, package)


def _is_class_tracking_id(argument: Any) -> bool:
    return isinstance(argument, str) and bool(re.fullmatch("[0-9a-f]{32}", argument))
