"""What ONNX Runtime's tools make of an export."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from benchmarks.exports.architecture import Architecture
from benchmarks.zoo import Inputs


def _optimise(architecture: Architecture, source: Path, path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _fuse(architecture: Architecture, source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), architecture.fusions).save_model_to_file(str(path))


def _without_inner_shapes(source: Path) -> onnx.ModelProto:
    """The quantiser transposes a Gemm's weights, and then trips over the shapes that dynamo declared for them."""
    model = onnx.load(source)
    model.graph.ClearField("value_info")
    return model


def _quantise_dynamically(architecture: Architecture, source: Path, path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(_without_inner_shapes(source), path)


def _calibrate(architecture: Architecture, source: Path, path: Path, **settings: Any) -> None:
    from onnxruntime import quantization

    names = [port.name for port in onnx.load(source).graph.input]
    samples = iter([{name: architecture.example()[name] for name in names}])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> Inputs | None:
            return next(samples, None)

    quantization.quantize_static(_without_inner_shapes(source), path, Calibration(), **settings)


def _quantise_statically(architecture: Architecture, source: Path, path: Path) -> None:
    """In QDQ form. Of a transformer only the products, since a mask's -3e38 leaves no step for the scores beside it."""
    kinds = ["Conv", "ConvTranspose", "Gemm", "MatMul"] if architecture.fusions else None
    _calibrate(architecture, source, path, op_types_to_quantize=kinds)


def _quantise_operators(architecture: Architecture, source: Path, path: Path) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType

    form = {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8, "per_channel": True}
    _calibrate(architecture, source, path, **form)


def _halve(architecture: Architecture, source: Path, path: Path) -> None:
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))


VARIANTS: dict[str, Callable[[Architecture, Path, Path], None]] = {
    "optimised": _optimise,
    "fused": _fuse,
    "dynamic-int8": _quantise_dynamically,
    "static-int8": _quantise_statically,
    "qlinear-int8": _quantise_operators,
    "f16": _halve,
}
