"""Mixtures of experts. Only the experts that some token chooses are run, each once, on its own tokens."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tensorkiln.composites import dequantise, softmax
from tensorkiln.diagnostics import InvalidError
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.types import F32, UINT8
from tensorkiln.maths.activations import gelu, relu, sigmoid, swish
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.grouped_products import by_group
from tensorkiln.maths.indexing import gather_elements
from tensorkiln.maths.quantisation import spread
from tensorkiln.maths.recurrent import equal_parts
from tensorkiln.maths.selection import sorting
from tensorkiln.operators.microsoft.schemas import contributed, filled_out, refuse
from tensorkiln.operators.quantised.bit_fields import read_fields
from tensorkiln.operators.unrounded import narrowed, unrounded
from tensorkiln.primitives import Tensor, arange, clip, log, matmul, maximum, minimum, require, where

# From an expert's number and the shape (outputs, inputs), its matrix in f32.
Matrix: TypeAlias = Callable[[Dim, tuple[Dim, Dim]], Tensor]

_GELU = partial(gelu, approximate="tanh")
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "gelu": _GELU,
    "geglu": _GELU,
    "silu": swish,
    "swiglu": swish,
    "identity": lambda x: x,
}
_INTERLEAVED = 1
_SHARED_OPTIONS = {
    "k": "int",
    "normalize_routing_weights": "int",
    "use_sparse_mixer": "int",
    "activation_type": "str",
    "activation_alpha": "float",
    "activation_beta": "float",
    "swiglu_fusion": "int",
    "swiglu_limit": "float",
    "swiglu_limit_after_activation": "int",
}


@dataclass(frozen=True)
class _Projection:
    """One layer of all the experts. `count` is the number of its weights."""

    matrix: Matrix
    count: Dim
    bias: Tensor | None

    def apply(self, rows: Tensor, expert: Dim, experts: Dim, width: Dim) -> Tensor:
        y = matmul(rows, self.matrix(expert, (width, rows.shape[1])).transpose((1, 0)))
        if self.bias is None:
            return y
        return y + self.bias.conform((experts, width), "an expert's bias").pick(0, expert).cast(F32)


@dataclass(frozen=True)
class _Mixture:
    """The attributes that MoE and QMoE share."""

    k: int = 1
    normalize_routing_weights: int = 0
    # ONNX Runtime's CPU provider reads this and routes as usual.
    use_sparse_mixer: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1
    activation_beta: float = 0
    swiglu_fusion: int = 0
    swiglu_limit: float | None = None
    swiglu_limit_after_activation: int = 0

    def choose(self, logits: Tensor) -> Tensor:
        """Each token's experts. Of equals the later wins."""
        check_rank(logits, 2, "router_probs")
        check_at_least("k", self.k, 1)
        last = logits.shape[1] - 1
        return last - sorting.top_k(logits.slice(1, last, last + 1, -1), axis=1, k=self.k)[1]

    def run(self, x: Tensor, experts: Dim, chosen: Tensor, shares: Tensor, layers: Sequence[_Projection]) -> Tensor:
        check_rank(x, 1, or_more=True)
        check_choice("activation_type", self.activation_type, _ACTIVATIONS)
        check_choice("swiglu_fusion", self.swiglu_fusion, range(3))
        (first, down, *third), hidden = layers, x.shape[-1]
        is_fused = self.activation_type in ("swiglu", "geglu") and not third
        if is_fused and not self.swiglu_fusion:
            raise InvalidError("bad-attribute", f"{self.activation_type} needs swiglu_fusion, or fc3_experts_weights")
        inner = down.count // dims.maximum(experts * hidden, 1)
        rows = unrounded(x).reshape((dims.product(x.shape[:-1]), hidden))
        rows = rows.conform((chosen.shape[0], hidden), "for router_probs, the list of tokens")

        def run_expert(expert: Dim, tokens: Tensor) -> Tensor:
            halves = [layer.apply(tokens, expert, experts, inner * (1 + is_fused)) for layer in (first, *third)]
            if is_fused:
                (both,), interleaves = halves, self.swiglu_fusion == _INTERLEAVED
                halves = [both.slice(1, at, inner, 2) for at in (0, 1)] if interleaves else equal_parts(both, 2)
            return down.apply(self._activate(*halves), expert, experts, hidden)

        y = (by_group(rows, chosen, experts, hidden, run_expert) * shares.unsqueeze(2)).sum(1)
        return narrowed(y.reshape(x.shape), x.dtype)

    def _activate(self, gate: Tensor, linear: Tensor | None = None) -> Tensor:
        if self.activation_type != "swiglu" or linear is None:
            y = _ACTIVATIONS[self.activation_type](gate)
            return y if linear is None else y * linear
        limit, activate = self.swiglu_limit, partial(swish, alpha=self.activation_alpha)
        if limit is None:
            return activate(gate) * (linear + self.activation_beta)
        gate = minimum(activate(gate), limit) if self.swiglu_limit_after_activation else activate(minimum(gate, limit))
        return gate * (clip(linear, -limit, limit) + self.activation_beta)


