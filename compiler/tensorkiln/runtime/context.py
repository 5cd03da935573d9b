"""One context of a library, with the structures of its calls."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from threading import get_ident, main_thread
from typing import Any

from numpy.typing import NDArray

from . import abi
from .cancellation import Cancellation, SignalWatcher
from .errors import RunCancelledError
from .library import Library
from .signature import flatten, has_default
from .tensors import InputTensor, OutputTensor


class Context:
    """Runs the ABI's flat list of tensors, for one thread at a time."""

    def __init__(self, library: Library, threads: int, cpu: str | None = None) -> None:
        self._library, self._handle = library, ctypes.c_void_p()
        options = abi.Options(ctypes.sizeof(abi.Options), threads, library.weights_path)
        library.on_release(self, library.destroy, self._handle)
        if library.create(ctypes.byref(options), ctypes.byref(self._handle)):
            raise library.error(self._handle)
        if cpu is not None and library.use_cpu(self._handle, cpu.encode()):
            raise library.error(self._handle)
        self.cpu: str | None = (library.cpu(self._handle) or b"").decode() or None
        self._signals, self._thread = SignalWatcher(), 0
        inputs, outputs = flatten(library.signature["inputs"]), flatten(library.signature["outputs"])
        input_slots, output_slots = (abi.Tensor * len(inputs))(), (abi.Output * len(outputs))()
        required = len(inputs) - sum(map(has_default, library.signature["inputs"]))
        # A session's own code says which inputs it lacks.
        required = 0 if "session" in library.signature else required
        self._inputs = [InputTensor(*port, input_slots[index], index >= required) for index, port in enumerate(inputs)]
        self._outputs = [OutputTensor(index, port[1], output_slots[index]) for index, port in enumerate(outputs)]
        self._arguments = (
            self._handle,
            ctypes.byref(input_slots),
            ctypes.c_size_t.from_param(len(inputs)),
            ctypes.byref(output_slots),
            ctypes.c_size_t.from_param(len(outputs)),
        )

    def profile(self) -> list[list[int]]:
        """Calls, nanoseconds, operations and bytes, for each kernel up to the last that has run."""
        rows = ctypes.POINTER(ctypes.c_int64 * 4)()
        return [list(rows[index]) for index in range(self._library.profile(self._handle, ctypes.byref(rows)))]

    def open_session(self, max_length: int) -> ctypes.c_void_p:
        session = ctypes.c_void_p()
        if self._library.session_create(self._handle, max_length, ctypes.byref(session)):
            raise self._library.error(self._handle)
        return session

    def run_until(
        self, cancellation: Cancellation, tensors: Sequence[Any], session: ctypes.c_void_p | None = None
    ) -> list[NDArray[Any]]:
        with cancellation._covering(self._library, self._handle):
            if not cancellation._must_be_asked:
                return self.run(tensors, session)
            try:
                self._signals.asked[:], self._thread = [cancellation], 0
                return self.run(tensors, session)
            finally:
                self._signals.asked[:], self._thread = [], 0

    def run(self, tensors: Sequence[Any], session: ctypes.c_void_p | None = None) -> list[NDArray[Any]]:
        library, handle = self._library, self._handle
        if get_ident() != self._thread:
            self._move_here()
        # An output's strings may point into these, so they live until the outputs are collected.
        alive = []
        for index, tensor in enumerate(tensors):
            alive.append(self._inputs[index].bind(tensor))
        status = (
            library.run(*self._arguments)
            if session is None
            else library.session_run(handle, session, *self._arguments[1:])
        )
        if status:
            raise self._failure(status)
        # Plain loops, since a tiny model would feel a comprehension's frame.
        results = []
        for output in self._outputs:
            results.append(output.collect(library, handle))
        return results

    def _move_here(self) -> None:
        """Only the main thread handles signals."""
        is_watched = get_ident() == main_thread().ident or self._signals.asked
        self._library.watch(self._handle, self._signals.callback if is_watched else None, None)
        self._thread = get_ident()

    def _failure(self, status: int) -> BaseException:
        if raised := self._signals.raised:
            first, raised[:] = raised[0], []
            return first
        error = self._library.error(self._handle)
        return RunCancelledError(*error.args) if status == abi.CANCELLED else error
