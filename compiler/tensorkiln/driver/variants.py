"""One model's code for several CPUs.

The first half of the pipeline runs once. The most capable CPU then chooses the formats and packs the weights, and every
other that has those formats takes its module from there, and so its weights. The best of the rest does likewise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorkiln.driver.pass_manager import PassManager, check_target
from tensorkiln.flags import PORTABLE
from tensorkiln.formats import formats_of
from tensorkiln.ir.operations import Operation
from tensorkiln.pipeline import FIRST_HALF, PACKING, Step
from tensorkiln.primitives import tk
from tensorkiln.rewriting.context import TargetContext
from tensorkiln.targets.cpus import Cpus
from tensorkiln.targets.target import Target

_FIRST_HALF, _PACKING = ({step.name for step in part} for part in (FIRST_HALF, PACKING))

# Runs the passes that pack a module. It is also told those that will follow.
Pack = Callable[[Operation, Sequence[Step], Sequence[Step], TargetContext], Operation]


def generate_variants(
    manager: PassManager,
    module: Operation,
    passes: Sequence[Step],
    pack: Pack,
    context: TargetContext,
    cpus: Cpus,
    listen: Callable[[Target], Callable[[Operation], None]],
) -> list[Operation]:
    """The best first, and only that is dumped. `listen` gives what hears of the kernels for a target."""
    first, packing = ([step for step in passes if step.name in part] for part in (_FIRST_HALF, _PACKING))
    rest, waiting, is_shared = passes[len(first) + len(packing) :], list(cpus.members), len(cpus.members) > 1
    for target in waiting:
        check_target(module, target)
    module = manager.run(module, first, context)
    packings: dict[Target, tuple[Target, Operation]] = {}
    while waiting:
        leader = waiting[0]
        packer = replace(leader, shares_panels=any(each.vector_bytes != leader.vector_bytes for each in waiting))
        with manager.repeating(bool(packings)):
            packed = pack(_copy(module) if is_shared else module, packing, rest, replace(context, target=packer))
        family = _family_of(leader, packed, waiting)
        waiting = [target for target in waiting if target not in family]
        packings |= dict.fromkeys(_worth_having(family) if cpus.cpu == PORTABLE else family, (packer, packed))
    generated: list[Operation] = []
    for member in filter(packings.__contains__, cpus.members):
        packer, packed = packings[member]
        target = replace(member, shares_panels=packer.shares_panels)
        with manager.repeating(bool(generated)):
            own = replace(context, target=target, on_kernel=listen(target))
            generated.append(manager.run(_copy(packed) if is_shared else packed, rest, own))
    return generated


def _copy(module: Operation) -> Operation:
    copy = module.clone({})
    copy.attributes.pop(tk.TARGET.key, None)
    return copy


def _family_of(leader: Target, packed: Operation, waiting: Sequence[Target]) -> list[Target]:
    """Those that have the formats which the leader chose, and none that it could not choose from."""
    if len(waiting) == 1:
        return [leader]
    offered = {target: {format.name for format in formats_of(target)} for target in waiting}
    used = {each.attributes.get("format") for each in packed.walk() if isinstance(each, tk.Product)} & offered[leader]
    return [each for each in waiting if each is leader or not used or used <= offered[each] <= offered[leader]]


def _worth_having(family: Sequence[Target]) -> list[Target]:
    """Those with the same formats and vectors would get the same code, so the least demanding stands for all."""
    return list({target.vector_bytes: target for target in family}.values())
