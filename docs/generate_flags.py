"""Writes the table of flags in docs/cli.md from the model of flags: python -m docs.generate_flags"""

from __future__ import annotations

from pathlib import Path

from tensorkiln.flags.parsing.options import OPTIONS, Option

PAGE = Path(__file__).with_name("cli.md")

_START = "<!-- Written by `python -m docs.generate_flags`. -->\n"
_END = "<!-- End of the flags. -->"


def render() -> str:
    """The page, with its table up to date."""
    page = PAGE.read_text(encoding="utf-8")
    rows = ["", "| flag | default | meaning |", "| --- | --- | --- |", *map(_row, OPTIONS.values()), "", ""]
    return page[: page.index(_START)] + _START + "\n".join(rows) + page[page.index(_END) :]


def _row(option: Option) -> str:
    default = f"`{option.default}`" if option.kind == "value" and option.default not in (None, "") else ""
    return f"| `{option.usage}` | {default} | {option.description} |"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
