"""Readers that turn a model file into ONNX-level IR."""
