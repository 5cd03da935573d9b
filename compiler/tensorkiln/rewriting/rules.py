"""A table of rewrites, each a pattern with the function that writes what replaces it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.analysis.exactness import Need, Needs
from tensorkiln.ir.operations import Operation, entry_function
from tensorkiln.primitives import Tensor
from tensorkiln.rewriting.patterns import Pattern
from tensorkiln.rewriting.walk import rewrite

# Takes what the pattern names, by keyword. It may still decline, with None or a result of another type.
Replacement = Callable[..., Tensor | None]


@dataclass(frozen=True)
class _Rewrite:
    pattern: Pattern
    replacement: Replacement
    up_to: Need
    may_share: bool


class Rules:
    def __init__(self) -> None:
        self._by_kind: dict[type[Operation], list[_Rewrite]] = defaultdict(list)

    def __call__(
        self, pattern: Pattern, *, up_to: Need = Need.EXACT, may_share: bool = False
    ) -> Callable[[Replacement], Replacement]:
        """Registers a function. The first to be registered is tried first.

        One that rounds otherwise than the pattern says what values it is for, `up_to` which need. One that `may_share`
        applies though something else needs a part of the pattern, which is then computed twice.
        """

        def register(replacement: Replacement) -> Replacement:
            for kind in dict.fromkeys(pattern.kinds):
                self._by_kind[kind].append(_Rewrite(pattern, replacement, up_to, may_share))
            return replacement

        return register

    def apply(self, module: Operation, needs: Needs | None = None) -> Operation:
        """Without `needs`, only the rewrites that change no bit."""
        uses = entry_function(module).body.count_uses()

        def rule(operation: Operation, _: list[Tensor]) -> Tensor | None:
            need = Need.EXACT if needs is None else needs[operation.result]
            for entry in (entry for entry in self._by_kind[type(operation)] if need <= entry.up_to):
                for match in entry.pattern.matches(operation.result):
                    is_free = entry.may_share or match.is_private(uses)
                    new = entry.replacement(**match.arguments()) if is_free else None
                    if new is not None and new.value.type == operation.result.type:
                        return new
            return None

        return rewrite(module, tuple(self._by_kind), rule, uses)
