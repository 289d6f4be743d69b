"""Settings that people type: immutable, checked, and refused with the key's name."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from labctl.errors import LabctlError, did_you_mean
from labctl.files import read_text

MAX_TOML_BYTES = 1_000_000
MAX_TOML_DEPTH = 32
# tomllib's memory grows with the square of the number of dots in a key, so such a key is never given to it.
LONG_DOTTED_KEY = re.compile(rf"""(\.[ \t]*[\w"'-]+[ \t]*){{{MAX_TOML_DEPTH}}}""")


class Settings(BaseModel):
    """The base of every table of settings. Subclass it, and declare the keys as pydantic fields.

    An instance cannot be changed. Unknown keys, NaN and infinity are refused.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}.{did_you_mean(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        """Returns the settings that `values` describe. `source` says where they came from, for the message.

        Raises:
            LabctlError: A key is unknown or missing, or a value is wrong. The message names the first such
                key.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            # People count a list's items from 1.
            key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
            cause = first["msg"].removeprefix("Value error, ")
            if isinstance(first["input"], str | int | float):
                cause += f" (got {first['input']!r})"
            raise LabctlError(": ".join(filter(None, (source, key, cause)))) from error

    def changed(self, source: str = "settings", /, **changes: Any) -> Self:
        """Returns a copy with `changes`, checked as by `parse`."""
        return self.parse({**self.model_dump(), **changes}, source)


class GrownSettings(Settings):
    """Settings that have gained keys since they were first stored, compared or sent.

    A key in `LATER_KEYS` is left out of a dump while it has its default, so older dumps stay equal.
    """

    LATER_KEYS: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_unused_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values: dict[str, Any] = dump(self)
        for key in self.LATER_KEYS:
            if getattr(self, key) == type(self).model_fields[key].default:
                values.pop(key, None)
        return values


def read_toml(path: Path) -> dict[str, Any]:
    """Returns the contents of a TOML file in UTF-8, with or without a byte-order mark.

    Raises:
        LabctlError: The file cannot be read, is over 1 MB, or is refused by `parse_toml`.
    """
    text = read_text(path, MAX_TOML_BYTES, kind="a settings file", save_as="with the encoding UTF-8")
    return parse_toml(text, str(path))


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Returns the values in TOML text. `source` says where the text came from, for a message.

    Raises:
        LabctlError: The text is not TOML, or nests more than 32 levels deep.
    """
    too_deep = LabctlError(f"{source} nests tables or lists more than {MAX_TOML_DEPTH} levels deep.")
    if LONG_DOTTED_KEY.search(text):
        raise too_deep
    try:
        values = tomllib.loads(text)
        depth = _depth(values)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        message = f"{source} is not valid TOML: {error}."
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            # Quoted with escapes, so that a pasted non-breaking space shows.
            message += f" It reads: {line[:120]!r}"
        raise LabctlError(message) from error
    if depth > MAX_TOML_DEPTH:
        raise too_deep
    return values


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_depth, value), default=0)


def first_difference(ours: Any, theirs: Any, key: str = "") -> str | None:
    """Returns the dotted key at which two nested dicts first differ, or None if they are equal.

    `key` is the dotted key of the two values themselves, if they lie inside others.
    """
    if ours == theirs:
        return None
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name in ours | theirs:
            path = f"{key}.{name}" if key else name
            if name not in ours or name not in theirs:
                return path
            if ours[name] != theirs[name]:
                return first_difference(ours[name], theirs[name], path)
    return key
