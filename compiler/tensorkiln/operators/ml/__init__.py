"""The operators of `ai.onnx.ml`. Where their specification is silent, they do as ONNX Runtime does."""
