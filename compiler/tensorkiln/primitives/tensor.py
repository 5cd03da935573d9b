"""The language that operators are written in: a tensor with NumPy's manners, which writes primitives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorkiln.diagnostics import InvalidError, LimitError, UnsupportedError
from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dims import Dim, Expr, Shape
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.types import BOOL, F16, F32, INT64, STRING, DType, TensorType
from tensorkiln.primitives import symbolic, tk
from tensorkiln.primitives.definitions import axis_symbols
from tensorkiln.primitives.graph import active_graph, tensor_type
from tensorkiln.primitives.namesakes import leading_shape
from tensorkiln.primitives.sizes import as_shape, broadcast_shapes, fits, normalise_axis, require
from tensorkiln.primitives.verification import own_attributes

Axes: TypeAlias = int | Iterable[int] | None
# Each integer that is read at run time becomes a symbol.
_MAX_BOUND = 256


class Tensor:
    """Operands broadcast, and a Python number or a dim takes the other operand's type. Nothing else converts."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: Value) -> None:
        type = tensor_type(value)
        self.value, self.dtype, self.shape = value, type.dtype, type.shape

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value: test it against None, or use `dim`")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Dim:
        return tensor_type(self.value).count

    def axis(self, axis: int) -> int:
        """`axis` counted from the front. One out of range rejects the model."""
        return normalise_axis(axis, self.rank)

    def array(self) -> Array | None:
        """The contents, if they are a constant."""
        producer, known = self.value.producer, active_graph().known(self.value)
        if known is None and producer is not None and producer.name == "tk.constant":
            known = producer.attributes["value"].read()
        return None if known is None or (known.dtype == object and self.dtype is not STRING) else known

    def dims(self) -> Shape:
        """The elements of a small integer tensor: numbers if they are known, and otherwise symbols."""
        graph = active_graph()
        if not isinstance(self.count, int):
            # A slice of so many elements is shorter only if it is out of range.
            if (most := dims.bounds(self.count)[1]) > _MAX_BOUND:
                message = "the length of this operand, and so a rank, is not known until run time"
                raise UnsupportedError("dynamic-rank", message)
            require(dims.equal(self.count, most), f"an operand must list {most} sizes or axes, but has ", self.count)
            return self.reshape([most]).dims()
        known = graph.known(self.value)
        if known is not None:
            return tuple(x if isinstance(x, Expr) else int(x) for x in known.flat)
        if self.count > _MAX_BOUND:
            message = f"an operand has {self.count} sizes or axes given at run time, and the limit is {_MAX_BOUND}"
            raise LimitError("rank-limit", message)
        if graph.recall(("bound", self.value)) is None:
            stem = "n" if self.dtype is BOOL else f"{dims.SIGNED_PREFIX}v"
            names = tuple(graph.fresh_symbol(stem) for _ in range(self.count))
            graph.remember(("bound", self.value), names)
            graph.effect("tk.bind", [self.cast(INT64).value], binds=names)
        bound: Shape = graph.recall(("bound", self.value))
        return tuple(dims.minimum(name, 1) for name in bound) if self.dtype is BOOL else bound

    def dim(self) -> Dim:
        """The one element of an integer or boolean tensor."""
        return self.scalar().dims()[0]

    def scalar(self) -> Tensor:
        require(dims.equal(self.count, 1), "one element is needed here, but the shape is ", self.shape)
        return self.at((), lambda _: (0,) * self.rank)

    def like(self, operand: Operand) -> Tensor:
        return operand if isinstance(operand, Tensor) else constant(operand, self.dtype)

    def apply(self, primitive: str, *others: Operand) -> Tensor:
        """An elementwise primitive by name: `x.apply("sin")`."""
        operands = broadcast_together(self, *map(self.like, others))
        return Tensor(active_graph().emit(f"tk.{primitive}", [x.value for x in operands]))

    def cast(self, dtype: DType) -> Tensor:
        earlier = self.value.producer
        if (
            isinstance(earlier, tk.Cast)
            and self.dtype is F32
            and tensor_type(earlier.operands[0]).dtype is dtype is F16
        ):
            # A half that was widened comes back as it was.
            return Tensor(earlier.operands[0])
        return self if dtype is self.dtype else emit(tk.Cast, [self], TensorType(dtype, self.shape))

    def bitcast(self, dtype: DType) -> Tensor:
        return self if dtype is self.dtype else emit(tk.Bitcast, [self], TensorType(dtype, self.shape))

    def at(self, shape: Sequence[Dim], where: Callable[[Shape], Sequence[Dim | Tensor]]) -> Tensor:
        """The tensor of `shape` whose element at an index is this one's at `where(index)`.

        A coordinate that is a dim must be in range. One that is a tensor broadcasts to `shape`, and is clamped.
        """
        shape = as_shape(shape)
        map, axes, indices = split_coordinates(where(axis_symbols(shape)), shape)
        if not axes:
            return emit(tk.View, [self], TensorType(self.dtype, shape), map=map)
        for axis in axes:
            is_safe = dims.either(dims.less(0, self.shape[axis]), dims.equal(dims.product(shape), 0))
            require(is_safe, f"there is nothing to index along axis {axis} of ", self.shape, code="index-out-of-range")
        return emit(tk.Gather, [self, *indices], map=map, axes=axes)

    def reshape(self, shape: Sequence[Dim]) -> Tensor:
        type = TensorType(self.dtype, as_shape(shape))
        require(dims.equal(self.count, type.count), "a tensor of shape ", self.shape, " cannot become ", type.shape)
        return emit(tk.Reshape, [self], type)

    def conform(self, shape: Sequence[Dim], what: str = "an operand") -> Tensor:
        """This tensor, required to have `shape`, and from here on known to."""
        agree = dims.product(map(dims.equal, self.shape, shape)) if len(shape) == self.rank else 0
        require(agree, f"{what} must have shape ", shape, ", but has ", self.shape)
        return self.at(shape, lambda index: index)

    def broadcast_to(self, shape: Sequence[Dim]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        extra = len(shape) - self.rank
        agree = dims.product(map(fits, self.shape, shape[extra:])) if extra >= 0 else 0
        require(agree, "the shape ", self.shape, " does not broadcast to ", shape)
        return self._stretch(shape)

    def _stretch(self, shape: Sequence[Dim]) -> Tensor:
        extra = len(shape) - self.rank
        steps = [
            1 if size == to else 1 - dims.equal(size, 1) for size, to in zip(self.shape, shape[extra:], strict=True)
        ]
        return self.at(shape, lambda index: [at * step for at, step in zip(index[extra:], steps, strict=True)])

    def transpose(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.rank)):
            raise InvalidError("bad-attribute", f"{list(order)} is not an order of {self.rank} axes")
        sizes = [self.shape[axis] for axis in order]
        return self.at(sizes, lambda index: [index[order.index(axis)] for axis in range(self.rank)])

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.transpose(order)

    def unsqueeze(self, axis: int) -> Tensor:
        axis = normalise_axis(axis, self.rank + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def slice(self, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Tensor:
        """`size` elements along an axis, which must all exist."""
        axis = self.axis(axis)
        return self.at(replace_at(self.shape, axis, size), lambda at: replace_at(at, axis, start + at[axis] * step))

    def pick(self, axis: int, position: Dim) -> Tensor:
        """One position along an axis, which is dropped."""
        axis = self.axis(axis)
        return self.at(self.shape[:axis] + self.shape[axis + 1 :], lambda at: (*at[:axis], position, *at[axis:]))

    def pad(self, before: Sequence[Dim], after: Sequence[Dim], fill: Operand = 0) -> Tensor:
        """Negative amounts crop."""
        if all(amount == 0 for amount in (*before, *after)):
            return self
        shape = as_shape([sum(sizes) for sizes in zip(before, self.shape, after, strict=True)])
        return emit(tk.Pad, [self, self.like(fill).scalar()], TensorType(self.dtype, shape), before=tuple(before))

    def reduce(self, combine: str, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        chosen = {self.axis(axis) for axis in listed}
        needed = tuple(axis for axis in sorted(chosen) if self.shape[axis] != 1)
        if needed:
            reduced = emit(tk.Reduce, [self], combine=combine, axes=needed)
        else:
            reduced = abs(self) if combine == "max_size" else self
        return reduced if keepdims else reduced.reshape([n for axis, n in enumerate(self.shape) if axis not in chosen])

    def sum(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.reduce("add", axes, keepdims=keepdims)

    def max(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        """Of booleans, whether any is true. NaN wins."""
        return self.reduce("max", axes, keepdims=keepdims)

    def min(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.reduce("min", axes, keepdims=keepdims)

    def mean(self, axes: Axes = None, *, keepdims: bool = False) -> Tensor:
        listed = list(range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes)
        count = dims.product(self.shape[axis] for axis in {self.axis(axis) for axis in listed})
        return self.sum(listed, keepdims=keepdims) / count

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return self if isinstance(other, int | float) and other == 1 else self.apply("mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers round towards zero. Whoever divides by data checks it for zero."""
        return self.apply("div", other)

    def __radd__(self, other: Operand) -> Tensor:
        return self + other

    def __rmul__(self, other: Operand) -> Tensor:
        return self * other

    def __rsub__(self, other: Operand) -> Tensor:
        return self.like(other) - self

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return self.apply("neg")

    def __abs__(self) -> Tensor:
        return self.apply("abs")

    def __and__(self, other: Operand) -> Tensor:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Tensor:
        return self.apply("or", other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.apply("xor", other)

    def __invert__(self) -> Tensor:
        return self.apply("not")

    def __lshift__(self, other: Operand) -> Tensor:
        return self.apply("shift_left", other)

    def __rshift__(self, other: Operand) -> Tensor:
        return self.apply("shift_right", other)

    def equal(self, other: Operand) -> Tensor:
        return self.apply("equal", other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply("less", other)

    def __le__(self, other: Operand) -> Tensor:
        return self.apply("less_equal", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Tensor:
        return self.like(other) <= self


Operand: TypeAlias = Tensor | Expr | float


def emit(
    kind: type[tk.Primitive], operands: Sequence[Tensor], result: TensorType | None = None, **attributes: Any
) -> Tensor:
    return Tensor(active_graph().emit(kind.NAME, [x.value for x in operands], result, **attributes))


def emit_like(operation: Operation, operands: Sequence[Tensor], shape: Shape | None = None, **changes: Any) -> Tensor:
    """The same primitive on other operands, for a result of another `shape`, or with changes to its attributes."""
    type, values = tensor_type(operation.result), [x.value for x in operands]
    type = type if shape is None else TensorType(type.dtype, shape)
    return Tensor(active_graph().emit(operation.name, values, type, **own_attributes(operation) | changes))


def constant(contents: Any, dtype: DType) -> Tensor:
    """A number, a string or a dim; an array or nested lists of numbers or strings; or a flat list of dims."""
    graph = active_graph()
    items = contents if isinstance(contents, list | tuple) else [contents]
    if any(isinstance(item, Expr) for item in items):
        array = symbolic.as_array(items, (len(items),) if items is contents else ())
        return Tensor(graph.from_array(array, TensorType(INT64, array.shape))).cast(dtype)
    with np.errstate(over="ignore"):
        return Tensor(graph.constant(Elements.of(np.asarray(contents, dtype.numpy))))


def broadcast_together(*tensors: Tensor) -> list[Tensor]:
    shape = broadcast_shapes(*(x.shape for x in tensors), leading=leading_shape([x.value for x in tensors]))
    return [x if x.shape == shape else x._stretch(shape) for x in tensors]


def split_coordinates(coordinates: Sequence[Dim | Tensor], shape: Shape) -> tuple[Shape, tuple[int, ...], list[Tensor]]:
    """An index map, the axes whose coordinates come from tensors instead, and those tensors."""
    map = tuple(0 if isinstance(entry, Tensor) else entry for entry in coordinates)
    read = {axis: entry for axis, entry in enumerate(coordinates) if isinstance(entry, Tensor)}
    return map, tuple(read), [index.cast(INT64).broadcast_to(shape) for index in read.values()]


def replace_at(items: Sequence[Any], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])
