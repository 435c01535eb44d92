"""Loads the code that a suite names: "my_file.py:Name", "package.module:Name" or an object."""

from bench.plugins.loader import (
    OBJECT_PREFIX,
    BoundPlugin,
    Plugin,
    PluginRegistry,
    collect_plugin_files,
    isolate_plugin_imports,
)

__all__ = [
    "OBJECT_PREFIX",
    "BoundPlugin",
    "Plugin",
    "PluginRegistry",
    "collect_plugin_files",
    "isolate_plugin_imports",
]
