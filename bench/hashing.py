"""Content hashes that are identical in every process and on every platform."""

import json
from hashlib import sha256
from typing import Any

import numpy as np


def compute_hash(*values: Any) -> str:
    """Return the SHA-256 of JSON-serializable `values`, which may contain arrays and bytes."""
    return sha256(json.dumps(values, sort_keys=True, default=_hash_binary).encode()).hexdigest()


def derive_seed(*values: Any) -> int:
    """Return a 31-bit seed that is independent for each distinct tuple of `values`."""
    return int(compute_hash(*values), 16) % 2**31


def _hash_binary(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{sha256(np.ascontiguousarray(value).data).hexdigest()}"
    if isinstance(value, bytes):
        return sha256(value).hexdigest()
    raise TypeError(f"a hashed value must be a number, string, list or dict, got {value!r}")
