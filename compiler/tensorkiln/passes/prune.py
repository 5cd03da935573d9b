"""Drops what no output and no run-time check needs."""

from __future__ import annotations

from tensorkiln.ir.operations import Operation
from tensorkiln.rewriting.context import Context
from tensorkiln.rewriting.walk import remove_dead


def prune(module: Operation, context: Context) -> Operation:
    return remove_dead(module)
