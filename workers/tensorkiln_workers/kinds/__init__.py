"""The kinds of job. A new one is a file here and an entry in this list."""

from typing import Any

from tensorkiln_workers.kinds.compile import Compile
from tensorkiln_workers.kinds.kind import Kind

KINDS: dict[str, Kind[Any]] = {kind.name: kind for kind in [Compile()]}
