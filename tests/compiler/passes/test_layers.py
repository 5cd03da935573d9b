"""Equal layers are compiled once, and compute what they would one by one."""

import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.kernels import compile_for
from tests.support.models import random_array, text_model

from tensorkiln import RunError

COUNT = 12
DENSE = "p# = MatMul(h#, w#) s# = Add(p#, b#) t# = Tanh(s#) h@ = Add(t#, h#)"


def dense_weights(layer, dtype=np.float32):
    return {"w": (random_array(8, 8, seed=layer) / 4).astype(dtype), "b": random_array(8, seed=layer, dtype=dtype)}


def stack(signature, layer, weights, count=COUNT, last=None, shared=()):
    """In `layer`, # is its number and @ the next one's. It may be a function of the number."""
    texts = (layer(at) if callable(layer) else layer for at in range(count))
    nodes = " ".join(text.replace("#", str(at)).replace("@", str(at + 1)) for at, text in enumerate(texts))
    constants = {f"{name}{at}": array for at in range(count) for name, array in weights(at).items()}
    last = last or f"y = Identity(h{count})"
    return text_model(f"{signature} {{ {nodes} {last} }}", constants=constants | dict(shared))


def check(model, *runs, rolled=True, **tolerance):
    compiled = compile_for(None, model)
    assert bool(compiled.count('"tk.layers"')) == rolled
    for inputs in runs:
        assert_outputs(compiled.run(*inputs), ONNX_RUNTIME.run(model, inputs), **{"of_largest": 1e-4, **tolerance})
    return compiled


def test_more_layers_bring_no_more_kernels():
    models = (stack("(float[N, 8] h0) => (y)", DENSE, dense_weights, count) for count in (COUNT, 64))
    few, many = (check(model, [random_array(3, 8)], [random_array(0, 8)]) for model in models)
    assert few.count('"tk.fused"') == many.count('"tk.fused"')


def test_a_sum_may_be_written_either_way_in_each_layer():
    swapped = DENSE.replace("Add(p#, b#)", "Add(b#, p#)").replace("Add(t#, h#)", "Add(h#, t#)")
    mixed = stack("(float[3, 8] h0) => (y)", lambda at: swapped if at in (1, 5, 6) else DENSE, dense_weights)
    check(mixed, [random_array(3, 8)])


@pytest.mark.parametrize(
    "odd",
    [DENSE.replace("Tanh", "Erf"), DENSE.replace("Add(t#, h#)", "Add(t#, h2)"), DENSE.replace("Add(p#", "Sub(p#")],
)
def test_a_layer_that_differs_is_not_taken_for_the_others(odd):
    model = stack("(float[3, 8] h0) => (y)", lambda at: odd if at == 6 else DENSE, dense_weights)
    inputs = [random_array(3, 8)]
    assert_outputs(compile_for(None, model).run(*inputs), ONNX_RUNTIME.run(model, inputs), of_largest=1e-4)


def test_convolutions_stay_channels_last_from_layer_to_layer():
    layer = "c# = Conv<pads=[1, 1, 1, 1]>(h#, w#) s# = Add(c#, h#) h@ = Relu(s#)"
    model = stack("(float[1, 8, 9, 7] h0) => (y)", layer, lambda at: {"w": random_array(8, 8, 3, 3, seed=at) / 16})
    dump = check(model, [random_array(1, 8, 9, 7)]).dumps["fuse"]
    assert "tensor<1x9x7x8xf32>" in dump.partition('"tk.layers"')[2].splitlines()[1]


def test_halves_leave_each_layer_unrounded():
    layer = "p# = MatMul(h#, w#) h@ = Add(p#, h#) q# = Mul(h@, h@)"
    last = f"m = Mean({', '.join(f'q{at}' for at in range(COUNT))}) y = Sqrt(m)"
    model = stack("(float16[3, 8] h0) => (y)", layer, lambda at: {"w": dense_weights(at, "f2")["w"] / 32}, last=last)
    check(model, [random_array(3, 8, dtype=np.float16) * 300], of_largest=3e-3)


def cached(count=COUNT):
    pasts = ", ".join(f"float[B, P, 8] past{at}" for at in range(count))
    layer = """k# = MatMul(h#, w#) kept# = Concat<axis=1>(past#, k#) m# = ReduceMean(kept#, one) h@ = Add(h#, m#)"""
    outputs = ", ".join(f"kept{at}" for at in range(count))
    weights = lambda at: {"w": dense_weights(at)["w"]}  # noqa: E731
    return stack(f"(float[B, T, 8] h0, {pasts}) => (y, {outputs})", layer, weights, count, shared={"one": [1]})


def test_each_layer_s_cache_has_a_length_of_its_own():
    lengths = ([4] * COUNT, [0] * COUNT, range(COUNT))
    runs = ([random_array(2, 3, 8), *(random_array(2, length, 8) for length in each)] for each in lengths)
    check(cached(), *runs)


def test_a_failure_names_the_node_of_its_own_layer():
    pasts = [random_array(3 if at == 7 else 2, 4, 8) for at in range(COUNT)]
    with pytest.raises(RunError, match=r"node 'kept7' \(Concat\): the shapes \[3, 4, 8\] and \[2, 3, 8\]"):
        check(cached()).run(random_array(2, 3, 8), *pasts)


def test_layers_that_check_their_data_stay_apart():
    layer = "g# = Gather(w#, i#) t# = Tanh(g#) i@ = ArgMax<axis=1, keepdims=0>(t#)"
    model = stack("(int64[3] i0) => (y)", layer, dense_weights, last=f"y = Identity(i{COUNT})")
    check(model, [np.array([0, 7, -1])], rolled=False)
