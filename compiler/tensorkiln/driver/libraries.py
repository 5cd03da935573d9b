"""The back end: from a module of loops to a library's file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tensorkiln.codegen import machine
from tensorkiln.codegen.link import link_shared, weights_ahead
from tensorkiln.codegen.objects import Objects, translate_whole
from tensorkiln.codegen.program import Default, Program
from tensorkiln.driver.pass_manager import PassManager
from tensorkiln.flags import Flags
from tensorkiln.ir.operations import DEFAULTS, Operation

BACK_END = ("llvm", "weights", "codegen", "link")


@contextmanager
def write_library(
    manager: PassManager, module: Operation, objects: Objects, output: Path, flags: Flags
) -> Iterator[Program]:
    """What the caller does with the program counts as linking."""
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
            yield program
