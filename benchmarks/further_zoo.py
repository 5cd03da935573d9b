"""More real models than the headline ones: other architectures, key-value caches, and what optimisers leave."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import zoo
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


def _optimise_minilm(path: Path, inputs: Inputs) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimised = optimize_model(str(_source("minilm", path)), "bert", num_heads=12, hidden_size=384, opt_level=0)
    optimised.save_model_to_file(str(path))


def _quantise_gpt2(path: Path, inputs: Inputs) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(_source("distilgpt2", path)), block_size=32)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def _copy_minilm(path: Path, inputs: Inputs) -> None:
    shutil.copyfile(_source("minilm", path), path)


def _write_kokoro(path: Path, inputs: Inputs) -> None:
    """The export has no random operator, but two tensors are random in effect, and so are recorded and made inputs.

    They are the sine of thousands of radians, and the phase of spectra whose empty bins hold only rounding errors. With
    either, ONNX Runtime does not agree with itself at another optimisation level. The sine's angle becomes an output.
    """
    import onnxruntime

    def port(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        full_name = f"/decoder/decoder/generator/{name}_output_0"
        return onnx.helper.make_tensor_value_info(full_name, onnx.TensorProto.FLOAT, shape)

    zoo.download("onnx-community/Kokoro-82M-v1.0-ONNX", "model.onnx", path, inputs)
    model = onnx.load(path)
    graph, noisy = model.graph, [port("m_source/l_sin_gen/Sin", 1, "samples", 9), port("Where_1", 1, 11, "frames")]
    names = [tensor.name for tensor in noisy]
    graph.output.extend(noisy)
    inputs.update(zip(names, onnxruntime.InferenceSession(model.SerializeToString()).run(names, inputs), strict=True))
    del graph.output[1:]
    graph.output.append(port("m_source/l_sin_gen/Transpose_3", 1, "num_samples", 9))
    graph.input.extend(noisy)
    for node in [node for node in graph.node if node.output[0] in names]:
        graph.node.remove(node)
    onnx.save(model, path)


def _phonemes() -> Inputs:
    ids = np.pad(np.random.default_rng(0).integers(43, 150, (1, 20)), ((0, 0), (1, 1)))
    return {"input_ids": ids, "style": 0.1 * _normal(style=(1, 256))["style"], "speed": np.ones(1, np.float32)}


_rows = partial(_normal, X=(1000, 32))

RECIPES = {
    "whisper_encoder": Recipe(_write_whisper_encoder, partial(_normal, input_features=(1, 80, 3000))),
    "whisper_decoder": Recipe(_write_whisper_decoder, lambda: zoo.token_ids(16) | _normal(encoded=(1, 1500, 384))),
    "detr": Recipe(_write_detr, partial(_normal, pixel_values=(1, 3, 480, 640))),
    "t5_encoder": Recipe(_write_t5_encoder, partial(zoo.token_ids, 40)),
    "t5_decoder": Recipe(_write_t5_decoder, _t5_step),
    "smollm_step": Recipe(_write_smollm_step, lambda: zoo.token_ids(1) | _cache("past", 30, (1, 3, 128, 64))),
    "sklearn_pipeline": Recipe(_write_pipeline, _rows),
    "forest": Recipe(_write_forest, _rows),
    "minilm_batch16": Recipe(_copy_minilm, partial(zoo.sentences, 16)),
    "minilm_optimised": Recipe(_optimise_minilm, zoo.sentences),
    "distilgpt2_4bit": Recipe(_quantise_gpt2, partial(zoo.token_ids, 64)),
    "kokoro": Recipe(_write_kokoro, _phonemes),
}
