"""Measurements of speed. Each is a module to run from the checkout, such as `python -m benchmarks.models`."""

import os

# ONNX Runtime reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
