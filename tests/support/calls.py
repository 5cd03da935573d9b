"""Many independent nodes in one model, with their operands known to different degrees."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build, rejection_of
from tests.support.models import DEFAULT_OPSET, graph_model

from tensorkiln import RunError

# Data has static shapes in the first form, and dynamic ones after it. Parameters are constants until the last.
FORMS = ("static", "dynamic", "run-time")
in_every_form = pytest.mark.parametrize("form", FORMS)


@dataclass
class Call:
    op: str
    operands: tuple
    outputs: int
    attributes: dict


def call(op, *operands, outputs=1, **attributes):
    """An array is data. A number or a list is a parameter, of i64 or f32."""
    return Call(op, operands, outputs, attributes)


def _parameter(value):
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def model_of(calls, form, opset=DEFAULT_OPSET):
    """The model and its inputs."""
    nodes, inputs, constants, outputs, data = [], {}, {}, [], set()
    for number, entry in enumerate(calls):
        label = f"{entry.op}{number}"
        names = ["" if operand is None else f"{label}_x{at}" for at, operand in enumerate(entry.operands)]
        for name, operand in zip(names, entry.operands, strict=True):
            if isinstance(operand, np.ndarray):
                inputs[name] = operand
                data.add(name)
            elif name:
                (inputs if form == "run-time" else constants)[name] = _parameter(operand)
        results = [f"{label}_y{at}" for at in range(entry.outputs)]
        nodes.append(helper.make_node(entry.op, names, results, name=label, **entry.attributes))
        outputs += results
    model = graph_model(nodes, inputs, outputs, opset, constants=constants)
    for described in model.graph.input:
        for size in described.type.tensor_type.shape.dim if form != "static" and described.name in data else ():
            size.Clear()
    return model, list(inputs.values())


def assert_calls_match(calls, form, *, opset=DEFAULT_OPSET, oracle=ONNX_RUNTIME, expected=None, **tolerance):
    model, inputs = model_of(calls, form, opset)
    compiled = build(model)
    expected = oracle.run(model, inputs) if expected is None else expected
    assert_outputs(compiled.run(inputs), expected, names=compiled.output_names, **tolerance)


def assert_refused(entry, phrase, *, opset=DEFAULT_OPSET):
    """With constant parameters the compiler refuses the node, and says why."""
    assert phrase in str(rejection_of(model_of([entry], "static", opset)[0]))


def assert_run_fails(entry, phrase, *, opset=DEFAULT_OPSET):
    """With nothing known in advance it compiles, and the run fails naming the node."""
    model, inputs = model_of([entry], "run-time", opset)
    with pytest.raises(RunError) as raised:
        build(model).run(inputs)
    assert phrase in str(raised.value)
    assert f"{entry.op}0" in str(raised.value)
