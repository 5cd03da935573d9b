"""Single operators that no tuned kernel serves, at the sizes of the models that use them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Array = np.ndarray[Any, Any]
_OPSET = 21


@dataclass(frozen=True)
class _Input:
    """An operand given at run time. Any other is a constant, or None if it is left out."""

    array: Array


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: list[Array]


def _node(op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Case:
    names = ["" if operand is None else f"x{position}" for position, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    inputs = {name: operand.array for name, operand in given.items() if isinstance(operand, _Input)}
    results = [f"y{position}" for position in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(np.asarray(operand), name) for name, operand in given.items() if name not in inputs],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", _OPSET)])
    return Case(onnx.shape_inference.infer_shapes(model), list(inputs.values()))


def _weights(*shape: int, scale: float = 0.05) -> Array:
    return scale * np.random.default_rng(shape).standard_normal(shape, np.float32)


def _normal(*shape: int) -> _Input:
    return _Input(_weights(*shape, scale=1))


def _uniform(low: float, high: float, *shape: int) -> _Input:
    return _Input(np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32))


def _below(limit: int, *shape: int) -> _Input:
    return _Input(np.random.default_rng(shape).integers(0, limit, shape))


def _flags(*shape: int) -> _Input:
    return _Input(_weights(*shape) > 0)


def _distinct(limit: int, count: int) -> _Input:
    return _Input(np.random.default_rng(0).permutation(limit)[:count, None])


def _boxes(count: int, side: float) -> Array:
    corners = _uniform(0, 0.75 * side, count, 2).array
    return np.concatenate([corners, corners + _uniform(0.03 * side, 0.25 * side, 2, count).array.T], 1)


def _recurrent(op: str, gates: int, batch: int, direction: str, **attributes: Any) -> Case:
    ways, hidden = 1 + (direction == "bidirectional"), 256
    weights = _weights(ways, gates * hidden, 128), _weights(ways, gates * hidden, hidden)
    bias = _weights(ways, 2 * gates * hidden)
    return _node(op, _normal(100, batch, 128), *weights, bias, hidden_size=hidden, direction=direction, **attributes)


def _resize(x: _Input, mode: str, height: int, width: int) -> Case:
    return _node("Resize", x, None, None, [*x.array.shape[:2], height, width], mode=mode)


def _features() -> _Input:
    return _normal(1, 64, 112, 112)


def _tokens() -> _Input:
    return _normal(8, 128, 768)


CASES: dict[str, Callable[[], Case]] = {
    "TopK logits": lambda: _node("TopK", _normal(8, 50257), [50], outputs=2),
    "TopK proposals": lambda: _node("TopK", _normal(1, 27300), [1000], outputs=2),
    "ArgMax last axis": lambda: _node("ArgMax", _normal(16, 50257), axis=1),
    "ArgMax channels": lambda: _node("ArgMax", _normal(1, 21, 256, 256), axis=1),
    "CumSum last axis": lambda: _node("CumSum", _tokens(), 2),
    "CumSum middle axis": lambda: _node("CumSum", _tokens(), 1),
    "Resize nearest": lambda: _resize(_normal(1, 128, 40, 40), "nearest", 80, 80),
    "Resize linear": lambda: _resize(_normal(1, 64, 64, 64), "linear", 128, 128),
    "Resize linear down": lambda: _resize(_normal(1, 3, 720, 1280), "linear", 224, 224),
    "Resize cubic": lambda: _resize(_normal(1, 3, 256, 256), "cubic", 512, 512),
    "GridSample": lambda: _node("GridSample", _normal(1, 32, 96, 96), _uniform(-1, 1, 1, 96, 96, 2)),
    "RoiAlign": lambda: _node(
        "RoiAlign",
        _normal(1, 256, 50, 50),
        _Input(_boxes(100, 50)),
        _below(1, 100),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    "NonMaxSuppression": lambda: _node(
        "NonMaxSuppression",
        _Input(_boxes(8400, 640)[None]),
        _uniform(0, 1, 1, 4, 8400),
        100,
        np.float32(0.5),
        np.float32(0.8),
    ),
    "LSTM": lambda: _recurrent("LSTM", 4, 1, "bidirectional"),
    "LSTM batch 16": lambda: _recurrent("LSTM", 4, 16, "forward"),
    "GRU": lambda: _recurrent("GRU", 3, 1, "forward", linear_before_reset=1),
    "Gather rows": lambda: _node("Gather", _weights(30522, 384), _below(30522, 8, 128)),
    "Gather last axis": lambda: _node("Gather", _tokens(), _below(768, 384), axis=2),
    "GatherElements": lambda: _node("GatherElements", _normal(12, 128, 512), _below(512, 12, 128, 128), axis=2),
    "GatherND": lambda: _node("GatherND", _normal(64, 64, 256), _below(64, 2000, 2)),
    "ScatterND": lambda: _node("ScatterND", _normal(4096, 256), _distinct(4096, 1000), _normal(1000, 256)),
    "ScatterElements": lambda: _node(
        "ScatterElements", _normal(2708, 64), _below(2708, 10000, 64), _normal(10000, 64), reduction="add"
    ),
    "ConvTranspose": lambda: _node(
        "ConvTranspose", _normal(1, 128, 32, 32), _weights(128, 64, 4, 4), strides=[2, 2], pads=[1] * 4
    ),
    "ConvTranspose 3x3": lambda: _node(
        "ConvTranspose", _normal(1, 128, 32, 32), _weights(128, 64, 3, 3), strides=[2, 2], pads=[1] * 4
    ),
    "InstanceNormalization": lambda: _node("InstanceNormalization", _features(), _weights(64), _weights(64)),
    "GroupNormalization": lambda: _node(
        "GroupNormalization", _normal(1, 320, 64, 64), _weights(320), _weights(320), num_groups=32
    ),
    "LRN": lambda: _node("LRN", _normal(1, 96, 55, 55), size=5),
    "LogSoftmax": lambda: _node("LogSoftmax", _normal(16, 50257)),
    "AveragePool": lambda: _node("AveragePool", _normal(1, 192, 35, 35), kernel_shape=[3, 3], pads=[1] * 4),
    "Pad constant": lambda: _node("Pad", _features(), [0, 0, 1, 1] * 2),
    "Pad reflect": lambda: _node("Pad", _features(), [0, 0, 3, 3] * 2, mode="reflect"),
    "Tile": lambda: _node("Tile", _normal(1, 100, 256), [8, 1, 4]),
    "DepthToSpace": lambda: _node("DepthToSpace", _features(), blocksize=2, mode="CRD"),
    "SpaceToDepth": lambda: _node("SpaceToDepth", _features(), blocksize=2),
    "Trilu": lambda: _node("Trilu", _normal(12, 256, 256), upper=0),
    "Einsum": lambda: _node("Einsum", _normal(1, 100, 256), _normal(1, 256, 64, 64), equation="bqc,bchw->bqhw"),
    "Pow": lambda: _node("Pow", _uniform(0, 4, 8, 128, 768), np.float32(0.3)),
    "Atan": lambda: _node("Atan", _tokens()),
    "Mod": lambda: _node("Mod", _below(50000, 512, 512), 97),
    "Where": lambda: _node("Where", _flags(8, 1, 128, 128), _normal(8, 12, 128, 128), np.float32(-1e4)),
    "Cast to half": lambda: _node("Cast", _tokens(), to=onnx.TensorProto.FLOAT16),
    "Cast from bytes": lambda: _node("Cast", _Input(_below(256, 3, 640, 640).array.astype(np.uint8)), to=1),
    "ReduceSum first axis": lambda: _node("ReduceSum", _tokens(), [0]),
    "ReduceMean middle axis": lambda: _node("ReduceMean", _tokens(), [1]),
    "ReduceMax last axis": lambda: _node("ReduceMax", _tokens(), [2]),
    "ReduceL2 all axes": lambda: _node("ReduceL2", _tokens()),
    "ReduceSum short rows": lambda: _node("ReduceSum", _normal(100000, 3), [1]),
    "DFT": lambda: _node("DFT", _normal(256, 1024, 2)),
    "STFT": lambda: _node("STFT", _normal(1, 160000, 1), 160, np.hanning(512).astype(np.float32)),
    "OneHot": lambda: _node("OneHot", _below(1000, 512), 1000, np.arange(2, dtype=np.float32)),
    "NonZero": lambda: _node("NonZero", _flags(512, 512)),
    "Compress": lambda: _node("Compress", _normal(8400, 84), _flags(8400), axis=0),
    "Unique": lambda: _node("Unique", _below(5000, 100000), outputs=4),
}
