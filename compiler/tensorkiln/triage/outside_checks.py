"""Judges a model by another program's failure on it, for `reduce --check`."""

from __future__ import annotations

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tensorkiln.flag_parsing import UsageError

_TELLING = re.compile(r"error|assert|abort|fail|fatal|exception|panic", re.IGNORECASE)
# Places, quoted names, SSA values, paths and numbers all change as a model shrinks.
_INCIDENTAL = re.compile(
    r"""loc\(.*?\)|"[^"]*"|'(?!\w+\.\w)[^']*'|%[\w#]+|\S*[/\\]\S*|<[^<>]*>|\[[^\[\]]*\]|0x\w+|\d+"""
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
        return f"exit {ended.returncode}: {' '.join(_INCIDENTAL.sub('', first[:2000]).split())[:200]}".rstrip(": ")
