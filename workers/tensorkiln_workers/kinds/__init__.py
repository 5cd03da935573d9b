"""The kinds of job. A new one is a file here and an entry in this list."""

from typing import Any

from tensorkiln_workers.kinds.case import Test
from tensorkiln_workers.kinds.compile import Compile
from tensorkiln_workers.kinds.kind import Kind
from tensorkiln_workers.kinds.reduce import Reduce

_KINDS: list[Kind[Any]] = [Compile(), Test(), Reduce()]
KINDS = {kind.name: kind for kind in _KINDS}
