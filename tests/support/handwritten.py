"""Libraries whose `tk_main` is written by hand in LLVM's text, to test the runtime and the linker on their own."""

import re
from dataclasses import replace

import numpy as np
from llvmlite import binding

from tensorkiln.codegen.link import link_shared
from tensorkiln.codegen.program import Program
from tensorkiln.codegen.symbols import runtime_symbol
from tensorkiln.codegen.weights import Blob
from tensorkiln.ir.attributes import Elements
from tensorkiln.targets.target import resolve_target

DECLARATIONS = """
declare hidden ptr @tk_weights(ptr)
declare hidden ptr @tk_input(ptr, i64)
declare hidden i64 @tk_input_size(ptr, i64, i64)
declare hidden ptr @tk_reserve(ptr, i64, i64)
declare hidden ptr @tk_extend(ptr, i64, i64)
declare hidden void @tk_output_size(ptr, i64, i64, i64)
declare hidden ptr @tk_output(ptr, i64, i64)
declare hidden void @tk_parallel(ptr, ptr, ptr, i64, i64)
declare hidden void @tk_fail(ptr, ptr, ptr)
"""


def tensor(dtype, *shape):
    return {"kind": "tensor", "dtype": dtype, "shape": list(shape)}


def signature(inputs, outputs):
    sides = {"inputs": inputs, "outputs": outputs}
    return {side: [{"name": name, "type": kind} for name, kind in ports.items()] for side, ports in sides.items()}


def emit(text, target, symbols):
    def symbol(found):
        return symbols.main if found[0] == "tk_main" else runtime_symbol(found[0])

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, reloc="pic", codemodel="small"
    )
    module = binding.parse_assembly(re.sub(r"(?<=@)tk_\w+", symbol, DECLARATIONS + text))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    return machine.emit_object(module)


def program(folder, text, ports, weights=b"", target=None, **options):
    target = target or resolve_target()
    blob = Blob()
    blob.place(Elements.of(np.frombuffer(weights, np.uint8)))
    empty = Program([], blob, ports, target, **options)
    return replace(empty, objects=[emit(text, target, empty.symbols)])


def build(output, *arguments, **options):
    link_shared(program(output.parent, *arguments, **options), output)
    return output


def mapping(result_type, element_type, body, cost=1):
    """A program that sets y[i] = %y for each element %x of its first input, a vector, on the pool."""
    return f"""
define internal void @kernel(ptr %context, ptr %result, i64 %begin, i64 %end, i64 %worker) {{
entry:
  %source = call ptr @tk_input(ptr %context, i64 0)
  %weights = call ptr @tk_weights(ptr %context)
  br label %loop
loop:
  %i = phi i64 [%begin, %entry], [%next, %step]
  %from = getelementptr {element_type}, ptr %source, i64 %i
  %x = load {element_type}, ptr %from
  %to = getelementptr {result_type}, ptr %result, i64 %i
  {body}
  store {result_type} %y, ptr %to
  br label %step
step:
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %loop, label %done
done:
  ret void
}}
define hidden void @tk_main(ptr %context) {{
  %count = call i64 @tk_input_size(ptr %context, i64 0, i64 0)
  call void @tk_output_size(ptr %context, i64 0, i64 0, i64 %count)
  %past = getelementptr {result_type}, ptr null, i64 %count
  %bytes = ptrtoint ptr %past to i64
  %result = call ptr @tk_output(ptr %context, i64 0, i64 %bytes)
  %status = load i32, ptr %context
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %run, label %done
run:
  call void @tk_parallel(ptr %context, ptr @kernel, ptr %result, i64 %count, i64 {cost})
  br label %done
done:
  ret void
}}
"""


def vector_ports(source, result):
    return signature({"x": tensor(source, "n")}, {"y": tensor(result, "n")})


def scaler(folder, factor, padding=0, cost=1000, **options):
    """y = x * the last of the weights, which come after `padding` bytes."""
    body = f"""
      %last = getelementptr i8, ptr %weights, i64 {padding}
      %factor = load float, ptr %last
      %y = fmul float %x, %factor"""
    weights = bytes(padding) + np.float32(factor).tobytes()
    return program(
        folder, mapping("float", "float", body, cost), vector_ports("float32", "float32"), weights, **options
    )


def build_scaler(output, *arguments, **options):
    link_shared(scaler(output.parent, *arguments, **options), output)
    return output
