import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from tests.support.models import random_array, text_model
from tests.support.reading import constants_of, only_error, read, refusal

from tensorkiln.diagnostics import Outcome
from tensorkiln.frontends.onnx.loading import load_model
from tensorkiln.frontends.onnx.tensors import _field_of
from tensorkiln.frontends.sources import find_model
from tensorkiln.ir.types import DTYPE_FROM_ONNX, STRING

NUMERIC = [dtype for dtype in DTYPE_FROM_ONNX.values() if dtype is not STRING]


def holding(tensor):
    model = text_model("() => (w) {}")
    (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(tensor)
    return model


def sparse(indices, dims, values=(1, 2)):
    values = numpy_helper.from_array(np.array(values, np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), dims)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_element_type_reads_from_raw_data_typed_fields_and_files(tmp_path, dtype):
    for shape in [(), (0, 3), (7,), (5, 1001)]:
        array = np.asarray(np.random.default_rng(0).choice([0.5, 1, 2] if dtype.is_float else [0, 1], shape))
        array = array.astype(dtype.numpy)
        for tensor in (numpy_helper.from_array(array, "w"), helper.make_tensor("w", dtype.onnx, shape, array)):
            onnx.save(holding(tensor), tmp_path / "m.onnx")
            for source in (holding(tensor), tmp_path / "m.onnx"):
                found = constants_of(read(source))["w"]
                assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, shape, array.tobytes())


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMERIC if 1 < dtype.bits < 8], ids=str)
def test_every_bit_pattern_of_a_packed_type_is_unpacked(dtype):
    codes = np.arange(67, dtype=np.uint8) % (1 << dtype.bits)
    found = constants_of(read(holding(numpy_helper.from_array(codes.view(dtype.numpy), "w"))))["w"]
    assert found.view(np.uint8).tolist() == codes.tolist()


def test_any_byte_but_zero_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\x02\xff")
    assert constants_of(read(holding(tensor)))["w"].view(np.uint8).tolist() == [0, 1, 1]


def test_weights_stay_in_the_file_until_they_are_read(tmp_path):
    weights = random_array(1024, 1024)
    model = text_model("(bool c) => (y) { y = If(c) <then_branch = t() => (w) {}, else_branch = e() => (k) {}> }")
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.FLOAT, weights.shape, weights))
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(-weights))
    model.graph.node[0].attribute[1].g.node.append(constant)
    onnx.save(model, tmp_path / "m.onnx")

    assert load_model(find_model(tmp_path / "m.onnx", "m.onnx"), None).ByteSize() < 1000
    tracemalloc.start()
    constants = constants_of(read(tmp_path / "m.onnx"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights.nbytes / 4
    assert np.array_equal(constants["w"], weights)
    assert np.array_equal(constants["k"], -weights)


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        (
            {"data_type": 1, "dims": [3], "raw_data": bytes(8)},
            "holds 8 bytes, but a float32 tensor of shape [3] needs 12",
        ),
        ({"data_type": 1, "dims": [2, 2], "float_data": [1.0]}, "holds 1 values"),
        ({"data_type": 1, "dims": [1], "int64_data": [1]}, "holds 0 values"),
        ({"data_type": 1, "dims": [-1]}, "negative size"),
        ({"data_type": 1, "dims": [0, 2**62, 2**62]}, "larger than any memory"),
        ({"data_type": 0}, "element type is not set"),
        ({"data_type": 99}, "99, which ONNX does not define"),
        ({"data_type": 8, "string_data": [b"\xff"]}, "not UTF-8"),
    ],
)
def test_data_that_does_not_fit_its_type_is_a_located_error(fields, phrase):
    found = only_error(holding(TensorProto(name="w", **fields)))
    assert phrase in found.message
    assert found.location.node == "w"


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_dense(indices):
    assert constants_of(read(holding(sparse(indices, [2, 3]))))["w"].tolist() == [[0, 1, 0], [0, 0, 2]]


def test_a_sparse_initializer_is_checked_before_it_is_made_dense():
    assert "index [0, 3] lies outside" in only_error(holding(sparse([[0, 1], [0, 3]], [2, 3]))).message
    assert "its 2 values need" in only_error(holding(sparse([1], [2, 3]))).message
    assert refusal(holding(sparse([0, 1], [2**20, 2**20]))).outcome is Outcome.LIMIT


def test_every_form_of_constant_becomes_a_tensor():
    model = text_model("""() => (a, b, c) {
        a = Constant <value_float = 1.5> () b = Constant <value_ints = [1, 2]> () c = Constant <value_string = "é"> ()
    }""")
    found = {name: (array.dtype.name, array.tolist()) for name, array in constants_of(read(model)).items()}
    assert found == {"a": ("float32", 1.5), "b": ("int64", [1, 2]), "c": ("object", "é")}
    assert only_error(text_model('() => (a) { a = Constant <value_int = "one"> () }')).code == "bad-constant"


def test_types_agree_with_onnx_on_their_field_and_their_numpy_type():
    for number, dtype in DTYPE_FROM_ONNX.items():
        assert dtype.numpy == onnx.helper.tensor_dtype_to_np_dtype(number) and dtype.numpy.name == dtype.numpy_name
        assert dtype is STRING or _field_of(dtype) == onnx.helper.tensor_dtype_to_field(number)
