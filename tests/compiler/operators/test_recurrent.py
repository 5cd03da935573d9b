import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_matches_oracle, assert_outputs, build, rejection_of
from tests.support.models import node_model, random_array

from tensorkiln import RunError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 19


def operands(op, ways=1, steps=5, lengths=(5, 2, 0)):
    rows, batch = GATES[op] * HIDDEN, len(lengths)
    weights = [random_array(ways, *shape) / 3 for shape in ((rows, 7), (rows, HIDDEN), (2 * rows,))]
    given = [random_array(steps, batch, 7), *weights, np.array(lengths, np.int32), random_array(ways, batch, HIDDEN)]
    return given + [random_array(ways, batch, HIDDEN, seed=1), random_array(ways, 3 * HIDDEN)] * (op == "LSTM")


def recurrent_model(op, given, **options):
    return node_model(op, *given, outputs=3 if op == "LSTM" else 2, **{"hidden_size": HIDDEN} | options)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.0]}),
        ("GRU", {"clip": 0.7}),
        ("GRU", {"linear_before_reset": 1, "opset": 7}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1, "opset": 7}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "ScaledTanh", "Elu", "Sigmoid", "Softsign", "Affine"],
                "activation_alpha": [0.3, 0.9, 1.1, 0.5],
                "activation_beta": [0.4, 1.2, 0.1],
            },
        ),
    ],
)
def test_both_directions_stop_at_each_sequence_s_own_length(op, attributes):
    model, inputs = recurrent_model(op, operands(op, 2), direction="bidirectional", constant=[1, 2, 3], **attributes)
    assert_matches_oracle(model, inputs)


@pytest.mark.parametrize("op", GATES)
def test_every_size_may_be_known_only_at_run_time(op):
    model, inputs = recurrent_model(op, operands(op), direction="reverse", dynamic=True)
    assert_matches_oracle(model, inputs, operands(op, steps=1, lengths=[1]))


def test_the_batch_may_come_first():
    given = operands("LSTM", 2)
    y, *states = ONNX_RUNTIME.run(*recurrent_model("LSTM", given, direction="bidirectional"))
    given = [x.swapaxes(0, 1) if position in (0, 5, 6) else x for position, x in enumerate(given)]
    model, inputs = recurrent_model("LSTM", given, direction="bidirectional", layout=1)
    assert_outputs(build(model).run(inputs), [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_with_nothing_to_do_the_state_stays(steps, batch, dynamic):
    given = operands("GRU", steps=steps, lengths=[0] * batch)
    given[4] = None
    model, inputs = recurrent_model("GRU", given, dynamic=dynamic)
    assert_outputs(build(model).run(inputs), [np.zeros((steps, 1, batch, HIDDEN), np.float32), given[5]])


def test_a_length_beyond_the_input_fails_the_run():
    model, inputs = recurrent_model("RNN", operands("RNN", lengths=[1, 6]))
    with pytest.raises(RunError, match="sequence_lens must be from 0 to 5"):
        build(model).run(inputs)


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ({"direction": "up"}, "'up'"),
        ({"direction": "bidirectional"}, "W must have shape [2, 57, 7]"),
        ({"hidden_size": -1}, "W must have shape"),
        ({"activations": ["Tanh"]}, "2 activations"),
        ({"activations": ["Tanh", "Gelu"]}, "'gelu'"),
    ],
)
def test_a_wrong_attribute_is_explained(attributes, complaint):
    assert complaint in str(rejection_of(recurrent_model("GRU", operands("GRU"), **attributes)[0]))
