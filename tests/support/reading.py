"""Reads a test's model as far as the IR."""

import pytest

from tensorkiln.diagnostics import CompileError, Findings
from tensorkiln.flags import Flags
from tensorkiln.frontends import read_model
from tensorkiln.ir.operations import entry_function


def read(source, name=None):
    """The entry function of a path or a ModelProto."""
    return entry_function(read_model(source, name or getattr(source, "name", "model.onnx"), Flags(), Findings()))


def refusal(source, name=None):
    with pytest.raises(CompileError) as raised:
        read(source, name)
    return raised.value


def only_error(source, name=None):
    (found,) = refusal(source, name).diagnostics
    return found


def constants_of(function):
    found = (operation for operation in function.walk() if operation.name == "onnx.Constant")
    return {operation.result.name: operation.attributes["value"].read() for operation in found}


def names_of(block):
    return [operation.name.removeprefix("onnx.") for operation in block.operations]
