"""Library-independent descriptions of training objectives."""

from dataclasses import dataclass, replace

import numpy as np

from bench.metrics import Task
from bench.runtime.outputs import Link as Link
from bench.runtime.outputs import as_shares as as_shares
from bench.runtime.outputs import from_raw as from_raw


@dataclass(frozen=True)
class Loss:
    """The objective that a configuration minimizes. The defaults describe an unknown objective.

    Attributes:
        metric: The metric for early stopping and ranking, if it is not the task's default.
        link: The link function, which relates raw scores to predictions.
        tasks: The tasks that the objective supports.
        shifts: Whether the model is translation-equivariant: adding a constant to the labels adds
            it to the predictions.
        scales: Whether it is scale-equivariant: multiplying the labels multiplies the predictions.
    """

    metric: str | None = None
    link: Link | None = None
    tasks: tuple[Task, ...] = ("binary", "multiclass", "regression")
    shifts: bool = False
    scales: bool = False


SQUARED = Loss(None, "identity", ("regression",), shifts=True, scales=True)
ABSOLUTE = replace(SQUARED, metric="mae")
ROBUST = replace(ABSOLUTE, scales=False)
"""The Huber loss and similar ones, which have a parameter in the target's units."""
POISSON = Loss("poisson_deviance", "log", ("regression",), scales=True)
GAMMA = replace(POISSON, metric="gamma_deviance")
LOGISTIC = Loss(None, "logit", ("binary", "regression"))
"""In regression, it requires labels in [0, 1]."""
SOFTMAX = Loss(None, "softmax", ("multiclass",))
ONE_AGAINST_REST = replace(SOFTMAX, link="one_against_rest")
OTHER_REGRESSION = Loss(None, "identity", ("regression",))
USUAL: dict[Task, Loss] = {"binary": LOGISTIC, "multiclass": SOFTMAX, "regression": SQUARED}


def quantile(level: float) -> Loss:
    """Return the pinball loss for the quantile `level`, which is between 0 and 1."""
    return replace(SQUARED, metric=f"pinball_{_format_number(level)}")


def expectile(level: float) -> Loss:
    """Return the asymmetric squared loss for the expectile `level`, which is between 0 and 1."""
    return replace(SQUARED, metric=f"expectile_{_format_number(level)}")


def tweedie(power: float) -> Loss:
    """Return the Tweedie loss with variance `power`: Poisson at 1, and gamma at 2."""
    if float(power) in (1, 2):
        return POISSON if float(power) == 1 else GAMMA
    return replace(POISSON, metric=f"tweedie_deviance_{_format_number(power)}")


def _format_number(number: float) -> str:
    return np.format_float_positional(float(np.ravel(number).item()))
