"""Makes a third-party sampler or pruner depend only on the seed of one search."""

import copyreg
import pickle
import random
import re
from _thread import LockType, allocate_lock
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
from optuna.samplers._lazy_random_state import LazyRandomState
from optuna.search_space import IntersectionSearchSpace

_SEED_ATTRIBUTE = re.compile(r"_*(\w+_)?(seed|random_state)")
_SEED_TYPES = (int, np.int64, np.uint32, np.uint64, type(None))


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed `random`, `np.random` and new unseeded NumPy generators, and restore them on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    draw_entropy = vars(np.random.bit_generator)["randbits"]
    random.seed(seed)
    np.random.seed(seed)
    vars(np.random.bit_generator)["randbits"] = random.getrandbits
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        vars(np.random.bit_generator)["randbits"] = draw_entropy


def copy_with_seed(component: Any, seed: int) -> Any:
    """Return a deep copy of `component` whose random generators and seed attributes use `seed`.

    Generators of one type get the same stream only if they had the same state.
    """
    copies: dict[int, Any] = {}
    # Optuna's genetic samplers have a lock, which `deepcopy` otherwise rejects.
    copyreg.pickle(LockType, lambda lock: (allocate_lock, ()))
    try:
        result = deepcopy(component, copies)
    finally:
        del copyreg.dispatch_table[LockType]
    states: dict[type, dict[bytes, int]] = {}
    for item in copies.values():
        if isinstance(item, IntersectionSearchSpace) and item._study_id is not None:
            raise ValueError(
                f"this {type(component).__name__} was already used in a study, and has state "
                "from its trials. Pass a new instance or the class."
            )
        if isinstance(item, LazyRandomState):  # Optuna gives all of its generators one seed.
            item._rng = np.random.RandomState(seed)
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            indices = states.setdefault(type(item), {})
            item_seed = seed ^ (indices.setdefault(pickle.dumps(item), len(indices)) << 16)
            if isinstance(item, np.random.Generator):
                item.bit_generator.state = type(item.bit_generator)(item_seed).state
            else:
                item.seed(item_seed)
        for name, value in getattr(item, "__dict__", {}).items():
            if _SEED_ATTRIBUTE.fullmatch(name) and type(value) in _SEED_TYPES:
                vars(item)[name] = seed
    return result
