"""The table of operators. Each is one function over the primitives, registered by domain, name and opset."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, NoReturn, Protocol, TypeVar, runtime_checkable

from onnx.defs import OpSchema

from tensorkiln.frontends.onnx.opsets import find_schema
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import DeclaredTensorType, Type
from tensorkiln.primitives.control import SizeLessons

Function = TypeVar("Function", bound=Callable[..., Any])
Written = TypeVar("Written")


@dataclass(frozen=True)
class Node:
    """What an operator may know of its node besides operands and attributes. It asks with a parameter `node`."""

    opset: int
    wanted: tuple[bool, ...]
    declared: tuple[Type, ...]
    attributes: Mapping[str, Any]


@dataclass
class Lessons:
    """What lowering has found out about a loop's body by trying it.

    Each try of an enclosing loop lowers the body again. Starting afresh would double the work at each level.
    """

    sizes: SizeLessons = field(default_factory=SizeLessons)
    # For each carried sequence, by position, what its tensors have in common.
    elements: dict[int, DeclaredTensorType | None] = field(default_factory=dict)
    tries: int = 0
    has_fault: bool = False


@runtime_checkable
class Fault(Protocol):
    """Why a subgraph cannot run."""

    def unless(self, is_avoided: Dim) -> None:
        """Fails the runs in which the condition does not hold, with a warning now; or the model, if it never does."""

    def reject(self, *others: Fault) -> NoReturn:
        """No run could avoid them all."""


class Subgraph(Protocol):
    """A graph attribute. Each call writes its primitives anew, for the given arguments."""

    @property
    def argument_types(self) -> Sequence[Type]: ...

    @property
    def result_types(self) -> Sequence[Type]: ...

    @property
    def captured(self) -> Sequence[Any]:
        """The values that it reads from the graphs around it."""

    @property
    def lessons(self) -> Lessons: ...

    def __call__(self, *arguments: Any) -> list[Any]: ...

    def attempt(self, write: Callable[[], Written]) -> Written | Fault:
        """For code that a run may not reach: what `write` gives, or the fault that a call in it finds."""


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    widens: bool
    decides: bool = False

    @cached_property
    def _kinds(self) -> Mapping[str, object]:
        return {name: parameter.kind for name, parameter in inspect.signature(self.function).parameters.items()}

    def takes(self, keyword: str) -> bool:
        """A function with `**options` takes every attribute, but `node` only by name."""
        takes_all = inspect.Parameter.VAR_KEYWORD in self._kinds.values() and keyword != "node"
        return takes_all or self._kinds.get(keyword) is inspect.Parameter.KEYWORD_ONLY


_OPERATORS: dict[tuple[str, str], list[Operator]] = defaultdict(list)
_COMMON: set[tuple[str, str]] = set()
_STATED_SCHEMAS: dict[tuple[str, str], Callable[[], OpSchema]] = {}


def operator(
    name: str,
    *,
    since: int = 1,
    domain: str = "",
    widens: bool = True,
    decides: bool = False,
) -> Callable[[Function], Function]:
    """Register a function as an operator, from opset `since` until a later registration.

    Operands arrive by position, as None where left out. Attributes arrive by keyword, with their schema's defaults.
    It returns a value or a sequence of them. f16 and bf16 operands arrive as f32 and the results go back, unless
    `widens` is off, as it is for operators that only move data. f16 arrives as the operator before computed it, unless
    this one `decides` by comparing or rounding, and so must see what the model's type holds.
    """

    def register(function: Function) -> Function:
        _OPERATORS[domain, name].append(Operator(function, since, widens, decides))
        return function

    return register


def note_common_operators() -> None:
    """Those registered so far can be looked up without the rest. No other family may add a later version of one."""
    _COMMON.update(_OPERATORS)


def all_operators() -> dict[tuple[str, str], list[Operator]]:
    import_module("tensorkiln.operators.all_families")
    return _OPERATORS


def has_operator(domain: str, name: str) -> bool:
    return (domain, name) in _COMMON or (domain, name) in all_operators()


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    common = _newest(_OPERATORS[domain, name], opset) if (domain, name) in _COMMON else None
    return common or _newest(all_operators().get((domain, name), ()), opset)


def _newest(versions: Sequence[Operator], opset: int) -> Operator | None:
    return max((each for each in versions if each.since <= opset), key=lambda each: each.since, default=None)


def state_schema(domain: str, name: str, build: Callable[[], OpSchema]) -> None:
    """Add a schema that the `onnx` package lacks. Building them all would slow every start."""
    _STATED_SCHEMAS[domain, name] = build


def schema_of(domain: str, name: str, opset: int) -> OpSchema | None:
    if schema := find_schema(domain, name, opset):
        return schema
    all_operators()  # Their families state the schemas.
    build = _STATED_SCHEMAS.get((domain, name))
    return build() if build else None
