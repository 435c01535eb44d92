"""The files of an export: the model, and what predicts with it without boostbench."""

import re
from importlib.metadata import packages_distributions, version
from pathlib import Path

from bench import catalog
from bench.filesystem import read_normalized_bytes
from bench.hashing import compute_hash
from bench.plugins.dependencies import iter_imports
from bench.plugins.pickling import list_imported_modules
from bench.runtime.loader import list_untrusted_code
from bench.runtime.metadata import METADATA_FILE, ModelMetadata
from bench.runtime.predictor import Predictor

_PACKAGE = Path(__file__).parent.parent
_RUNTIME_SOURCES = "runtime/**/*.py plugins/*.py catalog.py errors.py hashing.py types.py"
"""Glob patterns of `bench.runtime` and the layers below it."""
_RUNTIME_LIBRARIES = (
    "chardet clevercsv liac-arff numpy pandas pyarrow pydantic python-calamine scipy"
)
_REQUIREMENTS_FILE = "requirements.txt"
_TEMPLATES = {
    "predict.py": '''\
"""Predict with the model in this directory. It needs requirements.txt, and not boostbench.

    python predict.py new.csv --out scored.csv

Importing this module loads the model, whose methods take a DataFrame, a dict or a file's path.
"""

import sys
from pathlib import Path

DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(DIRECTORY / "code"))

from {package}.errors import UserError
from {package}.runtime.standalone import load_model, run_command

if __name__ == "__main__":
    sys.exit(run_command(DIRECTORY))

model = load_model(DIRECTORY)
{methods}''',
    "MLmodel": """\
flavors:
  python_function:
    code: code
    env:
      virtualenv: python_env.yaml
    loader_module: {package}.runtime.standalone
    python_version: {python}
""",
    "python_env.yaml": """\
python: {python}
build_dependencies: [pip]
dependencies: [-r requirements.txt, mlflow]
""",
}


def build_export_files(predictor: Predictor) -> dict[str, bytes]:
    """Return the content of each file but the plug-ins, and set `predictor.metadata.runtime`.

    The copied package is named after its content, so that the exports of several releases can be
    imported in one process.
    """
    metadata = predictor.metadata
    sources = {"__init__.py": b'"""A copy of the prediction code of boostbench (MIT License)."""\n'}
    sources |= {
        file.relative_to(_PACKAGE).as_posix(): read_normalized_bytes(file)
        for pattern in _RUNTIME_SOURCES.split()
        for file in _PACKAGE.glob(pattern)
    }
    package = metadata.runtime = f"boostbench_{compute_hash(sources)[:8]}"
    texts = {
        f"code/{package}/{name}": re.sub(r"(?m)^( *from )bench\b", rf"\1{package}", code.decode())
        for name, code in sources.items()
    }
    method_names = ["predict", "predict_proba"] if metadata.classes else ["predict"]
    methods = "".join(f"{name} = model.{name}\n" for name in method_names)
    texts |= {
        name: template.format(package=package, python=metadata.libraries["python"], methods=methods)
        for name, template in _TEMPLATES.items()
    }
    texts[_REQUIREMENTS_FILE] = _format_requirements(predictor)
    texts[METADATA_FILE] = metadata.model_dump_json(indent=1) + "\n"
    return predictor.files | {name: text.encode() for name, text in texts.items()}


def list_exported_files(directory: Path) -> set[str]:
    """Return the relative paths that an export wrote to `directory`."""
    if not (directory / METADATA_FILE).exists():
        return set()
    metadata = ModelMetadata.read(directory)
    names = {METADATA_FILE, *metadata.plugins, *(n for m in metadata.members for n in m.files)}
    if metadata.runtime:
        package = directory / "code" / metadata.runtime
        paths = [package, *(path for path in package.rglob("*") if path.suffix != ".pyc")]
        names |= {_REQUIREMENTS_FILE, *_TEMPLATES}
        names |= {path.relative_to(directory).as_posix() for path in paths}
    return names


def _format_requirements(predictor: Predictor) -> str:
    """Pin the libraries that the runtime, the members and the user's code import."""
    metadata = predictor.metadata
    names = {*_RUNTIME_LIBRARIES.split(), *(m.booster for m in metadata.members if m.link)}
    lines = [f"# The model was exported with Python {metadata.libraries['python']}."]
    if metadata.uses_sklearn:
        names |= {"scikit-learn", "skops"}
    if metadata.original and metadata.original.container == "polars":
        names.add("polars")
    if list_untrusted_code(metadata, predictor.files):
        modules = _find_imported_packages(predictor)
        if "bench" in modules:
            lines.append("# Its plug-in imports boostbench, so install boostbench as well.")
        distributions = dict(packages_distributions()) | {name: [name] for name in catalog.BOOSTERS}
        names |= {name for module in modules - {"bench"} for name in distributions.get(module, [])}
        names |= {"cloudpickle", "platformdirs"}
    versions = {name.lower(): metadata.libraries.get(name) or version(name) for name in names}
    return "\n".join([*lines, *(f"{name}=={versions[name]}" for name in sorted(versions)), ""])


def _find_imported_packages(predictor: Predictor) -> set[str]:
    """Return the top-level packages that the model's pickles and plug-in files import."""
    metadata = predictor.metadata
    stored_objects = [
        getattr(fitted, "estimator", fitted)
        for member, fitted in zip(metadata.members, predictor.fitted, strict=True)
        if not member.is_native
    ]
    modules = list_imported_modules([stored_objects, predictor.recipes])
    for reference, plugin in predictor.plugins.items():
        if reference not in catalog.MODELS:
            modules.add(plugin.module)
            for name, source in plugin.sources.items():
                parent = name if source.is_package else name.rpartition(".")[0]
                modules.update(iter_imports(source, parent))
    return {module.partition(".")[0] for module in modules}
