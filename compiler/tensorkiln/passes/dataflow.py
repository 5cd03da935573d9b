"""Who uses what, and in which order, for the passes that look ahead."""

from __future__ import annotations

from collections import defaultdict

from tensorkiln.ir.operations import Block, Operation, Value
from tensorkiln.primitives import views
from tensorkiln.primitives.elementwise import POINTWISE

_MAX_EPILOGUE = 40
# A pool keeps the two axes of its windows, at size 1.
POOLED_RANK = 6


class Dataflow:
    def __init__(self, body: Block) -> None:
        self.operations = list(body.walk())
        self.position = {operation: position for position, operation in enumerate(self.operations)}
        self.users: dict[Value, list[Operation]] = defaultdict(list)
        self._block: dict[Operation, Block] = {}
        for operation in self.operations:
            for operand in operation.operands:
                self.users[operand].append(operation)
            for block in operation.blocks():
                self._block.update(dict.fromkeys(block.operations, block))

    def share_a_block(self, first: Operation, second: Operation) -> bool:
        return self._block.get(first) is self._block.get(second)

    def epilogue(self, heavy: Operation) -> list[Operation]:
        """`heavy` and the elementwise operations after it, up to the last point where one value holds all."""
        chain, length, waiting = [heavy], 1, set(self.users[heavy.result])
        while waiting and len(chain) < _MAX_EPILOGUE:
            following = min(waiting, key=self.position.__getitem__)
            if following.name not in POINTWISE or not self.share_a_block(following, heavy):
                break
            waiting.remove(following)
            chain.append(following)
            length = length if waiting else len(chain)
            waiting.update(self.users[following.result])
        return chain[:length]

    def pool(self, image: Value) -> list[Operation]:
        """The pool that is the only user of an image, if its windows share it out, and that pool's epilogue."""
        chain, value = [], image
        for name in ("tk.reshape", "tk.reduce"):
            users = self.users[value]
            if len(users) != 1 or users[0].name != name or value.producer is None:
                return []
            if not self.share_a_block(users[0], value.producer):
                return []
            chain.append(users[0])
            value = users[0].result
        split, pooled = views.shape_of(chain[0].result), views.shape_of(image)
        if len(split) != POOLED_RANK or chain[1].attributes["axes"] != (2, 4):
            return []
        batch, down, height, across, width, channels = split
        is_image = pooled == (batch, down * height, across * width, channels)
        return [chain[0], *self.epilogue(chain[1])] if is_image else []
