"""Writes case folders for tests."""

import numpy as np
import onnx
from onnx import numpy_helper
from tests.support.models import text_model

NEGATE = "(float[N] x) => (float[N] y) { y = Neg(x) }"
X = np.float32([1, -2, 3])


def write_case(folder, model=NEGATE, inputs=(X,), outputs=(-X,), settings=None):
    """`model` may be text. With no `inputs` the case has no data."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(text_model(model) if isinstance(model, str) else model, folder / "model.onnx")
    for kind, arrays in (("input", inputs), ("output", outputs if inputs else ())):
        for position, array in enumerate(arrays):
            (folder / "test_data_set_0").mkdir(exist_ok=True)
            onnx.save_tensor(numpy_helper.from_array(array), folder / "test_data_set_0" / f"{kind}_{position}.pb")
    if settings is not None:
        (folder / "case.toml").write_text(settings)
    return folder
