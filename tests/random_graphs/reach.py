"""Which kernels a compilation generated, and which of their hard cases, read from its loop-level IR."""

from tensorkiln.ir.types import VectorType
from tensorkiln.kernels import library

_GENERATED = {name for name, _ in library.GENERATORS.values()}
_KERNELS = _GENERATED | {"rows", "tiles", "integer contraction", "integer transforms"}
_WITH_REGISTER_TILES = ("contraction", "integer contraction", "depthwise")
# From this many cycles on, the runtime's pool shares a kernel's tasks between threads.
_SHARED_CYCLES = 16000


def reached_by(module, has_pool):
    """(kernel, case) for each launch of a kernel. `has_pool` is whether running it was seen to start a thread."""
    functions = {function.attributes["sym_name"]: function for function in module.body.operations}
    for launch in (operation for operation in module.walk() if operation.name == "tk.launch"):
        name = launch.attributes["callee"].name
        callees = [call.attributes["callee"].name for call in functions[name].walk() if call.name == "tk.launch"]
        operations = [operation for function in (name, *callees) for operation in functions[function].walk()]
        formats = {operation.attributes["format"] for operation in operations if operation.name == "tk.dot"}
        kernel = name.rpartition("_")[0]
        sums = {
            result.type.dtype
            for loop in operations
            if _accumulates(loop)
            for result in loop.results
            if isinstance(result.type, VectorType)
        }
        if kernel == "contraction" and not any(dtype.is_float for dtype in sums):
            kernel = "integer contraction"
        if kernel == "transforms" and not any(operation.name == "arith.addf" for operation in operations):
            kernel = "integer transforms"
        tasks, cost = map(_static_value, launch.operands[:2])
        is_masked = any(operation.name == "vector.maskedstore" for operation in operations)
        is_shared = tasks > 1 and tasks * cost >= _SHARED_CYCLES and "tk.on_this_thread" not in launch.attributes
        cases = {
            "all": True,
            "zeros skipped": any(operation.name == "tk.lane_bits" for operation in operations),
            "partial vector": is_masked,
            "partial vector on two threads": is_masked and is_shared and has_pool,
            "partial tile": len({len(loop.results) for loop in operations if _accumulates(loop)}) > 1,
        }
        yield from ((kernel, case) for case in (*formats, *filter(cases.get, cases)))


def missed(reached):
    """What a run should have reached and did not. A scatter of whole rows may collide, and so takes one thread."""
    wanted = {(kernel, "partial vector" + " on two threads" * (kernel != "scatter")) for kernel in _KERNELS}
    wanted |= {(kernel, "partial tile") for kernel in _WITH_REGISTER_TILES}
    wanted.add(("contraction", "zeros skipped"))
    return sorted(case for case in wanted if not reached[case])


def _static_value(value):
    """The count of tiles is a constant, less the few that a run leaves over."""
    if value.producer is not None and value.producer.name in ("arith.addi", "arith.subi"):
        return max(map(_static_value, value.producer.operands))
    is_constant = value.producer is not None and value.producer.name == "arith.constant"
    return value.producer.attributes["value"].value if is_constant else 0


def _accumulates(loop):
    """Whether this loop carries a tile of sums. A kernel with tiles of two sizes has a partial one."""
    steps = (x for x in loop.walk() if x.name in ("math.fma", "tk.dot", "arith.muli"))
    return loop.name == "scf.for" and loop.results and any(isinstance(x.result.type, VectorType) for x in steps)
