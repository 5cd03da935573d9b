"""The ONNX front end."""

from tensorkiln.frontends.onnx import quick_import as quick_import

# isort: split
from onnx import ModelProto

from tensorkiln.frontends.onnx.model import read_onnx
from tensorkiln.frontends.onnx.schema_functions import expand_function, function_opsets, schema_function

__all__ = ["ModelProto", "expand_function", "function_opsets", "read_onnx", "schema_function"]
