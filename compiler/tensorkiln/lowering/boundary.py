"""The entry function's inputs and outputs: their symbols, and the signature that the library carries."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from typing import Any

from tensorkiln.diagnostics import InvalidError, UnsupportedError
from tensorkiln.flags import Flags
from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Value
from tensorkiln.ir.types import F32, F64, STRING, DeclaredTensorType, DType, TensorType, Type
from tensorkiln.primitives import Tensor, as_shape
from tensorkiln.primitives.graph import Graph
from tensorkiln.primitives.symbols import RESERVED_NAME

Description = dict[str, Any]


class Boundary:
    def __init__(self, graph: Graph, flags: Flags) -> None:
        self._graph = graph
        self._flags = flags
        self._symbols: dict[str, Dim] = {}
        self._names: dict[Dim, str] = {}
        self.results: list[Value] = []
        self.signature: dict[str, list[Description]] = {"inputs": [], "outputs": []}

    def fix_sizes(self, inputs: Sequence[Value]) -> None:
        """A named dimension that `--input-shape` fixes for one input is fixed for all."""
        declared = {value.name: value.type for value in inputs}
        for name, shape in self._flags.input_shape.items():
            if name not in declared:
                known = ", ".join(f"'{name}'" for name in declared) or "none"
                raise InvalidError("bad-input-shape", f"--input-shape names '{name}', but the inputs are: {known}")
            type = declared[name]
            stated = type.shape if isinstance(type, DeclaredTensorType) and type.shape is not None else shape
            fixed = [
                self._symbols.setdefault(size, given) if isinstance(size, str) else size
                for size, given in zip(stated, shape, strict=False)
                if given is not None
            ]
            asked = [given for given in shape if given is not None]
            if len(stated) != len(shape) or any(
                size not in (None, given) for size, given in zip(fixed, asked, strict=True)
            ):
                message = (
                    f"--input-shape gives '{name}' the shape {list(shape)}, but it is declared with {list(stated)}"
                )
                raise InvalidError(
                    "bad-input-shape", message, help="only dynamic sizes can be fixed, each to one value"
                )

    def add_input(self, name: str, type: Type) -> Any:
        value = self._input(name, type)
        self.signature["inputs"].append({"name": name, "type": self._describe(value)})
        return value

    def add_output(self, name: str, value: Any) -> None:
        if not isinstance(value, Tensor):
            raise UnsupportedError("unsupported-type", f"the output '{name}' is not a tensor")
        self.results.append(value.value)
        self.signature["outputs"].append({"name": name, "type": self._describe(value)})

    def _input(self, name: str, type: Type) -> Any:
        if not isinstance(type, DeclaredTensorType):
            raise UnsupportedError("unsupported-type", f"the input '{name}' is not a tensor")
        if type.dtype is None:
            raise InvalidError("bad-element-type", f"the input '{name}' has no element type")
        given = self._flags.input_shape.get(name)
        declared = given if type.shape is None else type.shape
        if declared is None:
            help = f"give its rank, as in --input-shape={name}:?x?"
            raise UnsupportedError("dynamic-rank", f"the input '{name}' has no declared rank", help=help)
        sizes = zip(declared, given or [None] * len(declared), strict=True)
        return self._argument(name, type.dtype, [self._size(size) if fixed is None else fixed for size, fixed in sizes])

    def _argument(self, name: str, dtype: DType, shape: Sequence[Dim]) -> Tensor:
        dtype = F32 if dtype is F64 and self._flags.demote_f64_to_f32 else dtype
        self._graph.block.arguments.append(Value(TensorType(dtype, as_shape(shape)), name=name))
        return Tensor(self._graph.block.arguments[-1])

    def _size(self, declared: int | str | None) -> Dim:
        if not isinstance(declared, str):
            return self._graph.fresh_symbol() if declared is None else declared
        if declared not in self._symbols:
            self._symbols[declared] = self._symbol_for(declared)
            self._names[self._symbols[declared]] = declared
        return self._symbols[declared]

    def _symbol_for(self, name: str) -> Dim:
        """The model's own name for a dimension, where an expression can hold it."""
        is_plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name) and not RESERVED_NAME.fullmatch(name)
        if not is_plain or keyword.iskeyword(name) or name in dims.FUNCTIONS or name in self._graph.symbols:
            return self._graph.fresh_symbol()
        self._graph.symbols.add(name)
        return dims.symbol(name)

    def _describe(self, tensor: Tensor) -> Description:
        shape = [size if isinstance(size, int) else self._names.get(size) for size in tensor.shape]
        return {
            "kind": "tensor",
            "dtype": "string" if tensor.dtype is STRING else tensor.dtype.numpy.name,
            "shape": shape,
        }
