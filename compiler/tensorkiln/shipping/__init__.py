"""What ships besides the library: a bundle for C or JavaScript, with a self-test, and a wheel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensorkiln.accuracy.budgets import Budget
    from tensorkiln.accuracy.precision import Precision
    from tensorkiln.accuracy.tolerances import Tolerance


@dataclass(frozen=True)
class SelfTest:
    """Each data set is its inputs, its expected outputs and their tolerance. `precisions` are the outputs'."""

    data_sets: Sequence[tuple[Sequence[Any], Sequence[Any], Tolerance]]
    precisions: Sequence[Precision]
    # For floats it replaces the tolerances.
    budget: Budget | None = None
