"""The passes, in order. Read this first.

    ONNX operators --lower--> primitives and composites --decompose, fuse--> groups --generate--> loops and vectors

Each takes a module and gives a module, and keeps all that it knows in the IR, so that any dump can be compiled on.
The driver then translates the loops to LLVM, emits machine code, and links.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from tensorkiln.ir.operations import Operation
from tensorkiln.passes.attention import simplify_attention
from tensorkiln.passes.blocks import use_block_products
from tensorkiln.passes.caches import place_caches
from tensorkiln.passes.decoding import add_single_token_forms
from tensorkiln.passes.decompose import decompose
from tensorkiln.passes.fold import fold
from tensorkiln.passes.fuse import fuse
from tensorkiln.passes.generate import generate
from tensorkiln.passes.integers import use_integer_formats
from tensorkiln.passes.layers import find_layers
from tensorkiln.passes.layout import choose_layout
from tensorkiln.passes.legalise import legalise
from tensorkiln.passes.lower import lower
from tensorkiln.passes.pack import pack
from tensorkiln.passes.padding import absorb_padding
from tensorkiln.passes.patches import cut_into_patches
from tensorkiln.passes.plan import plan_memory
from tensorkiln.passes.precision import narrow_products
from tensorkiln.passes.prune import prune
from tensorkiln.passes.reassociate import reassociate
from tensorkiln.passes.recognise import recognise
from tensorkiln.passes.reductions import reshape_reductions
from tensorkiln.passes.residuals import join_residuals
from tensorkiln.passes.session import open_session
from tensorkiln.passes.share import share_constants
from tensorkiln.passes.siblings import merge_siblings
from tensorkiln.passes.slices import skip_unused_rows
from tensorkiln.passes.stretching import stretch_rows
from tensorkiln.passes.strings import place_strings
from tensorkiln.passes.tile import tile
from tensorkiln.passes.winograd import use_winograd
from tensorkiln.passes.zeros import note_sparse_rows
from tensorkiln.primitives import tk
from tensorkiln.rewriting.context import Context, TargetContext

Given = TypeVar("Given", bound=Context, contravariant=True)


@dataclass(frozen=True)
class Pass(Generic[Given]):
    """A pass runs from `-O<level>` up. One of level 0 cannot be left out.

    It is left out with any pass that it `needs`, earlier or later, and skips a module with nothing that it `acts_on`.
    """

    name: str
    run: Callable[[Operation, Given], Operation]
    level: int = 0
    needs: tuple[str, ...] = ()
    acts_on: tuple[type[Operation], ...] = (Operation,)


Step: TypeAlias = Pass[TargetContext]

# These know no CPU.
FIRST_HALF: tuple[Pass[Context], ...] = (
    Pass("layers", find_layers, level=1),
    Pass("lower", lower),
    Pass("prune", prune),
    Pass("share", share_constants, level=1, acts_on=(tk.If, tk.Loop)),
    Pass("recognise", recognise, level=1),
    Pass("session", open_session),
    Pass("slices", skip_unused_rows, level=1, acts_on=(tk.Matmul,)),
    Pass("layout", choose_layout, level=1, acts_on=(tk.View,)),
    Pass("padding", absorb_padding, level=1, acts_on=(tk.Pad,)),
    Pass("stretching", stretch_rows, level=2, acts_on=(tk.Matmul,)),
    Pass("residuals", join_residuals, level=2, acts_on=(tk.Quantise,)),
    Pass("attention", simplify_attention, level=2, acts_on=(tk.Attention,)),
    Pass("decoding", add_single_token_forms, level=3, acts_on=(tk.Append,)),
)
# These choose formats and lay out the weights. Any CPU that has those formats can go on from what they leave, so no
# later pass or kernel may take a layout from its own target.
PACKING: tuple[Step, ...] = (
    Pass("caches", place_caches, acts_on=(tk.Append,)),
    Pass("integers", use_integer_formats, level=1, acts_on=(tk.Dequantise, tk.Cast)),
    Pass("blocks", use_block_products, level=1, needs=("fold",), acts_on=(tk.Dequantise,)),
    Pass("decompose", decompose, acts_on=(tk.Composite,)),
    Pass("reassociate", reassociate, level=2),
    Pass("precision", narrow_products, acts_on=(tk.Product,)),
    Pass("siblings", merge_siblings, level=2, needs=("fold",), acts_on=(tk.BlockProduct,)),
    Pass("reductions", reshape_reductions, level=2, acts_on=(tk.Reduce,)),
    Pass("zeros", note_sparse_rows, level=2, acts_on=(tk.Max,)),
    # Weights that were transformed on every run would cost more than the form saves.
    Pass("patches", cut_into_patches, level=3, needs=("winograd", "fold"), acts_on=(tk.Conv,)),
    Pass("winograd", use_winograd, level=2, needs=("fold",), acts_on=(tk.Conv,)),
    Pass("pack", pack, acts_on=(tk.Matmul, tk.Conv)),
    Pass("fold", fold, level=1),
)
SECOND_HALF: tuple[Step, ...] = (
    *PACKING,
    Pass("strings", place_strings),
    Pass("tile", tile, level=3, needs=("fold",), acts_on=(tk.Product,)),
    Pass("fuse", fuse),
    Pass("plan", plan_memory),
    Pass("generate", generate),
)
PASSES: tuple[Step, ...] = (*FIRST_HALF, *SECOND_HALF)

# A user's own function of scalars and memrefs is loops already, and takes these instead.
FUNCTION_PASSES: tuple[Step, ...] = (Pass("legalise", legalise),)
