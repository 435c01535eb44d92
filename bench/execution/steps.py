"""A worker's cache of the steps that precede training: encoding and binning a fold."""

from collections.abc import Callable
from typing import Any, NamedTuple

from bench.timing import Stopwatch

_MIN_STEP_BYTES = 1_000_000


class Step(NamedTuple):
    """The result of a step, the time that it took, and its estimated size."""

    value: Any
    seconds: float
    byte_count: int


class StepCache:
    """Keeps the most recently used steps that fit in a byte limit, and always the latest."""

    def __init__(self) -> None:
        self._steps: dict[str, Step] = {}

    def get(self, key: str) -> Step | None:
        """Return the step `key` and mark it as the most recently used, or return None."""
        if key in self._steps:
            self._steps[key] = self._steps.pop(key)
        return self._steps.get(key)

    def compute(
        self, key: str, function: Callable[[], Any], byte_count: int, max_bytes: int
    ) -> Step:
        """Evict steps until `byte_count` more bytes fit in `max_bytes`, and run `function`."""
        steps, byte_count = self._steps, max(byte_count, _MIN_STEP_BYTES)
        while steps and sum(step.byte_count for step in steps.values()) + byte_count > max_bytes:
            del steps[next(iter(steps))]
        stopwatch = Stopwatch()
        steps[key] = Step(function(), stopwatch.get_elapsed_seconds(), byte_count)
        return steps[key]
