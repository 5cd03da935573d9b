"""From ONNX operators to primitives: checks each node against its schema, and runs its operator."""
