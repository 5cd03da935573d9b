"""The operations over tensors, each as a class: `isinstance(operation, tk.Conv)`, and then `operation.strides`.

`definitions.py` gives a primitive its meaning, and `composites/` a composite.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, cast

from tensorkiln.ir.attributes import Elements, Unit
from tensorkiln.ir.dims import Dim, Shape, substitute
from tensorkiln.ir.operations import Operation, Value
from tensorkiln.ir.typed import Attribute, Operand, operation_class

_defined = operation_class("tk")

# A kind of memory, and a place in it. `passes/plan.py` lists the kinds.
Storage: TypeAlias = tuple[str, Any]
# The rows of a softmax that give zeros where the formula gives NaN: none, those whose scores are all -inf, or all.
Rescue: TypeAlias = Literal["none", "hidden", "all"]
Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# Notes on the module, and on its entry function.
ENTRY, STAGE, SIGNATURE = Attribute[str]("tk.entry"), Attribute[str]("tk.stage"), Attribute[str]("tk.signature", "")
TARGET, ARENA_BYTES = Attribute[tuple[str, ...] | None]("tk.target", None), Attribute[int]("tk.arena_bytes")
# Of a decoder, the sizes that its session gives each run: the batch, the new tokens, and those that it holds.
SESSION = Attribute[tuple[Dim, ...]]("tk.session", ())


def is_decoder(module: Operation) -> bool:
    return SESSION.key in module.attributes


class Allocating(Operation):
    """Its results have memory of their own, which `plan` notes."""

    __slots__ = ()
    storage = Attribute[tuple[Storage, ...]]("tk.storage")


class Primitive(Operation):
    """Has one result, whose type follows from a rule."""

    __slots__ = ()


class Pointwise(Primitive):
    """Its result at an index depends only on its operands at that index."""

    __slots__ = ()
    # It is never stored: whoever reads it computes it on the spot.
    on_demand = Attribute[Unit | None]("tk.on_demand", None)


class Elementwise(Pointwise):
    """A row of the table in `elementwise.py`. Only those that a pass asks for have a class of their own."""

    __slots__ = ()


class Alias(Primitive):
    """Another way to index its operand."""

    __slots__ = ()
    source = Operand(0)


class Product(Primitive):
    """Sums products of its rows and its weights."""

    __slots__ = ()
    rows, weights = Operand(0), Operand(1)
    # A note that its rows come from a ReLU.
    has_sparse_rows = Attribute[Unit | None]("tk.sparse_rows", None)
    # A note of the format of floats that it may be packed in.
    noted_format = Attribute[str | None]("tk.format", None)


class Stored(Primitive):
    """Its elements are in the library."""

    __slots__ = ()

    @property
    def each(self) -> tuple[Elements, ...]:
        """The elements: one set, or one for each layer."""
        return self.values if isinstance(self, LayerConstant) else (cast(Constant, self).value,)

    def in_layer(self, layer: int) -> Elements:
        return self.each[layer % len(self.each)]


class Composite(Primitive):
    """Keeps a meaning that passes need, until `decompose` writes it out."""

    __slots__ = ()


class AlongAxes(Composite):
    """Its result has its operand's shape, and depends on the whole of each row along `axes`."""

    __slots__ = ()
    axes = Attribute[tuple[int, ...]]()


# fmt: off
@_defined
class Add(Elementwise): ...
@_defined
class Sub(Elementwise): ...
@_defined
class Mul(Elementwise): ...
@_defined
class Fma(Elementwise): ...
@_defined
class Div(Elementwise): ...
@_defined
class Rem(Elementwise): ...
@_defined
class Neg(Elementwise): ...
@_defined
class Abs(Elementwise): ...
@_defined
class Max(Elementwise): ...
@_defined
class Min(Elementwise): ...
@_defined
class Not(Elementwise): ...
@_defined
class And(Elementwise): ...
@_defined
class ShiftRight(Elementwise): ...
@_defined
class Equal(Elementwise): ...
@_defined
class Less(Elementwise): ...
@_defined
class LessEqual(Elementwise): ...
@_defined
class Exp(Elementwise): ...
@_defined
class QuickExp(Elementwise): ...
@_defined
class LiftedExp(Elementwise): ...
@_defined
class Expm1(Elementwise): ...
@_defined
class Log(Elementwise): ...
@_defined
class Log1p(Elementwise): ...
@_defined
class Pow(Elementwise): ...
@_defined
class Sqrt(Elementwise): ...
@_defined
class Tanh(Elementwise): ...
@_defined
class Erf(Elementwise): ...
@_defined
class Erfc(Elementwise): ...
@_defined
class Asin(Elementwise): ...
@_defined
class Acos(Elementwise): ...
@_defined
class Acosh(Elementwise): ...
@_defined
class Atanh(Elementwise): ...
@_defined
class Floor(Elementwise): ...
@_defined
class Ceil(Elementwise): ...
@_defined
class Round(Elementwise): ...
@_defined
class NearestStep(Elementwise): ...
@_defined
class Loose(Elementwise): ...
@_defined
class Select(Pointwise): ...
@_defined
class Bitcast(Pointwise): ...
@_defined
class Copy(Pointwise): ...
@_defined
class Reshape(Alias): ...
@_defined
class Empty(Primitive, Allocating): ...
# fmt: on


@_defined
class Cast(Pointwise):
    was_float, flushes = Attribute[bool](default=False), Attribute[bool](default=False)


