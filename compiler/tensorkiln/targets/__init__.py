"""The machines that we compile for, and the toolchain that links for them."""
