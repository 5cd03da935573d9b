"""A model with 3.2 GB of external weights, compiled over HTTP and run: see `benchmarks.service`."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import psutil
from numpy.typing import NDArray
from tests.support.models import text_model
from tests.support.services import COMMAND, serving

import tensorkiln

WIDTH, LAYERS = 8192, 12
_SAMPLE_SECONDS = 0.1


def large_model(folder: Path) -> Iterator[str]:
    x = np.random.default_rng(0).standard_normal((2, WIDTH), np.float32)
    expected = _write_model(folder, x)
    with serving(folder / "service", concurrency=1) as server:
        started, peak = time.perf_counter(), 0
        submit = [*COMMAND, "submit", folder / "model.onnx", "-o", folder / "model.so", "--server", server.url]
        with subprocess.Popen(submit) as client:
            while client.poll() is None:
                peak = max(peak, sum(map(_private_bytes, (server.process, *server.process.children(recursive=True)))))
                time.sleep(_SAMPLE_SECONDS)
        assert client.returncode == 0
    size = (folder / "weights").stat().st_size
    yield f"{size / 1e9:.1f} GB of weights, upload to library: {time.perf_counter() - started:.0f} s"
    yield f"  peak private memory of the API, the worker and its children together: {peak / 1e6:.0f} MB"
    started = time.perf_counter()
    model = tensorkiln.load(folder / "model.so")
    loading = time.perf_counter() - started
    error = abs(model.run([x])[0] - expected).max() / abs(expected).max()
    assert error < 1e-4
    yield f"  loads in {loading * 1e3:.0f} ms; largest error against NumPy: {error:.1e} of the largest value"


def _write_model(folder: Path, x: NDArray[np.float32]) -> NDArray[np.float32]:
    """A chain of products, each with other weights. Returns what it makes of `x`."""
    nodes = "\n".join(f"x{layer + 1} = MatMul(x{layer}, w{layer})" for layer in range(LAYERS))
    model = text_model(f"(float[2, {WIDTH}] x0) => (x{LAYERS}) {{ {nodes} }}")
    first = np.random.default_rng(1).standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    with (folder / "weights").open("wb") as file:
        for layer in range(LAYERS):
            weights = np.roll(first, layer, axis=0)
            tensor = model.graph.initializer.add(name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=weights.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights.tofile(file)
            x = x @ weights
    onnx.save(model, folder / "model.onnx")
    return x


def _private_bytes(process: psutil.Process) -> int:
    """Resident memory that no file backs. What a child shares with its parent counts twice."""
    with suppress(psutil.Error):
        memory = process.memory_info()
        return int(memory.rss - memory.shared)
    return 0
