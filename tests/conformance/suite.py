"""The `node` and `simple` suites of the onnx package, as case folders."""

import contextlib
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tensorkiln.data.datasets import DataSet, Interface, write_data_set
from tensorkiln.frontends.onnx.ordering import subgraphs
from tensorkiln.frontends.onnx.types import read_type
from tensorkiln.triage.cases import find_cases
from tensorkiln.triage.cases.settings import read_expected_failures

# Generating the node cases takes 20 s, so they are kept.
_CACHE = Path(__file__).parents[2] / ".conformance_cache" / f"onnx-{onnx.__version__}"
_OPERATORS = "operators.json"


def conformance_cases():
    """Named `node/test_abs` and `simple/test_shrink`, each with the suite's own tolerance."""
    if not _CACHE.is_dir():
        _CACHE.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE.parent) as scratch:
            _generate(Path(scratch, "suite"))
            with contextlib.suppress(OSError):  # Another process was quicker.
                Path(scratch, "suite").rename(_CACHE)
    return find_cases([_CACHE])


def operators_by_case():
    return json.loads((_CACHE / _OPERATORS).read_text())


def expected_failures():
    return read_expected_failures(Path(__file__).with_name("expected_failures.toml"))


def _generate(root):
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        cases = [(kind, case) for kind in ("node", "simple") for case in load_model_tests(kind=kind)]
    operators = {}
    for kind, case in cases:
        folder = root / kind / case.name
        if case.model_dir:
            shutil.copytree(case.model_dir, folder)
        else:
            _write_case(folder, case)
        (folder / "case.toml").write_text(f"[comparison]\nrtol = {case.rtol}\natol = {case.atol}\n")
        operators[f"{kind}/{case.name}"] = sorted(set(_operators(onnx.load(folder / "model.onnx").graph)))
    (root / _OPERATORS).write_text(json.dumps(operators))


def _write_case(folder, case):
    folder.mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    graph = case.model.graph
    interface = Interface(*_names_and_types(graph.input), *_names_and_types(graph.output))
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data = DataSet(f"test_data_set_{number}", [*map(_as_value, inputs)], [*map(_as_value, outputs)])
        write_data_set(folder, data, interface)


def _names_and_types(values):
    return tuple(value.name for value in values), tuple(read_type(value.type) for value in values)


def _as_value(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _operators(graph):
    for node in graph.node:
        yield node.op_type
        for subgraph in subgraphs(node):
            yield from _operators(subgraph)
