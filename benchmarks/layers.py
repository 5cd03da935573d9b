"""Compile time against the number of equal layers. The weights are small, so that writing them does not count."""

from __future__ import annotations

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import tensorkiln
from benchmarks.timing import alternate, median_speedup

_COUNTS, _ROUNDS, _WIDTH = (2, 16, 64), 5, 64
_TRANSFORMER = """
    n# = LayerNormalization(x#, g#, b#)
    q# = MatMul(n#, wq#) qs# = Reshape(q#, heads) qh# = Transpose<perm=[0, 2, 1, 3]>(qs#)
    k# = MatMul(n#, wk#) ks# = Reshape(k#, heads) kh# = Transpose<perm=[0, 2, 3, 1]>(ks#)
    v# = MatMul(n#, wv#) vs# = Reshape(v#, heads) vh# = Transpose<perm=[0, 2, 1, 3]>(vs#)
    s# = MatMul(qh#, kh#) t# = Mul(s#, scale) p# = Softmax(t#) a# = MatMul(p#, vh#)
    j# = Transpose<perm=[0, 2, 1, 3]>(a#) m# = Reshape(j#, whole) o# = MatMul(m#, wo#) r# = Add(o#, x#)
    l# = LayerNormalization(r#, h#, c#) u# = MatMul(l#, wu#) e# = Gelu(u#) d# = MatMul(e#, wd#) x@ = Add(d#, r#)"""
_RESIDUAL = """
    a# = Conv<pads=[1, 1, 1, 1]>(x#, f#, b#) r# = Relu(a#) d# = Conv(r#, p#, c#) s# = Add(d#, x#) x@ = Relu(s#)"""
_MATRICES = dict.fromkeys(("wq", "wk", "wv", "wo", "wu", "wd"), (_WIDTH, _WIDTH))
_VECTORS = dict.fromkeys("gbhc", (_WIDTH,))
# The input's shape, the nodes of layer `#` with `@` for the next, and the shapes of a layer's weights.
_STACKS = {
    "transformer": (f"1, 128, {_WIDTH}", _TRANSFORMER, _MATRICES | _VECTORS),
    "transformer of open sizes": (f"batch, tokens, {_WIDTH}", _TRANSFORMER, _MATRICES | _VECTORS),
    "residual convolutions": (
        "1, 32, 28, 28",
        _RESIDUAL,
        {"f": (32, 32, 3, 3), "p": (32, 32, 1, 1), "b": (32,), "c": (32,)},
    ),
}
_SHARED = "int64[4] heads = {0, 0, 4, 16}, int64[3] whole = {0, 0, 64}, float scale = {0.25}"


def _model(shape: str, layer: str, weights: dict[str, tuple[int, ...]], count: int) -> onnx.ModelProto:
    nodes = " ".join(layer.replace("#", str(at)).replace("@", str(at + 1)) for at in range(count))
    graph = f"stack (float[{shape}] x0) => (x{count}) <{_SHARED}> {{ {nodes} }}"
    model, random = (
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> {graph}'),
        np.random.default_rng(0),
    )
    for name, sizes in ((f"{name}{at}", sizes) for at in range(count) for name, sizes in weights.items()):
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(sizes, np.float32) / 8, name))
    return model


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for name, stack in _STACKS.items():
            compiling = partial(tensorkiln.compile, output=Path(scratch, "model.so"))
            seconds = alternate({str(n): partial(compiling, _model(*stack, n)) for n in _COUNTS}, _ROUNDS)
            times = ", ".join(f"{count} in {statistics.median(each):.2f} s" for count, each in seconds.items())
            few, *_, many = seconds.values()
            print(f"{name}: {times}: {median_speedup(few, many):.2f}x")


if __name__ == "__main__":
    main()
