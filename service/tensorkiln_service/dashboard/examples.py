"""The models that a new service offers to compile. Their files ship in `tensorkiln/examples`."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.resources import files

from tensorkiln.diagnostics import Outcome


@dataclass(frozen=True)
class Example:
    file: str
    title: str
    description: str
    outcome: Outcome
    flags: str = "--print-ir-after-all"

    def read(self) -> bytes:
        return files("tensorkiln").joinpath("examples", self.file).read_bytes()


_ALL = (
    Example(
        "mlp.onnx",
        "A small classifier",
        "It compiles, is validated and profiled, and keeps every pass from ONNX to assembly.",
        Outcome.OK,
        "--print-ir-after-all --validate --profile",
    ),
    Example(
        "upsample.mlir",
        "A constant that contradicts a type",
        "MLIR whose Resize asks for a size that its result does not have. See the line marked.",
        Outcome.INVALID,
    ),
    Example(
        "skip_connection.onnxtxt",
        "A skip connection that does not fit",
        "A strided convolution is added to its own input. See the graph around the node.",
        Outcome.INVALID,
    ),
    Example(
        "custom_operator.onnxtxt",
        "An operator from a vendor's domain",
        "The model is valid, but one node has no definition here.",
        Outcome.UNSUPPORTED,
    ),
)
EXAMPLES = {example.file: example for example in _ALL}
