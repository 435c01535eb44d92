"""Loads plug-ins from their hashed source code, and decides which of them are trusted.

A `Plugin` carries its source. So the code that runs is the code that was hashed, even if the file
is edited during the run or a worker cannot read it.

Trust depends only on that source. Nothing in a result directory can grant trust, because whoever
sent the directory controls all of its files.
"""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from platformdirs import user_state_path

from bench import catalog
from bench.errors import UserError, format_exception, format_option, format_unknown_name
from bench.hashing import compute_hash
from bench.plugins.dependencies import Source, find_dependencies, iter_imports, read_source

OBJECT_PREFIX = "object:"
"""The prefix of a reference to a Python object that was passed under the name that follows."""
_RELEASED_SOURCE_HASHES = {
    "6aa24a8a029d90cb4d48428807ea6af086de461d8a35d45dcd09ead89c02f7f7",  # study_models.py
    "7ecc9bd35682b01d6584887a6c816ef1037878042a00b3d24e4807b82aa6e3c5",  # titanic_features.py
    "8b1eff1bc4bcd157139238f6bca6951200af0a98466fcbec736f9f9cc2e33f15",  # titanic_features.py
}
"""The SHA-256 of each released version of suites/*.py, of which result directories hold copies."""
_BUILT_IN_REFERENCES = set(catalog.OPTIMIZERS.values()) | {
    catalog.resolve_model_reference(name, task)
    for name in catalog.MODELS
    for task in ("binary", "regression")
}
_imported_references: set[str] = set()
_logger = logging.getLogger("bench")


@dataclass(frozen=True)
class Plugin:
    """A class or function, with the source of every user module that it needs."""

    module: str
    name: str
    key: str
    sources: dict[str, Source] = field(default_factory=dict)
    file: Path | None = None
    installed: dict[str, str] = field(default_factory=dict)
    """The hash of each installed package that it imports, beyond boostbench's own libraries."""
    module_aliases: tuple[str, ...] = ()
    """Other names of a file plug-in's module, which pickles in older exported models refer to."""

    def install_modules(self) -> None:
        """Make `import` load this plug-in's modules from `sources`."""
        sources = dict(self.sources)
        for alias in self.module_aliases:
            sources[alias] = self.sources[self.module]
        _IMPORTER.install_sources(sources)

    def load(self) -> Any:
        """Import and return the class or function."""
        self.install_modules()
        module = import_module(self.module)
        if not hasattr(module, self.name):
            public_names = [name for name in dir(module) if not name.startswith("_")]
            raise UserError(format_unknown_name("class or function", self.name, public_names))
        return getattr(module, self.name)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.load()(*arguments, **keywords)

    def get_files(self) -> dict[str, bytes]:
        """Return the code of a file plug-in and its user modules, by importable relative path."""
        return {
            source.path.name
            if name == self.module
            else name.replace(".", "/") + ("/__init__.py" if source.is_package else ".py"): (
                source.code
            )
            for name, source in self.sources.items()
        }


@dataclass(frozen=True, kw_only=True)
class BoundPlugin(Plugin):
    """The plug-in `target`, which is called with other plug-ins as keyword arguments."""

    target: Plugin
    bound_arguments: dict[str, Plugin]

    def load(self) -> Any:
        return self.target.load()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        loaded = {name: plugin.load() for name, plugin in self.bound_arguments.items()}
        return self.target(*arguments, **keywords | loaded)


@dataclass
class PluginRegistry:
    """The plug-ins of one suite, each read once. File references are relative to `directory`."""

    directory: Path
    loaded: dict[str, Plugin] = field(default_factory=dict)
    trust: bool = True
    """False for a stored suite, which may come from someone else, unless the user consents."""
    trusted_references: set[str] = field(default_factory=set)
    """The references that the user gave as options, which load even if `trust` is False."""

    def resolve(self, reference: str) -> Plugin:
        """Import and return the plug-in that `reference` names, or raise UserError.

        Every plug-in is first imported here, so this is the only check of `trust`.
        """
        if reference in self.loaded:
            return self.loaded[reference]
        if (name := reference.removeprefix(OBJECT_PREFIX)) != reference:
            raise UserError(
                f"{name!r} was a Python object; give it again, as in objects={{{name!r}: ...}}"
            )
        plugin = _read_plugin(reference, self.directory)
        if not (self.trust or reference in self.trusted_references or is_trusted(plugin)):
            raise UserError(
                f"the suite stored in {self.directory} runs the code of {reference!r}, and "
                "you have not stored results with that code on this machine; review it, then pass "
                + format_option("trust", True)
            )
        _imported_references.add(reference)
        with _wrap_load_errors(reference):
            plugin.load()
        return self.loaded.setdefault(reference, plugin)

    @property
    def objects(self) -> dict[str, Plugin]:
        """The plug-ins that were passed as Python objects, by reference."""
        return {key: plugin for key, plugin in self.loaded.items() if key.startswith(OBJECT_PREFIX)}

    def summarize_objects(self) -> dict[str, str]:
        """Return a description of each Python object by name, for a manifest."""
        return {plugin.name: getattr(plugin, "summary", "") for plugin in self.objects.values()}


def has_loaded_user_code() -> bool:
    """Return whether a registry in this process has imported a plug-in that is not built in."""
    return not _imported_references <= _BUILT_IN_REFERENCES


def is_trusted(plugin: Plugin) -> bool:
    """Return whether `plugin` is part of boostbench, or this user has stored results with it."""
    is_built_in = f"{plugin.module}:{plugin.name}" in _BUILT_IN_REFERENCES
    # Unlike `Path.exists`, `os.path.exists` returns False for an unreadable state directory.
    return is_built_in or _is_shipped(plugin) or os.path.exists(_get_marker_path(plugin))  # noqa: PTH110


