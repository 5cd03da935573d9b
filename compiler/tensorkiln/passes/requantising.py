"""Recognises a QuantizeLinear that a DequantizeLinear undoes at once, as their operators spell them."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.ir.types import F32, INT32
from tensorkiln.passes.rewriting import known_number, operands_of
from tensorkiln.primitives import Tensor


def before_storing(x: Tensor, parts: Callable[[Tensor, str], list[Tensor] | None]) -> Tensor | None:
    """The rounded float, if `x` is that quantised and centred again. `parts` opens what nothing else needs."""
    (centred,) = parts(x, "tk.cast") or [x]
    widened, *zero = parts(centred, "tk.sub") or [centred]
    narrow = parts(widened, "tk.cast") if centred.dtype is INT32 else None
    shifted = narrow and parts(narrow[0], "tk.cast")
    if not narrow or not shifted or not narrow[0].dtype.is_integer or narrow[0].dtype.size > 2:
        return None
    whole, *offset = operands_of(shifted[0], "tk.add") or shifted
    bounds, (added, taken) = _rounded_within(whole), (known_number(*part) if part else 0 for part in (offset, zero))
    if bounds is None or added is None or added != taken or whole.dtype is not F32:
        return None
    fits = narrow[0].dtype.lowest <= bounds[0] + added and bounds[1] + added <= narrow[0].dtype.highest
    return whole if fits else None


def _rounded_within(x: Tensor) -> tuple[float, float] | None:
    """The ends of the range, if `x` was held to one and rounded, as QuantizeLinear does it."""
    rounded, ends = operands_of(x, "tk.quantise"), []
    if rounded is None:
        return None
    (x,) = rounded
    for inside_at in (0, 1):
        choice = operands_of(x, "tk.select")
        compared = choice and operands_of(choice[0], "tk.less")
        if not choice or not compared:
            return None
        x, end = compared[inside_at], compared[1 - inside_at]
        if (x.value, end.value) != (choice[1].value, choice[2].value) or (number := known_number(end)) is None:
            return None
        ends.append(number)
    return (ends[1], ends[0]) if ends[1] <= ends[0] else None
