"""LLVM's back end, through llvmlite. The loops are already vectorised, hoisted and unrolled, so little else runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensorkiln.codegen.llvm import Translation
from tensorkiln.targets.target import Target

_OPTIONS_LOCK = threading.Lock()


@cache
def target_machine(target: Target, effort: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    backend = llvm.Target.from_triple(target.triple)
    return backend.create_target_machine(target.cpu, target.features, effort, reloc="pic", codemodel="small")


def _prepare(translation: Translation, machine: Any) -> Any:
    module = llvm.parse_assembly(translation.text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    if translation.has_variables:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)))
    return module


def _machine_for(target: Target, opt_level: int) -> Any:
    # LLVM's level 3 only takes longer, and its level 0 is no quicker on wide vectors.
    return target_machine(target, max(min(opt_level, 2), 1))


@contextmanager
def _without_strength_reduction() -> Iterator[None]:
    """It takes more time than the rest of the back end. The option is the whole process's, so it is put back."""
    with _OPTIONS_LOCK:
        llvm.set_option("tensorkiln", "-disable-lsr=true")
        try:
            yield
        finally:
            llvm.set_option("tensorkiln", "-disable-lsr=false")


def emit_object(translation: Translation, target: Target, opt_level: int) -> bytes:
    machine = _machine_for(target, opt_level)
    with _without_strength_reduction():
        code: bytes = machine.emit_object(_prepare(translation, machine))
    return code


def emit_assembly(translation: Translation, target: Target, opt_level: int) -> str:
    machine = _machine_for(target, opt_level)
    with _without_strength_reduction():
        text: str = machine.emit_assembly(_prepare(translation, machine))
    return text
