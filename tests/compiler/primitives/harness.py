"""Compiles or folds a function that is written straight over the primitives."""

from unittest import mock

from onnx.defs import OpSchema
from tests.support.compiling import build
from tests.support.models import node_model

from tensorkiln.diagnostics import Location
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Block
from tensorkiln.ir.types import DTYPE_FROM_ONNX
from tensorkiln.lowering.schemas import element_name
from tensorkiln.operators import registry
from tensorkiln.primitives import Tensor
from tensorkiln.primitives.graph import Graph

_ANY = OpSchema.FormalParameter("x", "T", param_option=OpSchema.FormalParameterOption.Variadic, is_homogeneous=False)
_TYPES = [f"tensor({element_name(dtype)})" for dtype in DTYPE_FROM_ONNX.values()]
registry.state_schema(
    "test",
    "Primitives",
    lambda: OpSchema("Primitives", "test", 1, inputs=[_ANY], outputs=[_ANY], type_constraints=[("T", _TYPES, "")]),
)


def fold_primitives(function, arrays):
    """What the evaluator makes of `function` on small constants."""
    with Graph(Block(), Location("test")).activate() as graph:
        return [x.array() for x in function(*(Tensor(graph.constant(Elements.of(array))) for array in arrays))]


def compile_primitives(function, examples, *, cpu="host", dynamic=False):
    count = len(fold_primitives(function, examples))
    model, _ = node_model("test.Primitives", *examples, outputs=count, dynamic=dynamic)
    operator = registry.Operator(function, 1, widens=False)
    with mock.patch.dict(registry.all_operators(), {("test", "Primitives"): [operator]}):
        return build(model, f"--target-cpu={cpu}")
