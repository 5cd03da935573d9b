"""Seeded inputs that suit a model, as far as its graph shows what they are for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tensorkiln.ir.attributes import Array
from tensorkiln.ir.operations import Operation, Value, entry_function
from tensorkiln.ir.types import BOOL, STRING, DeclaredTensorType, DType, Kind, MapType, OptionalType, SequenceType, Type
from tensorkiln.triage.values import DataError, Datum

# Sizes for dimensions that the model leaves open: a real batch, an image that survives five halvings, and a length
# that fills no vector exactly.
_BATCH, _IMAGE_SIDE, _LENGTH = 2, 64, 11
_MAX_ELEMENTS = 1 << 28
# Operators whose result holds the values of their first operand.
_CARRIERS = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
)
# Operators, and the operand of each, that have no use for a negative number.
_WANT_POSITIVE = frozenset({("Log", 0), ("Sqrt", 0), ("Pow", 0), ("Div", 1), ("Reciprocal", 0), ("Resize", 2)})
_WORDS = ("kiln", "Tensor", "glaze", "", "porcelain", "feu d'été")


def seeded_inputs(module: Operation, shapes: Mapping[str, Sequence[int | None]], seed: int) -> list[Datum]:
    """`shapes` are those of `--input-shape`."""
    body = entry_function(module).body
    seeder = _Seeder(module, seed)
    types = {argument: _with_shape(argument.type, shapes.get(argument.name or "")) for argument in body.arguments}
    for argument, type in types.items():
        seeder.bind_names(argument.type, type)
    return [seeder.make(type, argument) for argument, type in types.items()]


def _with_shape(type: Type, fixed: Sequence[int | None] | None) -> Type:
    if fixed is None or not isinstance(type, DeclaredTensorType):
        return type
    declared = type.shape if type.shape is not None else (None,) * len(fixed)
    sizes = tuple(own if size is None else size for size, own in zip(fixed, declared, strict=False))
    return DeclaredTensorType(type.dtype, sizes)


class _Seeder:
    def __init__(self, module: Operation, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._sizes: dict[str, int] = {}
        self._readers: dict[Value, list[tuple[Operation, int]]] = defaultdict(list)
        for operation in module.walk():
            for position, operand in enumerate(operation.operands):
                self._readers[operand].append((operation, position))

    def bind_names(self, declared: Type, fixed: Type) -> None:
        pairs = zip(getattr(declared, "shape", None) or (), getattr(fixed, "shape", None) or (), strict=False)
        self._sizes.update((name, size) for name, size in pairs if isinstance(name, str) and isinstance(size, int))

    def make(self, type: Type, argument: Value) -> Datum:
        match type:
            case DeclaredTensorType(DType() as dtype, tuple() as declared):
                shape = tuple(self._size(size, axis, len(declared)) for axis, size in enumerate(declared))
                if np.prod(shape, dtype=float) > _MAX_ELEMENTS:
                    raise DataError(f"the input '{argument.name}' is too large to make up")
                return np.asarray(self._elements(dtype, shape, argument)).astype(dtype.numpy)
            case SequenceType(element):
                return [self.make(element, argument) for _ in range(_BATCH)]
            case OptionalType(element):
                return self.make(element, argument)
            case MapType():
                return {}
        raise DataError(f"the input '{argument.name}' has no declared type and rank to make one up from")

    def _size(self, size: int | str | None, axis: int, rank: int) -> int:
        if isinstance(size, int):
            return size
        default = _BATCH if axis == 0 else _IMAGE_SIDE if rank == 4 and axis >= 2 else _LENGTH
        if size is None:
            return default
        # Exporters name the length of a mask over a cache "past_length + 1".
        terms = [term.strip() for term in size.split("+")]
        return sum(int(term) if term.isdecimal() else self._sizes.setdefault(term, default) for term in terms)

    def _elements(self, dtype: DType, shape: tuple[int, ...], argument: Value) -> Array:
        random, uses = self._random, list(self._uses(argument))
        if dtype is STRING:
            return random.choice(np.array(_WORDS, object), shape)
        if re.search("mask", argument.name or "", re.IGNORECASE) and len(shape) > 1:
            return _padding_mask(shape)
        if dtype is BOOL:
            return random.integers(0, 2, shape)
        if dtype.is_integer:
            tables = [size for operation, position in uses if (size := _table_size(operation, position))]
            if tables:
                return random.integers(0, min(*tables, int(dtype.highest)), shape)
            # A wide integer may be a count, a divisor or an index, and small ones are safe as all three.
            low, high = (int(dtype.lowest), int(dtype.highest)) if dtype.bits <= 8 else (1, 3)
            return random.integers(low, high, shape, endpoint=True)
        if any((operation.name.removeprefix("onnx."), position) in _WANT_POSITIVE for operation, position in uses):
            return random.uniform(0.5, 2, shape)
        normal = random.standard_normal(shape)
        return normal + 1j * random.standard_normal(shape) if dtype.kind is Kind.COMPLEX else normal

    def _uses(self, value: Value) -> Iterator[tuple[Operation, int]]:
        pending = [value]
        while pending:
            for operation, position in self._readers[pending.pop()]:
                yield operation, position
                if position == 0 and operation.name.removeprefix("onnx.") in _CARRIERS:
                    pending += operation.results


def _table_size(operation: Operation, position: int) -> int | None:
    """How many rows the operand may index, if it is an index into a tensor of known shape."""
    if operation.name.endswith("EmbedLayerNormalization") and position in (0, 1):
        table, axis = operation.operands[2 + 2 * position], 0
    elif operation.name in ("onnx.Gather", "onnx.GatherElements", "onnx.ScatterElements") and position == 1:
        table, axis = operation.operands[0], operation.attributes.get("axis", 0)
    else:
        return None
    while table.producer and table.producer.name in ("onnx.DequantizeLinear", "onnx.Cast", "onnx.Identity"):
        table = table.producer.operands[0]
    shape = getattr(table.type, "shape", None)
    return shape[axis] if shape and isinstance(shape[axis], int) else None


def _padding_mask(shape: tuple[int, ...]) -> Array:
    """Ones, with the end of the last row padded."""
    mask = np.ones(shape)
    if shape[0] > 1:
        mask[-1, ..., shape[-1] - shape[-1] // 3 :] = 0
    return mask
