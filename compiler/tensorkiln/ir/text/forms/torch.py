"""The syntax of torch-mlir's ONNX form."""

from tensorkiln.ir.dialects.torch import NONE
from tensorkiln.ir.text.forms.func import YIELDED
from tensorkiln.ir.text.grammar import form
from tensorkiln.ir.text.grammar.directives import string

form(
    "torch.operator",
    "#name($operands*) : @signature(type($operands), type(results)) {^graphs*}?",
    name=string("the operator's name, in quotes", "onnx.Add"),
)
form("torch.operator_terminator", YIELDED)
form("torch.vtensor.literal", "(#value) : type(result)")
form("torch.constant.none", "attr-dict", result=NONE)
