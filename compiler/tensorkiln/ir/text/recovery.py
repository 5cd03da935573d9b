"""Finds where to go on after an operation that cannot be read, so that one answer holds every independent error."""

from __future__ import annotations

import re

from tensorkiln.ir.text.scanner import Scanner
from tensorkiln.ir.text.scopes import Use

# These are compiled only once there is an error.
_STATEMENT = (
    r'%[\w$.-]+(?::\d+)?(?:\s*,\s*%[\w$.-]+(?::\d+)?){0,64}\s*=|"[\w$.]+"\s*\(|\^|[#!][\w$]+\s*=|\{-#'
    r"|[a-z_]\w*\.[\w.]++(?![ \t]*[=<,])|(?:return|call|module|func)\b"
)
_SYMBOL_DEFINITION = r'[\w.]*(?:func|global)\b[^@\n]{0,40}@"?([\w$.]+)'


def skip_operation(scanner: Scanner, start: int, fault: int) -> tuple[list[Use], str | None]:
    """Move to the first statement that begins a line after `fault`, or to the brace that closes this region.

    Gives the values and the symbol that the unreadable text may have defined.
    """
    column = scanner.locate(start).column or 0
    statement, definition = re.compile(_STATEMENT), re.compile(_SYMBOL_DEFINITION).match(scanner.text, start)
    values, braces, parentheses = [], 0, 0
    scanner.seek(start)
    while token := scanner.token:
        if braces == 0 and scanner.start > start and scanner.start >= fault:
            starts_statement = scanner.at_line_start and statement.match(scanner.text, scanner.start)
            is_continued = starts_statement and parentheses > 0 and (scanner.locate(scanner.start).column or 0) > column
            if (starts_statement and not is_continued) or (token == "}" and scanner.at_line_start):
                break
        if token.startswith("%") and braces == 0 and definition is None:
            values.append(Use(token.partition("#")[0], scanner.start))
        braces = max(braces + (token == "{") - (token == "}"), 0)
        parentheses += (token == "(") - (token == ")")
        scanner.advance()
    return values, definition[1] if definition else None
