"""One architecture, by one exporter, after one tool. Its file is made once, and so is a failure to make it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.exports import from_torch, from_transformers
from benchmarks.exports.architecture import Architecture
from benchmarks.exports.exporters import EXPORTERS, export
from benchmarks.exports.variants import VARIANTS

ARCHITECTURES = from_transformers.ARCHITECTURES | from_torch.ARCHITECTURES


@dataclass(frozen=True)
class Case:
    cache: Path
    network: str
    exporter: str
    variant: str

    @property
    def name(self) -> str:
        return f"{self.network}/{self.exporter}/{self.variant}"

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.network]

    @property
    def model(self) -> Path:
        return self.cache / f"{self.name}.onnx"

    @property
    def excuse(self) -> Path:
        """Says why there is no model."""
        return self.model.with_suffix(".txt")

    @property
    def failure(self) -> Path:
        """Is there while the last check of it failed."""
        return self.model.with_suffix(".failed")

    @property
    def plain(self) -> Case:
        return replace(self, variant="plain")

    @property
    def is_prepared(self) -> bool:
        return self.model.exists() or self.excuse.exists()

    def prepare(self) -> None:
        """A variant needs its plain export prepared."""
        if self == self.plain:
            self._write(partial(export, self.architecture, self.exporter))
        elif self.plain.model.exists():
            self._write(partial(VARIANTS[self.variant], self.architecture, self.plain.model))
        else:
            self.excuse.write_text("the export failed")

    def _write(self, write: Callable[[Path], None]) -> None:
        draft = self.model.with_suffix(".draft.onnx")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            write(draft)
        except ImportError:
            raise
        except Exception as error:
            cause = error.__cause__ or error
            self.excuse.write_text(f"{type(cause).__name__}: {cause}")
        else:
            draft.rename(self.model)


def all_cases(cache: Path) -> list[Case]:
    cases = (Case(cache, *parts) for parts in product(ARCHITECTURES, EXPORTERS, ["plain", *VARIANTS]))
    return [case for case in cases if case.variant != "fused" or case.architecture.fusions]
