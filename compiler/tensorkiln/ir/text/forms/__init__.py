"""The custom syntax of each dialect, in the notation of `grammar`. Importing this package declares the forms."""

from tensorkiln.ir.text.forms import elementwise, func, memref, scf, torch, vector

__all__ = ["elementwise", "func", "memref", "scf", "torch", "vector"]
