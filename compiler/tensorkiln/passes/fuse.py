"""Gathers primitives into groups, each of which becomes one kernel.

Groups run in the order that they were begun. An operation may join only the last group that it depends on, so no
cycle can form. Views and the like belong to no group: each group that reads one gets its own copy.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from dataclasses import dataclass, field

from tensorkiln.ir import dims
from tensorkiln.ir.dims import Dim, Shape
from tensorkiln.ir.operations import Block, Operation, Value, entry_function
from tensorkiln.kernels.domain import ON_DEMAND, Domain, aligned_operands, is_on_demand, iterated_shape
from tensorkiln.kernels.planning_sizes import typical
from tensorkiln.primitives import replace_at, tk, views
from tensorkiln.primitives.definitions import axis_name
from tensorkiln.primitives.graph import tensor_type
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.rewriting.outlining import Group, Step, outline

# Bounds the size of one kernel, so that compile time stays linear in the length of a chain.
_MAX_MEMBERS = 64
_SMALL = 4096
_MAPS = (tk.Pointwise, tk.Gather)
_FOLLOWERS = (*_MAPS, tk.Insert, tk.Reduce)


def fuse(module: Operation, context: TargetContext) -> Operation:
    body = entry_function(module).body
    reduced = {operation.operands[0] for operation in body.walk() if isinstance(operation, tk.Reduce)}
    fusion = _Fusion(
        body.count_uses(), reduced, context.target.vector_bytes // 4, is_enabled=context.flags.opt_level > 0
    )
    _Schedule(fusion, body, ChainMap()).fill()
    outline(fusion.schedules, body, set())
    return module


@dataclass
class _Fusion:
    uses: Counter[Value]
    reduced: set[Value]
    lanes: int
    is_enabled: bool
    schedules: dict[Block, list[Step]] = field(default_factory=dict)


class _Schedule:
    """The steps of one block. Only groups since the last step that binds symbols or has effects can still grow."""

    def __init__(self, fusion: _Fusion, block: Block, copies: ChainMap[Value, Value], *, is_loop: bool = False) -> None:
        self.is_loop = is_loop
        self.fusion = fusion
        self.block = block
        self.copies = copies
        self.steps = fusion.schedules[block] = []
        self.growing: list[Group] = []
        self.latest: dict[Value, Group] = {}
        self.reducing: dict[tuple[Value, tuple[int, ...]], Group] = {}

    def fill(self) -> None:
        for operation in self.block.operations:
            if isinstance(operation, (tk.Stored, tk.Empty)):
                self.steps.append(operation)
            elif is_on_demand(operation):
                self._note_dependence(operation)
            elif isinstance(operation, (tk.Require, tk.Define, tk.OutputRank)):
                # They need only symbols, so they run ahead of the groups that can still grow.
                self.steps.append(operation)
            elif isinstance(operation, tk.Concat):
                self._concatenate(operation)
            elif isinstance(operation, tk.Primitive):
                if isinstance(operation, tk.Scatter) and not self._updates_in_place(operation):
                    operation.operands[0] = self._copy(operation.operands[0], operation)
                self._place(operation)
            else:
                self._add_opaque(operation)

    def _updates_in_place(self, scatter: Operation) -> bool:
        """A carried tensor that is only scattered into keeps its memory, so that the loop stays linear."""
        target, body = scatter.operands[0], self.block
        return (
            self.is_loop
            and self.fusion.uses[target] == 1
            and (target, scatter.result) in zip(body.arguments, body.terminator.operands, strict=True)
        )

    def _last_needed(self, values: list[Value]) -> Group | None:
        groups = [self.latest[value] for value in values if value in self.latest]
        return max(groups, key=lambda group: group.position, default=None)

    def _note_dependence(self, operation: Operation) -> None:
        if (group := self._last_needed(operation.operands)) is not None:
            self.latest[operation.result] = group

    def _place(self, operation: Operation) -> None:
        group, index = self._home(operation, operation.operands)
        if group.members and isinstance(operation, tk.Pointwise) and index == group.domain.index:
            for other in dict.fromkeys(self.latest.get(operand) for operand in operation.operands):
                if other is not None and other is not group and self._only_feeds(other, operation, group):
                    self._absorb(group, other)
        self._join(group, operation, index)

    def _only_feeds(self, group: Group, user: Operation, home: Group) -> bool:
        """Whether `group` is a plain map whose values `user` alone needs, so that it can run in `home` instead."""
        domain, members = group.domain, group.members
        if not domain.shape == home.domain.shape == iterated_shape(user) or len(members + home.members) >= _MAX_MEMBERS:
            return False
        reads = Counter(operand for operation in (*members, user) for operand in operation.operands)
        return all(
            isinstance(member, _MAPS)
            and domain.members[member.result] == domain.index
            and 0 < reads[member.result] == self.fusion.uses[member.result]
            for member in members
        )

    def _absorb(self, home: Group, group: Group) -> None:
        for member in group.members:
            self._join(home, member, home.domain.index)
        group.members = []

    def _home(self, operation: Operation, operands: list[Value]) -> tuple[Group, Shape]:
        group = self._last_needed(operands)
        index = None
        if group is not None and not self._waits_for_reduction(operation, group):
            index = self._fit(operation, operands, group)
        if index is None and isinstance(operation, tk.Reduce):
            # The least and the greatest of one tensor take one pass over it.
            group = self.reducing.get((operation.operands[0], operation.axes))
            index = None if group is None else self._fit(operation, operands, group)
        if group is None or index is None:
            position: tuple[int, ...] = (len(self.growing),)
            if isinstance(operation, tk.Pointwise) and typical(tensor_type(operation.result).count) <= _SMALL:
                # A scale or a mask is made as early as it can be, so that it holds up no product's epilogue.
                position = (*(group.position if group else (-1,)), *position)
            group = Group(position, Domain(operation))
            self.growing.append(group)
            index = group.domain.index
        return group, index

    def _waits_for_reduction(self, operation: Operation, group: Group) -> bool:
        """Squares that are only summed would be stored by a product, beside what they are the squares of."""
        if not isinstance(operation, (tk.Mul, tk.Abs)) or not group.members or isinstance(group.members[0], _FOLLOWERS):
            return False
        (source, *others), uses = operation.operands, self.fusion.uses
        is_stored = set(others) <= {source} and uses[source] > len(operation.operands)
        return is_stored and uses[operation.result] == 1 and operation.result in self.fusion.reduced

    def _join(self, group: Group, operation: Operation, index: Shape) -> None:
        group.members.append(operation)
        group.domain.add(operation, index)
        self.latest[operation.result] = group
        if isinstance(operation, tk.Reduce):
            self.reducing[operation.operands[0], operation.axes] = group

    def _fit(self, operation: Operation, operands: list[Value], group: Group) -> Shape | None:
        if not self.fusion.is_enabled or not isinstance(operation, _FOLLOWERS) or len(group.members) >= _MAX_MEMBERS:
            return None
        domain, aligned = group.domain, aligned_operands(operation)
        for operand in operands:
            is_at_hand = operand in aligned and views.beneath(operand)[0] in domain.members
            if self.latest.get(operand) is group and not is_at_hand:
                return None
        if isinstance(operation, tk.Gather) and operands[0] in self.latest and self.latest[operands[0]] is group:
            return None
        if isinstance(operation, tk.Reduce):
            has_free_loops = not group.members or isinstance(group.members[0], _FOLLOWERS)
            if not has_free_loops or domain.reduced not in ((), operation.axes):
                return None
        index = domain.locate(operation)
        fits = index is None or index == domain.index or self._keeps_lanes(domain, index, iterated_shape(operation))
        return index if fits else None

    def _keeps_lanes(self, domain: Domain, index: Shape, shape: Shape) -> bool:
        """Whether neighbours along the domain's last axis are still neighbours in memory, or are few, or are summed."""
        if not domain.shape:
            return True
        axis = max((axis for axis, size in enumerate(domain.shape) if size != 1), default=0)
        follows_sums = domain.reduced and not domain.varies_with_reduced_axes(index)
        if follows_sums and (axis in domain.reduced or typical(dims.product(shape)) <= _SMALL):
            return True
        lanes = min(self.fusion.lanes, dims.bounds(domain.shape[axis])[1])
        at = lanes * dims.index_symbol("i0", dims.ceildiv(domain.shape[axis], lanes)) + dims.index_symbol("i1", lanes)
        position = dims.substitute(dims.flatten_index(index, shape), {axis_name(axis): at})
        return lanes <= 1 or dims.stride_along(position, "i1") == 1

    def _concatenate(self, operation: tk.Concat) -> None:
        """Each part is written straight into the result, by the kernel that computes it where there is one."""
        type, axis = tensor_type(operation.result), operation.axis
        empty = Operation(tk.Empty.NAME, (), [type], operation.location)
        inserts = []
        start: Dim = 0
        for position, part in enumerate(operation.operands):
            offsets = replace_at((0,) * type.rank, axis, start)
            insert = Operation(tk.Insert.NAME, [empty.result, part], [type], operation.location, {"offsets": offsets})
            inserts.append((*self._home(insert, [part]), insert))
            start = operation.ends[position] if operation.ends else start + views.shape_of(part)[axis]
        inserts.sort(key=lambda entry: entry[0].position)
        inserts[0][0].preamble.append(empty)
        inserts[-1][2].results, operation.result.producer = operation.results, inserts[-1][2]
        filled = empty.result
        for group, index, insert in inserts:
            insert.operands[0], filled = filled, insert.result
            self._join(group, insert, index)

    def _copy(self, value: Value, user: Operation) -> Value:
        copy = Operation(tk.Copy.NAME, [value], [value.type], (value.producer or user).location)
        self._place(copy)
        return copy.result

    def _in_memory(self, value: Value, user: Operation, aliases: list[Operation]) -> Value:
        producer = value.producer
        if not isinstance(producer, ON_DEMAND) or isinstance(producer, tk.Stored):
            return value
        if isinstance(producer, tk.Reshape):
            source = self._in_memory(producer.operands[0], user, aliases)
            aliases.append(Operation(tk.Reshape.NAME, [source], [value.type], producer.location))
            return aliases[-1].result
        if value not in self.copies:
            self.copies[value] = self._copy(value, user)
        return self.copies[value]

    def _add_opaque(self, operation: Operation) -> None:
        aliases: list[Operation] = []
        operation.operands = [self._in_memory(operand, operation, aliases) for operand in operation.operands]
        self.steps += [*sorted(self.growing, key=lambda group: group.position), *aliases, operation]
        self.growing, self.latest, self.reducing = [], {}, {}
        if isinstance(operation, tk.Loop):
            self._append_in_place(operation)
        for block in operation.blocks() if isinstance(operation, (tk.If, tk.Loop, tk.Layers, tk.Tiles)) else ():
            _Schedule(self.fusion, block, self.copies.new_child(), is_loop=isinstance(operation, tk.Loop)).fill()

    def _append_in_place(self, loop: tk.Loop) -> None:
        """A carried tensor that only grows at its end yields just the new part, so that the loop stays linear."""
        body, appended = loop.body, []
        for position, (carried, next_value) in enumerate(zip(body.arguments, body.terminator.operands, strict=True)):
            concat = next_value.producer
            if not isinstance(concat, tk.Concat) or self.fusion.uses[next_value] > 1:
                continue
            if concat.axis == 0 and concat.operands[:-1] == [carried] and concat in body.operations:
                # The copy keeps the new part out of memory that growing may move.
                copy = Operation(tk.Copy.NAME, concat.operands[1:], [concat.operands[1].type], concat.location)
                body.operations[body.operations.index(concat)], body.terminator.operands[position] = copy, copy.result
                self.fusion.uses[copy.result] = 1
                appended.append(position)
        loop.appended = tuple(appended)
