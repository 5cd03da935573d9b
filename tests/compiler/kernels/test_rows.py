import numpy as np
import pytest
from onnx import TensorProto, helper
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.guards import run_guarded
from tests.support.kernels import compile_for, on_every_vector_unit
from tests.support.models import node_model, random_array, text_model


@on_every_vector_unit
def test_softmax_is_one_kernel_at_every_length(unit):
    model = text_model("(float[R, C] x) => (y) { y = Softmax(x) }")
    compiled = compile_for(unit, model)
    assert compiled.count('"tk.fused"') == 1
    for shape in [(1, 1), (3, 7), (9, 16), (17, 129), (200, 1000), (0, 5)]:
        x = random_array(*shape) * 30
        assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]), atol=1e-7)


@on_every_vector_unit
def test_a_normalisation_written_in_pieces_is_one_kernel_with_its_producer(unit):
    text = """(float[11, 200] a, float[11, 200] b) => (x, y) {
        x = Add(a, b) mean = ReduceMean(x, axes) d = Sub(x, mean) square = Mul(d, d) variance = ReduceMean(square, axes)
        deviation = Sqrt(variance) y = Div(d, deviation) }"""
    model, inputs = text_model(text, constants={"axes": [-1]}), [random_array(11, 200), random_array(11, 200, seed=1)]
    compiled = compile_for(unit, model)
    assert compiled.count('"tk.fused"') == 1
    assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_result_that_lent_its_memory_is_right_for_the_passes_after_it(axis):
    text = f"(float[40, 40] x) => (y, best) {{ y = Softmax<axis={axis}>(x) best = ArgMax<axis={axis}>(y) }}"
    model, x = text_model(text), random_array(40, 40)
    assert_outputs(compile_for(None, model).run(x), ONNX_RUNTIME.run(model, [x]))


@on_every_vector_unit
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_transposition_handles_ragged_edges(unit, dtype):
    model, _ = node_model("Transpose", random_array(1, 1, 1, dtype=dtype), perm=(0, 2, 1), dynamic=True)
    compiled = compile_for(unit, model)
    assert "shufflevector" in compiled.dumps["llvm"] and "masked.gather" not in compiled.dumps["llvm"]
    for shape in [(1, 1, 1), (2, 16, 32), (3, 37, 19), (1, 3, 100), (2, 0, 4)]:
        x = random_array(*shape, dtype=dtype)
        np.testing.assert_array_equal(compiled.run(x)[0], x.transpose(0, 2, 1))


@on_every_vector_unit
@pytest.mark.parametrize(
    ("colours", "dtype"), [(2, np.int64), (2, np.complex128), (3, np.float32), (3, np.bool_), (4, np.uint8)]
)
def test_a_few_planes_are_woven_together(unit, colours, dtype):
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    compiled = compile_for(
        unit, text_model(f"({name}[N, {colours}, L] x) => (y) {{ y = Transpose<perm=[0, 2, 1]>(x) }}")
    )
    for batch, length in [(1, 1), (2, 16), (3, 37), (1, 9001), (2, 0)]:
        x = random_array(batch, colours, length, dtype=dtype)
        np.testing.assert_array_equal(run_guarded(compiled.model, [x])[0], x.transpose(0, 2, 1))


def test_woven_pixels_are_stored_as_whole_vectors():
    text = '(float[1, 8, 9, 32] x) => (y) { d = DepthToSpace<blocksize=2, mode="CRD">(x) y = Neg(d) }'
    compiled, x = compile_for("avx2", model := text_model(text)), random_array(1, 8, 9, 32)
    assert not {"vector.maskedstore", "vector.scatter"} & {operation.name for operation in compiled.loops.walk()}
    assert_outputs(compiled.run(x), ONNX_RUNTIME.run(model, [x]))


@on_every_vector_unit
def test_short_rows_go_together_in_any_number(unit):
    model = text_model("(float[N, R, 3] x, float[N, 1, 3] shift) => (y) { y = Sub(x, shift) }")
    compiled = compile_for(unit, model)
    for batch, rows in [(1, 1), (2, 255), (3, 256), (2, 1500), (2, 0)]:
        x, shift = random_array(batch, rows, 3), random_array(batch, 1, 3)
        np.testing.assert_array_equal(run_guarded(compiled.model, [x, shift])[0], x - shift)


@pytest.mark.parametrize(("mode", "padding"), [("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection")])
def test_a_grid_samples_many_channels_as_vectors(mode, padding):
    text = f"""(float[2, 19, 9, 11] x, float[2, 10, 13, 2] grid) => (y) {{
        y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid) }}"""
    model, inputs = text_model(text), [random_array(2, 19, 9, 11), np.clip(random_array(2, 10, 13, 2), -1.2, 1.2)]
    compiled = compile_for("avx2", model)
    assert not {"vector.gather", "vector.scatter"} & {operation.name for operation in compiled.loops.walk()}
    assert_outputs(run_guarded(compiled.model, inputs), ONNX_RUNTIME.run(model, inputs), atol=1e-4)


@pytest.mark.parametrize("step", [-1, 2, 3])
def test_strided_slices_read_the_right_elements(step):
    start, stop = (-1, -(2**62)) if step < 0 else (0, 2**62)
    operands = (np.array([value]) for value in (start, stop, 0, step))
    compiled = compile_for(
        None, node_model("Slice", random_array(1), *operands, constant=[1, 2, 3, 4], dynamic=True)[0]
    )
    for size in (1, 31, 32, 63, 200):
        np.testing.assert_array_equal(compiled.run(random_array(size))[0], random_array(size)[::step])


def test_a_softmax_over_an_axis_of_size_0_stores_nothing():
    compiled = compile_for(None, text_model("(float[3, 0] x) => (y) { e = Softmax(x) y = Neg(e) }"))
    assert compiled.run(np.zeros((3, 0), np.float32))[0].shape == (3, 0)


@pytest.mark.parametrize("size", ["Mul(z, z)", "Abs(z)"])
def test_a_small_norm_follows_the_product_that_it_measures(size):
    text = f"(float[4, 32] x) => (y) {{ z = MatMul(x, w) s = {size} n = ReduceSum(s) y = Div(z, n) }}"
    model, x = text_model(text, constants={"w": random_array(32, 32)}), random_array(4, 32)
    assert_outputs(compile_for(None, model).run(x), ONNX_RUNTIME.run(model, [x]))


@on_every_vector_unit
def test_values_are_packed_beside_their_reduction_without_a_scatter(unit):
    text = """(float[1, 4, 40, 40] s, float[1, 40, 4, 64] v) => (y) {
        p = Softmax(s) values = Transpose<perm=[0, 2, 1, 3]>(v) y = MatMul(p, values) }"""
    compiled = compile_for(unit, model := text_model(text))
    assert "vector.scatter" not in {operation.name for operation in compiled.loops.walk()}
    inputs = [random_array(1, 4, 40, 40), random_array(1, 40, 4, 64)]
    np.testing.assert_allclose(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs), atol=1e-5)
