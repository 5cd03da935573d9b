"""A model in; a library, diagnostics and dumps out."""

from __future__ import annotations

import json
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tensorkiln import own_process
from tensorkiln.codegen import machine
from tensorkiln.codegen.link import link_shared, weights_ahead
from tensorkiln.codegen.objects import Objects, translate_whole
from tensorkiln.codegen.program import Default, Program
from tensorkiln.diagnostics import Diagnostic, Location, Outcome
from tensorkiln.driver.pass_choice import passes_left
from tensorkiln.driver.pass_manager import PassManager
from tensorkiln.driver.report import Dump, Observer, Report
from tensorkiln.flags import Flags
from tensorkiln.frontends import read_model
from tensorkiln.ir.operations import DEFAULTS, Operation
from tensorkiln.pipeline import FUNCTION_PASSES, PASSES
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.shipping.shipment import Shipment
from tensorkiln.targets.target import Target, resolve_target

if TYPE_CHECKING:
    from onnx import ModelProto

    from tensorkiln.frontends.sections import Section
    from tensorkiln.frontends.sources import ModelFile

Source: TypeAlias = "Path | ModelFile | ModelProto | Section"

_BACK_END = ("llvm", "weights", "codegen", "link")
STAGES = ("parse", *(step.name for step in (*PASSES, *FUNCTION_PASSES)), *_BACK_END)


def compile_model(
    source: Source,
    output: Path,
    flags: Flags,
    observer: Observer | None = None,
    *,
    name: str | None = None,
    shipment: Shipment | None = None,
) -> Report:
    """Never raises for a bad model or for a fault of ours: the report says. `name` is the file's in diagnostics."""
    name = name or (source.name if isinstance(source, Path) else "model.onnx")
    observer, target = observer or Observer(), None
    manager = PassManager(name, flags, observer, STAGES)
    companions: list[Path] = []
    files_read: set[Path] = set()
    with manager.explaining(), own_process.tuned_for_compiling():
        _warn_of_unknown_passes(manager, flags, name)
        target = resolve_target(flags.target_triple, flags.target_cpu, flags.target_features)
        with Objects(target, flags.opt_level, flags.name) as objects:
            context = TargetContext(flags, manager.findings, target, objects.offer)
            module = _run_passes(manager, source, name, context, files_read)
            companions = _build(manager, module, objects, output, flags, shipment or Shipment())
    if manager.findings.outcome is Outcome.CRASH and target is not None and manager.current != "parse":
        _dump_before_crash(manager, source, name, flags, target, observer)
    outcome, diagnostics = manager.findings.outcome, tuple(manager.findings.diagnostics)
    return Report(outcome, diagnostics, tuple(manager.timings), target, tuple(companions), frozenset(files_read))


def _warn_of_unknown_passes(manager: PassManager, flags: Flags, name: str) -> None:
    for unknown in dict.fromkeys(x for x in (*flags.print_ir_before, *flags.print_ir_after) if x not in STAGES):
        help = f"the passes are {', '.join(STAGES)}"
        manager.findings.warn(
            Diagnostic("unknown-pass", f"there is no pass '{unknown}' to dump", Location(name), help=help)
        )


def _run_passes(
    manager: PassManager, source: Source, name: str, context: TargetContext, files_read: set[Path] | None = None
) -> Operation:
    with manager.stage("parse"):
        module = read_model(source, name, context.flags, manager.findings, files_read)
    manager.dump_module("parse", "after", module)
    return manager.run(module, passes_left(module, context.flags), context)


def _build(
    manager: PassManager, module: Operation, objects: Objects, output: Path, flags: Flags, shipment: Shipment
) -> list[Path]:
    target, signature = objects.target, json.loads(module.attributes["tk.signature"])
    whole = cache(partial(translate_whole, module, target, flags.name))
    manager.dump_module("llvm", "before", module)
    with manager.stage("llvm"):
        objects.offer_rest(module)
    manager.dump("llvm", "after", "llvm", lambda: whole().text)
    defaults = [Default.placed(value, objects.blob) for value in module.attributes.get(DEFAULTS, ())]
    program = Program([], objects.blob, signature, target, flags.name, flags.external_weights, defaults)
    with ExitStack() as scratch:
        with manager.stage("weights"):
            draft = scratch.enter_context(weights_ahead(program, output))
        manager.dump("codegen", "before", "llvm", lambda: whole().text)
        with manager.stage("codegen"):
            program = replace(program, objects=objects.collect())
        manager.dump("codegen", "after", "asm", lambda: machine.emit_assembly(whole(), target, flags.opt_level))
        with manager.stage("link"):
            link_shared(program, output, draft)
            return shipment.write(program, output, flags)


def _dump_before_crash(
    crashed: PassManager, source: Source, name: str, flags: Flags, target: Target, observer: Observer
) -> None:
    """Passes change the IR in place, and copying it before each would slow every compilation. So compile again."""
    if flags.print_ir_before_all or crashed.current in flags.print_ir_before:
        return
    quiet = {"print_ir_before": (crashed.current,), "print_ir_after": (), "print_ir_after_all": False}
    again = PassManager(name, flags.model_copy(update=quiet), _DumpsOnly(observer), STAGES)
    with again.explaining():
        module = _run_passes(again, source, name, TargetContext(flags, again.findings, target))
        again.dump_module("llvm", "before", module)
        if crashed.current in _BACK_END[1:]:
            again.dump(crashed.current, "before", "llvm", lambda: translate_whole(module, target, flags.name).text)


class _DumpsOnly(Observer):
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def dumped(self, dump: Dump) -> None:
        self._observer.dumped(dump)
