"""Plants a fault in an operator, a pass and a kernel in turn, and times how `reduce` finds it in a whole model."""

from __future__ import annotations

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

from tensorkiln.driver.splits import read_splits
from tensorkiln.flags import Flags
from tensorkiln.triage.blame.specimens import Specimen
from tensorkiln.triage.cases import open_case
from tensorkiln.triage.reduction.reducer import reduce
from tensorkiln.triage.validation.subjects import Subject

faults: Any = import_module("tests.support.faults")


def _subtract_residual(operation: Any, operands: list[Any]) -> Any:
    is_residual = operation.name == "tk.add" and operation.location.op == "Add"
    return operands[0] - operands[1] if is_residual else None


def _drop_erf(operation: Any, operands: list[Any]) -> Any:
    return operands[0] if operation.name == "tk.erf" else None


def _is_wide(x: Any, weights: Any, *others: Any) -> bool:
    return bool(weights.shape[0] == 2048)


# For each model: the fault, the stage that it is in, and the operator whose first node it spoils.
_FAULTS = {
    "resnet50": [
        (lambda: faults.in_operator("Conv", when=_is_wide), "lower", "Conv"),
        (lambda: faults.in_pass("layout", _subtract_residual), "layout", "Add"),
        (lambda: faults.in_kernels("tk.max"), "generate", "Relu"),
    ],
    "minilm": [
        (lambda: faults.in_operator("Softmax"), "lower", "Softmax"),
        (lambda: faults.in_pass("layout", _drop_erf), "layout", "Erf"),
        (lambda: faults.in_kernels("tk.sqrt"), "generate", "Sqrt"),
    ],
}


def _first_spoilt(model: Path, op: str) -> set[str | None]:
    """The nodes that the fault spoils with none of them upstream."""
    spoilt_values, first = set(), set()
    for node in Specimen(Subject.read(model, Flags()).module, None).nodes:
        is_downstream = not spoilt_values.isdisjoint(node.operands)
        is_spoilt = node.location.op == op and (op != "Conv" or _is_wide(*(x.type for x in node.operands)))
        if is_spoilt and not is_downstream:
            first.add(node.location.node)
        if is_spoilt or (is_downstream and node.location.op != "Shape"):
            spoilt_values.update(node.results)
    return first


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(_FAULTS))
    parser.add_argument("--zoo", type=Path, required=True, help="the folder that benchmarks.models built them in")
    options, all_right = parser.parse_args(), True
    for name in options.models:
        model = options.zoo / name / "model.onnx"
        for plant, stage, op in _FAULTS[name]:
            start = time.monotonic()
            with plant():
                found = reduce(read_splits(model, Flags())[0], case=open_case(model))
            assert found.blame is not None and found.specimen.data is not None
            seconds, nodes = time.monotonic() - start, len(found.specimen.nodes)
            is_right = found.blame.stage == stage and found.blame.node.node in _first_spoilt(model, op) and nodes <= 3
            all_right &= is_right
            shapes = [list(value.shape) for value in found.specimen.data.inputs]
            blamed = f"{found.blame.node.describe_node()} in {found.blame.stage}"
            print(f"{name}: {found.nodes_before} -> {nodes} nodes, {shapes}, {seconds:.1f} s; {blamed}: {is_right}")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
