"""Architectures of `transformers`, a layer or two deep."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from benchmarks.exports.architecture import HEADS, VOCABULARY, WIDTH, Architecture, Port, floats, ids, mask

_LAYER = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1, "intermediate_size": 48}
_TEXT = _LAYER | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_BOTH_SIDES = {"d_model": WIDTH} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": HEADS, "ffn_dim": 48}.items()
}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_SEQ2SEQ = _BOTH_SIDES | _TOKENS | {"decoder_start_token_id": 1, "use_cache": False}
_EAGER = {"attn_implementation": "eager"}
_SENTENCES = {"input_ids": ids(), "attention_mask": mask()}
_TRANSLATION = {"input_ids": ids("source"), "attention_mask": mask("source"), "decoder_input_ids": ids()}
_ANY_IMAGE, _FIXED_IMAGE = {"pixel_values": floats(3, "height", "width")}, {"pixel_values": floats(3, 32, 32)}
_PATCHES = _LAYER | {"image_size": 32, "patch_size": 8}
_RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 1]}
_WAVES = _LAYER | {
    "conv_dim": (16, 16),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
}


def _build(name: str, settings: Mapping[str, Any]) -> Any:
    import transformers

    model = getattr(transformers, name)
    return model(model.config_class(**settings))


def _model(
    name: str, ports: Mapping[str, Port], outputs: str, settings: Mapping[str, Any], **more: Any
) -> Architecture:
    def call(module: Any, **inputs: Any) -> Any:
        result = module(**inputs)
        return tuple(result[output] for output in outputs.split())

    return Architecture(partial(_build, name, settings), ports, call, **more)


def _encoder(name: str, settings: Mapping[str, Any], outputs: str = "logits", **more: Any) -> Architecture:
    return _model(name, _SENTENCES, outputs, _TEXT | settings, fusions="bert", **more)


def _step(module: Any, input_ids: Any, attention_mask: Any, past_key: Any, past_value: Any) -> Any:
    import transformers

    cache = transformers.DynamicCache([(past_key, past_value)])
    result = module(input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache, use_cache=True)
    (layer,) = result.past_key_values.layers
    return result.logits, layer.keys, layer.values


def _decoder(
    name: str, settings: Mapping[str, Any], cached_heads: int = HEADS, fusions: str = "gpt2", **more: Any
) -> Architecture:
    past = floats(cached_heads, "past", WIDTH // HEADS)
    ports = {"input_ids": ids(), "attention_mask": mask("past+tokens"), "past_key": past, "past_value": past}
    return Architecture(partial(_build, name, _TOKENS | settings), ports, _step, fusions, **more)


def _grouped(name: str, settings: Mapping[str, Any], **more: Any) -> Architecture:
    return _decoder(name, _LAYER | {"num_key_value_heads": 2, "head_dim": WIDTH // HEADS} | settings, 2, **more)


def _backbone(*stages: str) -> dict[str, Any]:
    return {"backbone_config": {"model_type": "resnet", "out_features": list(stages), **_RESNET}}


def _classifier(name: str, ports: Mapping[str, Port], settings: Mapping[str, Any], **more: Any) -> Architecture:
    return _model(f"{name}ForImageClassification", ports, "logits", {"num_labels": 24, **settings}, **more)


ARCHITECTURES = {
    # Text encoders
    "bert": _model(
        "BertModel", _SENTENCES, "last_hidden_state pooler_output", _TEXT | _EAGER, fusions="bert", opsets=(14, 18)
    ),
    "roberta": _encoder("RobertaForQuestionAnswering", {}, "start_logits end_logits"),
    "distilbert": _encoder("DistilBertForMaskedLM", {"hidden_dim": 48}, opsets=(17, 23)),
    "deberta_v2": _encoder(
        "DebertaV2ForMaskedLM", {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}
    ),
    "mpnet": _encoder("MPNetModel", {}, "last_hidden_state"),
    "modernbert": _encoder(
        "ModernBertForMaskedLM", {"num_hidden_layers": 2, "local_attention": 8, "cls_token_id": 1, "sep_token_id": 2}
    ),
    "convbert": _encoder("ConvBertForMaskedLM", {"embedding_size": 16, "conv_kernel_size": 5}),
    # Decoders with a past
    "gpt2": _decoder("GPT2LMHeadModel", {"n_embd": WIDTH, "n_head": HEADS, "n_layer": 1} | _EAGER, opsets=(14, 18)),
    "llama": _grouped("LlamaForCausalLM", {}),
    "qwen3": _grouped("Qwen3ForCausalLM", {}, fusions="qwen3"),
    "gemma2": _grouped("Gemma2ForCausalLM", {"sliding_window": 6, "query_pre_attn_scalar": 8} | _EAGER),
    "gpt_neox": _decoder("GPTNeoXForCausalLM", _LAYER, fusions="gpt_neox"),
    "bloom": _decoder("BloomForCausalLM", {"hidden_size": WIDTH, "n_head": HEADS, "n_layer": 1}),
    "falcon": _decoder(
        "FalconForCausalLM", {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1}, 1
    ),
    "opt": _decoder("OPTForCausalLM", _LAYER | {"ffn_dim": 48, "word_embed_proj_dim": 16}, opsets=(17, 23)),
    # Mixtures of experts, and a state space
    "mixtral": _grouped("MixtralForCausalLM", {"num_local_experts": 4, "experts_implementation": "batched_mm"}),
    "qwen2_moe": _grouped(
        "Qwen2MoeForCausalLM",
        {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "shared_expert_intermediate_size": 24}
        | {"experts_implementation": "batched_mm"},
    ),
    "mamba": _model(
        "MambaForCausalLM",
        {"input_ids": ids(4)},
        "logits",
        _TOKENS | {"hidden_size": WIDTH, "state_size": 4, "num_hidden_layers": 1, "use_cache": False},
    ),
    # Encoder-decoders
    "t5": _model(
        "T5ForConditionalGeneration",
        _TRANSLATION,
        "logits",
        {"vocab_size": VOCABULARY, "d_model": WIDTH, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": HEADS}
        | {"feed_forward_proj": "gated-gelu", "use_cache": False}
        | _EAGER,
        fusions="t5",
    ),
    "bart": _model("BartForConditionalGeneration", _TRANSLATION, "logits", _SEQ2SEQ, fusions="bart"),
    "whisper": _model(
        "WhisperForConditionalGeneration",
        {"input_features": floats(16, 40), "decoder_input_ids": ids(), "decoder_attention_mask": mask()},
        "logits",
        _SEQ2SEQ | _EAGER | {"num_mel_bins": 16, "max_source_positions": 20, "max_target_positions": 32},
        fusions="bart",
    ),
    # Vision
    "vit": _classifier("ViT", _FIXED_IMAGE, _PATCHES | _EAGER, fusions="vit", opsets=(14, 18)),
    "dinov2": _model("Dinov2Model", _ANY_IMAGE, "last_hidden_state", _PATCHES, fusions="vit"),
    "swin": _classifier(
        "Swin",
        _FIXED_IMAGE,
        {"image_size": 32, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 4], "window_size": 4} | _EAGER,
        fusions="swin",
    ),
    "clip": _model(
        "CLIPModel",
        _SENTENCES | _FIXED_IMAGE,
        "text_embeds image_embeds",
        {"text_config": _TEXT, "vision_config": _PATCHES, "projection_dim": 24},
        fusions="clip",
    ),
    "resnet": _classifier("ResNet", _ANY_IMAGE, _RESNET),
    "convnext_v2": _classifier("ConvNextV2", _ANY_IMAGE, {"num_stages": 2, "hidden_sizes": [16, 24], "depths": [1, 1]}),
    "regnet": _classifier("RegNet", _ANY_IMAGE, _RESNET | {"groups_width": 8}),
    "efficientnet": _classifier(
        "EfficientNet",
        _ANY_IMAGE,
        {"width_coefficient": 1.0, "depth_coefficient": 1.0, "in_channels": [32, 16], "out_channels": [16, 24]}
        | {"kernel_sizes": [3, 5], "strides": [1, 2], "num_block_repeats": [1, 1], "expand_ratios": [1, 3]}
        | {"hidden_dim": 1280},
    ),
    # Detection, segmentation and depth
    "detr": _model(
        "DetrForObjectDetection",
        _ANY_IMAGE,
        "logits pred_boxes",
        _BOTH_SIDES | _backbone("stage2") | {"num_queries": 6, "num_labels": 5},
    ),
    "deformable_detr": _model(
        "DeformableDetrForObjectDetection",
        _FIXED_IMAGE,
        "logits pred_boxes",
        _BOTH_SIDES
        | _backbone("stage1", "stage2")
        | {"d_model": 64, "decoder_layers": 2, "num_queries": 6, "num_feature_levels": 2},
    ),
    "yolos": _model(
        "YolosForObjectDetection",
        _ANY_IMAGE,
        "logits pred_boxes",
        _PATCHES | {"image_size": [48, 48], "num_detection_tokens": 5, "num_hidden_layers": 2},
        fusions="vit",
    ),
    "segformer": _model(
        "SegformerForSemanticSegmentation",
        _ANY_IMAGE,
        "logits",
        {"num_encoder_blocks": 2, "depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [16, 32], "num_labels": 5}
        | {"patch_sizes": [7, 3], "strides": [4, 2], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
        | {"decoder_hidden_size": 16},
    ),
    "upernet": _model(
        "UperNetForSemanticSegmentation",
        _FIXED_IMAGE,
        "logits",
        _backbone("stage1", "stage2") | {"hidden_size": 16, "pool_scales": [1, 2], "use_auxiliary_head": False},
    ),
    # Audio
    "wav2vec2": _model("Wav2Vec2ForCTC", {"input_values": floats("samples")}, "logits", _WAVES, fusions="bert"),
    "wavlm": _model("WavLMModel", {"input_values": floats("samples")}, "last_hidden_state", _WAVES),
    "conformer": _model(
        "Wav2Vec2ConformerForCTC",
        {"input_values": floats("samples")},
        "logits",
        _WAVES | {"vocab_size": 32, "conv_depthwise_kernel_size": 7, "max_source_positions": 100} | _EAGER,
        fusions="conformer",
    ),
    "hifigan": Architecture(
        partial(
            _build,
            "SpeechT5HifiGan",
            {"model_in_dim": 16, "upsample_initial_channel": 32, "upsample_rates": [4, 2]}
            | {"upsample_kernel_sizes": [8, 4], "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3]]},
        ),
        {"spectrogram": floats("frames", 16)},
    ),
}
