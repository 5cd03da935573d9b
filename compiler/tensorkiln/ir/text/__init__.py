"""The IR's text, which is MLIR."""

from tensorkiln.ir.text.printer import print_module

__all__ = ["print_module"]
