"""The shared types and the error type of suite validation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from bench.errors import UserError
from bench.runtime.validation import StrictModel as StrictModel

Number = int | float
Seed = Annotated[int, Field(ge=0, lt=2**31)]


class SuiteValidationError(Exception):
    """An invalid suite. The arguments are the key and the message.

    `loader.wrap_suite_errors` adds the name of the suite, and converts it to `UserError`.
    """

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))


@contextmanager
def prefix_error_path(key: str) -> Iterator[None]:
    """Re-raise a validation or user error of the block as a `SuiteValidationError` under `key`."""
    try:
        yield
    except (SuiteValidationError, UserError) as error:
        raise SuiteValidationError(key, str(error)) from error
