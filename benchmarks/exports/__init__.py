"""Holds the compiler to ONNX Runtime on what PyTorch's exporters write, and on what ONNX Runtime's tools make of it."""
