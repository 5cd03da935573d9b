"""Where MLIR text and an ONNX file mean different things, a dump and a reproducer in either form keep the meaning."""

import numpy as np
import onnx
import pytest
from tests.support.compiling import ONNX_RUNTIME, assert_outputs, build, rejection_of
from tests.support.mlir import torch_function, upstream, vtensor
from tests.support.models import text_model

from tensorkiln.flags import Flags
from tensorkiln.ir.text import print_module
from tensorkiln.triage.blame.specimens import Specimen
from tensorkiln.triage.validation.subjects import Subject

RAMP = np.arange(5, dtype=np.float32).reshape(1, 5)
COLUMN = np.arange(3, dtype=np.float32).reshape(1, 1, 3)


def one_node(name, source, result, *, attributes="", operands=(), before="", opset=21):
    values, types = zip(("%x", source), *operands, strict=True)
    node = f'torch.operator "onnx.{name}"({", ".join(values)}) {{{attributes}}} : ({", ".join(types)}) -> {result}'
    return torch_function(f"%x: {source}", result, f"{before}\n%y = {node}\nreturn %y : {result}", opset=opset)


def mlir_resize(extra=""):
    return one_node(
        "Resize",
        vtensor("1,5"),
        vtensor("1,3"),
        attributes=f'torch.onnx.mode = "linear", torch.onnx.coordinate_transformation_mode = "align_corners"{extra}',
        operands=[("%none", "!torch.none"), ("%scales", vtensor("2"))],
        before=f"""%none = torch.constant.none
            %scales = torch.vtensor.literal(dense<[1.0, 0.75]> : tensor<2xf32>) : {vtensor("2")}""",
    )


def onnx_resize():
    return text_model(
        """(float[1, 5] x) => (float[1, 3] y) {
            y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, "", scales)
        }""",
        constants={"scales": np.float32([1, 0.75])},
    )


def mlir_squeeze(source="?,1,3", opset=21):
    return one_node("Squeeze", vtensor(source), vtensor("?,3"), opset=opset)


def saved(model, folder):
    path = folder / ("source.mlir" if isinstance(model, str) else "source.onnx")
    path.write_bytes(model.encode() if isinstance(model, str) else model.SerializeToString())
    return path


def rewritten(path, *forms):
    """Read and written again as each form in turn."""
    for step, form in enumerate(forms):
        module = Subject.read(path, Flags()).module
        path = path.with_name(f"step{step}.{'onnx' if form == 'onnx' else 'mlir'}")
        if form == "dump":
            path.write_text(print_module(module, weights=True))
        else:
            Specimen(module, None).write(path)
    return path


CASES = {
    # 0.75 of 5 is 3.75, and that is rounded down to 3.
    "corners by the unrounded size": (mlir_resize(), RAMP, [[0, 4 / 2.75, 8 / 2.75]]),
    "corners by the rounded size": (onnx_resize(), RAMP, [[0, 2, 4]]),
    "a squeeze to the declared rank": (mlir_squeeze(), COLUMN, [[0, 1, 2]]),
    "a squeeze by the run's sizes": (
        text_model("(float[N, 1, 3] x) => (float[N, 3] y) { y = Squeeze(x) }"),
        COLUMN,
        [0, 1, 2],
    ),
    # Before opset 13, Softmax takes all the trailing axes as one.
    "a node's own opset": (
        one_node("Softmax", vtensor("1,2,2"), vtensor("1,2,2"), attributes="torch.onnx_meta.version = 11 : si64"),
        np.zeros((1, 2, 2), np.float32),
        np.full((1, 2, 2), 0.25),
    ),
    "a stale declaration": (
        text_model("(float[1, 5] x) => (float[1, 5] y) <float[7] n> { n = Neg(x) y = Abs(n) }"),
        RAMP,
        RAMP,
    ),
    "a regressor declared with one column": (
        text_model(
            """(float[1, 5] x) => (float[1, 1] y) {
                y = ai.onnx.ml.LinearRegressor
                    <targets = 2, coefficients = [1., 1., 1., 1., 1., 0., 0., 0., 0., 1.]> (x)
            }""",
            domains={"ai.onnx.ml": 1},
        ),
        RAMP,
        [[10, 4]],
    ),
    "a wrong rank after an If": (
        text_model(
            """(float[1, 5] x) => (float[5] y) {
                y = If(yes) <then_branch = t() => (a) { a = Abs(x) }, else_branch = e() => (b) { b = Neg(x) }>
            }""",
            constants={"yes": np.array(True)},
        ),
        RAMP,
        RAMP,
    ),
}
ROUTES = pytest.mark.parametrize("forms", ["", "dump", "onnx", "mlir", "onnx mlir", "mlir onnx"])


