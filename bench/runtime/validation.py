"""The base model of validated options, and the description of their errors."""

import re
from itertools import filterfalse
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from bench.errors import suggest_name


class StrictModel(BaseModel):
    """An immutable TOML table that coerces no types, and suggests a key for an unknown one."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, config: Any) -> Any:
        if isinstance(config, dict) and cls.model_config.get("extra") != "allow":
            for key, value in config.items():
                if key not in cls.model_fields:
                    hint = suggest_name(str(key), cls.model_fields)
                    raise ValueError(f"unknown key {key!r} (value {value!r:.80}); {hint}")
        return config

    def _format_values(self, *keys: str) -> str:
        """Return "key = value" for each of `keys` that is set, for an error message."""
        values = {key: getattr(self, key) for key in keys if key in self.model_fields_set}
        pairs = [f"{key} = {value!r:.80}" for key, value in values.items() if value is not None]
        return ", ".join(pairs) or "none of them"


_UNION_BRANCH_PATTERN = re.compile(r"<\w+>|(int|float|str|bool|constrained-\w+)|[\w-]+\[.*")


def describe_validation_error(error: ValidationError) -> tuple[str, str]:
    """Return the first invalid key of `error`, and a message with each accepted alternative."""
    details_by_key: dict[str, list[Any]] = {}
    for detail in error.errors():
        key_path = filterfalse(_UNION_BRANCH_PATTERN.fullmatch, map(str, detail["loc"]))
        details_by_key.setdefault(".".join(key_path), []).append(detail)
    key, details = next(iter(details_by_key.items()))
    if details[0]["type"] == "value_error":
        return key, str(details[0]["ctx"]["error"])
    if details[0]["type"] == "missing":
        return key, "this key is required"
    value = details[0]["input"]
    # Keep the predicate of each message: "Input should be a valid integer" becomes "be a valid …".
    rule = " or ".join(
        re.sub(r"^(\w+ should|Value error, must) |( after validation|, got ).*", "", detail["msg"])
        for detail in details
    ).replace(" or be ", " or ")
    rule = re.sub(r"a valid dictionary( or instance of \w+)?", "a table", rule)
    choices = re.findall(r"'(\w+)'", rule)
    hint = f"; {suggest_name(value, choices)}" if choices and isinstance(value, str) else ""
    return key, f"must {rule}, got {value!r:.80}{hint}"
