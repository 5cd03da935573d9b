from tests.support.mlir import SAMPLES, parse

from tensorkiln.ir.text import print_module
from tensorkiln.ir.text.tracing import TracingPrinter


def trace(module):
    return TracingPrinter(generic=False, weights=False, locations=False).trace(module)


def test_tracing_changes_no_text():
    module = parse((SAMPLES / "every_form.mlir").read_text())
    assert trace(module)[0] == print_module(module)


def test_each_line_has_its_operations_location_even_beside_a_name_that_looks_like_a_mark():
    module = parse('module {\n\nfunc.func @f() attributes {a = "\\000\\00"} {\n\n\nreturn\n}\n}')
    assert [location and location.line for location in trace(module)[1]] == [1, 3, 6, 3, 1, None]
