"""Load the parts of an exported model from a directory, or from the state in a pickle."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict
from hashlib import sha256
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from bench import catalog
from bench.errors import UserError, format_exception, format_option, require_supported_format
from bench.runtime.members import serialization
from bench.runtime.members.base import Fitted
from bench.runtime.metadata import (
    FORMAT,
    MemberMetadata,
    ModelMetadata,
    check_booster_file,
    make_corruption_error,
)

if TYPE_CHECKING:  # Only a model that has plug-ins requires the libraries of that package.
    from bench.plugins import Plugin

Files = dict[str, bytes]
Plugins = dict[str, "Plugin"]
ModelParts = tuple[ModelMetadata, Files, Plugins]
"""The metadata, the members' files by name, and the plug-ins that those need by reference."""
_FITTED_CLASS_NAMES = {
    "catboost": "FittedCatBoost",
    "lightgbm": "FittedLightGBM",
    "xgboost": "FittedXGBoost",
}


def read_model_directory(directory: Path, trust: bool) -> ModelParts:
    """Read the model in `directory`. One that would run its own code requires `trust`."""
    metadata = ModelMetadata.read(directory)
    names = [name for member in metadata.members for name in member.files]
    try:
        files = {name: (directory / name).read_bytes() for name in names}
    except OSError as error:
        raise UserError(f"{error.filename} cannot be read: {error.strerror}") from None
    if (untrusted := list_untrusted_code(metadata, files)) and not trust:
        raise UserError(
            f"{directory} runs the code of {untrusted[0]!r}; "
            f"pass {format_option('trust', True)} to allow it"
        )
    # A booster of an earlier format has no stored link, so its adapter has to derive it.
    references = [m.booster for m in metadata.members if m.is_native and m.link is None]
    plugins = {name: resolve_plugin(name, directory) for name in references + metadata.code}
    return metadata, files, plugins


def resolve_plugin(reference: str, directory: Path = Path()) -> "Plugin":
    """Import the plug-in or the adapter of the built-in booster that `reference` names."""
    from bench.plugins import PluginRegistry

    return PluginRegistry(directory).resolve(catalog.BOOSTERS.get(reference, reference))


def list_untrusted_code(metadata: ModelMetadata, files: Mapping[str, bytes]) -> list[str]:
    """Return the plug-in references and pickle files whose code runs when the model is loaded."""
    members = metadata.members
    references = [m.booster for m in members if m.is_native and m.booster not in catalog.BOOSTERS]
    pickle_names = [
        name
        for member in members
        for name in member.files
        if (name == member.recipe or not member.is_native)
        and serialization.detect_suffix(files[name]) == serialization.PICKLE
    ]
    return references + metadata.code + pickle_names


def load_member(
    member: MemberMetadata, metadata: ModelMetadata, files: Files, plugins: Plugins
) -> Fitted:
    """Verify the checksum of the file of `member`, and restore its fitted model."""
    content = check_booster_file(member, files[member.file])
    if member.is_native:
        try:
            if member.link is None:
                model = plugins[member.booster](metadata.task, len(metadata.classes))
                return cast(Fitted, model.restore(content, member.params))
            class_name = _FITTED_CLASS_NAMES[member.booster]
            module = import_module(f".members.{member.booster}", __package__)
            fitted = getattr(module, class_name).from_bytes(content, member.params, member.link)
            return cast(Fitted, fitted)
        except Exception as error:
            raise UserError(f"{member.file} cannot be loaded: {format_exception(error)}") from error
    from bench.runtime.members.sklearn import FittedEstimator, FittedUserEstimator

    stored = _deserialize_file(member.file, metadata, files, plugins)
    if not isinstance(stored, dict):
        return cast(Fitted, stored)
    return (FittedUserEstimator if "labels" in stored else FittedEstimator).from_dict(stored)


def load_recipes(metadata: ModelMetadata, files: Files, plugins: Plugins) -> dict[str, Any]:
    """Verify the checksums of the fitted recipes, and return the recipes by file name."""
    checksums = {m.recipe: m.recipe_sha256 for m in metadata.members if m.recipe}
    for name, expected in checksums.items():
        if sha256(files[name]).hexdigest() != expected:
            raise make_corruption_error(name)
    return {name: _deserialize_file(name, metadata, files, plugins) for name in checksums}


def describe_sklearn_mismatch(metadata: ModelMetadata) -> str | None:
    """Return advice if the model contains objects of another version of scikit-learn."""
    expected = metadata.libraries.get("scikit-learn")
    if metadata.uses_sklearn and expected != version("scikit-learn"):
        return f"the model requires scikit-learn {expected}; install it, or export the model again"
    return None


def _deserialize_file(name: str, metadata: ModelMetadata, files: Files, plugins: Plugins) -> Any:
    expected = metadata.libraries.get("python", "")
    is_other_python = expected.split(".")[:2] != platform.python_version().split(".")[:2]
    # cloudpickle's `_make_function` rebuilds bytecode, which is specific to a minor version.
    if is_other_python and b"_make_function" in files[name]:
        raise UserError(
            f"{name} contains bytecode for Python {expected}, and this is "
            f"{platform.python_version()}; use that version, or export the model again"
        )
    try:
        for plugin in plugins.values():
            plugin.load()
        return serialization.deserialize(files[name])
    except Exception as error:
        raise UserError(f"{name} cannot be loaded: {format_exception(error)}") from error


def encode_state(metadata: ModelMetadata, files: Files, plugins: Plugins) -> dict[str, Any]:
    """Convert a model's parts to built-in types, so that a pickle names no internal class."""
    return {
        "metadata": metadata.model_dump_json(),
        "files": files,
        "plugins": {
            name: None if name in catalog.BOOSTERS else asdict(plugin, dict_factory=_encode_paths)
            for name, plugin in plugins.items()
        },
    }


def decode_state(state: Mapping[str, Any]) -> ModelParts:
    """Invert `encode_state`. In a legacy pickle, `state["metadata"]` is a dict and not JSON."""
    stored = state["metadata"]
    fields = json.loads(stored) if isinstance(stored, str) else stored
    require_supported_format("the pickled model", fields["format"], FORMAT)
    plugins = {name: _decode_plugin(name, plugin) for name, plugin in state["plugins"].items()}
    return ModelMetadata.model_validate(fields), state["files"], plugins


def _encode_paths(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in fields}


def _decode_plugin(name: str, fields: Any) -> "Plugin":
    if name in catalog.BOOSTERS:
        return resolve_plugin(name)
    from bench.plugins import Plugin
    from bench.plugins.dependencies import Source
    from bench.plugins.pickling import ObjectPlugin

    sources = {
        module: Source(Path(source["path"]), source["code"], source["is_package"])
        for module, source in fields["sources"].items()
    }
    arguments = fields | {"sources": sources, "file": fields["file"] and Path(fields["file"])}
    return (ObjectPlugin if "content" in fields else Plugin)(**arguments)
