"""Compiles the example model here, in a session and through the service, and checks each against ONNX's evaluator."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from onnx.reference import ReferenceEvaluator

import tensorkiln

EXAMPLE = str(files("tensorkiln") / "examples" / "mlp.onnx")


def check_library(path: str) -> None:
    check_outputs(tensorkiln.load(path).run)


def check_outputs(run: Callable[[dict[str, Any]], list[Any]]) -> None:
    inputs = {"x": np.random.default_rng(0).standard_normal((3, 64), np.float32)}
    expected = ReferenceEvaluator(EXAMPLE).run(None, inputs)
    np.testing.assert_allclose(run(inputs), expected, rtol=1e-3, atol=1e-5)


def await_service(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            httpx.get(f"{url}/healthz").raise_for_status()
        except httpx.HTTPError:
            time.sleep(0.2)
        else:
            return
    sys.exit("the service did not start")


def main() -> None:
    assert Path(tensorkiln.__file__).is_relative_to(sys.prefix)
    assert not any(map(shutil.which, ("cc", "gcc", "clang", "ld")))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(["tensorkiln", "serve", "--port", str(port), "--data", "home/data"]) as server:
        try:
            await_service(server, url)
            subprocess.run(["tensorkiln", "submit", EXAMPLE, "--server", url, "-o", "served.so"], check=True)
            for page in ("/", "/operators", "/static/base.css"):
                httpx.get(url + page, timeout=60).raise_for_status()
            httpx.post(f"{url}/submit/examples/upsample.mlir", follow_redirects=True, timeout=60).raise_for_status()
        finally:
            server.terminate()
    assert server.returncode == 0
    check_library("served.so")
    subprocess.run(["tensorkiln", "compile", EXAMPLE, "-o", "local.so"], check=True)
    check_library("local.so")
    subprocess.run(["tensorkiln", "inspect", "local.so"], check=True)
    check_outputs(partial(tensorkiln.InferenceSession(EXAMPLE).run, None))


if __name__ == "__main__":
    main()
