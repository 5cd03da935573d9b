"""Constants with equal contents become one, where branches have each brought their own."""

from __future__ import annotations

from tensorkiln.analysis.sharing import equal_constants
from tensorkiln.ir.operations import Operation
from tensorkiln.rewriting.constants import replace_constants
from tensorkiln.rewriting.context import Context


def share_constants(module: Operation, context: Context) -> Operation:
    return replace_constants(module, equal_constants(module))
