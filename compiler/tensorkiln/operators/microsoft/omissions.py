"""The operators in ONNX Runtime's registry that are not compiled, and why."""

from __future__ import annotations

_OURS, _NHWC = "com.microsoft", "com.ms.internal.nhwc"

# A reason, a domain, and the operators.
OMISSIONS = (
    ("It takes a sparse tensor as a model's input, and a library's inputs are dense.", _OURS, "SparseToDenseMatMul"),
    ("It holds code that was compiled for another processor.", _OURS, "EPContext Snpe"),
    (
        "It is a TensorRT plugin, which only TensorRT defines.",
        "",
        "DisentangledAttention_TRT EfficientNMS_TRT MultilevelCropAndResize_TRT PyramidROIAlign_TRT",
    ),
    ("It was an experiment, which ONNX dropped and ONNX Runtime does not run.", "", "GivenTensorFill GRUUnit"),
    (
        "Only a GPU runs it, on tensors in a GPU kernel's own layout. Export the model for the CPU.",
        _OURS,
        "DecoderMaskedSelfAttention DequantizeWithOrder QuantizeWithOrder QOrderedAttention QOrderedGelu "
        "QOrderedLayerNormalization QOrderedLongformerAttention QOrderedMatMul",
    ),
    (
        "Only a GPU runs it, for a server that pages or rolls back its caches. Export the model for the CPU.",
        _OURS,
        "ConvStateReplay DynamicSparseAttention GatedDeltaNetStateReplay Mamba2Verify PackedSparseAttentionIndexer "
        "PackedSparseAttentionIndexerMerge PagedAttention SparseAttentionIndexer SparsePagedAttention "
        "SpeculativePrefixCommit",
    ),
    (
        "It is a fusion or a format that only a GPU runs. Export or optimise the model for the CPU.",
        _OURS,
        "DecoderAttention FusedMatMulActivation GemmFloat8 HyperConnectionLowRankMix MatMulBlockQuantizedFp4Weight "
        "MatMulBlockQuantizedFp8Weight MatMulNBitsMlp MatMulNBitsQkv MatMulNBitsQLoRA MatMulPacked MoEPacked "
        "RMSNormRotary RouterGateUpProj",
    ),
    ("It serves training.", _OURS, "BitmaskBiasDropout BitmaskDropout IsAllFinite TorchEmbedding"),
    (
        "ONNX Runtime does not run it on a CPU, and none of its tools writes it.",
        _OURS,
        "ComplexMul ComplexMulConj DequantizeBFP Irfft MulInteger QLinearReduceMean QuantizeBFP ReduceSumInteger Rfft",
    ),
    (
        "It is laid out for another of ONNX Runtime's providers. Use the model as it was before that.",
        _NHWC,
        "BatchNormalization ConvTranspose DepthToSpace GlobalLpPool GridSample InstanceNormalization LpPool LRN "
        "MaxUnpool QLinearAveragePool QLinearConv QLinearConvTranspose Resize SpaceToDepth",
    ),
)


def reason_for_omitting(domain: str, name: str) -> str | None:
    return next((reason for reason, where, names in OMISSIONS if where == domain and name in names.split()), None)
