"""The IR's text, which is MLIR."""

from __future__ import annotations

from tensorkiln.diagnostics import Findings
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.text import forms as forms
from tensorkiln.ir.text.parser import Parser
from tensorkiln.ir.text.printer import print_module
from tensorkiln.ir.verifier import verify

__all__ = ["parse_module", "print_module"]


def parse_module(text: str, file: str, findings: Findings, *, allow_unregistered: bool = False) -> Operation:
    """The verified module. Errors of syntax and of structure go to `findings` together, and are then raised."""
    module = Parser(text, file, findings).parse_file()
    if module is not None:
        verify(module, findings, allow_unregistered=allow_unregistered)
    findings.raise_errors()
    assert module is not None
    return module
