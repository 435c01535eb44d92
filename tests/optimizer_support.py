"""A synthetic search problem for the optimizer tests."""

import pkgutil

from bench import catalog
from bench.optimizers.base import Signal
from bench.suite.space import Dimension

OPTIMIZERS = {
    name: pkgutil.resolve_name(reference) for name, reference in catalog.OPTIMIZERS.items()
}
NUMERIC_SPACE = {"x": Dimension(low=0.01, high=1.0, log=True), "n": Dimension(low=1, high=9)}


def compute_loss(params):
    return (params["x"] - 0.2) ** 2 + abs(params["n"] - 4) / 50


def collect_proposals(name, problem, count, **options):
    """Return the first `count` configurations of the optimizer `name` under `compute_loss`."""
    optimizer, proposals = OPTIMIZERS[name](problem, **options), []
    while len(proposals) < count and (response := optimizer.ask()) is not Signal.DONE:
        optimizer.tell(len(proposals), [compute_loss({"x": 1.0, "n": 9} | response.params)])
        proposals.append(response.params)
    return proposals
