"""Gates, and the residual streams that hyper-connections mix."""

from __future__ import annotations

from tensorkiln.composites import standardise
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.maths import attention as stages
from tensorkiln.maths.activations import sigmoid, swish
from tensorkiln.maths.arithmetic import sign
from tensorkiln.maths.checks import check_at_least, check_choice, check_rank
from tensorkiln.maths.recurrent import equal_parts
from tensorkiln.operators.microsoft.schemas import contributed
from tensorkiln.primitives import Tensor, clip, matmul, maximum, minimum, sqrt


def _unit_rms(x: Tensor, epsilon: float) -> Tensor:
    return standardise(x, [-1], epsilon, centres=False)


def _in_rows_of(x: Tensor, size: Dim) -> Tensor:
    check_rank(x, 1, or_more=True)
    return x.reshape((*x.shape[:-1], x.shape[-1] // dims.maximum(size, 1), size))


def _as_streams(x: Tensor, count: int) -> Tensor:
    """As (..., streams, features). With a `count` they lie side by side."""
    check_at_least("num_branches", count, 0)
    check_rank(x, 1 if count else 2, or_more=True)
    return x.reshape((*x.shape[:-1], count, x.shape[-1] // count)) if count else x


def _for_each_stream(gates: Tensor, streams: Tensor) -> Tensor:
    """One gate for each stream, or for each of its features."""
    *outer, count, _ = streams.shape
    each = dims.product(gates.shape[len(outer) :]) // dims.maximum(count, 1)
    return gates.reshape((*outer, count, each)).broadcast_to(streams.shape)


@contributed("GatedAdd", "X:T Y:T gate:T gate_weight?:T -> output:T")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, weights: Tensor | None = None) -> Tensor:
    gate = gate if weights is None else sigmoid(matmul(gate, weights))
    return x + y.conform(x.shape, "Y") * gate.conform((*x.shape[:-1], 1), "the gate")


@contributed("GatedRMSNorm", "X:T scale:T gate:T -> Y:T")
def gated_rms_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    check_choice("activation", activation, ("silu", "swish", "sigmoid"))
    check_rank(scale, 1, "the scale")
    y = (_unit_rms(_in_rows_of(x, scale.count), epsilon) * scale).reshape(x.shape)
    return y * (sigmoid if activation == "sigmoid" else swish)(gate.conform(x.shape, "the gate"))


@contributed("ScaledSiLU", "X:T scale?:V -> Y:T")
def scaled_silu(x: Tensor, scale: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    return swish(x * (alpha if scale is None else scale.scalar().cast(x.dtype)))


@contributed("SwiGLU", "gate:T up?:T -> output:T", hints={"round_activation": "int"})
def clamped_swiglu(
    gate: Tensor, up: Tensor | None = None, *, limit: float = 0, activation_alpha: float = 1, activation_beta: float = 0
) -> Tensor:
    if up is None:
        check_rank(gate, 1, or_more=True)
        gate, up = equal_parts(gate.conform((*gate.shape[:-1], gate.shape[-1] // 2 * 2), "the gate"), 2)
    if limit > 0:
        gate, up = minimum(gate, limit), clip(up, -limit, limit)
    return swish(gate, alpha=activation_alpha) * (up.conform(gate.shape, "up") + activation_beta)


@contributed(
    "EngramGate",
    "key:T query:T value:T key_norm_scale:T query_norm_scale:T conv_norm_scale?:T -> output:T gated_value_normed?:T",
)
def engram_gate(
    key: Tensor,
    query: Tensor,
    value: Tensor,
    key_gain: Tensor,
    query_gain: Tensor,
    result_gain: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Tensor | None]:
    check_rank(key, 4, "the key")

    def normalised(x: Tensor, gain: Tensor) -> Tensor:
        return _unit_rms(x.conform(key.shape), epsilon) * gain.conform(key.shape[2:], "a norm's scale")

    match = (normalised(key, key_gain) * normalised(query, query_gain)).sum(3, keepdims=True) * stages.default_scale(
        key
    )
    gate = sigmoid(sign(match) * sqrt(maximum(abs(match), 1e-6)))
    y = gate * value.conform((*key.shape[:2], key.shape[3]), "the value").unsqueeze(2)
    return [y, None if result_gain is None else normalised(y, result_gain)]


@contributed("BranchwiseRMSNorm", "X:T scale?:V -> Y:T")
def branchwise_rms_norm(
    x: Tensor, scale: Tensor | None = None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Tensor:
    y = _unit_rms(_as_streams(x, num_branches), epsilon)
    if scale is not None:
        y = y * _in_rows_of(scale.reshape((scale.count,)), y.shape[-1]).broadcast_to(y.shape).cast(y.dtype)
    return y.reshape(x.shape)


@contributed("HyperConnectionPreMix", "streams:T pre_mix:V -> output:T")
def mix_streams_in(x: Tensor, gates: Tensor, *, num_branches: int = 0, reduction_scale: float = 1) -> Tensor:
    streams = _as_streams(x, num_branches)
    return (streams * _for_each_stream(gates, streams).cast(x.dtype)).sum(-2) * reduction_scale


@contributed("HyperConnectionPostMix", "streams:T block_output:T post_mix:V stream_mix?:V -> output:T")
def mix_streams_out(
    x: Tensor, added: Tensor, gates: Tensor, mix: Tensor | None = None, *, num_branches: int = 0
) -> Tensor:
    streams = _as_streams(x, num_branches)
    *outer, count, width = streams.shape
    added = _for_each_stream(gates, streams).cast(x.dtype) * added.conform((*outer, width), "block_output").unsqueeze(
        -2
    )
    if mix is not None:
        streams = matmul(mix.conform((*outer, count, count), "stream_mix").cast(x.dtype).move_axis(-1, -2), streams)
    return (streams + added).reshape(x.shape)
