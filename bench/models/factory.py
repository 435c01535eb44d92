"""Build a `Model` from the plug-in that a suite's `use` key names."""

from typing import Any, NamedTuple

from bench import catalog
from bench.metrics import Task
from bench.models.base import Model
from bench.plugins import Plugin


class WithPreparedMatrix(NamedTuple):
    """Marks an estimator instance that receives the preprocessed matrix, like a built-in one."""

    estimator: Any


def build_model(plugin: Plugin, task: Task, class_count: int) -> Model:
    """Instantiate the `Model` class that `plugin` loads, or wrap its scikit-learn estimator."""
    loaded = plugin.load()
    if isinstance(loaded, type) and hasattr(loaded, "prepare"):
        model: Model = loaded(task, class_count)
        return model
    from bench.models.estimator_parameters import EstimatorWithObjects, ParameterObjects
    from bench.models.sklearn import SklearnModel
    from bench.models.user_estimator import UserEstimator

    loaded, objects = (
        loaded if isinstance(loaded, EstimatorWithObjects) else (loaded, ParameterObjects())
    )
    if isinstance(loaded, WithPreparedMatrix):
        return SklearnModel(loaded.estimator, task, class_count, objects)
    references = {catalog.resolve_model_reference(name, task) for name in catalog.ESTIMATORS}
    is_built_in = f"{plugin.module}:{plugin.name}" in references
    return (SklearnModel if is_built_in else UserEstimator)(loaded, task, class_count, objects)
