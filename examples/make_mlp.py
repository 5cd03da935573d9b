"""Writes the example model that ships in the package: a small classifier with seeded weights and any batch size."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

DESTINATION = Path(__file__).parents[1] / "compiler" / "tensorkiln" / "examples" / "mlp.onnx"
GRAPH = """
<ir_version: 8, opset_import: ["": 17], producer_name: "tensorkiln">
mlp (float[batch, 64] x) => (float[batch, 10] probabilities) {
    [hidden_layer] hidden = Gemm(x, hidden_weights, hidden_bias)
    [activation] active = Relu(hidden)
    [output_layer] logits = Gemm(active, output_weights, output_bias)
    [softmax] probabilities = Softmax(logits)
}
"""
SHAPES = {"hidden_weights": (64, 32), "hidden_bias": (32,), "output_weights": (32, 10), "output_bias": (10,)}


def main() -> None:
    random = np.random.default_rng(0)
    model = parser.parse_model(GRAPH)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal(shape, np.float32) / 8, name))
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, DESTINATION)


if __name__ == "__main__":
    main()
