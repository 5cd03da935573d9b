"""The custom syntax of each dialect, parser beside printer. Importing this package defines the forms."""

from tensorkiln.ir.text.forms import elementwise, func, memref, scf, torch, vector

__all__ = ["elementwise", "func", "memref", "scf", "torch", "vector"]
