"""Flags as users write them: ours, those of IREE and MLIR, and whole pasted command lines."""

from tensorkiln.flags.parsing.options import UsageError, format_flags
from tensorkiln.flags.parsing.parser import ParsedFlags, parse_flags
from tensorkiln.flags.parsing.run_lines import RunLine, parse_run_line

__all__ = ["ParsedFlags", "RunLine", "UsageError", "format_flags", "parse_flags", "parse_run_line"]
