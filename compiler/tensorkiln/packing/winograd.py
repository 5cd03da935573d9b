"""3x3 convolutions in Winograd's form: 36 multiplications for 4x4 outputs, or 16 for 2x2, in place of 144 or 36.

Input tiles and weights are transformed, multiplied as a batch of matrices, and transformed back. The larger form has
an error of about 1e-6 of its tile's largest output, some ten times the direct form's. A tile for which that is too
much takes the direct form at run time. For small integers the fractions are scaled away, and the result is exact.

A volume is a batch of planes, each with the planes under its window side by side as its channels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.analysis.plain_weights import has_plain_weights
from tensorkiln.formats import WORDS, Format, format_named, formats_of, plain
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import F32, INT16, INT32, UINT8
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.packing.halves import halved
from tensorkiln.packing.products import Packer, stored
from tensorkiln.packing.uneven_tiles import uneven_tiles
from tensorkiln.primitives import Tensor, tk
from tensorkiln.primitives.constants import contents, is_constant
from tensorkiln.primitives.functions import windows_at
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.tensor import Operand, emit
from tensorkiln.targets.target import Target

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Form:
    """The matrices that evaluate an input tile and a filter at some points, and interpolate the product.

    They give `multiple` times the convolution. With a `format`, the transformed floats are narrowed to it.
    """

    inputs: Matrix
    weights: Matrix
    outputs: Matrix
    multiple: int = 1
    format: Format | None = None


# At 0, ±1 and infinity; and at 0, ±1, ±2 and infinity.
_FORMS = (
    Form(
        ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, -1, 0, 1)),
        ((1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)),
        ((1, 1, 1, 0), (0, 1, -1, 1)),
    ),
    Form(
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
_WHOLE_FORMS = (
    replace(_FORMS[0], weights=((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), multiple=2**2),
    # The last point's factor of 24 is shared with the outputs, so that the weights fit 16 bits.
    replace(
        _FORMS[1],
        weights=((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 12)),
        outputs=(*_FORMS[1].outputs[:3], (0, 1, -1, 8, -8, 2)),
        multiple=24**2,
    ),
)
# In cycles a byte: weights stream from memory, and each transformed element is computed, written and read back.
_PER_WEIGHT, _PER_TRANSFORMED = 0.25, 0.225
# The estimate is rough, and the direct form is the more exact, so it wins a close call.
_WORTHWHILE = 0.85
# Of an image whose size is not known.
TYPICAL_SIDE = 256


def float_forms(module: Operation, target: Target) -> dict[tk.Conv, Form]:
    """The convolutions of floats that may take one of the forms and would gain by it, each with the best."""
    packer, forms = Packer(target, plain(F32)), {}
    for conv in (operation for operation in module.walk() if isinstance(operation, tk.Conv)):
        direct = Packer(target, format_named(conv.noted_format, F32) or packer.format)
        # The larger form would magnify the rounding of halves too much.
        narrow = [replace(_FORMS[0], format=direct.format)] if conv.noted_format and _is_even(conv) else []
        form = _choose_form(conv, [*_FORMS, *narrow], packer, direct) if tensor_type(conv.result).dtype is F32 else None
        if form is not None and is_constant(conv.weights) and not has_plain_weights(conv):
            forms[conv] = form
    needs = needs_of(module) if forms else {}
    return {conv: form for conv, form in forms.items() if needs[conv.result] < Need.EXACT}


def outruns(conv: tk.Conv, format: Format, target: Target) -> bool:
    """Whether a form in f32 is quicker than the direct one in `format`."""
    return _choose_form(conv, _FORMS, Packer(target, plain(F32)), Packer(target, format)) is not None


def _is_even(conv: tk.Conv) -> bool:
    return depth_and_width(conv)[0] % 2 == 0


def depth_and_width(conv: tk.Conv) -> tuple[Dim, Dim]:
    """The channels that a plane's convolution takes and gives."""
    *window, depth, width = tensor_type(conv.weights).shape
    return dims.product(window[:-2]) * depth, width


def convolve_floats(form: Form, target: Target, operation: Operation, operands: list[Tensor]) -> Tensor | None:
    if not isinstance(operation, tk.Conv):
        return None
    x, weights = operands[0], _for_planes(operation, operands[1])
    padded = _padded(operation, form, x, 0)
    sizes = zip(operation.before[-2:], x.shape[-3:-1], tensor_type(operation.result).shape[-3:-1], strict=True)
    ends = [dims.maximum(start + size, windows) for start, size, windows in sizes]
    is_direct = uneven_tiles(padded, weights, _tile_counts(operation, form), len(form.outputs), ends)
    return _convolve(operation, form, Packer(target, form.format or plain(F32)), padded, weights, is_direct)


