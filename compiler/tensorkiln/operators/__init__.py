"""ONNX's operators, a family to a file. `registry` finds them.

Importing every family takes a tenth of a small model's compilation. So those that most networks make do with are
imported here, and the rest when one of their operators is first asked for.
"""

from importlib import import_module

from tensorkiln.operators import registry

_COMMON_FAMILIES = (
    *("activations", "arithmetic", "casts", "convolution", "generators", "indexing", "logic", "movement"),
    *("normalisation", "pooling", "products", "reductions", "shapes", "softmax"),
)

for _family in _COMMON_FAMILIES:
    import_module(f"{__name__}.{_family}")
registry.note_common_operators()
