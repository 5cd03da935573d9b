"""Compiles a case, and judges each of its runs as `--validate` does."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import onnx

import tensorkiln
from benchmarks.exports.cases import Case
from benchmarks.zoo import Inputs
from tensorkiln.data.datasets import DataSet
from tensorkiln.flags import Flags
from tensorkiln.triage.validation.checking import validate
from tensorkiln.triage.validation.oracles import ONNX_RUNTIME, OracleError
from tensorkiln.triage.validation.subjects import Subject


class Verdict(StrEnum):
    MATCHED = "matched"
    MATCHED_WIDER = "matched it in wider floats"
    VOID = "matched a constant"
    NOT_RUN = "ONNX Runtime cannot run it"
    NOT_WRITTEN = "not written"
    FAILED = "FAILED"

    @property
    def is_match(self) -> bool:
        return self in (Verdict.MATCHED, Verdict.MATCHED_WIDER)


@dataclass(frozen=True)
class Result:
    """`detail` also names the runs that ONNX Runtime refused, where it took others."""

    verdict: Verdict
    detail: str = ""


def check(case: Case) -> Result:
    if not case.model.exists():
        return Result(Verdict.NOT_WRITTEN, case.excuse.read_text())
    runs, refusals, varies = _consult(case)
    if not runs:
        return Result(Verdict.NOT_RUN, next(iter(refusals.values())))
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "model.so")
        try:
            tensorkiln.compile(case.model, library)
        except tensorkiln.CompileError as error:
            return Result(Verdict.FAILED, str(error))
        subject, verdict = Subject.read(case.model, Flags()), Verdict.MATCHED
        for run, inputs in runs.items():
            data = DataSet(run, list(inputs.values()), None)
            validation = validate(subject, library, data=data, timed=False)
            # To agree with the other oracle alone is not enough here.
            if validation.status != "matched" or not validation.against.startswith(ONNX_RUNTIME.name):
                faults = [*validation.diagnostics, *(output for output in validation.outputs if output.kind)]
                return Result(Verdict.FAILED, f"{run}: {'; '.join(fault.message for fault in faults)}")
            if validation.against != f"{ONNX_RUNTIME.name} on {run}":
                verdict = Verdict.MATCHED_WIDER
    return Result(
        verdict if varies else Verdict.VOID, f"ONNX Runtime refuses {', '.join(refusals)}" if refusals else ""
    )


def _consult(case: Case) -> tuple[dict[str, Inputs], dict[str, str], bool]:
    """The runs that ONNX Runtime takes, why it refuses the others, and whether its result is worth matching."""
    graph = onnx.load(case.model).graph
    names = [port.name for port in graph.input if port.name in case.architecture.ports]
    runs, refusals, varies = {}, {}, False
    for run, inputs in case.architecture.runs():
        try:
            main_output, *_ = ONNX_RUNTIME.consult(case.model, [inputs[name] for name in names])
        except OracleError as error:
            refusals[run] = str(error)
        else:
            runs[run] = {name: inputs[name] for name in names}
            varies |= bool(main_output.max() > main_output.min())
    return runs, refusals, varies
