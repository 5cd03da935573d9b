"""What the printer and the parser share: the registry of custom forms, and how values are named."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorkiln.ir.operations import Operation

if TYPE_CHECKING:
    from tensorkiln.ir.text.parser import Draft, Parser
    from tensorkiln.ir.text.printer import Printer

# The argument attribute that holds the name that a model gave to one of its inputs.
NAME_ATTRIBUTE = "tk.name"
_IMPLIED_DIALECTS = ("builtin", "func", "arith", "memref", "math")
_RENAMED = {"arith.maxf": "arith.maximumf", "arith.minf": "arith.minimumf", "math.abs": "math.absf"}


class SsaName(str):
    """A value's name in the text that it was read from, such as `%4`. It is for messages, and is never printed."""

    __slots__ = ()


@dataclass(frozen=True)
class Form:
    """The custom syntax of an operation, which follows its name.

    `parse` fills in a draft. `print` gets only operations that verify, and gives their text with its leading space.
    """

    parse: Callable[[Parser, Draft], None]
    print: Callable[[Printer, Operation], str]


FORMS: dict[str, Form] = {}
# Run on an operation that has been read in either form, before it is verified.
NORMALISERS: dict[str, Callable[[Operation], None]] = {}


def define_form(
    *names: str, parse: Callable[[Parser, Draft], None], print: Callable[[Printer, Operation], str]
) -> None:
    FORMS.update(dict.fromkeys(names, Form(parse, print)))


def current_name(written: str) -> str:
    """An operation's name today. A function's body may leave out `func.`, and older MLIR left out more."""
    if written in FORMS:
        return written
    bare = written.removeprefix("std.").removeprefix("builtin.")
    if "." not in bare:
        return next((name for dialect in _IMPLIED_DIALECTS if (name := f"{dialect}.{bare}") in FORMS), written)
    return _RENAMED.get(written, written)
