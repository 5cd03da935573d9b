"""Keeps a float16 model's intermediates in f32 from one operator to the next, as ONNX Runtime's CPU provider does.

Such models are made and tried there. The squares of a spelled-out normalisation, for one, overflow in float16.
"""

from __future__ import annotations

from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import F16, F32, DType, TensorType
from tensorkiln.primitives import Tensor, tk
from tensorkiln.primitives.constants import is_constant
from tensorkiln.primitives.graph import active_graph, tensor_type

_MOVING = (tk.Alias, tk.Copy, tk.Gather, tk.Pad, tk.Concat, tk.Select)
_MAX_STEPS = 16


def narrowed(result: Tensor, dtype: DType) -> Tensor:
    """An operator's f32 result in the model's own type. `unrounded` gives it back."""
    narrow = result.cast(dtype)
    # Weights that are computed from constants stay narrow in the library.
    if dtype is F16 and not is_constant(result.value):
        active_graph().remember(("unrounded", narrow.value), result.value)
    return narrow


def unrounded(x: Tensor) -> Tensor:
    """A half type as f32: as an operator computed it, if it has only been moved about since."""
    wide = _before_rounding(x.value, _MAX_STEPS, {}) if x.dtype is F16 else None
    return x.cast(F32) if wide is None else Tensor(wide)


def is_unrounded(x: Tensor) -> bool:
    """Whether `unrounded` knows more of it than its own bits."""
    return x.dtype is F16 and _before_rounding(x.value, _MAX_STEPS, {}) is not None


def _before_rounding(value: Value, steps: int, found: dict[Value, Value | None]) -> Value | None:
    graph, producer = active_graph(), value.producer
    wide: Value | None = found.get(value) or graph.recall(("unrounded", value))
    if wide is not None or value in found or steps == 0 or not isinstance(producer, _MOVING):
        return wide
    sources = {x: _before_rounding(x, steps - 1, found) for x in producer.operands if tensor_type(x).dtype is F16}
    # A cache that is extended would be copied a second time, and wider.
    is_cheap = not isinstance(producer, tk.Concat) or all(sources[x] or is_constant(x) for x in sources)
    if any(sources.values()) and is_cheap:
        operands = [(sources[x] or Tensor(x).cast(F32).value) if x in sources else x for x in producer.operands]
        wide = graph.emit(producer.name, operands, TensorType(F32, tensor_type(value).shape), **producer.attributes)
    found[value] = wide
    return wide
