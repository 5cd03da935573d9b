"""What a pass is given besides the IR."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorkiln.diagnostics import Findings
from tensorkiln.flags import Flags
from tensorkiln.ir.operations import Operation
from tensorkiln.targets.target import Target


@dataclass(frozen=True)
class Context:
    """All that the first half of the pipeline knows."""

    flags: Flags
    findings: Findings


@dataclass(frozen=True)
class TargetContext(Context):
    target: Target
    # Is told of each kernel as soon as it is generated.
    on_kernel: Callable[[Operation], None] = lambda _: None
