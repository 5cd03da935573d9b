"""A user's function of scalars and memrefs becomes the loop level that `generate` gives.

Memrefs become flat addresses and sizes, and `tk_main` moves the arguments and results. Whatever MLIR leaves undefined
and could end the process, such as an index out of bounds or a division by zero, fails the run and names its line.
"""

from __future__ import annotations

import json

from tensorkiln.diagnostics import RejectionError
from tensorkiln.ir.operations import Operation, entry_function, make_module
from tensorkiln.passes.generate import MAIN, declare_callees
from tensorkiln.passes.legalise import arithmetic as arithmetic
from tensorkiln.passes.legalise import control as control
from tensorkiln.passes.legalise import memory as memory
from tensorkiln.passes.legalise import vectors as vectors
from tensorkiln.passes.legalise.entry import write_main
from tensorkiln.passes.legalise.plan import Plan, check_types
from tensorkiln.passes.legalise.rewriter import rewrite_function
from tensorkiln.rewriting.context import Context


def legalise(module: Operation, context: Context) -> Operation:
    plan, entry, findings = Plan(module, context.flags.demote_f64_to_f32), entry_function(module), context.findings
    check_types(module, findings)
    findings.raise_errors()
    functions = [rewrite_function(member, plan) for member in module.body.operations if member.name == "func.func"]
    try:
        main, signature = write_main(entry, plan, context.flags)
    except RejectionError as rejection:
        findings.reject(rejection, entry.location)
        return module
    functions.append(main)
    attributes = {"tk.entry": MAIN, "tk.signature": json.dumps(signature)}
    return make_module([*declare_callees(functions), *functions], module.location, attributes)
