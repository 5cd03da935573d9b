"""Operators that only ONNX Runtime defines, as its tools and the exporters that aim at it write them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnxruntime.quantization import quantize_dynamic
from tests.support.compiling import assert_matches_oracle
from tests.support.models import graph_model, node_model, random_array, text_model

IMAGE, BYTES = random_array(2, 3, 6, 5), random_array(2, 6, 5, 4, dtype=np.uint8)
STEP, ZERO = np.float32(0.05), np.uint8(120)


def check(calls, domain="com.microsoft", opset=17, **tolerance):
    """Each call is an operator, its operands and its attributes. Only the first operand is given at run time."""
    nodes, inputs, constants = [], {}, {}
    for number, (op, operands, attributes) in enumerate(calls):
        names = [f"x{number}_{position}" for position in range(len(operands))]
        inputs[names[0]] = np.asarray(operands[0])
        constants |= dict(zip(names[1:], operands[1:], strict=True))
        nodes.append(helper.make_node(op, names, [f"y{number}"], domain=domain, **attributes))
    outputs = [node.output[0] for node in nodes]
    model = graph_model(nodes, inputs, outputs, opset, domains={"com.microsoft": 1}, constants=constants, dynamic=True)
    assert_matches_oracle(model, list(inputs.values()), **tolerance)


def test_forerunners_of_standard_operators_match():
    check(
        [
            ("ExpandDims", [IMAGE, np.int32(-1)], {}),
            ("GatherND", [IMAGE, np.int32([[1, 2], [0, 0]])], {}),
            ("GridSample", [IMAGE, random_array(2, 4, 4, 2)], {"padding_mode": "border"}),
            ("Trilu", [IMAGE], {"upper": 0}),
            ("Range", [np.int32(2), np.int32(7)], {}),
            ("TransposeMatMul", [IMAGE, random_array(6, 2)], {"transA": 1}),
        ]
    )


def test_dropped_experiments_match():
    both = {"alpha": 0.5, "beta": 3.0}
    calls = [(op, [IMAGE], both) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")]
    calls += [
        ("Scale", [IMAGE], {"scale": 2.0}),
        ("ImageScaler", [IMAGE], {"scale": 2.0, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 1]}),
        ("Crop", [IMAGE], {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("DynamicSlice", [IMAGE, np.array([1]), np.array([-1]), np.array([3])], {}),
    ]
    check(calls, "", 9)


def test_a_model_saved_by_the_optimiser_matches(tmp_path):
    weights = {"w": random_array(3, 3, 3, 3), "b": random_array(3), "m": random_array(90, 4), "top": np.float32(2)}
    source = text_model(
        """(float[2, 3, 6, 5] x) => (y) {
            c = Conv<pads=[1, 1, 1, 1]>(x, w, b)  d = Clip(c, "", top)
            f = Flatten(d)  g = Gemm(f, m)  y = LeakyRelu<alpha=0.3>(g)
        }""",
        17,
        constants=weights,
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    saved = onnx.load(tmp_path / "saved.onnx")
    assert {"FusedConv", "FusedGemm"} <= {node.op_type for node in saved.graph.node}
    assert_matches_oracle(saved, [IMAGE], of_largest=1e-5)


def test_channels_last_and_selecting_integer_operators_match():
    weights = [random_array(3, 4, 2, 2, dtype=np.uint8), np.float32(2**-9), ZERO]
    sides = [BYTES, np.float32(0.25), ZERO, BYTES[::-1], np.float32(0.5), ZERO]
    check(
        [
            ("NhwcMaxPool", [BYTES], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
            ("QLinearConv", [BYTES, np.float32(1), ZERO, *weights, np.float32(1), ZERO], {"channels_last": 1}),
            ("QLinearWhere", [BYTES > 99, *sides, np.float32(0.25), ZERO], {}),
        ]
    )


def test_weights_on_sixteen_levels_match():
    operands = [random_array(2, 33), random_array(83, dtype=np.uint8), random_array(11)]
    sizes = {"K": 33, "N": 5, "block_size": 16}
    check([("MatMulBnb4", operands, sizes | {"quant_type": kind}) for kind in (0, 1)], of_largest=1e-5)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantised_lstm_is_within_its_rounding(tmp_path, per_channel):
    x, weights = random_array(5, 2, 6), [0.3 * random_array(2, 16, size) for size in (6, 4)]
    options = {"hidden_size": 4, "direction": "bidirectional", "constant": [1, 2, 3], "outputs": 3, "opset": 17}
    source = onnx.shape_inference.infer_shapes(node_model("LSTM", x, *weights, random_array(2, 32), **options)[0])
    quantize_dynamic(source, tmp_path / "small.onnx", per_channel=per_channel, reduce_range=True)
    model = onnx.load(tmp_path / "small.onnx")
    assert "DynamicQuantizeLSTM" in {node.op_type for node in model.graph.node}
    assert_matches_oracle(model, [x], atol=0.01)


def test_quantised_embeddings_match():
    ids, flags = np.int32([[4, 8, 0], [1, 1, 2]]), np.int32([[1, 1, 0], [1, 0, 0]])
    tables = [random_array(*shape, dtype=np.uint8) for shape in ((9, 20), (5, 20), (2, 20), (20,), (20,))]
    operands = [ids, flags, *tables, flags, *[STEP] * 5, *[ZERO] * 5]
    assert_matches_oracle(*node_model("com.microsoft.QEmbedLayerNormalization", *operands, outputs=2), of_largest=1e-5)


def test_distances_match():
    points = [random_array(5, 3), random_array(4, 3)]
    check([("CDist", points, {"metric": metric}) for metric in ("euclidean", "sqeuclidean")])
