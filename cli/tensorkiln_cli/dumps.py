"""Where a local compilation's dumps go."""

from __future__ import annotations

import sys
from pathlib import Path

from tensorkiln.driver.children import AnnouncingObserver
from tensorkiln.driver.report import Dump
from tensorkiln.flags import Flags


class DumpWriter(AnnouncingObserver):
    """Writes to `folder`, or else to standard error as MLIR's tools do. The IR before a crash goes beside `output`."""

    def __init__(self, flags: Flags, folder: Path | None, output: Path) -> None:
        self._flags, self._folder, self._output = flags, folder, output
        self._count = 0

    def dumped(self, dump: Dump) -> None:
        self._count += 1
        name, flags = dump.file_name, self._flags
        if self._folder is not None:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / f"{self._count:02}-{name}").write_text(dump.text, encoding="utf-8")
        elif dump.when == "before" and not (flags.print_ir_before_all or dump.pass_name in flags.print_ir_before):
            path = self._output.with_name(f"{self._output.stem}.{name}")
            path.write_text(dump.text, encoding="utf-8")
            print(f"The IR before '{dump.pass_name}' is in {path}", file=sys.stderr)
        else:
            print(f"// -----// IR Dump {dump.when.title()} {dump.pass_name} //----- //\n{dump.text}", file=sys.stderr)


def wants_dumps(flags: Flags) -> bool:
    return bool(flags.print_ir_before or flags.print_ir_after or flags.print_ir_before_all or flags.print_ir_after_all)
