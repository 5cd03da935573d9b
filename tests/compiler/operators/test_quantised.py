import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from tests.support.compiling import REFERENCE, assert_matches_oracle, assert_outputs, build, rejection_of
from tests.support.models import graph_model, node_model, random_array, text_model

from tensorkiln import RunError
from tensorkiln.operators.quantised.gguf_blocks import FORMATS

EXACT = {"rtol": 0, "atol": 0}


def scales(*shape):
    return np.asarray(abs(random_array(*shape)) / 50 + 0.01, np.float32)


def signed(*shape):
    return random_array(*shape, dtype=np.int8)


def unsigned(*shape):
    return random_array(*shape, dtype=np.uint8, seed=1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((), ""),
        ((37,), "<axis=-1>"),
        ((3,), "<axis=0>"),
        ((3, 5), "<axis=1, block_size=8>"),
        ((2, 37), "<axis=0, block_size=2>"),
    ],
)
def test_a_round_trip_matches_at_every_granularity(shape, attributes, dynamic):
    def declare(sizes):
        return f"[{', '.join('?' if dynamic else str(size) for size in sizes)}]" if sizes else ""

    model = text_model(
        f"(float{declare((3, 37))} x, float{declare(shape)} s, int8{declare(shape)} z) => (q, y) "
        f"{{ q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z) }}"
    )
    assert_matches_oracle(model, [random_array(3, 37), scales(*shape), signed(*shape)], oracle=REFERENCE, **EXACT)


def test_ties_round_to_even_before_an_odd_zero_point_is_added():
    x = np.array([0.5, 1.5, 2.5, -0.5, 1e30, -np.inf, np.inf], np.float32)
    model, inputs = node_model("QuantizeLinear", x, np.float32(1), np.uint8(3), opset=10, constant=[1, 2])
    assert_outputs(build(model).run(inputs), [np.array([3, 5, 5, 3, 255, 0, 255], np.uint8)])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, np.int16, ml_dtypes.float8_e5m2, np.int32])
def test_constant_weights_of_every_width_are_dequantised(dtype):
    weights = (unsigned(80, 64) % 4).astype(dtype)
    model, _ = node_model("DequantizeLinear", weights, scales(80, 2), constant=[0], block_size=32, opset=25)
    assert_matches_oracle(model, [scales(80, 2)], oracle=REFERENCE, **EXACT)


def test_dynamic_quantisation_takes_empty_zero_and_one_sided_inputs():
    model, inputs = node_model("DynamicQuantizeLinear", random_array(5, 41), dynamic=True)
    model.graph.node[0].output.extend(["scale", "zero"])
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in ("scale", "zero"))
    others = [[abs(inputs[0])], [-abs(inputs[0])], [np.zeros((2, 2), np.float32)], [np.zeros((0, 2), np.float32)]]
    assert_matches_oracle(model, inputs, *others)


@pytest.mark.parametrize("constant", [(), (1, 3)])
def test_integer_products_do_not_saturate(constant):
    a, b = np.full((7, 300), 255, np.uint8), np.where(signed(300, 35) < 0, -128, 127).astype(np.int8)
    a_zero, b_zero = unsigned(7), signed(35)
    model, inputs = node_model("MatMulInteger", a, b, a_zero, b_zero, constant=constant, dynamic=True)
    expected = (a - a_zero.astype(np.int32)[:, None]) @ (b - b_zero.astype(np.int32))
    assert_outputs(build(model).run(inputs), [expected])


def test_a_quantised_product_takes_a_scale_for_each_row_and_column():
    a, b = [unsigned(2, 5, 19), scales(2, 5, 1), unsigned(2, 5, 1)], [signed(19, 7), scales(7), signed(7)]
    assert_matches_oracle(*node_model("QLinearMatMul", *a, *b, np.float32(0.2), np.int8(-3)), oracle=REFERENCE)


@pytest.mark.parametrize(("group", "depth", "constant"), [(1, 16, range(1, 9)), (2, 8, ()), (16, 1, range(1, 9))])
def test_a_quantised_convolution_pads_with_the_zero_point(group, depth, constant):
    x, y = [unsigned(2, 16, 7, 9), scales(), np.uint8(100)], [np.float32(0.11), np.uint8(128)]
    w = [unsigned(16, depth, 3, 3), scales(16), np.full(16, 120, np.uint8)]
    bias = random_array(16, dtype=np.int32)
    options = {"group": group, "pads": [1, 0, 2, 1], "strides": [1, 2], "constant": constant}
    assert_matches_oracle(*node_model("QLinearConv", *x, *w, *y, bias, **options))


def test_an_integer_convolution_takes_a_zero_point_for_each_filter():
    operands = unsigned(1, 3, 6, 6), signed(4, 3, 2, 2), np.uint8(7), signed(4)
    assert_matches_oracle(*node_model("ConvInteger", *operands, pads=[1, 1, 0, 0], dynamic=True), oracle=REFERENCE)


@pytest.mark.parametrize("is_constant", [False, True])
def test_every_packed_format_decodes_random_bytes(is_constant):
    payloads = {name: unsigned(6 * layout.size) for name, layout in FORMATS.items()}
    nodes = [
        helper.make_node("DequantizePacked", [name], [f"{name}!"], format=name, shape=[3, 2 * layout.elements])
        for name, layout in FORMATS.items()
    ]
    inputs, constants = ({}, payloads) if is_constant else (payloads, {})
    model = graph_model(nodes, inputs, [node.output[0] for node in nodes], 29, constants=constants)
    assert len(FORMATS) == 27
    assert_matches_oracle(model, list(inputs.values()), oracle=REFERENCE, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "complaint"),
    [
        ("QuantizeLinear", [random_array(2, 3), scales(2)], {}, "axis 1 of the input has size 3"),
        ("QuantizeLinear", [random_array(2, 3), scales(2, 3)], {"block_size": 2}, "must have shape [2, 2]"),
        ("QuantizeLinear", [random_array(2), scales(), signed()], {"output_dtype": TensorProto.UINT8}, "zero point"),
        ("QuantizeLinear", [random_array(2), scales()], {"output_dtype": TensorProto.STRING}, "output_dtype"),
        ("DequantizeLinear", [signed(2, 3), scales(3)], {"axis": 2}, "out of range"),
        ("MatMulInteger", [signed(2, 3), signed(3, 4), signed(3)], {}, "does not broadcast"),
        ("DequantizePacked", [unsigned(19)], {"format": "gguf:q4_0", "shape": [32]}, "must have shape [18]"),
        ("DequantizePacked", [unsigned(18)], {"format": "q4_0", "shape": [32]}, "gguf:q4_0"),
    ],
)
def test_a_wrong_node_is_explained(op, operands, attributes, complaint):
    assert complaint in str(rejection_of(node_model(op, *operands, opset=29, **attributes)[0]))


def test_scales_of_the_wrong_length_fail_the_run():
    model, _ = node_model("DequantizeLinear", signed(2, 3), scales(3), dynamic=True)
    with pytest.raises(RunError, match=r"'node'.*shape \[2\]"):
        build(model).run([signed(2, 3), scales(2)])
