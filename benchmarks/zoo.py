"""The benchmark's models. Each is built once, as a case folder whose expected outputs are ONNX Runtime's."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

Inputs = dict[str, np.ndarray[Any, Any]]
DATA_FOLDER = "test_data_set_0"
_MINILM = "Xenova/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Recipe:
    write: Callable[[Path, Inputs], None]
    inputs: Callable[[], Inputs]


def _image(seed: int = 0) -> Inputs:
    return {"pixel_values": np.random.default_rng(seed).standard_normal((1, 3, 224, 224), np.float32)}


def token_ids(length: int, batch: int = 1) -> Inputs:
    return {"input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, length))}


def sentences(batch: int = 1) -> Inputs:
    ids = token_ids(128, batch)["input_ids"]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _features() -> Inputs:
    return {"x": np.random.default_rng(0).standard_normal((1, 64), np.float32)}


def export(module: Any, path: Path, inputs: Inputs, **options: Any) -> None:
    import torch

    example = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(
        module.eval(), example, path, input_names=list(inputs), external_data=False, verbose=False, **options
    )


def _write_pretrained(architecture: str, repository: str, path: Path, inputs: Inputs, **config: Any) -> None:
    import transformers

    module = getattr(transformers, architecture).from_pretrained(repository, **config)
    module.register_forward_hook(lambda _module, _arguments, result: result.logits)
    export(module, path, inputs)


def _write_mobilenet(path: Path, inputs: Inputs) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    module = transformers.MobileNetV2ForImageClassification(config)
    module.register_forward_hook(lambda _module, _arguments, result: result.logits)
    # The weights are random. Without real statistics in the batch norms, every activation would fade to zero.
    torch.optim.swa_utils.update_bn([torch.randn(8, 3, 224, 224)], module)
    export(module, path, inputs)


def _write_mlp(path: Path, inputs: Inputs) -> None:
    import torch
    from torch.nn import Linear, ReLU, Sequential, Softmax, Tanh

    torch.manual_seed(0)
    export(Sequential(Linear(64, 128), ReLU(), Linear(128, 128), Tanh(), Linear(128, 10), Softmax(-1)), path, inputs)


def download(repository: str, file: str, path: Path, inputs: Inputs) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, f"onnx/{file}"), path)


def _quantise_resnet(path: Path, inputs: Inputs) -> None:
    from onnxruntime import quantization

    samples = map(_image, range(1, 5))

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> Inputs | None:
            return next(samples, None)

    quantization.quantize_static(
        build("resnet50", path.parents[1]) / "model.onnx",
        path,
        Calibration(),
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


RECIPES = {
    "resnet50": Recipe(partial(_write_pretrained, "ResNetForImageClassification", "microsoft/resnet-50"), _image),
    "resnet50_int8": Recipe(_quantise_resnet, _image),
    "mobilenetv2": Recipe(_write_mobilenet, _image),
    "vit_base": Recipe(partial(_write_pretrained, "ViTForImageClassification", "google/vit-base-patch16-224"), _image),
    "minilm": Recipe(partial(download, _MINILM, "model.onnx"), sentences),
    "minilm_int8": Recipe(partial(download, _MINILM, "model_quantized.onnx"), sentences),
    "distilgpt2": Recipe(
        partial(_write_pretrained, "GPT2LMHeadModel", "distilbert/distilgpt2", use_cache=False), partial(token_ids, 64)
    ),
    "mlp": Recipe(_write_mlp, _features),
}


def build(name: str, zoo: Path, recipes: Mapping[str, Recipe] = RECIPES) -> Path:
    """The model's case folder in `zoo`, which is built unless it is there."""
    folder = zoo / name
    if (folder / DATA_FOLDER).is_dir():
        return folder
    import onnxruntime

    print(f"building {name} in {folder}", file=sys.stderr)
    draft = folder / "draft"
    draft.mkdir(parents=True, exist_ok=True)
    inputs = recipes[name].inputs()
    recipes[name].write(folder / "model.onnx", inputs)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for index, port in enumerate(session.get_inputs()):
        onnx.save_tensor(numpy_helper.from_array(inputs[port.name], port.name), draft / f"input_{index}.pb")
    for index, output in enumerate(session.run(None, inputs)):
        onnx.save_tensor(numpy_helper.from_array(output), draft / f"output_{index}.pb")
    draft.rename(folder / DATA_FOLDER)
    return folder


def read_tensors(folder: Path, side: str, data_set: str = DATA_FOLDER) -> list[np.ndarray[Any, Any]]:
    """A case's arrays in order. `side` is "input" or "output"."""
    count = len(list((folder / data_set).glob(f"{side}_*.pb")))
    paths = (folder / data_set / f"{side}_{index}.pb" for index in range(count))
    return [numpy_helper.to_array(onnx.load_tensor(path)).copy() for path in paths]
