"""How close is close enough, for a model that states no tolerance of its own."""

from __future__ import annotations

import math

from tensorkiln.flags import Flags
from tensorkiln.ir.attributes import Elements
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import BF16, F16
from tensorkiln.triage.comparison import Tolerance

# With this many weights a model sums long rows, and the order of summing shows in its small outputs.
_WHOLE_MODEL_WEIGHTS = 4096
# Of the largest output. Half types round at every node, where other runtimes compute in f32, or the reverse.
_WHOLE_MODEL_ERRORS = {BF16: 5e-2, F16: 1e-2}
_WHOLE_MODEL_ERROR = 1e-3
# One tie that rounds the other way changes every later layer. ONNX Runtime differs this much from itself.
_QUANTISED_COSINE = 0.99


def choose_tolerance(module: Operation, flags: Flags, stated: Tolerance | None, *, is_recorded: bool) -> Tolerance:
    """The flags count first, then what the case has `stated`. A small model is held closely to recorded outputs."""
    given = {"rtol": flags.validate_rtol, "atol": flags.validate_atol}
    if overrides := {name: value for name, value in given.items() if value is not None}:
        return (stated or Tolerance()).model_copy(update=overrides)
    if stated is not None:
        return stated
    return Tolerance() if is_recorded and not _is_whole_model(module) else _whole_model_tolerance(module)


def _is_whole_model(module: Operation) -> bool:
    constants = (operation.attributes.get("value") for operation in module.walk())
    shapes = (getattr(value.type, "shape", ()) for value in constants if isinstance(value, Elements))
    return sum(map(math.prod, shapes)) >= _WHOLE_MODEL_WEIGHTS


def _whole_model_tolerance(module: Operation) -> Tolerance:
    operations = list(module.walk())
    values = (value for operation in operations for value in (*operation.operands, *operation.results))
    dtypes = {getattr(value.type, "dtype", None) for value in values}
    error = next((error for dtype, error in _WHOLE_MODEL_ERRORS.items() if dtype in dtypes), _WHOLE_MODEL_ERROR)
    quantises = any(word in operation.name for operation in operations for word in ("Quantize", "QLinear", "NBits"))
    return Tolerance(rtol=0, of_largest=error, cosine=_QUANTISED_COSINE if quantises else None)
