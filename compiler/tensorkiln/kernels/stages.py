"""Orders a group's work into passes over a row: one for each reduction that must wait for another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorkiln.kernels.formulas import Apply, Formula, Formulas, Load, Reduction, Store, walk

# A value that costs more instructions than this is stored for a later pass rather than computed again.
_WORTH_KEEPING = 12


@dataclass(frozen=True)
class Stage:
    """`reloads` gives the places where earlier passes left values that this one may need."""

    reductions: Sequence[Reduction]
    writes: Sequence[Store]
    reloads: Mapping[Formula, Load]


def plan_stages(formulas: Formulas) -> tuple[list[Stage], list[Store]]:
    """The passes, and then the results that have one element for the whole row."""
    per_element = [x for x in formulas.stores if formulas.domain.varies_with_reduced_axes(x.place.expressions)]
    # Along an axis of size 0 no index varies, yet there is no element to store.
    per_row = [x for x in formulas.stores if x not in per_element and x.count != 0]
    reductions = [formula for formula in formulas.all if isinstance(formula, Reduction)]
    stores = [*per_element, *_borrowings(formulas, per_element, reductions)]
    stages: list[Stage] = []
    reloads: dict[Formula, Load] = {}
    for number in range(max(store.formula.stage for store in formulas.stores) + 1):
        writes = [store for store in stores if store.formula.stage == number]
        stage = Stage([x for x in reductions if x.stage == number + 1], writes, reloads)
        stages += [stage] if stage.reductions or writes else []
        reloads = {formula: place for formula, place in reloads.items() if all(place is not x.place for x in writes)}
        reloads |= {store.formula: store.place for store in writes if _varies(formulas, store.formula)}
    return stages, per_row


def _varies(formulas: Formulas, formula: Formula) -> bool:
    """Whether a computed value differs along the row. One that does not is simply in a register."""
    parts = walk(formula, into_reductions=False)
    return isinstance(formula, Apply) and any(formulas.domain.varies_with_reduced_axes(x.expressions) for x in parts)


def _borrowings(formulas: Formulas, stores: Sequence[Store], reductions: Sequence[Reduction]) -> list[Store]:
    """Costly values that a later pass needs again wait in the memory of a result that is written last."""
    last = max((store.formula.stage for store in stores), default=0)
    spare = [store.place for store in stores if store.formula.stage == last]
    settled, borrowed = {store.formula for store in stores}, []
    for user in (formula for formula in formulas.all if isinstance(formula, Apply)):
        for formula in (x for x in user.operands if x.stage < min(user.stage, last) and x not in settled):
            settled.add(formula)
            room = next((place for place in spare if place.dtype is formula.dtype), None)
            is_costly = sum(part.cost for part in walk(formula, into_reductions=False)) > _WORTH_KEEPING
            is_at_hand = any(formula in walk(*x.operands) for x in reductions if x.stage == formula.stage + 1)
            if room is not None and is_costly and is_at_hand and _varies(formulas, formula):
                spare.remove(room)
                borrowed.append(Store(formula, room))
    return borrowed
