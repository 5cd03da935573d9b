"""An input that has a default becomes overridable by itself where test data feeds it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tensorkiln.data.datasets import Interface
from tensorkiln.data.values import DataError
from tensorkiln.diagnostics import CompileError, Findings, RejectionError
from tensorkiln.driver.splits import Split, read_split
from tensorkiln.flags import Flags
from tensorkiln.frontends.onnx.defaults import inputs_with_defaults
from tensorkiln.frontends.onnx.loading import load_model
from tensorkiln.frontends.sources import ModelFile, find_model
from tensorkiln.ir.operations import DEFAULTS, Operation, entry_function
from tensorkiln.triage.cases.case import Case
from tensorkiln.triage.cases.reading import read_data_sets


def fed_by(case: Case, split: Split) -> Split:
    """A fault in the model is left for its compilation to explain, and one in the data for its validation."""
    if split.refusal is not None or split.section is not None:
        return split
    try:
        candidates = _candidates(split) if case.data_files else []
        if not set(candidates).difference(split.flags.overridable):
            return split
        module = read_split(_overriding(split, candidates), Findings())
        _put_first(module, split.flags.overridable)
        data_sets = read_data_sets(case, module)
    except (RejectionError, CompileError, DataError, OSError):
        return split
    fed = [name for name in candidates if any(name not in data.left_out for data in data_sets)]
    return _overriding(split, fed) if fed else split


def _candidates(split: Split) -> list[str]:
    model = split.source
    if isinstance(model, Path | ModelFile):
        model = load_model(find_model(model, split.name), Findings())
    return inputs_with_defaults(model.graph)


def _overriding(split: Split, names: list[str]) -> Split:
    more = Flags(overridable=tuple(dict.fromkeys([*split.flags.overridable, *names])))
    return replace(split, flags=split.flags.overridden_by(more))


def _put_first(module: Operation, asked: tuple[str, ...]) -> None:
    """A file that has only a number means one of the inputs that were asked for, while there are any."""
    arguments, start = entry_function(module).body.arguments, Interface.of(module).required_count
    pairs = zip(arguments[start:], module.attributes[DEFAULTS], strict=True)
    arguments[start:], module.attributes[DEFAULTS] = zip(
        *sorted(pairs, key=lambda pair: pair[0].name not in asked), strict=True
    )
