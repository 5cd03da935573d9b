"""The spelling of each field of `Flags` on a command line, in both directions."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal, get_origin

from tensorkiln.flags import Flags

_SIZE = r"(?:\d{1,18}|\?|-1)"
_SHAPE = re.compile(rf"(.+?):\[?((?:{_SIZE}(?:\s*[xX\u00d7,]\s*{_SIZE})*)?)\]?(?:,\s*|\Z)", re.DOTALL | re.ASCII)
_MAX_SHAPE_TEXT = 4096
_TRUTH = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}


class UsageError(ValueError):
    """The flags or the arguments are wrong."""


@dataclass(frozen=True)
class Option:
    field: str
    kind: Literal["switch", "value", "list", "shapes"]
    description: str
    default: Any

    @property
    def name(self) -> str:
        return self.field.rstrip("_").replace("_", "-")

    @property
    def usage(self) -> str:
        if self.field == "opt_level":
            return "-O0 ... -O3"
        word = "DIR" if self.field == "calibration_data" else self.field.rpartition("_")[2].upper()
        listed = "=NAME,..." if self.field == "overridable" else "=PASS,..."
        return f"--{self.name}" + {"switch": "", "list": listed, "shapes": "=NAME:1x128"}.get(self.kind, f"={word}")

    def read(self, text: str, earlier: Any) -> Any:
        """The field's value. A list or a shape adds to the `earlier` ones; any other value replaces it."""
        match self.kind:
            case "switch":
                return read_truth(self.name, text)
            case "list":
                return (*(earlier or ()), *filter(None, map(str.strip, text.split(","))))
            case "shapes":
                return {**(earlier or {}), **_read_shapes(text)}
        return text

    def write(self, value: Any) -> list[str]:
        match self.kind:
            case "switch":
                return [f"--{self.name}" + ("" if value else "=false")]
            case "list":
                return [f"--{self.name}={','.join(value)}"]
            case "shapes":
                return [f"--{self.name}={name}:{_write_shape(shape)}" for name, shape in value.items()]
        return [] if value is None else [f"-O{value}" if self.field == "opt_level" else f"--{self.name}={value}"]


def _options() -> dict[str, Option]:
    kinds: dict[Any, Any] = {bool: "switch", tuple: "list", dict: "shapes"}
    options = [
        Option(
            name,
            kinds.get(get_origin(field.annotation) or field.annotation, "value"),
            field.description or "",
            field.default,
        )
        for name, field in Flags.model_fields.items()
    ]
    return {option.name: option for option in options}


OPTIONS = _options()


def format_flags(flags: Flags) -> list[str]:
    """The flags that were given, even where they repeat a default, since that may override a `RUN` line."""
    given = (option for option in OPTIONS.values() if option.field in flags.model_fields_set)
    return [word for option in given for word in option.write(getattr(flags, option.field))]


def read_truth(flag: str, text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise UsageError(f"--{flag} takes true or false, not '{text}'")
    return _TRUTH[text.lower()]


def _read_shapes(text: str) -> dict[str, tuple[int | None, ...]]:
    """A name may hold colons, as TensorFlow's `input:0` does."""
    shapes: dict[str, tuple[int | None, ...]] = {}
    position = 0
    while position < len(text) or not shapes:
        match = _SHAPE.match(text, position) if len(text) <= _MAX_SHAPE_TEXT else None
        if match is None:
            raise UsageError(f"--input-shape takes NAME:1x128, with ? for a size left open, not '{text[:200]}'")
        shapes[match[1]] = tuple(int(size) if size.isdigit() else None for size in re.findall(_SIZE, match[2]))
        position = match.end()
    return shapes


def _write_shape(shape: tuple[int | None, ...]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape)
