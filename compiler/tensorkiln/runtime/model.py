"""A compiled model, loaded into this process."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from operator import itemgetter
from pathlib import Path
from typing import Any

from .abi import MAX_THREADS
from .cancellation import Cancellation
from .context import Context
from .errors import RunError
from .library import Library
from .profile import KernelProfile, total_profile
from .session import Inputs, Session
from .signature import Signature, cpu_names, has_default, may_be_left_out
from .values import from_tensors, to_tensors


class Model:
    """What `load` returns. Any number of threads may call `run` at once."""

    def __init__(self, library: Library, threads: int, cpu: str | None = None) -> None:
        self._library, self._threads = library, threads
        self._inputs, self._outputs = library.signature["inputs"], library.signature["outputs"]
        self._input_names = tuple(port["name"] for port in self._inputs)
        self._pick: Callable[[Any], Sequence[Any]] = itemgetter(*self._input_names or (0,))
        self._has_only_tensors = all(port["type"]["kind"] == "tensor" for port in self._inputs + self._outputs)
        # A list's pop and append are atomic. Unlike a lock, they cannot be left held in the child of a fork.
        self._idle_contexts = [Context(library, threads, cpu)]
        self._cpu = self._idle_contexts[0].cpu

    @property
    def input_names(self) -> list[str]:
        return list(self._input_names)

    @property
    def output_names(self) -> list[str]:
        return [port["name"] for port in self._outputs]

    @property
    def signature(self) -> Signature:
        """The names, types and shapes of the inputs and outputs, as the library's JSON has them."""
        return copy.deepcopy(self._library.signature)

    @property
    def metadata(self) -> dict[str, str]:
        """The model's `metadata_props`."""
        return dict(self._library.signature.get("metadata", {}))

    @property
    def cpu(self) -> str | None:
        """The CPU whose code it runs. None for a library that is too old to say."""
        return self._cpu

    def run(self, inputs: Mapping[str, Any] | Sequence[Any], cancellation: Cancellation | None = None) -> list[Any]:
        """Takes the inputs by name or in order, and returns the outputs in order. They belong to the caller."""
        return self._run(inputs, cancellation)

    def session(self, max_length: int | None = None) -> Session:
        """Of a model compiled with `--decoder`. It holds at most `max_length` tokens of each sequence."""
        if "session" not in self._library.signature:
            raise RunError("this model has no sessions: compile it with --decoder")
        if max_length is not None and max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}")
        context = self._idle_context()
        try:
            return Session(self._library, context.open_session(min(max_length or 0, sys.maxsize)), self._run)
        finally:
            self._idle_contexts.append(context)

    def _idle_context(self) -> Context:
        try:
            return self._idle_contexts.pop()
        except IndexError:
            return Context(self._library, self._threads, self._cpu)

    def _run(self, inputs: Inputs, cancellation: Cancellation | None, session: c_void_p | None = None) -> list[Any]:
        values, context = self._in_order(inputs, session is not None), self._idle_context()
        try:
            tensors = values if self._has_only_tensors else to_tensors(self._inputs, values)
            results = (
                context.run(tensors, session)
                if cancellation is None
                else context.run_until(cancellation, tensors, session)
            )
            return results if self._has_only_tensors else from_tensors(self._outputs, results)
        finally:
            self._idle_contexts.append(context)

    def profile(self) -> list[KernelProfile]:
        """Each kernel's totals over the finished runs. Empty unless the model was compiled with `--profile`."""
        signature = self._library.signature
        kernels = signature.get("fallback_kernels", {}).get(self._cpu, signature.get("kernels", []))
        return total_profile(kernels, [context.profile() for context in self._idle_contexts])

    def _in_order(self, inputs: Inputs, keeps: bool) -> Sequence[Any]:
        """A session `keeps` the inputs that it was given before."""
        names = self._input_names
        if type(inputs) is dict and 0 < len(inputs) == len(names):
            try:
                return self._pick(inputs) if len(names) > 1 else (inputs[names[0]],)
            except KeyError:
                pass
        if isinstance(inputs, (list, tuple)):
            if len(inputs) == len(names):
                return inputs
            if len(inputs) > len(names) or not (keeps or has_default(self._inputs[len(inputs)])):
                raise RunError(f"the model takes {_describe(names)}, but was given {len(inputs)}")
            return [*inputs, *[None] * (len(names) - len(inputs))]
        if not isinstance(inputs, Mapping):
            raise RunError(f"run takes a dict or a list of {_describe(names)}, not {type(inputs).__name__}")
        for name in inputs:
            if name not in names:
                raise RunError(f"the model has no input '{name}': it takes {_describe(names)}")
        for port in self._inputs:
            if port["name"] not in inputs and not keeps and not may_be_left_out(port):
                raise RunError(f"input '{port['name']}' is missing: the model takes {_describe(names)}")
        return [inputs.get(name) for name in names]


def _describe(names: Sequence[str]) -> str:
    listed = ", ".join(f"'{name}'" for name in names)
    return f"{len(names)} input{'' if len(names) == 1 else 's'} ({listed})" if names else "no inputs"


def load(path: str | os.PathLike[str], threads: int | None = None, *, cpu: str | None = None) -> Model:
    """Loads a compiled library. By default a run uses one thread on each core that the process may use.

    `cpu` is the one whose code to run, of those that the library has. By default it is the best for this machine.
    """
    if threads is not None and not 0 <= threads <= MAX_THREADS:
        raise ValueError(f"threads must be from 1 to {MAX_THREADS}, not {threads}")
    library = Library(Path(path))
    if cpu is not None and cpu not in (names := cpu_names(library.signature)):
        raise RunError(f"'{path}' has no code for the CPU '{cpu}': it names {', '.join(names) or 'none'}")
    return Model(library, threads or 0, cpu)
