"""Kokoro-82M, whose waveform hangs on rounding errors. Run as a module, this measures how much, in ONNX Runtime alone.

The export has no random operator, but its vocoder is random in effect at two places. It takes the sine of thousands of
radians. And it feeds convolutions the phase of a spectrum, which jumps by 2π with the sign of an imaginary part that
is exactly 0 in theory. So the recipe cuts the graph there: what flows in is recorded from ONNX Runtime, and what we
compute up to each cut is compared as a further output.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import zoo
from benchmarks.zoo import Inputs

_WINDOW, _SIGNAL, _SPECTRUM, _MAGNITUDE, _PHASE, _ANGLE = (
    f"/decoder/decoder/generator/{name}_output_0"
    for name in ("Constant_17", "Reshape_3", "STFT", "Sqrt", "Where_1", "m_source/l_sin_gen/Transpose_3")
)
_HOP = 5


def phonemes() -> Inputs:
    ids = np.pad(np.random.default_rng(0).integers(43, 150, (1, 20)), ((0, 0), (1, 1)))
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def _download() -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as folder:
        zoo.download("onnx-community/Kokoro-82M-v1.0-ONNX", "model.onnx", Path(folder, "model.onnx"), {})
        return onnx.load(Path(folder, "model.onnx"))


def _run(model: onnx.ModelProto, inputs: Inputs, *, optimises: bool = True) -> list[Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if not optimises:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs))


def _expose(model: onnx.ModelProto, *names: str) -> None:
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)


def _replace(model: onnx.ModelProto, name: str, value: Any) -> Inputs:
    """Makes the nodes that read a tensor read a new input instead, and gives that input."""
    given = f"{name}_given"
    model.graph.input.append(helper.make_tensor_value_info(given, onnx.TensorProto.FLOAT, [None] * value.ndim))
    for node in model.graph.node:
        node.input[:] = [given if operand == name else operand for operand in node.input]
    return {given: value}


def write(path: Path, inputs: Inputs) -> None:
    model = _download()
    _expose(model, _ANGLE, _PHASE)
    _, angle, phase = _run(model, inputs)
    inputs |= _replace(model, _ANGLE, angle) | _replace(model, _PHASE, phase)
    # Our phase is compared as a point of the plane, where neither 2π nor the direction of an empty bin matters.
    model.graph.output.pop()
    for function in ("Cos", "Sin"):
        model.graph.node.append(helper.make_node(function, [_PHASE], [f"phase_{function}"]))
        model.graph.node.append(helper.make_node("Mul", [f"phase_{function}", _MAGNITUDE], [f"point_{function}"]))
        _expose(model, f"point_{function}")
    onnx.save(model, path)


def _exact_spectrum(model: onnx.ModelProto, signal: Any) -> Any:
    (window,) = (numpy_helper.to_array(tensor) for tensor in model.graph.initializer if tensor.name == _WINDOW)
    frames = np.lib.stride_tricks.sliding_window_view(signal.astype(np.float64), len(window), 1)[:, ::_HOP]
    spectrum = np.fft.rfft(frames * window)
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


def main() -> None:
    model, inputs = _download(), phonemes()
    _expose(model, _SIGNAL, _SPECTRUM, _PHASE)
    waveform, signal, spectrum, phase = _run(model, inputs)

    def report(change: str, changed: Any) -> None:
        error = np.abs(changed - waveform).max() / np.abs(waveform).max()
        cosine = np.vdot(changed, waveform) / np.linalg.norm(changed) / np.linalg.norm(waveform)
        print(f"| {change} | {error:.1e} | {cosine:.5f} |", flush=True)

    print("| ONNX Runtime against itself, with | error | cosine |\n| --- | --- | --- |")
    nudged = inputs | {"style": np.nextafter(inputs["style"], np.float32(np.inf))}
    report("the style one ulp larger", _run(model, nudged)[0])
    report("its optimiser off", _run(model, inputs, optimises=False)[0])
    exact = _exact_spectrum(model, signal)
    inputs |= _replace(model, _SPECTRUM, exact)
    report(
        f"a correctly rounded STFT, at most {np.abs(exact - spectrum).max():.0e} from its own", _run(model, inputs)[0]
    )
    model, inputs = _download(), phonemes()
    inputs |= _replace(model, _PHASE, phase)
    report("its optimiser off, and only the phase recorded", _run(model, inputs, optimises=False)[0])


if __name__ == "__main__":
    main()
