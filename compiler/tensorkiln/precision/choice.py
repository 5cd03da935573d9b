"""Which products may be narrowed, and to what."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tensorkiln.analysis.exactness import Need, needs_of
from tensorkiln.analysis.plain_weights import has_plain_weights
from tensorkiln.flags import Precision
from tensorkiln.formats import Format, formats_of, plain
from tensorkiln.ir import dims
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.typed import Attribute
from tensorkiln.ir.types import BF16, F32, INT8
from tensorkiln.kernels import depthwise, depthwise_dots, dot_products
from tensorkiln.kernels.planning_sizes import lanes_of, typical
from tensorkiln.packing import winograd
from tensorkiln.packing.banks import comes_from_banks
from tensorkiln.packing.products import is_taken_in_place
from tensorkiln.precision.computed_bytes import is_softmax_weights
from tensorkiln.precision.rounding import BLOCK
from tensorkiln.primitives import tk, views
from tensorkiln.primitives.constants import is_constant, steps_to
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.targets.target import Target

# On a product, what calibration has chosen for it. Any other takes the narrowest that the flags allow.
CHOSEN = Attribute[Precision | None]("tk.precision", None)
# The widest first.
PRECISIONS: Sequence[Precision] = ("f32", "bf16", "int8", "int4")
_BITS = {"f32": 32, "bf16": 16, "int8": 8, "int4": 4}
# A shallower product takes less time than its operands' conversion, and one with fewer weights takes next to none.
_LEAST_DEPTH, _LEAST_WEIGHTS = 16, 1024
# Unless a large image passes through it in bytes: so many multiplications.
_LEAST_WORK = 1 << 20
# A deeper sum of bytes might not fit 32 bits.
_MOST_DEPTH = 1 << 16
# Beside one heavy key, the error of the others grows with the root of their number. For so many it is about 3%.
_MOST_UNCHECKED_KEYS = 256
# In cycles, for each byte of the weights that must come from memory.
_PER_BYTE = 0.2
# The cycles that making bytes adds, for a vector of attention's scores, and for one of its queries, keys or values.
_PER_SCORE, _PER_OPERAND = 1, 4
# Of a depthwise convolution in bytes over one in f32, with the conversions around it.
_DEPTHWISE_SPEED = 1.1

Sizes = Mapping[str, dims.Dim]


def half_format(target: Target) -> Format | None:
    return next((format for format in formats_of(target) if format.rows is BF16), None)


def byte_format(target: Target) -> Format | None:
    """The fastest that takes rows of bytes. Those that widen them are no faster than f32."""
    return next((each for each in formats_of(target) if each.weights is INT8 and each.rows.size == 1), None)


def narrowable(module: Operation) -> list[tk.Product]:
    """The numerical contract holds at every precision. So do weights that were written down, such as frequencies."""
    products = [each for each in module.walk() if isinstance(each, (tk.Matmul, tk.Conv))]
    products = [x for x in products if tensor_type(x.result).dtype is F32 and (_is_large(x) or _passes_bytes_on(x))]
    needs = needs_of(module) if products else {}
    return [each for each in products if needs[each.result] < Need.EXACT and not has_plain_weights(each)]


def is_depthwise(product: tk.Product) -> bool:
    return isinstance(product, tk.Conv) and depthwise.suits(product)


def needs_fixed_steps(product: tk.Product) -> bool:
    """It gains too little from bytes to pay for finding an image's range in each run."""
    return isinstance(product, tk.Conv) and not _is_large(product)


def depth_of(product: tk.Product) -> dims.Dim:
    if isinstance(product, (tk.BlockProduct, tk.Contract)):
        first = -2 if isinstance(product, tk.BlockProduct) else tensor_type(product.result).rank - 1
        return dims.product(views.shape_of(product.rows)[first:])
    shape = views.shape_of(product.weights)
    return dims.product(shape[:-1]) if isinstance(product, tk.Conv) else shape[-2]


def products_taken(product: tk.Product, sizes: Sizes) -> int:
    """Its multiplications, with these values for open sizes and typical ones for the rest."""
    return typical(dims.substitute(tensor_type(product.result).count * depth_of(product), sizes))


def cycles_at(product: tk.Product, precision: Precision, target: Target, sizes: Sizes) -> float:
    """An estimate. Arithmetic hides the wait for the weights, but not all of it where the two are alike."""
    format = None if precision == "f32" else half_format(target) if precision == "bf16" else byte_format(target)
    speed = 1 if format is None else _DEPTHWISE_SPEED if is_depthwise(product) else format.speed
    arithmetic = products_taken(product, sizes) * 2 / target.vector_bytes / speed
    rows, weights, results = (
        typical(dims.substitute(tensor_type(x).count, sizes)) for x in (*product.operands, product.result)
    )
    if is_constant(product.weights):
        return math.hypot(arithmetic, weights * _BITS[precision] / 8 * _PER_BYTE)
    scores, operands = (rows, weights) if is_softmax_weights(product.rows) else (results, rows + weights)
    making_bytes = (scores * _PER_SCORE + operands * _PER_OPERAND) / lanes_of(F32, target)
    return arithmetic + making_bytes * (precision == "int8")


