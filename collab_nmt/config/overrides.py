"""Settings addressed by dotted keys, such as `train.steps`."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from collab_nmt.errors import UserError, make_unknown_name_error

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "yes": True, "no": False}
_TYPE_DESCRIPTIONS = {int: "an integer", float: "a number", bool: "true or false", str: "text"}


class Setting(NamedTuple):
    key: str
    value: Any
    type: Any
    help: str
    minimum: float
    maximum: float

    def parse(self, value: Any) -> Any:
        """Converts a value or a flag's text to this setting's type, and checks its range."""
        text = str(value)
        type_args = get_args(self.type)
        if type(None) in type_args and text.lower() == "none":
            return None
        if get_origin(self.type) is Literal:
            if text.lower() not in type_args:
                raise UserError(f"{self.key} must be one of {', '.join(type_args)}, not '{text}'.")
            return text.lower()
        value_type = type_args[0] if type_args else self.type
        try:
            parsed = _BOOLEANS[text.lower()] if value_type is bool else value_type(text)
        except KeyError, ValueError:
            raise UserError(
                f"{self.key} must be {_TYPE_DESCRIPTIONS[value_type]}, not '{text}'."
            ) from None
        if value_type not in (int, float):
            return parsed
        if not (self.minimum <= parsed <= self.maximum and parsed < math.inf):
            upper_bound = f" and at most {self.maximum}" if self.maximum < math.inf else ""
            raise UserError(f"{self.key} must be at least {self.minimum}{upper_bound}, not {text}.")
        return parsed


def iter_settings(section: Any, prefix: str = "") -> Iterator[Setting]:
    """Every setting in a configuration, or in one of its sections."""
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from iter_settings(value, f"{prefix}{field.name}.")
        elif field.metadata:
            yield Setting(prefix + field.name, value, field.type, **field.metadata)


def flatten_config(section: Any) -> dict[str, Any]:
    return {setting.key: setting.value for setting in iter_settings(section)}


def apply_overrides[Section](section: Section, overrides: Mapping[str, Any]) -> Section:
    """A copy of `section` with `overrides` applied, each checked for its type and range."""
    settings = {setting.key: setting for setting in iter_settings(section)}
    for key, value in overrides.items():
        if key not in settings:
            raise make_unknown_name_error("setting", key, settings)
        section = _replace_nested(section, key, settings[key].parse(value))
    return section


def _replace_nested(section: Any, key: str, value: Any) -> Any:
    name, _, subkey = key.partition(".")
    if subkey:
        value = _replace_nested(getattr(section, name), subkey, value)
    return dataclasses.replace(section, **{name: value})
