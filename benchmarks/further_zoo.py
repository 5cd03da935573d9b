"""More real models than the headline ones: other architectures, key-value caches, and what optimisers leave."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import kokoro, zoo
from benchmarks.zoo import Inputs, Recipe

_WHISPER, _T5, _SMOLLM = "openai/whisper-tiny", "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"


def _normal(**shapes: tuple[int, ...]) -> Inputs:
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def _cache(name: str, layers: int, shape: tuple[int, ...]) -> Inputs:
    return _normal(**{f"{name}_{part}_{layer}": shape for layer in range(layers) for part in ("key", "value")})


def _export_call(module: Any, call: Callable[..., Any], path: Path, inputs: Inputs, lengths: Any = None) -> None:
    """Exports `call(*inputs)`, which uses `module`. `lengths(name)` gives the open axes of an input."""
    import torch

    class Flat(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *arguments: Any) -> Any:
            return call(*arguments)

    options = {"dynamic_shapes": (tuple(map(lengths, inputs)),)} if lengths else {}
    zoo.export(Flat(), path, inputs, **options)


def _read_cache(tensors: tuple[Any, ...]) -> Any:
    import transformers

    return transformers.DynamicCache(zip(tensors[::2], tensors[1::2], strict=True))


def _flatten_cache(cache: Any) -> list[Any]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _write_whisper_encoder(path: Path, inputs: Inputs) -> None:
    import transformers

    encoder = transformers.WhisperModel.from_pretrained(_WHISPER).encoder
    _export_call(encoder, lambda features: encoder(features).last_hidden_state, path, inputs)


def _write_whisper_decoder(path: Path, inputs: Inputs) -> None:
    import transformers

    model = transformers.WhisperForConditionalGeneration.from_pretrained(_WHISPER)

    def decode(ids: Any, encoded: Any) -> Any:
        return model(decoder_input_ids=ids, encoder_outputs=(encoded,), use_cache=False).logits

    _export_call(model, decode, path, inputs)


def _write_detr(path: Path, inputs: Inputs) -> None:
    import transformers

    # The checkpoint's backbone is timm's, which needs torchvision. The same network is in transformers, by other names.
    names = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
    }
    names |= {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    names |= {f"layer{stage + 1}": f"encoder.stages.{stage}.layers" for stage in range(4)}
    for layer in range(3):
        names |= {f"conv{layer + 1}": f"layer.{layer}.convolution", f"bn{layer + 1}": f"layer.{layer}.normalization"}
    config = transformers.DetrConfig(backbone_config=transformers.ResNetConfig(out_features=["stage4"]), num_labels=91)
    model, loading = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", config=config, key_mapping=names, output_loading_info=True
    )
    if loading["missing_keys"]:
        raise LookupError(f"the checkpoint lacks {sorted(loading['missing_keys'])[:5]}")
    _export_call(model, lambda image: model(image)[:2], path, inputs)


def _write_t5_encoder(path: Path, inputs: Inputs) -> None:
    import transformers

    encoder = transformers.T5EncoderModel.from_pretrained(_T5, attn_implementation="eager")
    _export_call(encoder, lambda ids: encoder(ids).last_hidden_state, path, inputs, lambda _: {1: "source"})


def _t5_step() -> Inputs:
    caches = _cache("self", 6, (1, 8, 12, 64)) | _cache("cross", 6, (1, 8, 40, 64))
    return zoo.token_ids(2) | _normal(encoded=(1, 40, 512)) | caches


def _write_t5_decoder(path: Path, inputs: Inputs) -> None:
    import transformers

    model = transformers.T5ForConditionalGeneration.from_pretrained(_T5, attn_implementation="eager")
    lengths = {"input": {1: "target"}, "encoded": {1: "source"}, "self": {2: "past"}, "cross": {2: "source"}}

    def decode(ids: Any, encoded: Any, *caches: Any) -> Any:
        cache = transformers.EncoderDecoderCache(_read_cache(caches[:12]), _read_cache(caches[12:]))
        logits = model(decoder_input_ids=ids, encoder_outputs=(encoded,), past_key_values=cache).logits
        return logits, *_flatten_cache(cache.self_attention_cache)

    _export_call(model, decode, path, inputs, lambda name: lengths[name.partition("_")[0]])


def _write_smollm_step(path: Path, inputs: Inputs) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_SMOLLM, dtype=torch.float32)

    def decode(ids: Any, *caches: Any) -> Any:
        cache = _read_cache(caches)
        return model(ids, past_key_values=cache).logits, *_flatten_cache(cache)

    _export_call(model, decode, path, inputs, lambda name: {2: "past"} if name.startswith("past") else {})


def _smollm_turn(batch: int, tokens: int, past: int) -> Inputs:
    positions = np.tile(np.arange(past, past + tokens), (batch, 1))
    seen = {"attention_mask": np.ones((batch, past + tokens), np.int64), "position_ids": positions}
    return zoo.token_ids(tokens, batch) | seen | _cache("past", 30, (batch, 3, past, 64))


def _write_smollm_open(path: Path, inputs: Inputs) -> None:
    """One graph for the prompt and for each step, as such models are published."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(_SMOLLM, dtype=torch.float32)
    lengths = {"past": {2: "past"}, "attention": {1: "seen"}}

    def decode(ids: Any, mask: Any, positions: Any, *caches: Any) -> Any:
        cache = _read_cache(caches)
        return model(ids, mask, positions, cache).logits, *_flatten_cache(cache)

    def open_axes(name: str) -> dict[int, str]:
        return {0: "batch", **lengths.get(name.partition("_")[0], {1: "tokens"})}

    # The exporter would take a size of 1 to be fixed.
    _export_call(model, decode, path, _smollm_turn(2, 3, 8), open_axes)


