"""The stated limits on an ONNX model. docs/onnx.md lists them."""

# Graphs within graphs, types within types, and calls within calls. Protobuf cannot load graphs much deeper.
MAX_NESTING = 30
# After functions are inlined, where a few lines can otherwise stand for billions of nodes.
MAX_NODES = 1_000_000
MAX_RANK = 32
# What a sparse constant may grow to. A dense one is as large as its data, which the user has really sent.
MAX_DENSIFIED_BYTES = 2 << 30
