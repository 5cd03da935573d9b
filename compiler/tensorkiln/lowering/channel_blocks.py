"""Settles how many channels make a block, in a model that ONNX Runtime laid out for the machine that optimised it.

The file does not say: it is 8 after AVX2 and 16 after AVX-512 or on ARM. ONNX Runtime assumes the machine that it
runs on. Unless the model's shapes allow only one answer, so do we when compiling for this very machine, and otherwise
we refuse to guess.
"""

from __future__ import annotations

from dataclasses import replace

from tensorkiln.diagnostics import Diagnostic, Findings, Outcome
from tensorkiln.flags import Flags
from tensorkiln.frontends.onnx.opsets import split_name
from tensorkiln.ir.operations import Operation
from tensorkiln.targets.target import resolve_target

DOMAIN = "com.microsoft.nchwc"
_SMALL, _LARGE = 8, 16


def settle_block_size(function: Operation, flags: Flags, findings: Findings) -> None:
    if DOMAIN not in function.attributes["tk.opsets"]:
        return
    nodes = [node for node in function.walk() if split_name(node.name)[0] == DOMAIN]
    if not (unsettled := [node for node in nodes if "block_size" not in node.attributes]):
        return
    size = next(filter(None, map(_shown_by, nodes)), None)
    if size is None:
        message, host = "the model does not say how its channels are laid out", resolve_target()
        help = "have ONNX Runtime save it with ORT_ENABLE_EXTENDED, which suits every machine"
        unknown = Diagnostic("machine-layout", message, unsettled[0].location, help=help)
        size = _SMALL if host.triple.startswith("x86_64") and host.vector_bytes < 64 else _LARGE
        if flags.target_triple is None and flags.target_cpu == "host":
            findings.warn(replace(unknown, message=f"{message}: in blocks of {size}, if this machine optimised it"))
        else:
            findings.error(Outcome.UNSUPPORTED, unknown)
    for node in unsettled:
        node.attributes["block_size"] = size


def _shown_by(node: Operation) -> int | None:
    """Filters are padded to whole blocks, and only an image of less than one block is read without reordering."""
    if split_name(node.name)[1] == "ReorderOutput" and node.operands:
        width, channels = _filters_of(node.operands[0].producer)[0], node.attributes.get("channels")
        return _LARGE if isinstance(channels, int) and width - channels >= _SMALL else None
    width, depth = _filters_of(node)
    if width % _LARGE:
        return _SMALL
    if depth == _SMALL:
        source = node.operands[0].producer
        if source is None or split_name(source.name) == (DOMAIN, "ReorderOutput"):
            return _LARGE
        # A standard operator may pass on an image in either layout.
        return _SMALL if split_name(source.name)[0] == DOMAIN else None
    if depth > _SMALL and depth % _LARGE:
        return _LARGE if depth < _LARGE else _SMALL
    return None


def _filters_of(node: Operation | None) -> tuple[int, int]:
    """How many a convolution has, and how deep each is. Zeros for anything else."""
    if node is None or split_name(node.name) != (DOMAIN, "Conv") or len(node.operands) < 2:
        return 0, 0
    weights = node.operands[1].producer
    if weights is None or weights.name != "onnx.Constant":
        return 0, 0
    shape = weights.attributes["value"].type.shape
    return (shape[0], shape[1]) if len(shape) == 4 else (0, 0)