def _photograph() -> Inputs:
    """scikit-learn's sample "china.jpg", by danielbuechele (CC BY 2.0), normalised as for ImageNet."""
    from sklearn.datasets import load_sample_image

    rows, columns = (np.linspace(start, start + 426, 224).astype(int) for start in (0, 106))
    pixels = load_sample_image("china.jpg")[rows][:, columns] / 255
    normalised = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return {"pixel_values": np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)}


def _write_classifier(estimator: Any, path: Path, inputs: Inputs) -> None:
    from skl2onnx import to_onnx
    from sklearn.datasets import make_classification

    samples, labels = make_classification(4000, inputs["X"].shape[1], n_informative=12, n_classes=4, random_state=0)
    estimator.fit(samples.astype(np.float32), labels)
    onnx.save(to_onnx(estimator, inputs["X"], options={"zipmap": False}), path)


def _write_pipeline(path: Path, inputs: Inputs) -> None:
    from sklearn import decomposition, ensemble, impute, pipeline, preprocessing

    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(16)
    classifier = ensemble.GradientBoostingClassifier(n_estimators=30, random_state=0)
    _write_classifier(pipeline.make_pipeline(*steps, classifier), path, inputs)


def _write_forest(path: Path, inputs: Inputs) -> None:
    from sklearn.ensemble import RandomForestClassifier

    _write_classifier(RandomForestClassifier(200, max_depth=10, random_state=0), path, inputs)


def _source(name: str, path: Path) -> Path:
    return zoo.build(name, path.parents[1]) / "model.onnx"


def _save_with(operators: set[str], rewritten: Any, path: Path) -> None:
    """ONNX Runtime's tools leave a model as it is, without a word, where they find nothing that they know."""
    if missing := operators - {node.op_type for node in rewritten.nodes()}:
        raise LookupError(f"the rewritten model has no {', '.join(sorted(missing))}")
    rewritten.save_model_to_file(str(path))


def _optimise_minilm(path: Path, inputs: Inputs) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimised = optimize_model(str(_source("minilm", path)), "bert", num_heads=12, hidden_size=384, opt_level=0)
    _save_with({"Attention", "BiasGelu", "EmbedLayerNormalization", "SkipLayerNormalization"}, optimised, path)


def _with_constant_matmuls(model: onnx.ModelProto) -> onnx.ModelProto:
    """The quantiser takes only a MatMul by an initializer. GPT-2 exports as plain Gemms, and a transposed embedding."""
    graph, make_node = model.graph, onnx.helper.make_node
    weights = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Gemm":
            product = f"{node.output[0]}_product"
            nodes.append(make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(make_node("Add", [product, node.input[2]], node.output))
        elif node.op_type == "Transpose" and node.input[0] in weights:
            transposed = onnx.numpy_helper.to_array(weights[node.input[0]]).T
            graph.initializer.append(onnx.numpy_helper.from_array(transposed, node.output[0]))
        else:
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
    return model


def _quantise_gpt2(path: Path, inputs: Inputs) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(_with_constant_matmuls(onnx.load(_source("distilgpt2", path))), block_size=32)
    quantiser.process()
    _save_with({"MatMulNBits"}, quantiser.model, path)


def _copy(name: str, path: Path, inputs: Inputs) -> None:
    shutil.copyfile(_source(name, path), path)


_rows = partial(_normal, X=(1000, 32))

RECIPES = {
    "whisper_encoder": Recipe(_write_whisper_encoder, partial(_normal, input_features=(1, 80, 3000))),
    "whisper_decoder": Recipe(_write_whisper_decoder, lambda: zoo.token_ids(16) | _normal(encoded=(1, 1500, 384))),
    "detr": Recipe(_write_detr, partial(_normal, pixel_values=(1, 3, 480, 640))),
    "t5_encoder": Recipe(_write_t5_encoder, partial(zoo.token_ids, 40)),
    "t5_decoder": Recipe(_write_t5_decoder, _t5_step),
    "smollm_step": Recipe(_write_smollm_step, lambda: zoo.token_ids(1) | _cache("past", 30, (1, 3, 128, 64))),
    "smollm_open": Recipe(_write_smollm_open, partial(_smollm_turn, 1, 1, 512)),
    "resnet50_photo": Recipe(partial(_copy, "resnet50"), _photograph),
    "sklearn_pipeline": Recipe(_write_pipeline, _rows),
    "forest": Recipe(_write_forest, _rows),
    "minilm_batch16": Recipe(partial(_copy, "minilm"), partial(zoo.sentences, 16)),
    "minilm_optimised": Recipe(_optimise_minilm, zoo.sentences),
    "distilgpt2_4bit": Recipe(_quantise_gpt2, partial(zoo.token_ids, 64)),
    "kokoro": Recipe(kokoro.write, kokoro.phonemes),
}
