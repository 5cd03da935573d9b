import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from tests.support.handwritten import build, build_scaler, mapping, signature, tensor, vector_ports

import tensorkiln
from tensorkiln import RunError

NOTHING = "define hidden void @tk_main(ptr %context) { ret void }"
IDS, MASK = np.zeros((2, 3), np.int64), np.zeros((2, 5, 4), np.float32)


@pytest.fixture(scope="module")
def doubler(tmp_path_factory):
    return tensorkiln.load(build_scaler(tmp_path_factory.mktemp("doubler") / "model.so", 2))


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    inputs = {"ids": tensor("int64", "batch", None), 'mask "%s" é': tensor("float32", "batch", None, 4)}
    return tensorkiln.load(build(tmp_path_factory.mktemp("checker") / "model.so", NOTHING, signature(inputs, {})))


def copier(folder, dtype, bits):
    text = mapping(f"i{bits}", f"i{bits}", f"%y = or i{bits} %x, 0")
    return tensorkiln.load(build(folder / "model.so", text, vector_ports(dtype, dtype)))


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([IDS.astype(np.int32), MASK], "input 'ids' has type int32, but the model takes int64"),
        ([[[0.5]], MASK], "input 'ids' has type float64, but the model takes int64"),
        ([None, MASK], "input 'ids' has type NoneType"),
        ([[[1], [2, 3]], MASK], "input 'ids' is not a tensor"),
        ([IDS[0], MASK], "input 'ids' has rank 1, but the model takes rank 2: [batch, ?]"),
        ([IDS, MASK[..., :3]], """input 'mask "%s" é' has shape [2, 5, 3], but the model takes [batch, ?, 4]"""),
        ([IDS], "takes 2 inputs ('ids', "),
        ({"ids": IDS}, """input 'mask "%s" é' is missing"""),
        ({"ids": IDS, "mask": MASK}, "the model has no input 'mask'"),
        (IDS, "run takes a dict or a list"),
    ],
)
def test_a_wrong_input_is_named_and_does_no_harm(checker, inputs, complaint):
    with pytest.raises(RunError, match=re.escape(complaint)):
        checker.run(inputs)
    assert checker.run([IDS, MASK]) == []


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6, dtype=np.float32)[::2],
        np.arange(3, dtype=">f4"),
        np.frombuffer(b"\0" + np.arange(3, dtype=np.float32).tobytes(), np.float32, offset=1),
        np.broadcast_to(np.float32(7), 3),
        np.zeros(0, np.float32),
        [1, 2.5],
    ],
    ids=["strided", "big-endian", "unaligned", "broadcast", "empty", "list"],
)
def test_an_input_may_have_any_layout(doubler, x):
    np.testing.assert_array_equal(doubler.run({"x": x})[0], 2 * np.asarray(x, np.float32), strict=True)


@pytest.mark.parametrize("size", [3, 100_000])
def test_outputs_belong_to_the_caller_and_outlive_the_model(tmp_path, size):
    model = tensorkiln.load(build_scaler(tmp_path / "model.so", 2))
    outputs = [model.run([np.full(size, value, np.float32)])[0] for value in range(3)]
    del model
    outputs[0] += 1
    assert [set(output) for output in outputs] == [{1}, {2}, {4}]


def test_large_tensors_are_not_copied(doubler):
    x = np.ones(1 << 20, np.float32)
    tracemalloc.start()
    (y,) = doubler.run([x])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert y.sum() == 2 << 20
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4, np.bool_, np.complex64])
def test_every_kind_of_element_passes(tmp_path, dtype):
    x = np.array([0, 1, -2, 3]).astype(dtype)
    (y,) = copier(tmp_path, x.dtype.name, 8 * x.itemsize).run([x])
    np.testing.assert_array_equal(y, x, strict=True)


def test_strings_pass(tmp_path):
    model = copier(tmp_path, "string", 64)
    texts = ["", "naïve", "a\0b", "x" * 1001]
    for given in (np.array(texts, object), np.array(texts), texts, [text.encode() for text in texts]):
        np.testing.assert_array_equal(model.run([given])[0], np.array(texts, object), strict=True)
    assert model.run([np.array([], object)])[0].shape == (0,)
    with pytest.raises(RunError, match="input 'x' holds a value of type int"):
        model.run([["a", 1]])
    with pytest.raises(RunError, match="input 'x' has type uint64, but the model takes string"):
        model.run([np.ones(1, np.uint64)])


def test_a_failure_on_any_thread_ends_the_run_with_its_message(tmp_path):
    body = """
      %negative = icmp slt i64 %x, 0
      br i1 %negative, label %fail, label %fine
    fail:
      call void @tk_fail(ptr %context, ptr @message, ptr %from)
      ret void
    fine:
      %y = add i64 %x, 1"""
    text = '@message = private constant [16 x i8] c"index \\01 is 100%\\00"' + mapping("i64", "i64", body, cost=10_000)
    model = tensorkiln.load(build(tmp_path / "model.so", text, vector_ports("int64", "int64")), threads=4)
    with pytest.raises(RunError, match=r"^index -7 is 100%$"):
        model.run([np.full(1000, -7)])
    assert model.run([[1]])[0] == [2]


def test_slots_keep_their_contents_as_they_extend_and_refuse_absurd_sizes(tmp_path):
    text = """
    define hidden void @tk_main(ptr %context) {
      %input = call ptr @tk_input(ptr %context, i64 0)
      %bytes = load i64, ptr %input
      %small = call ptr @tk_reserve(ptr %context, i64 3, i64 8)
      store i64 %bytes, ptr %small
      call ptr @tk_reserve(ptr %context, i64 100, i64 0)
      %large = call ptr @tk_extend(ptr %context, i64 3, i64 %bytes)
      %failed = icmp eq ptr %large, null
      br i1 %failed, label %done, label %copy
    copy:
      %kept = load i64, ptr %large, align 64
      %output = call ptr @tk_output(ptr %context, i64 0, i64 8)
      store i64 %kept, ptr %output
      br label %done
    done:
      ret void
    }"""
    model = tensorkiln.load(
        build(tmp_path / "model.so", text, signature({"n": tensor("int64")}, {"y": tensor("int64")}))
    )
    for absurd in (1 << 60, (1 << 63) - 1, -8):
        with pytest.raises(RunError, match="cannot allocate"):
            model.run([absurd])
    assert model.run([np.int64(1 << 22)])[0].tolist() == 1 << 22
