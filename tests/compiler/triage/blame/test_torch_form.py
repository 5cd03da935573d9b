import numpy as np
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build
from tests.support.models import random_array, text_model

from tensorkiln.flags import Flags
from tensorkiln.triage.blame.specimens import Specimen
from tensorkiln.triage.blame.torch_form import print_torch_form
from tensorkiln.triage.validation.subjects import Subject


def test_a_model_written_in_torch_mlirs_form_computes_the_same(tmp_path):
    model = text_model(
        """(bool flip, float[N, 2] x) => (float[N, 2] y, z) {
            low = Clip(x, "", top)
            bent = LeakyRelu <alpha = 0.3> (low)
            y = If(flip) <then_branch = t() => (a) { a = Neg(bent) }, else_branch = e() => (b) { b = Abs(x) }>
            z = com.microsoft.Gelu(y)
        }""",
        constants={"top": np.float32(0.5)},
        domains={"com.microsoft": 1},
    )
    text = print_torch_form(Subject.read(model, Flags()).module)
    assert 'torch.operator "onnx.Gelu"' not in text, "the default domain has a Gelu too"
    (tmp_path / "model.mlir").write_text(text)
    inputs = {"flip": np.array(True), "x": random_array(3, 2)}
    assert_outputs(build(tmp_path / "model.mlir").run(inputs), ONNX_RUNTIME.run(model, list(inputs.values())))


def test_a_reproducers_mlir_states_the_types_that_its_onnx_leaves_out(tmp_path):
    module = Subject.read(text_model("(float[2, 3] x) => (y) { n = Neg(x) y = Transpose(n) }"), Flags()).module
    text = Specimen(module, None).write(tmp_path / "model.mlir").read_text()
    assert "!torch.none" not in text
    assert "-> !torch.vtensor<[3,2],f32>" in text
