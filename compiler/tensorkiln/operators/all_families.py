"""Importing this registers every operator. A thread that comes second waits for the first, as for any import."""

import pkgutil
from importlib import import_module
from pathlib import Path

for _module in pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}."):
    import_module(_module.name)
