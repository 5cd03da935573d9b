"""Which weights the branches of a model have in common."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from tensorkiln.ir import dims
from tensorkiln.ir.attributes import Array, Elements
from tensorkiln.ir.dims import Dim
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import STRING
from tensorkiln.primitives import tk
from tensorkiln.primitives.constants import steps_to
from tensorkiln.primitives.graph import tensor_type

_SAMPLES = 32


def _in_branches(operation: Operation) -> Iterator[Operation]:
    """A loop's body counts as one."""
    for nested in (nested for block in operation.blocks() for nested in block.operations):
        if nested.regions:
            yield from nested.walk() if isinstance(nested, tk.If | tk.Loop) else _in_branches(nested)


def equal_constants(module: Operation, largest: int = dims.MAX_SIZE) -> dict[Elements, Elements]:
    """For a constant of up to `largest` elements, the first with its contents, where a branch may repeat one."""
    types = {
        type
        for operation in _in_branches(module)
        if isinstance(operation, tk.Stored) and (type := tensor_type(operation.result)).dtype is not STRING
        if dims.bounds(type.count)[1] <= largest
    }
    stored = (operation for operation in module.walk() if types and isinstance(operation, tk.Stored))
    alike: dict[Hashable, list[Elements]] = defaultdict(list)
    for constant in dict.fromkeys(each for operation in stored for each in operation.each if each.type in types):
        alike[constant.type].append(constant)
    groups = list(alike.values())
    # Nearly all differ at a glance, and are never read whole.
    for key in (_sample, _digest):
        alike.clear()
        for number, group in enumerate(groups):
            for constant in group if len(group) > 1 else ():
                alike[number, key(constant.read())].append(constant)
        groups = list(alike.values())
    return {other: first for first, *others in groups for other in others}


def _sample(array: Array) -> bytes:
    return array.flat[:: array.size // _SAMPLES + 1].tobytes()


def _digest(array: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def products_that_share(module: Operation) -> set[Operation]:
    """Those whose weights a product in a branch multiplies by another number of rows. They must be packed alike."""
    kinds = (tk.Matmul, tk.Conv)
    branched = {operation for operation in _in_branches(module) if isinstance(operation, kinds)}
    users: dict[Elements, dict[Operation, Dim]] = defaultdict(dict)
    for product in (operation for operation in module.walk() if branched and isinstance(operation, kinds)):
        stored = [step for step in steps_to(product.weights) if isinstance(step, tk.Stored)]
        most = max((dims.bounds(tensor_type(step.result).count)[0] for step in stored), default=0)
        for weights in (each for step in stored if tensor_type(step.result).count == most for each in step.each):
            users[weights][product] = dims.product(tensor_type(product.result).shape[:-1])
    sharing = (each for each in users.values() if len(set(each.values())) > 1 and not branched.isdisjoint(each))
    return set().union(*sharing)