def _picked(bank: Tensor, experts: Dim, expert: Dim, shape: Sequence[Dim], what: str) -> Tensor:
    """Older files declare a matrix's sizes the other way round, over the same bytes."""
    wanted = (experts, *shape)
    require(dims.equal(bank.count, dims.product(wanted)), f"{what} must have shape ", wanted, ", not ", bank.shape)
    return bank.reshape(wanted).pick(0, expert)


@contributed(
    "MoE",
    "input:Float router_probs:Float fc1_experts_weights:Float fc1_experts_bias?:Float fc2_experts_weights:Float "
    "fc2_experts_bias?:Float fc3_experts_weights?:Float fc3_experts_bias?:Float -> output:Float",
    hints=_SHARED_OPTIONS,
    widens=False,
)
def mixture_of_experts(x: Tensor, logits: Tensor, *operands: Tensor | None, **options: Any) -> Tensor:
    """As in ONNX Runtime's CPU provider, `use_sparse_mixer` changes nothing."""
    mixture, logits, padded = _Mixture(**options), logits.cast(F32), filled_out(operands, 6)
    chosen, experts = mixture.choose(logits), logits.shape[1]
    if mixture.normalize_routing_weights:
        shares = softmax(gather_elements(logits, chosen, axis=1), [1])
    else:
        shares = gather_elements(softmax(logits, [1]), chosen, axis=1)

    def layer(bank: Tensor, bias: Tensor | None) -> _Projection:
        return _Projection(
            lambda at, shape: _picked(bank, experts, at, shape, "the weights").cast(F32), bank.count, bias
        )

    layers = [layer(bank, padded[at + 1]) for at in (0, 2, 4) if (bank := padded[at]) is not None]
    return mixture.run(x, experts, chosen, shares, layers)


def _integer_matrix(
    bank: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bits: int,
    block: int,
    experts: Dim,
    expert: Dim,
    shape: Sequence[Dim],
) -> Tensor:
    width, depth = shape
    values = read_fields(
        _picked(bank, experts, expert, (width, dims.ceildiv(depth * bits, 8)), "the weights"), bits, depth
    )
    # The scales' shape tells whether there are blocks, whatever block_size says.
    blocks = scales.shape[2] if scales.rank == 3 else 1
    if blocks != 1 and block <= 0:
        raise InvalidError("bad-attribute", "scales for blocks need a block_size")
    counts = (width, blocks) if scales.rank == 3 else (width,)

    def per_weight(x: Tensor) -> Tensor:
        return x.reshape((width, 1)) if blocks == 1 else spread(x, values, 1, block)

    scale = per_weight(_picked(scales, experts, expert, counts, "the scales")).cast(F32)
    if zeros is None:
        return dequantise(values, scale, values.like(1 << bits - 1))
    packed = _picked(zeros, experts, expert, (*counts[:-1], dims.ceildiv(counts[-1] * bits, 8)), "the zero points")
    return dequantise(values, scale, per_weight(read_fields(packed, bits, counts[-1])))