@ROUTES
@pytest.mark.parametrize("case", CASES)
def test_a_model_computes_the_same_in_every_form(case, forms, tmp_path):
    model, x, expected = CASES[case]
    path = rewritten(saved(model, tmp_path), *forms.split())
    assert_outputs(build(path).run([x]), [np.float32(expected)])


@ROUTES
def test_the_declared_types_of_mlir_bind_in_every_form(forms, tmp_path):
    right, wrong = vtensor("5"), vtensor("7")
    body = f"""%n = torch.operator "onnx.Neg"(%x) : ({right}) -> {wrong}
        %y = torch.operator "onnx.Abs"(%n) : ({wrong}) -> {right}
        return %y : {right}"""
    path = rewritten(saved(torch_function(f"%x: {right}", right, body), tmp_path), *forms.split())
    assert [found.code for found in rejection_of(path).diagnostics] == ["shape-mismatch"]


@ROUTES
def test_a_squeeze_whose_types_name_no_axes_keeps_its_fixed_rank(forms, tmp_path):
    compiled = build(rewritten(saved(mlir_squeeze("?,?,3"), tmp_path), *forms.split()))
    assert compiled.run([np.zeros((2, 1, 3), np.float32)])[0].shape == (2, 3)
    with pytest.raises(Exception, match="does not leave the rank 2"):
        compiled.run([COLUMN])


@pytest.mark.parametrize(("source", "opset"), [("?,1,3", 11), ("?,1,3", 21), ("?,3", 21)])
def test_onnx_runtime_squeezes_a_reproducer_as_its_mlir_meant(source, opset, tmp_path):
    model = onnx.load(rewritten(saved(mlir_squeeze(source, opset), tmp_path), "onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert_outputs(ONNX_RUNTIME.run(model, [COLUMN if "1" in source else COLUMN[0]]), [COLUMN[0]])


def test_other_tools_take_reproducers_that_state_a_meaning(tmp_path):
    model = onnx.load(rewritten(saved(mlir_resize(), tmp_path), "onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert ONNX_RUNTIME.run(model, [RAMP])[0].shape == (1, 3)
    text = rewritten(saved(onnx_resize(), tmp_path), "mlir").read_text()
    assert "tk.unrounded_corners = false" in upstream(text)


def with_metadata(key, value):
    model = onnx_resize()
    (model if key == "tk.binding" else model.graph.node[-1]).metadata_props.add(key=key, value=value)
    return model


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (mlir_resize(", tk.unrounded_corners = 3"), "must be true or false"),
        (f'module attributes {{tk.binding = "most"}} {{\n{mlir_resize()}}}', "must be one of: all, output-elements"),
        (with_metadata("tk.unrounded_corners", "yes"), "is not JSON"),
        (with_metadata("tk.unrounded_corners", "1"), "must be true or false"),
        (with_metadata("tk.opsets", "[11]"), "domains and their versions"),
        (with_metadata("tk.opsets", '{"": 0}'), "a positive integer"),
        (with_metadata("tk.binding", "{}"), "must be one of: all, output-elements"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_meaning_that_is_stated_wrongly_is_refused(model, words, tmp_path):
    assert words in rejection_of(saved(model, tmp_path)).diagnostics[0].message
