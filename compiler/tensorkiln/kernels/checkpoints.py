"""Where loops of unknown length count their work, so that the run can be cancelled. `tk_parallel` counts its own."""

from __future__ import annotations

from tensorkiln.diagnostics import Location
from tensorkiln.ir.operations import Block, Operation

# What a step of unknown length counts as. A run then looks up after about 60 of them.
_STEP_CYCLES = 1 << 15
_LOOPS = ("scf.for", "scf.while")


def checkpoint(location: Location) -> Operation:
    return Operation("tk.checkpoint", (), (), location, {"cycles": _STEP_CYCLES})


def check_outer_loops(block: Block) -> bool:
    """Starts each trip of a loop that holds another with a checkpoint. Says whether the block holds a loop."""
    holds_a_loop = False
    for operation in block.operations:
        is_outer = any(list(map(check_outer_loops, operation.blocks())))
        if is_outer and operation.name in _LOOPS:
            operation.blocks()[-1].operations.insert(0, checkpoint(operation.location))
        holds_a_loop |= is_outer or operation.name in _LOOPS
    return holds_a_loop
