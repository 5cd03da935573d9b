"""Writes what was asked for beside a library. The writers are imported only then, since most compilations want none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tensorkiln.runtime.abi import WEIGHTS_SUFFIX
from tensorkiln.shipping import SelfTest
from tensorkiln.shipping.versions import derive_version

if TYPE_CHECKING:
    from tensorkiln.codegen.program import Program
    from tensorkiln.flags import Flags
    from tensorkiln.runtime.signature import Signature

ARCHIVE_SUFFIX = ".bundle.tar"


@dataclass(frozen=True)
class Shipment:
    """What flags cannot say: a folder to write the bundle into, and how to get its test data."""

    bundle: Path | None = None
    read_self_test: Callable[[Signature], SelfTest | None] = lambda _: None

    def write(self, program: Program, library: Path, flags: Flags) -> list[Path]:
        """Returns the files that now stand beside the library."""
        companions = [Path(f"{library}{WEIGHTS_SUFFIX}")] if program.has_weights_file else []
        wants_bundle = self.bundle is not None or flags.emit_bundle
        if not (wants_bundle or flags.emit_wheel):
            return companions
        version = flags.model_version or derive_version(library)
        if wants_bundle:
            from tensorkiln.shipping.bundle import write_bundle

            archive = library.with_suffix(ARCHIVE_SUFFIX) if flags.emit_bundle else None
            self_test = self.read_self_test(program.signature)
            write_bundle(program, library, version, self_test, folder=self.bundle, archive=archive)
            companions += [archive] if archive else []
        if flags.emit_wheel:
            from tensorkiln.shipping.wheel import write_wheel

            companions.append(write_wheel(program, library, version, library.parent))
        return companions
