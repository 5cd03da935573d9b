"""LLVM's back end, through llvmlite. The loops are already vectorised, hoisted and unrolled, so little else runs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensorkiln.codegen.llvm import Translation
from tensorkiln.targets.platforms import find_platform
from tensorkiln.targets.target import Target

# Every call of llvmlite takes this lock. A child that was forked while another thread had it would wait for ever.
_LLVM_LOCK = llvm.ffi.lib._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LLVM_LOCK.__enter__, after_in_parent=_LLVM_LOCK.__exit__, after_in_child=_LLVM_LOCK.__exit__
    )


@cache
def target_machine(target: Target, effort: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    backend = llvm.Target.from_triple(target.triple)
    features = ",+".join([target.features, *find_platform(target.triple).fixed_features])
    return backend.create_target_machine(target.cpu, features, effort, reloc="pic", codemodel="small")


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
def _options_for(target: Target) -> Iterator[None]:
    """Strength reduction takes more time than the rest of the back end. The scheduler gathers a tile's loads until its
    sums spill, and only AArch64 has cores that do not reorder for themselves.

    The options are the whole process's, so other users of llvmlite wait until they are put back.
    """
    schedules = find_platform(target.triple).architecture == "aarch64"
    with _LLVM_LOCK:
        llvm.set_option("tensorkiln", "-disable-lsr=true")
        llvm.set_option("tensorkiln", f"-enable-misched={int(schedules)}")
        try:
            yield
        finally:
            llvm.set_option("tensorkiln", "-disable-lsr=false")
            llvm.set_option("tensorkiln", "-enable-misched=true")


def emit_object(translation: Translation, target: Target, opt_level: int, is_plain: bool = False) -> bytes:
    machine = target_machine(target, 0) if is_plain else _machine_for(target, opt_level)
    module = _prepare(translation, machine)
    with _options_for(target):
        code: bytes = machine.emit_object(module)
    return code


def emit_assembly(translation: Translation, target: Target, opt_level: int) -> str:
    machine = _machine_for(target, opt_level)
    module = _prepare(translation, machine)
    with _options_for(target):
        text: str = machine.emit_assembly(module)
    return text
