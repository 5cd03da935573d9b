"""Flags as users write them: ours, those of IREE and MLIR, and whole pasted command lines."""

from tensorkiln.flag_parsing.options import UsageError, format_flags
from tensorkiln.flag_parsing.parser import ParsedFlags, parse_flags
from tensorkiln.flag_parsing.run_lines import RunLine, parse_run_line

__all__ = ["ParsedFlags", "RunLine", "UsageError", "format_flags", "parse_flags", "parse_run_line"]
