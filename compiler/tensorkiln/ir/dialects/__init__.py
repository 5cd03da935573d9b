"""The operations that we share with upstream MLIR and torch-mlir. Importing this package defines them."""

from tensorkiln.ir.dialects import addresses, arith, func, math, memref, onnx, scf, torch, vector

__all__ = ["addresses", "arith", "func", "math", "memref", "onnx", "scf", "torch", "vector"]
