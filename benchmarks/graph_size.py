"""Compile time against the number of nodes, for graphs of a few different builds."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import onnx
import onnx.parser

import tensorkiln

_SIZES = (1_000, 10_000)
_NODES_PER_LAYER = 5
_MAPS = "a# = Add(x#, half) b# = Mul(a#, half) c# = Tanh(b#) d# = Sub(c#, x#) next = Relu(d#)"
_PRODUCTS = "a# = MatMul(x#, w) b# = Relu(a#) c# = Softmax(b#) d# = Add(c#, x#) next = Mul(d#, half)"
# The number of rows, and the nodes of layer `#`.
_BUILDS = {"elementwise": ("16", _MAPS), "products": ("16", _PRODUCTS), "dynamic products": ("N", _PRODUCTS)}


def _model(rows: str, layer: str, layers: int) -> onnx.ModelProto:
    nodes = " ".join(layer.replace("#", str(at)).replace("next", f"x{at + 1}") for at in range(layers))
    graph = f"chain (float[{rows}, 16] x0, float[16, 16] w) => (x{layers}) <float half = {{0.5}}> {{ {nodes} }}"
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')


def _seconds(model: onnx.ModelProto) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        tensorkiln.compile(model, Path(scratch, "model.so"))
        return time.perf_counter() - started


def main() -> None:
    _seconds(_model("16", _PRODUCTS, 1))
    for name, build in _BUILDS.items():
        small, large = (_seconds(_model(*build, size // _NODES_PER_LAYER)) for size in _SIZES)
        print(f"{name}: {small:.2f} s for {_SIZES[0]:,} nodes, {large:.2f} s for {_SIZES[1]:,}: {large / small:.1f}x")


if __name__ == "__main__":
    main()
