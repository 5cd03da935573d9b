"""Runs a library with a guard round every input, every output and all of its working memory.

Each buffer has a page that faults at one end and guard bytes at the other, and a run is made each way round. So a
stray store is seen, and a stray load too. Call it in a child process.
"""

import ctypes
import mmap
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tensorkiln import runtime
from tensorkiln.runtime.context import Context
from tensorkiln.targets.zig import run_zig

# As a float of any width it is NaN, so a value that was never written shows too.
_FILLING = 0xFF
_NO_ACCESS = 0
_libc = ctypes.CDLL(None, use_errno=True)


class _Block(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("capacity", ctypes.c_int64))


@cache
def slot_offsets():
    """Where a context keeps its blocks of working memory and their count, as the C compiler lays it out."""
    source = """#include "runtime.h"
        size_t slots(void) { return offsetof(tk_context, slots); }
        size_t count(void) { return offsetof(tk_context, slot_count); }"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layout.c").write_text(source)
        headers = Path(runtime.__file__).with_name("c")
        run_zig("cc", "-shared", "-nostdlib", "-O1", f"-I{headers}", "layout.c", "-o", "layout.so", folder=Path(folder))
        layout = ctypes.CDLL(str(Path(folder, "layout.so")))
        return layout.slots(), layout.count()


class _Guarded:
    def __init__(self, name, size, faults_after):
        room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE + mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
        for page in (whole, whole[-mmap.PAGESIZE :]):
            assert _libc.mprotect(ctypes.c_void_p(page.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS) == 0
        inside = whole[mmap.PAGESIZE : -mmap.PAGESIZE]
        inside[:] = _FILLING
        start = room - size if faults_after else 0
        self.name, self.address, self.bytes = name, inside.ctypes.data + start, inside[start : start + size]
        self._guard = inside[:start] if faults_after else inside[size:]

    def holding(self, array):
        return np.ndarray(array.shape, array.dtype, self.bytes)

    def check(self):
        assert (self._guard == _FILLING).all(), f"the run wrote outside {self.name}"


def run_guarded(model, inputs):
    """The outputs of a loaded model whose inputs and outputs are tensors of numbers."""
    context: Context = model._idle_contexts[0]
    # A first run finds how much memory these inputs need.
    outputs = context.run(inputs)
    for faults_after in (True, False):
        again = _run(context, inputs, outputs, faults_after)
        for name, one, other in zip(model.output_names, outputs, again, strict=True):
            assert _are_alike(one, other), f"output {name} depends on memory that is not its own"
    return outputs


def _are_alike(one, other):
    return one.shape == other.shape and one.tobytes() == other.tobytes()


def _run(context, inputs, outputs, faults_after):
    slots_at, count_at = (context._handle.value + offset for offset in slot_offsets())
    slots = (_Block * ctypes.c_int64.from_address(count_at).value).from_address(
        ctypes.c_void_p.from_address(slots_at).value
    )
    own = {number: slot.data for number, slot in enumerate(slots) if slot.data}
    working = {number: _Guarded(f"slot {number}", slots[number].capacity, faults_after) for number in own}
    given, taken = (
        [_Guarded(f"{side} {position}", array.nbytes, faults_after) for position, array in enumerate(arrays)]
        for side, arrays in (("input", inputs), ("output", outputs))
    )
    for port, buffer, array in zip(context._inputs, given, inputs, strict=True):
        buffer.holding(array)[...] = array
        port.bind(array)
        port._slot.data = buffer.address
    for port, buffer in zip(context._outputs, taken, strict=True):
        port._slot.buffer, port._slot.capacity = buffer.address, buffer.bytes.size
    for number, buffer in working.items():
        slots[number].data = buffer.address
    status = context._library.run(*context._arguments)
    for number, data in own.items():
        slots[number].data = data
    for port in context._outputs:
        port._slot.buffer = None
    assert status == 0, context._library.error(context._handle)
    for buffer in (*given, *taken, *working.values()):
        buffer.check()
    for buffer, array in zip(given, inputs, strict=True):
        assert _are_alike(buffer.holding(array), array), f"the run changed {buffer.name}"
    return [buffer.holding(array) for buffer, array in zip(taken, outputs, strict=True)]
