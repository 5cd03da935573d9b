"""What a pass is given besides the IR."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.diagnostics import Findings
from tensorkiln.flags import Flags
from tensorkiln.targets.target import Target


@dataclass(frozen=True)
class Context:
    flags: Flags
    target: Target
    findings: Findings
