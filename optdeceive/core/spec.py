"""Validated descriptions: the base class, and the field types that instance files share."""

import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema, model_validator

from optdeceive.core.errors import InputError, listed, quoted, suggestion
from optdeceive.core.labels import column_key, label


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise InputError(f"{value} is not a number", "Give a number.")
    return value


def _as_count(value: Any) -> Any:
    """People write a million as 1e6."""
    exponential = isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d\d?", value)
    return float(value) if exponential else _not_boolean(value)


def as_label(value: Any) -> str:
    if not isinstance(value, str | Real | tuple):
        raise InputError(f"{quoted(value)} is not a label", "Give a name or a number.")
    return str(value).lower() if isinstance(value, bool) else label(value)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | Real) else value


def spelt(*known: str, **aliases: str) -> BeforeValidator:
    """Accepts one of these words in any letter case, with any punctuation."""
    spellings = {column_key(word): word for word in known} | aliases

    def standard(given: Any) -> str:
        if column_key(given) not in spellings:
            raise InputError(f"{quoted(given)} is not known", suggestion(given, known))
        return spellings[column_key(given)]

    return BeforeValidator(standard)


Source = Annotated[Any, WithJsonSchema({"type": "string"})]  # in Python, also a data frame or an environment
Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_as_count)]
Label = Annotated[str, BeforeValidator(as_label, json_schema_input_type=str | float)]
LabelList = Annotated[tuple[Label, ...], BeforeValidator(as_list, json_schema_input_type=list[Label] | Label)]


class Spec(BaseModel):
    """A frozen description that refuses unknown keys and NaN, and reports faults as InputError."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    one_of: ClassVar[tuple[str, ...]] = ()
    """Keys of which exactly one must be given."""

    shorthands: ClassVar[Mapping[str, str]] = {}
    """Nested keys that an override may name without their path."""

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as errors:
            raise input_error(errors) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            return fields
        for key in fields:
            if key not in cls.model_fields:
                home = cls.shorthands.get(key, "").partition(".")[0]
                remedy = f"Put it under `{home}`." if home else suggestion(key, cls.model_fields)
                raise InputError(f"unknown key {quoted(key)}", remedy, key=(str(key),))
        given = [key for key in cls.one_of if fields.get(key) is not None]
        if cls.one_of and len(given) != 1:
            cause = f"{listed(given)} exclude each other" if given else "a key is missing"
            raise InputError(cause, f"Give exactly one of {listed(cls.one_of)}.", key=tuple(given[-1:]))
        return {key: value for key, value in fields.items() if value is not None}

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some keys changed. Setting one of several exclusive keys drops the others."""
        dropped = self.one_of if any(key in changes for key in self.one_of) else ()
        return type(self)(**{key: getattr(self, key) for key in self.model_fields_set if key not in dropped} | changes)


def input_error(errors: ValidationError) -> InputError:
    """The first of pydantic's errors, in our form."""
    error = errors.errors()[0]
    if isinstance(own := error.get("ctx", {}).get("error"), InputError):
        own.key = () if own.file else (*error["loc"], *own.key)
        return own
    if error["type"] == "missing":
        return InputError("this key is missing", "Add it.", key=error["loc"])
    wanted = {"tuple_type": "a list", "model_type": "a mapping of keys to values"}.get(error["type"])
    remedy = f"It should be {wanted}" if wanted else error["msg"].replace("Input", "It").split(", unable")[0]
    remedy = re.sub(r"[\d.]{12,}", lambda digits: f"{float(digits[0]):g}", remedy)  # pydantic writes 1e100 in full
    return InputError(f"{quoted(error['input'])} is not allowed", f"{remedy}.", key=error["loc"])
