"""Signal processing. The window functions need no code: their ONNX function bodies serve."""