@_defined
class Constant(Stored):
    value = Attribute[Elements]()


@_defined
class LayerConstant(Stored):
    values = Attribute[tuple[Elements, ...]]()


@_defined
class Iota(Primitive):
    value = Attribute[Dim]()


@_defined
class Dims(Primitive):
    values = Attribute[Shape]()


@_defined
class View(Alias):
    map = Attribute[Shape]()


@_defined
class Gather(Primitive):
    map, axes = Attribute[Shape](), Attribute[tuple[int, ...]]()


@_defined
class Scatter(Primitive):
    map, axes, combine = Attribute[Shape](), Attribute[tuple[int, ...]](), Attribute[str]()


@_defined
class Pad(Primitive):
    before = Attribute[Shape]()


@_defined
class Concat(Primitive):
    axis, ends = Attribute[int](), Attribute[Shape](default=())


@_defined
class Insert(Primitive):
    offsets = Attribute[Shape]()

    def place_of(self, index: Shape) -> Shape:
        return tuple(at + offset for at, offset in zip(index, self.offsets, strict=True))


@_defined
class Remember(Insert):
    map = Attribute[Shape]()

    def place_of(self, index: Shape) -> Shape:
        return tuple(substitute(entry, {f"d{axis}": at for axis, at in enumerate(index)}) for entry in self.map)


@_defined
class Reduce(Primitive):
    combine, axes = Attribute[str](), Attribute[tuple[int, ...]]()


@_defined
class Matmul(Product):
    rounds_rows = Attribute[bool](default=False)


@_defined
class Conv(Product):
    strides, dilations = Attribute[tuple[int, ...]](), Attribute[tuple[int, ...]]()
    before, groups, zero = Attribute[Shape](), Attribute[int](), Attribute[int](default=0)
    format = Attribute[str | None](default=None)


@_defined
class Transform(Primitive):
    matrix = Attribute[Matrix]()


@_defined
class Contract(Product):
    batch_rank, format = Attribute[int](), Attribute[str | None](default=None)
    skips_zeros, pairs_up_to = Attribute[bool](default=False), Attribute[int](default=0)


@_defined
class BlockProduct(Product):
    bits, blocks_to_a_scale, format = Attribute[int](), Attribute[int](), Attribute[str]()


@_defined
class Quantise(Composite, Pointwise):
    """Of a real number, a scale and perhaps a zero point."""


@_defined
class Dequantise(Composite, Pointwise):
    """Of a stored number, a scale and perhaps a zero point."""


@_defined
class Softmax(AlongAxes):
    rescues = Attribute[Rescue]()


@_defined
class Standardise(AlongAxes):
    epsilon, centres = Attribute[float](), Attribute[bool]()


@_defined
class Attention(Composite):
    scores, values = Operand(0), Operand(1)
    rescues, divides_last = Attribute[Rescue](), Attribute[bool]()


@_defined
class Append(Composite):
    axis = Attribute[int]()


@_defined
class Require(Operation):
    condition, message = Attribute[Dim](), Attribute[tuple[str | Dim, ...]]()


@_defined
class Define(Operation):
    binds, value = Attribute[Shape](), Attribute[Dim]()


@_defined
class Bind(Operation):
    binds = Attribute[Shape]()


@_defined
class OutputRank(Operation):
    output, rank = Attribute[int](), Attribute[Dim]()


@_defined
class Yield(Operation):
    """Ends a region."""


@_defined
class If(Allocating):
    condition, binds = Attribute[Dim](), Attribute[Shape]()


@_defined
class Loop(Allocating):
    trips, trip = Attribute[Dim](), Attribute[Dim]()
    carried_sizes, binds = Attribute[Shape](), Attribute[Shape]()
    # The carried tensors for which the body yields only what it adds at the end.
    appended = Attribute[tuple[int, ...]](default=())


@_defined
class Layers(Allocating):
    """Runs its body `count` times. The first `carried` arguments and results pass from each layer to the next.

    For each other argument there are `count` operands in a row, and for each other yielded value `count` results.
    """

    count, carried = Attribute[int](), Attribute[int]()
    # The body's symbols for sizes that differ from layer to layer, and what each is in every layer.
    own_sizes, layer_sizes = Attribute[Shape](default=()), Attribute[tuple[Shape, ...]](default=())

    def sizes_in(self, layer: int) -> dict[str, Dim]:
        return {str(name): sizes[layer] for name, sizes in zip(self.own_sizes, self.layer_sizes, strict=True)}

    def across_layers(self, values: Sequence[Value], position: int) -> Sequence[Value]:
        """Of the operands or the results, those that belong to the body's argument or yielded value at `position`."""
        start = self.carried + (position - self.carried) * self.count
        return values[position : position + 1] if position < self.carried else values[start : start + self.count]


@_defined
class Tiles(Operation):
    tasks, task = Attribute[Dim](), Attribute[Dim]()
    # Where its kernels' sizes depend on the task: the cycles of a tile, and the arithmetic of all.
    cost, operations = Attribute[Dim | None](default=None), Attribute[Dim | None](default=None)
    scratch_bytes = Attribute[Dim]("tk.scratch_bytes")


@_defined
class Fused(Allocating):
    """A group of primitives that becomes one kernel."""


@_defined
class Kernel(Allocating):
    """Loops that an operator wrote."""

    sizes, tasks, cost = Attribute[Shape](), Attribute[Dim | None](default=None), Attribute[Dim]()
