"""Our schemas and our list of omissions, held to ONNX Runtime's registry."""

import onnx.defs
from onnxruntime.capi._pybind_state import get_all_operator_schema, get_all_opkernel_def
from tests.support.compiling import rejection_of
from tests.support.models import node_model, random_array

from tensorkiln.diagnostics import Outcome
from tensorkiln.operators.microsoft.omissions import OMISSIONS
from tensorkiln.operators.registry import all_operators, find_operator, schema_of

OMITTED = {(domain, name) for _, domain, names in OMISSIONS for name in names.split()}
STANDARD = {(each.domain, each.name, each.since_version) for each in onnx.defs.get_all_schemas_with_history()}
ADDED = [each for each in get_all_operator_schema() if (each.domain, each.name, each.since_version) not in STANDARD]


def test_each_operator_is_compiled_or_has_its_reason():
    missing = {
        (each.domain, each.name) for each in ADDED if not find_operator(each.domain, each.name, each.since_version)
    }
    assert missing == OMITTED


def test_only_one_that_the_cpu_runs_is_omitted():
    kernels = {
        (each.domain, each.op_name) for each in get_all_opkernel_def() if each.provider == "CPUExecutionProvider"
    }
    assert kernels & OMITTED == {("com.microsoft", "SparseToDenseMatMul")}


def test_our_schemas_allow_every_operand_and_attribute():
    lacking = {}
    for theirs in (each for each in ADDED if (each.domain, each.name) in all_operators()):
        ours = schema_of(theirs.domain, theirs.name, theirs.since_version)
        absent = set(theirs.attributes) - set(ours.attributes)
        absent |= {f"input {each.name}" for each in theirs.inputs[len(ours.inputs) :]}
        absent |= {f"output {each.name}" for each in theirs.outputs[len(ours.outputs) :]}
        absent |= {
            f"no {mine.name}"
            for mine, each in zip(ours.inputs, theirs.inputs, strict=False)
            if mine.option.name == "Single" != each.option.name
        }
        lacking |= {f"{theirs.domain}.{theirs.name}": absent} if absent else {}
    assert lacking == {}


def test_a_refusal_gives_the_reason():
    error = rejection_of(node_model("EfficientNMS_TRT", random_array(1, 2, 4), random_array(1, 2, 3))[0])
    assert error.outcome is Outcome.UNSUPPORTED
    assert "TensorRT plugin" in error.diagnostics[0].help


def test_our_schemas_allow_every_type_that_a_cpu_kernel_takes():
    schemas, lacking = {(each.domain, each.name): each for each in ADDED if each.since_version == 1}, set()
    for kernel in get_all_opkernel_def():
        key = kernel.domain, kernel.op_name
        if key not in schemas or key in OMITTED or kernel.version_range[0] != 1:
            continue
        ours = schema_of(*key, 1)
        allowed = {each.type_param_str: each.allowed_type_strs for each in ours.type_constraints}
        stated = {each.type_param_str: each.allowed_type_strs for each in schemas[key].type_constraints}
        for mine, theirs in zip(ours.inputs, schemas[key].inputs, strict=False):
            taken = set(kernel.type_constraints.get(theirs.typeStr, ())) & set(stated.get(theirs.typeStr, ()))
            lacking |= {(*key, mine.name, type) for type in taken - set(allowed.get(mine.type_str, [mine.type_str]))}
    assert lacking == set()
