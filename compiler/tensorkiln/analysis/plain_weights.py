"""Tells weights that someone wrote down from those that were trained.

A box filter keeps zeros, and an identity keeps everything. Only dense weights of both signs and many digits leave a
product's last bits unspecified.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import TensorType
from tensorkiln.primitives import evaluator, tk
from tensorkiln.primitives.constants import steps_to
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.primitives.verification import own_attributes

# A few stretches, since a trained network may have dead filters, and each page that is touched must be read.
_STRETCHES, _STRETCH = 8, 128
_SAMPLE = _STRETCHES * _STRETCH
# Masks, stencils and permutations have weights that are multiples of its reciprocal.
_FINEST_WRITTEN = 256
_LEAST_DENSITY = 1 / 8


def has_plain_weights(product: Operation) -> bool:
    return any(map(_is_plain, product.operands))


def _is_plain(weights: Value) -> bool:
    steps = steps_to(weights) if tensor_type(weights).dtype.is_float else set()
    if not steps or any(tensor_type(step.result).count == 0 for step in steps):
        return False
    stored = {step: step.each for step in steps if isinstance(step, tk.Stored)}
    for layer in range(max(map(len, stored.values()), default=1)):
        with np.errstate(all="ignore"):
            sample = _sample(weights, {step: each[layer % len(each)] for step, each in stored.items()}).astype(float)
            has_one_sign = (sample >= 0).all() or (sample <= 0).all()
            is_sparse = np.count_nonzero(sample) < _SAMPLE * _LEAST_DENSITY
            if has_one_sign or is_sparse or not (sample * _FINEST_WRITTEN % 1).any():
                return True
    return False


def _sample(value: Value, stored: Mapping[Operation, Elements]) -> Array:
    """Numbers such as a constant holds. Computing it whole could take seconds, so only its arithmetic is followed."""
    step, type = value.producer, tensor_type(value)
    assert step is not None
    if step in stored:
        array = stored[step].read()
        starts = np.arange(_STRETCHES) * array.size // _STRETCHES
        return array.flat[(starts[:, None] + np.arange(_STRETCH)).ravel() % array.size]
    if not isinstance(step, tk.Pointwise):
        return _sample(step.operands[0], stored) if step.operands else np.arange(_SAMPLE)
    operands = [_sample(operand, stored) for operand in step.operands]
    return evaluator.evaluate(step.name, operands, own_attributes(step), TensorType(type.dtype, (_SAMPLE,)))
