"""The `math` dialect."""

from __future__ import annotations

from tensorkiln.ir.definitions import define
from tensorkiln.ir.dialects.rules import FLOATS, INTEGERS, same_types

_FLOAT_UNARY = (
    *("absf", "ceil", "floor", "round", "roundeven", "trunc", "sqrt", "rsqrt", "cbrt", "erf", "erfc"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
# Each operation's number of operands, and their kind.
SIGNATURES = {
    **dict.fromkeys(_FLOAT_UNARY, (1, FLOATS)),
    **dict.fromkeys(("atan2", "copysign", "powf"), (2, FLOATS)),
    **dict.fromkeys(("absi", "ctlz", "cttz", "ctpop"), (1, INTEGERS)),
    "fma": (3, FLOATS),
}

for _name, _signature in SIGNATURES.items():
    define(f"math.{_name}", same_types(*_signature))
