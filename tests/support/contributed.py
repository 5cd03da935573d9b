"""Models of one of ONNX Runtime's own operators, and checks of them at static and at dynamic sizes."""

import numpy as np
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build
from tests.support.models import node_model, random_array


def floats(*shapes):
    return [None if shape is None else random_array(*shape, seed=seed) for seed, shape in enumerate(shapes)]


def ints(values):
    return np.array(values, np.int32)


def octets(*shape):
    return random_array(*shape, dtype=np.uint8)


def contributed(op, *operands, output_types=(), **options):
    """ONNX Runtime cannot infer the types of some outputs, which `output_types` then declares."""
    model, inputs = node_model(op if "." in op else f"com.microsoft.{op}", *operands, **options)
    for output, element in zip(model.graph.output, output_types, strict=False):
        output.type.tensor_type.elem_type = element
    return model, inputs


def check(op, *operands, expected=None, of_largest=1e-5, **options):
    """Holds the operator to the `expected` arrays, or else to ONNX Runtime. A leading dot names the default domain."""
    for dynamic in (False, True):
        model, inputs = contributed(op, *operands, dynamic=dynamic, **options)
        wanted = ONNX_RUNTIME.run(model, inputs) if expected is None else expected
        assert_outputs(build(model).run(inputs), wanted, of_largest=of_largest)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attend(query, key, value, heads, bias=0):
    """On (batch, positions, heads * size)."""
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (query, key, value))
    y = softmax(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5 + bias) @ v
    return y.swapaxes(1, 2).reshape(*query.shape[:2], -1).astype(query.dtype)
