"""The passes, in order. Read this first.

    ONNX operators  --lower-->  tensor primitives  --fuse-->  groups  --generate-->  loops and vectors

Each takes a module and gives a module, and keeps all that it knows in the IR, so that any dump can be compiled on.
The driver then translates the loops to LLVM, emits machine code, and links.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.ir.operations import Operation
from tensorkiln.passes.attention import simplify_attention
from tensorkiln.passes.context import Context
from tensorkiln.passes.decoding import add_single_token_forms
from tensorkiln.passes.fold import fold
from tensorkiln.passes.fuse import fuse
from tensorkiln.passes.generate import generate
from tensorkiln.passes.integers import use_integer_instructions
from tensorkiln.passes.layout import choose_layout
from tensorkiln.passes.legalise import legalise
from tensorkiln.passes.lower import lower
from tensorkiln.passes.pack import pack
from tensorkiln.passes.patches import cut_into_patches
from tensorkiln.passes.plan import plan_memory
from tensorkiln.passes.reassociate import reassociate
from tensorkiln.passes.reductions import reshape_reductions
from tensorkiln.passes.rewriting import remove_dead
from tensorkiln.passes.strings import place_strings
from tensorkiln.passes.tile import tile
from tensorkiln.passes.winograd import use_winograd


@dataclass(frozen=True)
class Pass:
    """A pass runs from `-O<level>` up. One of level 0 is needed by those after it."""

    name: str
    run: Callable[[Operation, Context], Operation]
    level: int = 0


PASSES = (
    Pass("lower", lower),
    Pass("prune", lambda module, _: remove_dead(module)),
    Pass("layout", choose_layout, level=1),
    Pass("attention", simplify_attention, level=2),
    Pass("integers", use_integer_instructions, level=1),
    Pass("reassociate", reassociate, level=2),
    Pass("decoding", add_single_token_forms, level=3),
    Pass("reductions", reshape_reductions, level=2),
    Pass("patches", cut_into_patches, level=3),
    Pass("winograd", use_winograd, level=2),
    Pass("pack", pack),
    Pass("fold", fold, level=1),
    Pass("strings", place_strings),
    Pass("tile", tile, level=3),
    Pass("fuse", fuse),
    Pass("plan", plan_memory),
    Pass("generate", generate),
)

# A user's own function of scalars and memrefs is loops already, and takes these instead.
FUNCTION_PASSES = (Pass("legalise", legalise),)
