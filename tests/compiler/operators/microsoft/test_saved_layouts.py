"""Models that ONNX Runtime saved in the layouts of its own kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build
from tests.support.contributed import check, floats
from tests.support.models import node_model, random_array, text_model

import tensorkiln
from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags import Flags

NETWORK = """(float[N, 3, H, W] x) => (y, last, peak) {
    stem = Conv <pads = [1, 1, 1, 1]> (x, first, bias)
    active = Relu(stem)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
    each = Conv <group = 32, pads = [1, 1, 1, 1]> (pooled, depthwise)
    mixed = Conv <group = 2, pads = [1, 0, 1, 0]> (each, grouped)
    sum = Add(mixed, pooled)
    mean = GlobalAveragePool(sum)
    squeezed = Conv(mean, square)
    gate = Sigmoid(squeezed)
    excited = Mul(sum, gate)
    smooth = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (excited)
    large = Resize <mode = "linear"> (smooth, "", scales)
    both = Concat <axis = 1> (large, active)
    y = Conv(both, head)
    last = Transpose <perm = [0, 2, 3, 1]> (smooth)
    peak = GlobalMaxPool(both)
}"""


def saved(width, folder):
    shapes = {"first": (32, 3, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "grouped": (32, 16, 3, 1)}
    shapes |= {"square": (32, 32, 1, 1), "head": (width, 64, 1, 1)}
    weights = {name: random_array(*shape) / 4 for name, shape in shapes.items()}
    model = text_model(NETWORK, 17, constants=weights | {"scales": np.float32([1, 1, 2, 2])})
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "saved.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return model, onnx.load(folder / "saved.onnx")


@pytest.mark.parametrize("width", [32, 5])
def test_a_fully_optimised_network_matches(width, tmp_path):
    model, optimised = saved(width, tmp_path)
    if not any(node.domain == "com.microsoft.nchwc" for node in optimised.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    result = compile_model(optimised, tmp_path / "model.so", Flags())
    assert any(found.code == "machine-layout" for found in result.diagnostics) == (width == 32)
    elsewhere = compile_model(optimised, tmp_path / "other.so", Flags(target_cpu="generic"))
    assert elsewhere.outcome == ("unsupported" if width == 32 else "ok")
    x = random_array(2, 3, 6, 10)
    assert_outputs(tensorkiln.load(tmp_path / "model.so").run([x]), ONNX_RUNTIME.run(model, [x]), of_largest=1e-5)


@pytest.mark.parametrize(("block", "width"), [(8, 24), (16, 32)])
def test_shapes_tell_the_blocks_of_another_machine(block, width):
    x, weights = floats((2, 16, 4, 5), (20, 16, 3, 3))
    padded = np.pad(weights, [(0, width - 20), (0, 0), (0, 0), (0, 0)])
    stored = padded.reshape(-1, block, 16 // block, block, 3, 3).transpose(0, 2, 4, 5, 3, 1).reshape(padded.shape)
    text = """(float[N, 16, 4, 5] x) => (y) {
        blocks = com.microsoft.nchwc.ReorderInput(x)
        sums = com.microsoft.nchwc.Conv(blocks, w)
        y = com.microsoft.nchwc.ReorderOutput <channels = 20> (sums)
    }"""
    model = text_model(text, domains={"com.microsoft.nchwc": 1}, constants={"w": stored})
    assert_outputs(build(model).run([x]), ONNX_RUNTIME.run(*node_model("Conv", x, weights)), of_largest=1e-5)


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("Conv", [(4, 3, 2, 2), (4,)], {"strides": [2, 1]}),
        ("MaxPool", [], {"kernel_shape": [2, 3]}),
        ("AveragePool", [], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("GlobalAveragePool", [], {}),
        ("GlobalMaxPool", [], {}),
    ],
)
def test_channels_may_come_last(op, shapes, options):
    x, *rest = floats((2, 3, 4, 5), *shapes)
    expected = np.moveaxis(ONNX_RUNTIME.run(*node_model(op, x, *rest, **options))[0], 1, 3)
    check(f"com.ms.internal.nhwc.{op}", np.moveaxis(x, 1, 3), *rest, expected=[expected], **options)
    if op == "Conv":
        addend = random_array(*expected.shape)
        fused = [np.maximum(expected + addend, 0)]
        check("NhwcFusedConv", np.moveaxis(x, 1, 3), *rest, addend, activation="Relu", expected=fused, **options)
