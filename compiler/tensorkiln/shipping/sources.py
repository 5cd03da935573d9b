"""Renders the templates of the source files that ship."""

from __future__ import annotations

import json
from typing import Any

import jinja2


def _quote(text: object) -> str:
    """A user's text as an ASCII literal that can neither end a comment nor, in C, form a trigraph."""
    return json.dumps(text).replace("/", "\\/").replace("*", "\\u002a").replace("??", "?\\u003f")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["quote"] = _quote


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.jinja").render(**values)
