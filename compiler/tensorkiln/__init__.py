"""Compile ONNX models to native libraries, and run them."""
