"""Chooses the function to compile, among those of a module and of the modules nested in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tensorkiln.diagnostics import Diagnostic, Findings, InvalidError, Note
from tensorkiln.ir.operations import Operation

_MAX_LISTED = 8


@dataclass(frozen=True)
class Program:
    """The entry function, the module that holds it, and what it can name there."""

    entry: Operation
    module: Operation
    symbols: Mapping[str, Operation]

    @staticmethod
    def of(root: Operation, entry: str | None, findings: Findings) -> Program:
        homes = dict(_functions(root))
        try:
            if not homes:
                help = "`tensorkiln opt` verifies and prints a module that has none"
                raise InvalidError("no-function", "there is no function to compile", help=help)
            function = _default(list(homes), findings) if entry is None else _named(list(homes), entry)
        except InvalidError as rejection:
            findings.reject(rejection, root.location)
            findings.raise_errors()
        named = (member for member in homes[function].body.operations if "sym_name" in member.attributes)
        return Program(function, homes[function], {str(member.attributes["sym_name"]): member for member in named})

    def callee(self, call: Operation) -> Operation:
        return self.symbols[call.attributes["callee"].name]


def name_of(function: Operation) -> str:
    return str(function.attributes["sym_name"])


def boundary_names(function: Operation) -> tuple[list[str], list[str]]:
    """The names of the inputs and outputs: those that attributes give, or else `%x` as "x", and "result0" onwards."""
    inputs = [(argument.name or "").removeprefix("%") for argument in function.body.arguments]
    outputs = [f"result{position}" for position in range(len(function.attributes["function_type"].results))]
    for names, key in ((inputs, "arg_attrs"), (outputs, "res_attrs")):
        for position, attributes in enumerate(function.attributes.get(key, ())):
            stated = attributes.get("iree.abi.name", attributes.get("onnx.name"))
            if isinstance(stated, str) and stated not in names:
                names[position] = stated
    return inputs, outputs


def _functions(module: Operation) -> Iterator[tuple[Operation, Operation]]:
    for member in module.body.operations:
        if member.name == "builtin.module":
            yield from _functions(member)
        elif member.name == "func.func" and member.blocks():
            yield member, module


def _listed(functions: list[Operation]) -> str:
    names = ", ".join(f"@{name_of(function)[:60]}" for function in functions[:_MAX_LISTED])
    return names + (", ..." if len(functions) > _MAX_LISTED else "")


def _named(functions: list[Operation], entry: str) -> Operation:
    found = [function for function in functions if name_of(function) in (entry, entry.removeprefix("@"))]
    if not found:
        message = f"--entry names '{entry}', but the functions are {_listed(functions)}"
        raise InvalidError("no-function", message)
    if len(found) > 1:
        notes = [Note("one is here", function.location) for function in found[:_MAX_LISTED]]
        raise InvalidError("several-functions", f"{len(found)} modules have a function '{entry}'", notes=notes)
    return found[0]


def _default(functions: list[Operation], findings: Findings) -> Operation:
    """The one public function that no other calls."""
    called = {
        call.attributes["callee"].name
        for function in functions
        for call in function.walk()
        if call.name == "func.call" and call.attributes["callee"].name != name_of(function)
    }
    public = [each for each in functions if each.attributes.get("sym_visibility", "public") == "public"] or functions
    roots = [function for function in public if name_of(function) not in called] or public
    if len(roots) == 1:
        return roots[0]
    message, help = f"there are {len(roots)} functions: {_listed(roots)}", "choose one with --entry=NAME"
    mains = [function for function in roots if name_of(function) == "main"]
    if len(mains) != 1:
        raise InvalidError("several-functions", message, help=help)
    findings.warn(Diagnostic("several-functions", f"{message}. @main is compiled", mains[0].location, help=help))
    return mains[0]
