"""Runs a library for another platform, through the program in `emulated_run.c`."""

from __future__ import annotations

import io
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tensorkiln.codegen.build_cache import built_once, recipe_digest
from tensorkiln.codegen.symbols import RUNTIME_SOURCES
from tensorkiln.codegen.toolchain import build_program
from tensorkiln.data.values import Datum
from tensorkiln.ir.attributes import Array
from tensorkiln.ir.types import DTYPE_FROM_ONNX, STRING, dtype_of
from tensorkiln.runtime.errors import RunError
from tensorkiln.runtime.library_files import read_signature
from tensorkiln.runtime.signature import flatten
from tensorkiln.runtime.values import from_tensors, to_tensors
from tensorkiln.targets.platforms import Platform
from tensorkiln.triage.validation.emulators import CannotRunError, find_emulator

_SOURCE, _RUNNER = Path(__file__).with_name("emulated_run.c"), "run.exe"
_RUN_FAILED, _CANNOT_RUN = 10, 11
# Now and then Wine ends before it has started the program, and then starts it at the next try.
_STARTS = 3


class EmulatedModel:
    def __init__(self, library: Path, platform: Platform, cpu: str | None = None) -> None:
        self._emulator, self._library, self._signature = find_emulator(platform), library, read_signature(library)
        digest = recipe_digest(Path(__file__), _SOURCE, *RUNTIME_SOURCES.glob("*.h"))
        folder = built_once(f"runner-{platform.zig_target}-{digest}", partial(_build_runner, platform))
        self._command = [*self._emulator.command, str(folder / _RUNNER), self._signature["name"], cpu or ""]

    def run(self, values: Sequence[Datum]) -> list[Datum]:
        inputs, outputs = self._signature["inputs"], self._signature["outputs"]
        tensors = [np.asarray(tensor) for tensor in to_tensors(inputs, values)]
        sizes = [DTYPE_FROM_ONNX[type["onnx_type"]].size for _, type in flatten(outputs)]
        path = _sized(self._emulator.spell(self._library.resolve()) + b"\0")
        reply = self._call(b"".join([path, _numbers(len(tensors), len(sizes), *sizes), *map(_encode, tensors)]))
        return from_tensors(outputs, [_decode(reply) for _ in sizes])

    def _call(self, request: bytes, starts: int = _STARTS) -> io.BytesIO:
        # Wine's server would keep a pipe open for seconds after the program has ended.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            environment = self._emulator.environment
            ended = subprocess.run(self._command, input=request, stdout=output, stderr=errors, env=environment)
            output.seek(0)
            errors.seek(0)
            reply, message = io.BytesIO(output.read()), errors.read().decode(errors="replace").strip()
        has_started, status = reply.read(8), ended.returncode
        if not has_started and starts > 1:
            return self._call(request, starts - 1)
        if not has_started or status == _CANNOT_RUN:
            raise CannotRunError(message or f"{self._command[0]} ended with status {status}")
        if status:
            how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"crashed with status {status}"
            raise RunError(message if status == _RUN_FAILED else f"it {how} under {self._emulator.name}")
        return reply


def _build_runner(platform: Platform, scratch: Path) -> list[Path]:
    build_program(platform, _SOURCE, RUNTIME_SOURCES, scratch / _RUNNER)
    return [scratch / _RUNNER]


def _numbers(*numbers: int) -> bytes:
    return np.array(numbers, np.int64).tobytes()


def _sized(data: bytes) -> bytes:
    return _numbers(len(data)) + data + bytes(-len(data) % 8)


def _encode(tensor: Array) -> bytes:
    dtype = dtype_of(tensor.dtype)
    data = b"".join(_sized(string.encode()) for string in tensor.ravel()) if dtype is STRING else tensor.tobytes()
    return _numbers(dtype.onnx, tensor.ndim, *tensor.shape) + _sized(data)


def _read_numbers(stream: io.BytesIO, count: int) -> list[int]:
    return [int(number) for number in np.frombuffer(stream.read(8 * count), np.int64)]


def _read_sized(stream: io.BytesIO) -> bytes:
    (size,) = _read_numbers(stream, 1)
    return stream.read(size + -size % 8)[:size]


def _decode(stream: io.BytesIO) -> Array:
    code, rank = _read_numbers(stream, 2)
    dtype, shape, data = DTYPE_FROM_ONNX[code], _read_numbers(stream, rank), _read_sized(stream)
    if dtype is not STRING:
        return np.frombuffer(data, dtype.numpy).reshape(shape)
    strings = io.BytesIO(data)
    texts = [_read_sized(strings).decode(errors="surrogateescape") for _ in np.ndindex(*shape)]
    return np.array(texts, object).reshape(shape)
