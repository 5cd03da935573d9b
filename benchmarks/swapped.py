"""Checks that each of the zoo's models gets the same kernels with the operands of every Add and Mul swapped."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import onnx

from benchmarks import further_zoo, zoo
from tensorkiln.driver.compilation import compile_model
from tensorkiln.driver.report import Dump, Observer
from tensorkiln.flags import Flags

_RECIPES = zoo.RECIPES | further_zoo.RECIPES


class _Loops(Observer):
    text = ""

    def dumped(self, dump: Dump) -> None:
        self.text = dump.text


def _kernels(model: onnx.ModelProto) -> list[str]:
    """The text of every function but the last, which only calls them."""
    with tempfile.TemporaryDirectory() as scratch:
        compile_model(model, Path(scratch, "model.so"), Flags(print_ir_after=("generate",)), loops := _Loops())
    _, *kernels, _ = loops.text.split("func.func")
    return kernels


def _swap(graph: onnx.GraphProto) -> int:
    commuting = [node for node in graph.node if node.op_type in ("Add", "Mul")]
    for node in commuting:
        node.input.reverse()
    return len(commuting) + sum(_swap(attribute.g) for node in graph.node for attribute in node.attribute)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(zoo.RECIPES))
    parser.add_argument("--zoo", type=Path, default=Path("build/zoo"))
    options, differences = parser.parse_args(), 0
    for name in options.models:
        model = onnx.load(zoo.build(name, options.zoo, _RECIPES) / "model.onnx")
        written, count, swapped = _kernels(model), _swap(model.graph), _kernels(model)
        different = sum(one != other for one, other in zip(written, swapped, strict=False))
        different += abs(len(written) - len(swapped))
        print(f"{name}: {count} nodes swapped, {different} of {len(written)} functions differ", flush=True)
        differences += different
    raise SystemExit(bool(differences))


if __name__ == "__main__":
    main()