def register_trusted(plugins: Iterable[Plugin]) -> None:
    """Record that this user has stored results with `plugins`, so they need no `trust`."""
    try:
        for plugin in plugins:
            if plugin.module and not is_trusted(plugin):  # A Python object has no module.
                marker_path = _get_marker_path(plugin)
                marker_path.parent.mkdir(parents=True, exist_ok=True)
                marker_path.touch()
    except OSError as error:
        _logger.warning(
            "The plug-ins cannot be registered as trusted (%s), so these results will need "
            "%s. Set BOOSTBENCH_STATE to a writable directory.",
            error,
            format_option("trust", True),
        )


def _is_shipped(plugin: Plugin) -> bool:
    directories = {file.parent for file in catalog.list_suites().values()}
    shipped_hashes = _RELEASED_SOURCE_HASHES | {
        sha256(read_source(file).code).hexdigest()
        for directory in directories
        for file in directory.glob("*.py")
    }
    source_hashes = {sha256(source.code).hexdigest() for source in plugin.sources.values()}
    return plugin.file is not None and source_hashes <= shipped_hashes


def _get_marker_path(plugin: Plugin) -> Path:
    """Return the path of the empty file that marks `plugin` as trusted.

    Unlike `plugin.key`, its name does not change when an installed package is upgraded.
    """
    state_directory = Path(os.environ.get("BOOSTBENCH_STATE") or user_state_path("boostbench"))
    code_by_module = {name: source.code for name, source in plugin.sources.items()}
    file_name = compute_hash(plugin.module, plugin.name, code_by_module)
    return state_directory / "trusted-plugins" / file_name


def collect_plugin_files(plugins: dict[str, Plugin]) -> tuple[dict[str, str], dict[str, bytes]]:
    """Lay out copies of the file plug-ins among `plugins` for an output directory.

    Returns:
        The new reference for each old one, and the content of each copy by relative path.
    """
    references, files, subdirectories = dict[str, str](), dict[str, bytes](), dict[Path, str]()
    for reference, plugin in sorted(plugins.items()):
        if plugin.file is not None:
            unused_name = f"plugins/{len(subdirectories) + 1}" if subdirectories else "plugins"
            subdirectory = subdirectories.setdefault(plugin.file.parent, unused_name)
            references[reference] = f"{subdirectory}/{plugin.file.name}:{plugin.name}"
            files |= {f"{subdirectory}/{path}": code for path, code in plugin.get_files().items()}
    return references, files


def _read_plugin(reference: str, directory: Path) -> Plugin:
    """Read and hash the source of `reference` without running any of it."""
    location, _, name = reference.rpartition(":")
    if not location or not name.isidentifier():
        raise UserError(
            "invalid plug-in reference: write 'my_file.py:Name' or 'package.module:Name', "
            f"got {reference!r}"
        )
    invalidate_caches()
    with _wrap_load_errors(reference):
        file = (directory / location).resolve() if location.endswith(".py") else None
        main = read_source(file) if file else None
        modules = list(iter_imports(main)) if main else [location]
        sources, installed = find_dependencies(modules, file.parent if file else None)
    code_hash = _hash_sources(main, sources, lambda source: source.code)
    module = _format_module_name(code_hash) if main else location
    aliases = _get_module_aliases(main, sources) if main else ()
    sources |= {module: main} if main else {}
    key = compute_hash(module, name, code_hash, installed)
    return Plugin(module, name, key, sources, file, installed, aliases)


def _get_module_aliases(main: Source, sources: dict[str, Source]) -> tuple[str, ...]:
    """Return the module names that older releases derived from unnormalized line endings.

    The files are either unchanged since the export, or were exported with CRLF and converted.
    """

    def read_unchanged(source: Source) -> bytes:
        return source.code and source.path.read_bytes()  # A namespace package has no file.

    def convert_to_crlf(source: Source) -> bytes:
        return source.code.replace(b"\n", b"\r\n")

    return tuple(
        _format_module_name(_hash_sources(main, sources, read))
        for read in (read_unchanged, convert_to_crlf)
    )


def _hash_sources(
    main: Source | None, sources: dict[str, Source], read: Callable[[Source], bytes]
) -> str:
    code_by_module = {name: read(source) for name, source in sources.items()}
    return compute_hash(main and read(main), code_by_module)


def _format_module_name(code_hash: str) -> str:
    return f"boostbench_plugin_{code_hash[:16]}"


@contextmanager
def _wrap_load_errors(reference: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = f"{format_exception(error)}; {format_option('debug', True)} shows the traceback"
        raise UserError(f"{reference!r} cannot be loaded: {reason}") from error


@contextmanager
def isolate_plugin_imports() -> Iterator[None]:
    """On exit, remove the plug-ins' modules from `sys.modules` and restore those they replaced."""
    try:
        yield
    finally:
        _IMPORTER.restore_modules()


class _SourceImporter(MetaPathFinder, Loader):
    """Imports each module from the source that was last installed under its name."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._replaced_modules: dict[str, ModuleType | None] = {}

    def install_sources(self, sources: dict[str, Source]) -> None:
        if all(self._sources.get(name) == source for name, source in sources.items()):
            return
        for name in sources:
            self._replaced_modules.setdefault(name, sys.modules.pop(name, None))
        self._sources |= sources
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def restore_modules(self) -> None:
        for name, module in self._replaced_modules.items():
            sys.modules.pop(name, None)
            sys.modules.update({name: module} if module else {})
        self._sources, self._replaced_modules = {}, {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (source := self._sources.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=str(source.path), is_package=source.is_package)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self._sources[module.__name__]
        exec(compile(source.code, source.path, "exec"), module.__dict__)


_IMPORTER = _SourceImporter()
