"""The job that compiles a model, or each split of an MLIR file."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tensorkiln.codegen.toolchain import warm
from tensorkiln.diagnostics import Outcome
from tensorkiln.flag_parsing import parse_flags
from tensorkiln.flags import Flags
from tensorkiln.report import Dump, Observer, Report
from tensorkiln.target import resolve_target
from tensorkiln_workers.hosts import pin_host
from tensorkiln_workers.kinds.kind import Kind, Workspace
from tensorkiln_workers.records import Machine, Progress, Request, Result, SplitResult, Timing
from tensorkiln_workers.views import KernelProfile

if TYPE_CHECKING:
    from tensorkiln.splits import Split

LIBRARY = "libmodel.so"
_WARM_UP_MODEL = '<ir_version: 8, opset_import: ["": 17]> warm_up (float[4] x) => (float[4] y) { y = Relu(x) }'


class Compile(Kind[Request]):
    name = "compile"
    request_type = Request

    def identity(self, request: Request, model_name: str) -> object:
        flags = parse_flags(request.flags).flags
        if request.target is None:
            return request.flags, request.host.model_dump()
        values = flags.model_dump(mode="json", exclude={"target_triple", "target_cpu", "target_features"})
        # A RUN line supplies the flags that were not given, so for MLIR a stated default differs from silence.
        given = () if model_name.lower().endswith(".onnx") else request.flags
        return values, given, request.target.model_dump()

    def preload(self) -> None:
        import onnx.parser

        import tensorkiln.triage.self_tests
        import tensorkiln_workers.kinds.excerpts  # noqa: F401
        from tensorkiln.driver import compile_model

        # A first compilation loads the operators' schemas and starts LLVM. The first use of a CPU's name asks Clang.
        with tempfile.TemporaryDirectory() as folder:
            compile_model(onnx.parser.parse_model(_WARM_UP_MODEL), Path(folder, LIBRARY), Flags())
        resolve_target(cpu=resolve_target().cpu)
        resolve_target("x86_64-linux-gnu", "x86-64-v3")

    def prepare(self, request: Request) -> None:
        if request.target is not None:
            warm(resolve_target(**request.target.model_dump()))

    def run(self, request: Request, workspace: Workspace) -> Result:
        from tensorkiln.splits import compile_split, read_splits, split_output
        from tensorkiln.triage.self_tests import shipment_of
        from tensorkiln_workers.kinds.excerpts import excerpts_of

        splits = read_splits(workspace.model, parse_flags(request.flags).flags, workspace.name)
        results: list[SplitResult] = []
        timings: list[Timing] = []
        artifacts: list[str] = []
        profiles: list[KernelProfile] = []
        for split in splits:
            number = split.number if len(splits) > 1 else None
            library = split_output(workspace.folder.outputs / LIBRARY, split, len(splits))
            pinned = replace(split, flags=pin_host(split.flags, request.host))
            shipment = shipment_of(pinned, None, workspace.model.parent)
            report = compile_split(pinned, library, _Reporter(workspace, number), shipment)
            if report.outcome is Outcome.OK:
                artifacts += [file.name for file in (library, *report.companions)]
                if pinned.flags.validate_:
                    report, profile = _validated(report, pinned, library, workspace.model.parent, number)
                    profiles += filter(None, [profile])
            timings += [Timing(pass_name=time.pass_name, seconds=time.seconds, split=number) for time in report.timings]
            results.append(
                SplitResult(
                    number=split.number,
                    line=split.line,
                    outcome=report.outcome,
                    diagnostics=report.diagnostics,
                    target=Machine.of(report.target) if report.target else None,
                    artifact=library.name if library.name in artifacts else None,
                )
            )
        diagnostics = tuple(dict.fromkeys(found for result in results for found in result.diagnostics))
        return Result(
            outcome=Outcome.worst(result.outcome for result in results),
            diagnostics=diagnostics,
            target=results[0].target,
            timings=tuple(timings),
            splits=tuple(results) if len(results) > 1 else (),
            artifacts=tuple(dict.fromkeys(artifacts)),
            dump_index=workspace.dump_index.write(workspace.folder.outputs),
            excerpts=excerpts_of(workspace.model, workspace.name, diagnostics),
            profiles=tuple(profiles),
        )


def _validated(
    report: Report, split: Split, library: Path, upload: Path, number: int | None
) -> tuple[Report, KernelProfile | None]:
    from tensorkiln.triage.case_validation import validate_case
    from tensorkiln.triage.subjects import Subject
    from tensorkiln_workers.kinds.profiling import profile_of

    subject = Subject.of_split(split)
    validation = validate_case(subject, library, upload)
    profile = profile_of(subject, library, upload, number) if split.flags.profile and validation.latency else None
    diagnostics = (*report.diagnostics, *validation.diagnostics)
    return replace(report, outcome=validation.outcome, diagnostics=diagnostics), profile


@dataclass
class _Reporter(Observer):
    workspace: Workspace
    split: int | None

    def pass_started(self, name: str, position: int, total: int) -> None:
        self.workspace.announce(Progress(pass_name=name, position=position, total=total, split=self.split))

    def dumped(self, dump: Dump) -> None:
        self.workspace.add_dump(dump, self.split)
