from dataclasses import dataclass, field

import numpy as np
import pytest
from tests.support import faults
from tests.support.compiling import build, rejection_of
from tests.support.models import random_array, text_model

import tensorkiln
from tensorkiln.codegen.llvm import writer
from tensorkiln.diagnostics import Location
from tensorkiln.driver.compilation import compile_model
from tensorkiln.driver.report import Observer
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.ir.operations import Operation
from tensorkiln.ir.types import INT32, TensorType
from tensorkiln.pipeline import PASSES

MODEL = text_model(
    "(float[N, 4] x) => (y) { [first] p = MatMul(x, w) [second] y = Exp(p) }", constants={"w": random_array(4, 3)}
)


@dataclass
class Recorder(Observer):
    dumps: list = field(default_factory=list)

    def dumped(self, dump):
        self.dumps.append(dump)


def compile_recording(tmp_path, *flags):
    recorder = Recorder()
    return compile_model(MODEL, tmp_path / "model.so", parse_flags(flags).flags, recorder), recorder.dumps


def test_every_stage_is_timed_and_dumps_reach_assembly(tmp_path):
    report, dumps = compile_recording(tmp_path, "--print-ir-after-all")
    stages = ["parse", *(step.name for step in PASSES), "llvm", "weights", "codegen", "link"]
    assert [timing.pass_name for timing in report.timings] == stages
    assert [dump.pass_name for dump in dumps] == [*stages[:-3], "codegen"]
    assert [dump.language for dump in dumps[-3:]] == ["mlir", "llvm", "asm"]


def test_a_fused_kernel_keeps_all_of_its_nodes(tmp_path):
    _, (dump,) = compile_recording(tmp_path, "--print-ir-after=fuse", "--print-locations")
    assert "first" in dump.text and "second" in dump.text


def test_an_unknown_pass_to_dump_is_a_warning(tmp_path):
    report, dumps = compile_recording(tmp_path, "--print-ir-after=fuze")
    assert (report.outcome, [found.code for found in report.diagnostics], dumps) == ("ok", ["unknown-pass"], [])


def test_an_exception_in_a_pass_names_it_and_the_node_and_gives_the_ir_before(tmp_path):
    with faults.in_pass("layout", lambda operation, operands: {}["key"] if operation.name == "tk.exp" else None):
        report, (dump,) = compile_recording(tmp_path, "-O2")
    (found,) = report.diagnostics
    assert (report.outcome, found.stage, found.location.node) == ("crash", "layout", "second")
    assert "KeyError" in found.message and "tensorkiln compile model.onnx" in found.help and "-O2" in found.help
    assert (dump.pass_name, dump.when) == ("layout", "before") and "tk.exp" in dump.text


def test_an_exception_in_a_kernel_names_the_node_and_not_one_that_it_was_looking_at(tmp_path):
    def fail(register):
        bystander = Operation("tk.neg", (), (), Location("elsewhere", node="bystander"))
        raise KeyError(bystander.name)

    with faults.in_kernels("tk.exp", fail):
        report, _ = compile_recording(tmp_path, "-O0")
    (found,) = report.diagnostics
    assert (report.outcome, found.stage, found.location.node) == ("crash", "generate", "second")


def test_an_exception_in_translating_to_llvm_names_the_node(tmp_path, monkeypatch):
    monkeypatch.setitem(writer._TRANSLATORS, "tk.weights", lambda *_: 1 / 0)
    report, _ = compile_recording(tmp_path)
    (found,) = report.diagnostics
    assert (report.outcome, found.stage, found.location.node) == ("crash", "llvm", "first")


def test_a_pass_that_breaks_the_ir_is_named(tmp_path):
    def spoil(operation, operands):
        if operation.name == "tk.exp":
            operation.result.type = TensorType(INT32, operation.result.type.shape)

    with faults.in_pass("layout", spoil):
        report, _ = compile_recording(tmp_path)
    (found,) = report.diagnostics
    assert (report.outcome, found.code) == ("crash", "broken-ir") and "the pass 'layout'" in found.message


def test_all_unsupported_operators_come_in_one_answer():
    text = "(float[2] x) => (y) { [a] p = acme.Foo(x) [b] q = Relu(p) [c] y = acme.Bar(q) }"
    error = rejection_of(text_model(text, domains={"acme": 1}))
    assert (error.outcome, [found.location.node for found in error.diagnostics]) == ("unsupported", ["a", "c"])


def test_input_shapes_can_be_fixed_but_not_contradicted():
    assert build(MODEL, "--input-shape=x:5x4").signature["outputs"][0]["type"]["shape"] == [5, 3]
    assert [found.code for found in rejection_of(MODEL, "--input-shape=x:5x6").diagnostics] == ["bad-input-shape"]
    assert [found.code for found in rejection_of(MODEL, "--input-shape=z:5x4").diagnostics] == ["bad-input-shape"]


def test_a_shape_from_data_that_overflows_is_an_error_and_no_stray_write():
    model = build(text_model("(int64[2] shape) => (y) { [fill] y = ConstantOfShape(shape) }"))
    with pytest.raises(tensorkiln.RunError, match="fill"):
        model.run([np.array([2**32, 2**32])])
    assert model.run([np.array([2, 3])])[0].shape == (2, 3)


def test_a_profile_gives_each_kernel_its_nodes_and_work():
    model = build(MODEL, "--profile")
    for _ in range(3):
        model.run([random_array(10, 4)])
    (kernel,) = model.profile()
    assert kernel.nodes == ("node 'first' (MatMul)", "node 'second' (Exp)")
    assert (kernel.calls, kernel.operations) == (3, 3 * (2 * 10 * 4 * 3 + 10 * 3)) and kernel.seconds > 0
    assert build(MODEL).profile() == []
