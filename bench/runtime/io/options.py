"""The options for reading a table."""

import codecs
import re
from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from bench.runtime.validation import StrictModel


class Reading(StrictModel):
    """The options for reading a dataset's file. Each overrides the automatic detection."""

    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    skip_rows: NonNegativeInt | None = None
    sheet: str | None = None
    columns: list[str] | None = None
    date_format: str | None = None
    missing: list[str | int | float] = Field(default_factory=list)
    categorical: list[str] = Field(default_factory=list)

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise ValueError(
                f'must be a known encoding, such as "utf-8" or "cp1252", got {encoding!r}'
            ) from None
        return encoding

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        if separator in ("tab", r"\t"):  # A literal tab is hard to type in a shell.
            return "\t"
        if separator is not None and not re.fullmatch(r'[^\r\n"]', separator):
            raise ValueError(
                'must be "tab" or one character other than a double quote or a line break, got '
                f"{separator!r}"
            )
        return separator

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        if date_format is not None:
            codes = re.findall("%(.?)", date_format)
            if not codes or len(set(codes)) < len(codes) or set(codes) - set("aAbBdfHIjmMpSyYzZ"):
                raise ValueError(
                    f'must be a strptime format, such as "%d/%m/%Y", got {date_format!r}'
                )
        return date_format
