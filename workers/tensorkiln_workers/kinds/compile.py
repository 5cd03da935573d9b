"""The job that compiles a model, or each split of an MLIR file."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module

from tensorkiln.codegen.toolchain import warm
from tensorkiln.diagnostics import Outcome
from tensorkiln.flag_parsing import parse_flags
from tensorkiln.flags import Flags
from tensorkiln.report import Dump, Observer
from tensorkiln.target import resolve_target
from tensorkiln_workers.hosts import pin_host
from tensorkiln_workers.kinds.kind import Kind, Workspace
from tensorkiln_workers.records import Machine, Progress, Request, Result, SplitResult, Timing
from tensorkiln_workers.views import KernelProfile

LIBRARY = "libmodel.so"
_USED_BY_JOBS = (
    "tensorkiln.building",
    "tensorkiln.triage.case_validation",
    "tensorkiln_workers.kinds.excerpts",
    "tensorkiln_workers.kinds.profiling",
)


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
        from tensorkiln.triage.warming import warm_up

        for module in _USED_BY_JOBS:
            import_module(module)
        warm_up(Flags())
        # The first use of a CPU's name asks Clang.
        resolve_target(cpu=resolve_target().cpu)
        resolve_target("x86_64-linux-gnu", "x86-64-v3")

    def prepare(self, request: Request) -> None:
        if request.target is not None:
            warm(resolve_target(**request.target.model_dump()))

    def run(self, request: Request, workspace: Workspace) -> Result:
        from tensorkiln.building import build_split
        from tensorkiln.splits import read_splits, split_output
        from tensorkiln.triage.subjects import Subject
        from tensorkiln_workers.kinds.excerpts import excerpts_of
        from tensorkiln_workers.kinds.profiling import profile_of

        splits = read_splits(workspace.model, parse_flags(request.flags).flags, workspace.name)
        upload = workspace.model.parent
        results: list[SplitResult] = []
        timings: list[Timing] = []
        artifacts: list[str] = []
        profiles: list[KernelProfile] = []
        for split in splits:
            number = split.number if len(splits) > 1 else None
            library = split_output(workspace.folder.outputs / LIBRARY, split, len(splits))
            pinned = replace(split, flags=pin_host(split.flags, request.host))
            build = build_split(pinned, library, _Reporter(workspace, number), test_data=upload)
            report = build.report
            if report.outcome is Outcome.OK:
                artifacts += [file.name for file in (library, *report.companions)]
            if pinned.flags.profile and build.validation and build.validation.latency:
                profiles += filter(None, [profile_of(Subject.of_split(pinned), library, upload, number)])
            timings += [Timing(pass_name=time.pass_name, seconds=time.seconds, split=number) for time in report.timings]
            results.append(
                SplitResult(
                    number=split.number,
                    line=split.line,
                    outcome=build.outcome,
                    diagnostics=build.diagnostics,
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


@dataclass
class _Reporter(Observer):
    workspace: Workspace
    split: int | None

    def pass_started(self, name: str, position: int, total: int) -> None:
        self.workspace.announce(Progress(pass_name=name, position=position, total=total, split=self.split))

    def dumped(self, dump: Dump) -> None:
        self.workspace.add_dump(dump, self.split)