def _is_large(product: tk.Product) -> bool:
    count = tensor_type(product.weights).count
    is_small = dims.less(depth_of(product), _LEAST_DEPTH) == 1 or dims.less(count, _LEAST_WEIGHTS) == 1
    return not is_small and not is_depthwise(product)


def _passes_bytes_on(product: tk.Product) -> bool:
    """Whether it is a convolution that is worth bytes between others that take them."""
    if not isinstance(product, tk.Conv) or not is_constant(product.weights):
        return False
    has_channels = dims.at_most(_LEAST_DEPTH, views.shape_of(product.weights)[-2]) == 1
    return is_depthwise(product) or (has_channels and products_taken(product, {}) >= _LEAST_WORK)


def precisions_for(
    product: tk.Product, narrowest: Precision, target: Target, sampled: Sizes | None = None
) -> list[Precision]:
    """Those that a narrowable product may take and would gain by, the widest first.

    With calibration data, `sampled` has the values of the open sizes.
    """
    is_stored = is_constant(product.weights) and (
        isinstance(product, tk.Conv) or tensor_type(product.weights).rank == 2
    )
    suited = (_with_stored_weights if is_stored else _with_other_weights)(product, target, sampled)
    return ["f32", *(each for each in PRECISIONS[1 : PRECISIONS.index(narrowest) + 1] if each in suited)]


def _with_stored_weights(product: tk.Product, target: Target, sampled: Sizes | None) -> list[Precision]:
    format, fits_bytes = byte_format(target), dims.at_most(depth_of(product), _MOST_DEPTH) == 1
    # Weights that the model already keeps narrower would only grow.
    held = _stored_bits(product.weights)
    suits: dict[Precision, bool] = {"bf16": half_format(target) is not None or held > _BITS["bf16"]}
    # A step's elements must lie in one group of filters.
    group_depth: dims.Dim = 0
    if not isinstance(product, tk.Conv):
        suits |= {"int8": fits_bytes, "int4": fits_bytes and format is not None and depth_of(product) % BLOCK == 0}
    elif is_depthwise(product):
        suits = {"int8": sampled is not None and format is not None and depthwise_dots.suits(product, format.by_row)}
    else:
        group_depth = views.shape_of(product.weights)[-2] if product.groups > 1 else 0
        takes_bytes = fits_bytes and format is not None and not _is_quicker_in_f32(product, format, target)
        suits["bf16"] &= not _is_quicker_in_f32(product, half_format(target) or plain(F32), target)
        suits = suits | {"int8": takes_bytes} if _is_large(product) else {"int8": takes_bytes and sampled is not None}
    return [x for x in suits if suits[x] and _BITS[x] <= held and group_depth * _BITS[x] % _BITS["f32"] == 0]


def _is_quicker_in_f32(conv: tk.Conv, format: Format, target: Target) -> bool:
    """By a kernel that narrower formats lack: for a few filters, or for a volume of bytes in Winograd's form."""
    *window, depth, width = views.shape_of(conv.weights)
    if conv.groups == 1 and dot_products.pays(width, depth_of(conv), depth, lanes_of(F32, target), format.speed):
        return True
    return len(window) == 3 and format.sums.is_integer and winograd.outruns(conv, format, target)


def _with_other_weights(product: tk.Product, target: Target, sampled: Sizes | None) -> list[Precision]:
    if isinstance(product, tk.Conv) or comes_from_banks(product.weights) or is_taken_in_place(product):
        return []
    suits: dict[Precision, bool] = {
        "bf16": half_format(target) is not None,
        "int8": not is_constant(product.weights) and _gains_by_computed_bytes(product, target, sampled),
    }
    return [each for each in suits if suits[each]]


def _gains_by_computed_bytes(product: tk.Product, target: Target, sampled: Sizes | None) -> bool:
    """Only data can show that the keys share no large offset, or that bytes suffice for the weights of a long row."""
    if is_softmax_weights(product.rows):
        is_safe = sampled is not None or dims.at_most(depth_of(product), _MOST_UNCHECKED_KEYS) == 1
    else:
        is_safe = sampled is not None and dims.at_most(depth_of(product), _MOST_DEPTH) == 1
    if byte_format(target) is None or not is_safe:
        return False
    return cycles_at(product, "int8", target, sampled or {}) < cycles_at(product, "bf16", target, sampled or {})


def _stored_bits(weights: Value) -> float:
    stored = [tensor_type(step.result) for step in steps_to(weights) if isinstance(step, tk.Stored)]
    bits = sum(dims.bounds(type.count)[0] * type.dtype.bits for type in stored)
    return bits / dims.bounds(tensor_type(weights).count)[0]
