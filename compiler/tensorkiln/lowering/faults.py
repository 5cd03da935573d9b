"""A fault in code that a run may never reach rejects no model. It is a warning, and fails the runs that reach it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NoReturn

from tensorkiln.diagnostics import Diagnostic, Findings, Note, Severity
from tensorkiln.ir.dims import Dim
from tensorkiln.operators.registry import Fault
from tensorkiln.primitives import require

if TYPE_CHECKING:
    from tensorkiln.lowering.nodes import NodeLowering


class ReportedError(Exception):
    """A nested graph failed, and has said why."""


@dataclass(frozen=True)
class SubgraphFault:
    lowering: NodeLowering
    findings: Findings

    @property
    def errors(self) -> list[Diagnostic]:
        return [found for found in self.findings.diagnostics if found.severity is Severity.ERROR]

    def reject(self, *others: Fault) -> NoReturn:
        for fault in (fault for fault in (self, *others) if isinstance(fault, SubgraphFault)):
            for error in fault.errors:
                self.lowering.report(fault.findings.outcome, error)
        raise ReportedError

    def unless(self, is_avoided: Dim) -> None:
        if is_avoided == 0:
            self.reject()
        for error in self.errors:
            note = Note("a run that reaches this node will fail")
            self.lowering.warn(replace(error, code="fails-if-run", notes=(*error.notes, note)))
        graph, location = self.lowering.graph, self.lowering.graph.location
        graph.location = self.errors[0].location
        require(is_avoided, self.errors[0].message)
        graph.location = location
