"""`UserError`, and helpers that format error messages."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

is_command_line = ContextVar("is_command_line", default=False)
_MAX_LISTED_NAMES = 15
_MAX_MESSAGE_LENGTH = 300
_SOURCE_LOCATION = re.compile(
    r"\[\d\d:\d\d:\d\d\] | at \S+\.\w+, line \d+ ?\.?|\S+\.(cc|cpp|h|cu):\d+: "
    r"|(?<![\w.])([A-Za-z]:)?([/\\][\w.~-]+)+[/\\]"
)
_MISSING_OPENMP = re.compile(
    r"Library not loaded: \S*libomp|libgomp\S*: cannot open shared object file"
    r"|OpenMP runtime is not installed|Could not find module .*lib_lightgbm\.dll"
)
_MISSING_OPENMP_MESSAGE = (
    "the booster's native library cannot be loaded, usually because the OpenMP runtime is missing; "
    "run `brew install libomp` on macOS or `apt-get install libgomp1` on Debian and Ubuntu, or "
    "install the Microsoft Visual C++ Redistributable on Windows"
)


class UserError(Exception):
    """Invalid input. The command line prints the message without a traceback."""


def format_option(name: str, value: object = None) -> str:
    """Format the parameter `name` for the calling interface: `trust=True`, or `--trust`."""
    if not is_command_line.get():
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = "--" + name.replace("_", "-")
    return f"`{flag}`" if value is None or value is True else f"`{flag} {value}`"


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint with the closest match to `name` in `valid_names`, or else a list of them."""
    names = sorted(valid_names)
    by_lowercase = {candidate.lower(): candidate for candidate in names}
    if matches := get_close_matches(name.lower(), by_lowercase, n=1):
        return f"did you mean {by_lowercase[matches[0]]!r}?"
    if not names:
        return "there are none to choose from"
    ellipsis = ", …" if len(names) > _MAX_LISTED_NAMES else ""
    return f"choose from {', '.join(map(repr, names[:_MAX_LISTED_NAMES]))}{ellipsis}"


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the error message for a `name` of the given `kind` that is not in `valid_names`."""
    return f"unknown {kind} {name!r}; {suggest_name(name, valid_names)}"


def format_quoted_names(names: list[str]) -> str:
    """Quote and join `names`. Those beyond `_MAX_LISTED_NAMES` are only counted."""
    text = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count:,} more" if omitted_count > 0 else text


def format_exception(error: BaseException) -> str:
    """Format `error` as one line, without the paths and timestamps that libraries include."""
    if isinstance(error, UserError):
        return str(error)
    if _MISSING_OPENMP.search(str(error)):
        return _MISSING_OPENMP_MESSAGE
    line = _SOURCE_LOCATION.sub("", next(iter(str(error).strip().splitlines()), ""))
    return f"{type(error).__name__}: {line}"[:_MAX_MESSAGE_LENGTH].strip(": ")


def format_traceback(error: BaseException) -> str:
    """Format the traceback of `error` for publication: each path keeps only its last directory."""
    text = "".join(traceback.format_exception(error))
    return re.sub(r'(?m)^( +File ").*[/\\](?=[^/\\]+[/\\][^/\\]+", line)', r"\1", text)


@contextmanager
def wrap_corrupt_file_errors(file: object) -> Iterator[None]:
    """Convert an error in reading or parsing the stored `file` into a UserError."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{file} is damaged: {reason.splitlines()[0]}") from None


def require_supported_format(directory: object, stored_format: int, max_format: int) -> None:
    """Raise UserError if a later release wrote `directory`."""
    if stored_format > max_format:
        raise UserError(
            f"{directory} has format {stored_format}, but this release reads formats up to "
            f"{max_format}; upgrade boostbench"
        )
