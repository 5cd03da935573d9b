"""What ONNX's operators and declarations leave open, and its two forms settle differently.

Each reader states its form's answer as an attribute, so nothing later asks what file a node came from. Each writer
states an answer that its form's reader would not assume: as that attribute in MLIR, and as metadata in an ONNX file.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.ir.types import DeclaredTensorType, NoneType

BINDING = "tk.binding"


class Binding(StrEnum):
    """The declared types that must hold. Any other that does not is only stale, and earns a warning."""

    ALL = "all"
    OUTPUT_ELEMENTS = "output-elements"
    NONE = "none"


def binding_of(module: Operation, default: Binding = Binding.OUTPUT_ELEMENTS) -> Binding:
    return read_binding(module.attributes.get(BINDING, default))


def read_binding(stated: object) -> Binding:
    if stated not in tuple(Binding):
        raise InvalidError("invalid-attribute", f"'{BINDING}' must be one of: {', '.join(Binding)}")
    return Binding(str(stated))


def binding_in_onnx_file(body: Block) -> Binding:
    """As in ONNX Runtime, a shape is only a hint. The exporters of classical models get element types wrong too."""
    is_classical = any(node.name.startswith("onnx.ai.onnx.ml.") for node in body.operations)
    return Binding.NONE if is_classical else Binding.OUTPUT_ELEMENTS


@dataclass(frozen=True)
class _Choice:
    """Where it `matters`, MLIR text assumes it and an ONNX file does not. The operator gets it by `keyword`."""

    keyword: str
    matters: Callable[[Operation], bool]


def _may_align_by_scales(resize: Operation) -> bool:
    has_scales = any(not isinstance(scales.type, NoneType) for scales in resize.operands[2:3])
    return has_scales and resize.attributes.get("coordinate_transformation_mode") == "align_corners"


def _may_lack_axes(squeeze: Operation) -> bool:
    sizes = [_declared_sizes(axes) or (0,) for axes in squeeze.operands[1:]]
    return not squeeze.attributes.get("axes") and not any(isinstance(size, int) and size for size, *_ in sizes)


_CHOICES = {
    "onnx.Resize": _Choice("unrounded_corners", _may_align_by_scales),
    "onnx.Squeeze": _Choice("fixed_rank", _may_lack_axes),
}


def open_choice(node: Operation) -> str | None:
    """The attribute that settles what the node means, if the two forms would read it differently."""
    choice = _CHOICES.get(node.name)
    return f"tk.{choice.keyword}" if choice and choice.matters(node) else None


def settle_choice(node: Operation, stated: Mapping[str, object], *, default: bool) -> None:
    if (key := open_choice(node)) is None:
        return
    if not isinstance(answer := stated.get(key, default), bool):
        raise InvalidError("bad-attribute", f"'{key}' must be true or false")
    if answer:
        node.attributes[key] = True


def chosen_keywords(node: Operation) -> dict[str, bool]:
    choice = _CHOICES.get(node.name)
    return {choice.keyword: True} if choice and node.attributes.get(f"tk.{choice.keyword}") is True else {}


def declared_squeeze_axes(node: Operation) -> list[int] | None:
    """The axes that a Squeeze of fixed rank drops, if its types tell, and it keeps one whose size may turn out 1."""
    if not node.attributes.get("tk.fixed_rank") or not node.operands or len(node.results) != 1:
        return None
    if any(not isinstance(axes.type, NoneType) for axes in node.operands[1:]):
        return None
    before, after = _declared_sizes(node.operands[0]), _declared_sizes(node.result)
    if before is None or after is None or all(isinstance(size, int) for size in before):
        return None
    axes = [axis for axis, size in enumerate(before) if size == 1]
    return axes if len(before) - len(axes) == len(after) else None


def _declared_sizes(value: Value) -> tuple[int | str | None, ...] | None:
    return value.type.shape if isinstance(value.type, DeclaredTensorType) else None
