"""Judges a model by another program's failure on it, for `reduce --check`."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tensorkiln.flags.parsing import UsageError

_TELLING = re.compile(r"error|assert|abort|fail|fatal|exception|panic", re.IGNORECASE)
# What changes as a model shrinks: places, paths, SSA values, shapes, numbers, and quoted names but for `dialect.op`.
_INCIDENTAL = re.compile(
    r"""loc\(.*?\)|\S*:\d+|\S*[/\\]\S*|%[\w#]+|<[^<>"]*>|\[[^\[\]]*\]|0x\w+|\d+"""
    r"""|(?P<operation>["'][a-z]+\.[A-Za-z][\w.]*["'])|"[^"]*"|'[^']*'"""
)


@dataclass(frozen=True)
class OutsideCheck:
    """A command in which `{}` stands for the model's file. Without one, the file is the last argument."""

    command: str
    timeout: float

    def words(self, model: Path) -> list[str]:
        try:
            words = shlex.split(self.command)
        except ValueError as error:
            raise UsageError(f"cannot read --check: {str(error).lower()}") from None
        if not words:
            raise UsageError("--check needs a command")
        return [word.replace("{}", str(model)) for word in words] if "{}" in self.command else [*words, str(model)]

    def failure(self, model: Path) -> str | None:
        """The exit status and the gist of the first error, or None if the command succeeds. No shell is involved."""
        words = self.words(model)
        try:
            ended = subprocess.run(
                words, stdin=subprocess.DEVNULL, capture_output=True, timeout=self.timeout, check=False
            )
        except subprocess.TimeoutExpired:
            return "timeout"
        except OSError as error:
            raise UsageError(f"cannot run --check's '{words[0]}': {error.strerror}") from None
        if ended.returncode == 0:
            return None
        lines = (ended.stderr + b"\n" + ended.stdout[:65536]).decode(errors="replace").splitlines()
        # A Python traceback quotes source lines, indented, before it names the error.
        first = next((line for line in lines if _TELLING.search(line) and not line.startswith(" ")), "")
        gist = re.findall(r"[A-Za-z][\w.]*", _INCIDENTAL.sub(lambda match: match["operation"] or " ", first[:2000]))
        return f"exit {ended.returncode}: {' '.join(gist)[:300]}".rstrip(": ")
