"""Small ONNX models for tests."""

import numpy as np
import onnx.parser
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

# The newest that every installed oracle reads.
DEFAULT_OPSET = 23


def text_model(text, opset=DEFAULT_OPSET, *, domains=None, constants=None):
    """A model from ONNX's textual syntax: `(float[N] x) => (float[N] y) { y = Add(x, w) }`, then any functions.

    An output may be a bare name. `constants` become initializers, and `domains` maps other domains to their opsets.
    """
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {text}')
    return _finish(model, domains, constants)


def graph_model(nodes, inputs, outputs, opset=DEFAULT_OPSET, *, domains=None, constants=None, dynamic=False):
    """A model from `helper.make_node`s. `inputs` maps names to example arrays, and `outputs` lists names.

    With `dynamic`, every dimension of every input is left open.
    """
    described = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim if dynamic else array.shape
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(nodes, "main", described, [ValueInfoProto(name=name) for name in outputs])
    return _finish(ModelProto(graph=graph, opset_import=[helper.make_opsetid("", opset)]), domains, constants)


def node_model(op, *operands, outputs=1, constant=(), dynamic=False, opset=DEFAULT_OPSET, domains=None, **attributes):
    """One node on the given arrays, and the list of its run-time inputs. `op` may have a domain: `com.microsoft.Gelu`.

    An operand of None is left out, and those at the positions in `constant` become initializers.
    """
    domain, _, op_type = op.rpartition(".")
    names = ["" if operand is None else f"x{position}" for position, operand in enumerate(operands)]
    arrays = {name: np.asarray(operand) for name, operand in zip(names, operands, strict=True) if name}
    constants = {names[position]: arrays.pop(names[position]) for position in constant}
    results = [f"y{position}" for position in range(outputs)]
    node = helper.make_node(op_type, names, results, name="node", domain=domain, **attributes)
    domains = domains or ({domain: 1} if domain else None)
    model = graph_model([node], arrays, results, opset, domains=domains, constants=constants, dynamic=dynamic)
    return model, list(arrays.values())


def random_array(*shape, dtype=np.float32, seed=0):
    """Normal floats, or integers from the whole range of a narrow type and from -100 to 100 of a wide one."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = (low, high) if dtype.itemsize == 1 else (max(low, -100), 100)
        return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
    return np.asarray(random.standard_normal(shape)).astype(dtype)


def _finish(model, domains, constants):
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in (domains or {}).items())
    arrays = (constants or {}).items()
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in arrays)
    model.ir_version = max(10, helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    return model
