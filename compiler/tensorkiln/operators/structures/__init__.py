"""Sequences, optionals and maps. They exist only during lowering: the IR and the C ABI see their tensors."""
