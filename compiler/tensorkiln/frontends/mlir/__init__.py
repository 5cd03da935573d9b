"""The MLIR front end: torch-mlir's ONNX form, functions of loops, and our own dumps."""
