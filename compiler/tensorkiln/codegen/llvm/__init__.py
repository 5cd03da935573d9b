"""Translates the loop level to LLVM's text. Importing the package registers every translation."""

from tensorkiln.codegen.llvm import arithmetic as arithmetic
from tensorkiln.codegen.llvm import bits as bits
from tensorkiln.codegen.llvm import control as control
from tensorkiln.codegen.llvm import dots as dots
from tensorkiln.codegen.llvm import memory as memory
from tensorkiln.codegen.llvm.writer import Translation, translate

__all__ = ["Translation", "translate"]