def convolve_bytes(conv: tk.Conv, x: Tensor, zero: Tensor, weights: Tensor, direct: Packer) -> Tensor | None:
    """`x - zero` by centred i16 `weights`, exactly, if that would be quicker than `direct` can do it."""
    packer = Packer(direct.target, WORDS)
    # Only floats are cut into patches, without which a volume would take too much memory.
    if WORDS not in formats_of(packer.target) or weights.rank != 4 or weights.shape[-2] % WORDS.group != 0:
        return None
    if _choose_form(conv, _WHOLE_FORMS, packer, direct) is None or not is_constant(weights.value):
        return None
    bounds = [(sizes.max(), sizes.sum((0, 1, 2)).max()) for sizes in map(np.abs, contents(weights.value))]
    largest, total = (int(max(each)) for each in zip(*bounds, strict=True))
    total *= int(UINT8.highest)
    fitting = [
        form
        for form in _WHOLE_FORMS
        if largest * np.abs(form.weights).sum(1).max() ** 2 <= INT16.highest and total << _twos(form) <= INT32.highest
    ]
    if (form := _choose_form(conv, fitting, packer, direct)) is None:
        return None
    centred = _padded(conv, form, x, zero.cast(x.dtype)).cast(INT16) - zero.cast(INT16)
    # Sums may wrap on the way. Modulo 2**32 an odd factor has an inverse, and the rest is a shift.
    inverse = pow(form.multiple >> _twos(form), -1, 2**32)
    return _convolve(conv, form, packer, centred, weights) * (inverse - (inverse >> 31 << 32)) >> _twos(form)


def _twos(form: Form) -> int:
    return (form.multiple & -form.multiple).bit_length() - 1


def _choose_form(conv: tk.Conv, forms: Sequence[Form], packer: Packer, direct: Packer) -> Form | None:
    weights, vector_bytes = tensor_type(conv.operands[1]), packer.target.vector_bytes
    is_plain = conv.strides[-2:] == conv.dilations[-2:] == (1, 1) and conv.groups == 1 and len(conv.strides) <= 3
    if not (forms and is_plain and weights.is_static and weights.shape[-4:-2] == (3, 3)):
        return None
    (depth, width), (batch, *planes, _, _, _) = map(typical, depth_and_width(conv)), tensor_type(conv.result).shape
    images = (batch if isinstance(batch, int) else 1) * typical(dims.product(planes))
    space = tensor_type(conv.result).shape[-3:-1]

    def cycles(outputs: int, points: int, format: Format) -> float:
        places = images * typical(dims.product(dims.ceildiv(size, outputs) for size in space), TYPICAL_SIDE)
        size, speed = format.weights.size, format.speed
        # Arithmetic hides the wait for the weights, but not all of it where the two are alike.
        products = points * depth * width * math.hypot(places * 2 / vector_bytes / speed, size * _PER_WEIGHT)
        return products + (outputs > 1) * points * places * (depth * size + width * F32.size) * _PER_TRANSFORMED

    estimates = {form: cycles(len(form.outputs), len(form.inputs) ** 2, form.format or packer.format) for form in forms}
    best = min(estimates, key=estimates.__getitem__)
    is_faster = estimates[best] < _WORTHWHILE * cycles(1, 9, direct.format)
    return best if is_faster and min(weights.static_shape[-2:]) * F32.size >= vector_bytes else None


def _transform(x: Tensor, matrix: Matrix, *direct: Tensor) -> Tensor:
    return emit(tk.Transform, [x, *direct], matrix=tuple(tuple(map(float, row)) for row in matrix))


def _tile_counts(conv: tk.Conv, form: Form) -> list[Dim]:
    return [dims.ceildiv(size, len(form.outputs)) for size in tensor_type(conv.result).shape[-3:-1]]


def _for_planes(conv: tk.Conv, weights: Tensor) -> Tensor:
    return weights if weights.rank == 4 else weights.move_axis(0, 2).reshape((3, 3, *depth_and_width(conv)))


def _padded(conv: tk.Conv, form: Form, x: Tensor, fill: Operand) -> Tensor:
    """A batch of planes of whole tiles."""
    (batch, *planes), sides = (
        tensor_type(conv.result).shape[:-3],
        [n * len(form.outputs) + 2 for n in _tile_counts(conv, form)],
    )
    taps, stride, gap = tensor_type(conv.weights).shape[0], conv.strides[0], conv.dilations[0]
    reaches = [dims.maximum((count - 1) * stride + (taps - 1) * gap + 1, 0) for count in planes]
    after = [
        side - start - size for side, start, size in zip((*reaches, *sides), conv.before, x.shape[1:-1], strict=True)
    ]
    padded = x.pad((0, *conv.before, 0), (0, *after, 0), fill)
    if not planes:
        return stored(padded)
    stacked = padded.at(
        (batch, *planes, *sides, taps, x.shape[-1]), lambda at: (at[0], at[1] * stride + at[4] * gap, *at[2:4], at[5])
    )
    return stored(stacked).reshape((batch * planes[0], *sides, depth_and_width(conv)[0]))


def _convolve(
    conv: tk.Conv, form: Form, packer: Packer, padded: Tensor, weights: Tensor, is_direct: Tensor | None = None
) -> Tensor:
    shape, counts = tensor_type(conv.result).shape, _tile_counts(conv, form)
    step, span = len(form.outputs), len(form.inputs)
    patches = windows_at(padded, counts, (span, span), (step, step), (1, 1)).transpose((3, 4, 0, 1, 2, 5))
    rows, columns = _transform(patches, form.inputs), _transform(weights, form.weights)
    products = packer.contract(*((halved(rows), halved(columns)) if form.format else (rows, columns)), 2)
    outputs = _transform(products, form.outputs, *(() if is_direct is None else (is_direct, patches, stored(weights))))
    image = outputs.transpose((2, 3, 0, 4, 1, 5)).reshape((*shape[:-3], *(n * step for n in counts), shape[-1]))
    return image if image.shape == shape else stored(image).at(shape, lambda index: index)