def _float8_matrix(bank: Tensor, scales: Tensor, block: int, experts: Dim, expert: Dim, shape: Sequence[Dim]) -> Tensor:
    values = _picked(bank, experts, expert, shape, "the weights").cast(F32)
    if block <= 0:
        return values * _picked(scales, experts, expert, (), "the global scales")
    squares = _picked(scales, experts, expert, [dims.ceildiv(size, block) for size in shape], "the scales")
    return values * squares.cast(F32).at(shape, lambda index: [at // block for at in index])


@contributed(
    "QMoE",
    "input:Float router_probs:Float fc1_experts_weights:Packed fc1_scales?:Scale fc1_experts_bias?:Float "
    "fc2_experts_weights:Packed fc2_scales?:Scale fc2_experts_bias?:Float fc3_experts_weights?:Packed "
    "fc3_scales?:Scale fc3_experts_bias?:Float fc1_zero_points?:Packed fc2_zero_points?:Packed fc3_zero_points?:Packed "
    "router_weights?:Float fc1_global_scale?:float fc2_global_scale?:float fc1_act_scale?:float fc2_act_scale?:float "
    "fc1_act_block_scale?:Scale fc2_act_block_scale?:Scale -> output:Float",
    hints=_SHARED_OPTIONS | {"accuracy_level": "int"},
    widens=False,
)
def quantised_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    *operands: Tensor | None,
    quant_type: str = "int",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    weights_prepacked: int = -1,
    **options: Any,
) -> Tensor:
    """The products are taken in float, whatever `accuracy_level` allows. Without FP4 or prepacked weights, a GPU's.

    As in ONNX Runtime's CPU provider, the chosen experts' shares add up to 1 unless `router_weights` gives them.
    """
    check_choice("quant_type", quant_type, ("int", "fp8", "fp4", "nvfp4", "wfp4afp8"))
    refuse(weights_prepacked=weights_prepacked == 1, **{f"quant_type={quant_type}": quant_type not in ("int", "fp8")})
    options.pop("accuracy_level", None)
    mixture, logits, given = _Mixture(**options), logits.cast(F32), filled_out(operands, 19)
    chosen, experts = mixture.choose(logits), logits.shape[1]
    if (weights := given[12]) is None:
        shares = softmax(gather_elements(logits, chosen, axis=1), [1])
    else:
        shares = gather_elements(weights.conform(logits.shape, "router_weights").cast(F32), chosen, axis=1)
        if mixture.normalize_routing_weights:
            total = shares.sum(1, keepdims=True)
            shares = where(total.equal(0), 0, shares / total)
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits

    def layer(number: int, bank: Tensor) -> _Projection:
        scales, bias, bits = given[3 * number + 1], given[3 * number + 2], widths[number] or expert_weight_bits
        scales = given[13 + number % 2] if quant_type == "fp8" and block_size <= 0 else scales
        if scales is None or (bank.dtype is UINT8) != (quant_type == "int"):
            raise InvalidError("wrong-count", f"fc{number + 1} lacks the weights or the scales of '{quant_type}'")
        if quant_type == "fp8":
            return _Projection(partial(_float8_matrix, bank, scales, block_size, experts), bank.count, bias)
        check_choice("expert_weight_bits", bits, (2, 3, 4, 8))
        matrix = partial(_integer_matrix, bank, scales, given[9 + number], bits, block_size, experts)
        return _Projection(matrix, bank.count * 8 // bits, bias)

    layers = [layer(number, bank) for number in range(3) if (bank := given[3 * number]) is not None]
    return mixture.run(x, experts, chosen, shares, layers)


@contributed(
    "MoEGroupRouter",
    "logits:T expert_bias:float projection_weight?:T -> router_probs?:T selection_scores?:float router_weights?:float",
)
def group_router(
    logits: Tensor,
    bias: Tensor,
    weights: Tensor | None = None,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000,
) -> list[Tensor]:
    check_rank(logits, 1, or_more=True)
    check_at_least("n_group", n_group, 1)
    logits = logits if weights is None else matmul(logits, weights.transpose((1, 0)))
    tokens, experts = dims.product(logits.shape[:-1]), logits.shape[-1]
    shares = sigmoid(logits.reshape((tokens, experts)))
    scores = shares + bias.conform((experts,), "expert_bias")
    groups = scores.reshape((tokens, n_group, experts // n_group))
    merit = sorting.top_k(groups, axis=2, k=dims.minimum(group_topk, groups.shape[2]))[0].sum(2)
    allowed = where(_is_among_best(merit, topk_group).unsqueeze(2), groups, -math.inf).reshape(scores.shape)
    return [where(_is_among_best(allowed, top_k), log(maximum(shares, 1e-20)), router_sentinel), scores, shares]


def _is_among_best(scores: Tensor, count: int) -> Tensor:
    return sorting.top_k(scores, axis=1, k=count)[1].unsqueeze(2).equal(arange(scores.shape[1])).max(1)
