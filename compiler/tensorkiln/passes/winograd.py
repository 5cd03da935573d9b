"""3x3 convolutions in Winograd's form: 36 multiplications for 4x4 outputs, or 16 for 2x2, in place of 144 or 36.

Input tiles and weights are transformed, multiplied as a batch of matrices, and transformed back. The larger form has
an error of about 1e-6 of the largest output, some ten times the direct form's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32
from tensorkiln.kernels.tiles import typical
from tensorkiln.passes.context import Context
from tensorkiln.passes.fold import is_constant
from tensorkiln.passes.products import Packer, stored
from tensorkiln.passes.rewriting import rewrite
from tensorkiln.primitives import Tensor
from tensorkiln.primitives.functions import windows_at
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import emit
from tensorkiln.target import Target

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class _Form:
    """The matrices that evaluate an input tile and a filter at some points, and interpolate the product."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix


# At 0, ±1 and infinity; and at 0, ±1, ±2 and infinity.
_FORMS = (
    _Form(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, 1)),
    ),
    _Form(
        (
            *((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0)),
            *((0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
        ),
        (
            *((1 / 4, 0, 0), (-1 / 6, -1 / 6, -1 / 6), (-1 / 6, 1 / 6, -1 / 6)),
            *((1 / 24, 1 / 12, 1 / 6), (1 / 24, -1 / 12, 1 / 6), (0, 0, 1)),
        ),
        ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)),
    ),
)
# In cycles: weights stream from memory, and each transformed element is computed, written and read back.
_PER_WEIGHT, _PER_TRANSFORMED = 0.8, 0.9
# The estimate is rough, and the direct form is the more exact, so it wins a close call.
_WORTHWHILE = 0.85


def use_winograd(module: Operation, context: Context) -> Operation:
    return rewrite(module, partial(_rewrite, context.target))


def _choose_form(conv: Operation, target: Target) -> _Form | None:
    x, weights = map(tensor_type, conv.operands)
    is_plain = conv.attributes["strides"] == conv.attributes["dilations"] == (1, 1) and conv.attributes["groups"] == 1
    if not (is_plain and x.dtype is F32 and weights.is_static and weights.shape[:2] == (3, 3)):
        return None
    (_, _, depth, width), (batch, *space, _) = weights.static_shape, tensor_type(conv.result).shape
    images = batch if isinstance(batch, int) else 1

    def cycles(outputs: int, points: int) -> float:
        places = images * typical(dims.product(dims.ceildiv(size, outputs) for size in space))
        products = points * depth * width * max(places * 2 / target.vector_bytes, _PER_WEIGHT)
        return products + (outputs > 1) * points * places * (depth + width) * _PER_TRANSFORMED

    best = min(_FORMS, key=lambda form: cycles(len(form.outputs), len(form.inputs) ** 2))
    is_faster = cycles(len(best.outputs), len(best.inputs) ** 2) < _WORTHWHILE * cycles(1, 9)
    return best if is_faster and min(depth, width) * F32.size >= target.vector_bytes else None


def _transform(x: Tensor, matrix: Matrix) -> Tensor:
    return emit("transform", [x], matrix=tuple(tuple(map(float, row)) for row in matrix))


def _rewrite(target: Target, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    form = _choose_form(operation, target) if operation.name == "tk.conv" else None
    if form is None or not is_constant(operands[1].value):
        return None
    (x, weights), before, shape = operands, operation.attributes["before"], tensor_type(operation.result).shape
    step, span = len(form.outputs), len(form.inputs)
    counts = [dims.ceildiv(size, step) for size in shape[1:3]]
    after = [count * step + 2 - start - size for count, start, size in zip(counts, before, x.shape[1:3], strict=True)]
    patches = windows_at(stored(x.pad((0, *before, 0), (0, *after, 0))), counts, (span, span), (step, step), (1, 1))
    inputs = _transform(patches.transpose((3, 4, 0, 1, 2, 5)), form.inputs)
    outputs = _transform(Packer(target).contract(inputs, _transform(weights, form.weights), 2), form.outputs)
    image = outputs.transpose((2, 3, 0, 4, 1, 5)).reshape((shape[0], counts[0] * step, counts[1] * step, shape[3]))
    return image if image.shape == shape else stored(image).at(shape, lambda index: index)
