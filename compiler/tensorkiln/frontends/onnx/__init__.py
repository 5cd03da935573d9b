"""The ONNX front end."""

from onnx import ModelProto

from tensorkiln.frontends.onnx.model import read_onnx
from tensorkiln.frontends.onnx.schema_functions import expand_function, function_opsets, schema_function

__all__ = ["ModelProto", "expand_function", "function_opsets", "read_onnx", "schema_function"]
