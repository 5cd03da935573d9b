"""Writes a template's parser and printer as Python, so that they run as fast as ones that are written by hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

from tensorkiln.ir.operations import Operation, Region
from tensorkiln.ir.segments import operand_segments, sizes_attribute
from tensorkiln.ir.spelling import format_type
from tensorkiln.ir.text.grammar.directives import DIRECTIVES
from tensorkiln.ir.text.grammar.elements import Values, Variable, concatenation
from tensorkiln.ir.text.grammar.template import Template
from tensorkiln.ir.text.parser import Draft, Parser
from tensorkiln.ir.text.printer import Printer

_SHARED = {each.__name__: each for each in (Region, format_type, operand_segments, sizes_attribute)}


def make_parser(template: Template) -> Callable[[Parser, Draft], None]:
    operands, results, regions = template.values("operand"), template.values("result"), template.regions()
    steps = [["attributes = draft.attributes"], *(element.parse() for element in template.elements)]
    if template.has_segments:
        sizes = ", ".join(f"len({each.local})" if each.is_list else "1" for each in operands)
        steps[template.position(each.local for each in operands)].append(f"attributes |= sizes_attribute({sizes})")
    # Operands are looked up as soon as they can be, and so before a region defines names of its own.
    steps[template.all_typed()] += [*_infer(template, operands + template.values("argument")), *map(_resolve, operands)]
    steps.append(_infer(template, results))
    steps += [[f"draft.result_types = {each.type if each.is_list else f'[{each.type}]'}"] for each in results]
    if regions:
        steps.append([f"draft.regions = {_listed(regions)}"])
    lines = [line for step in steps for line in step]
    return cast("Callable[[Parser, Draft], None]", _define(template, "parse", "parser, draft", lines))


def _infer(template: Template, values: Sequence[Values]) -> list[str]:
    lines = []
    for value in filter(template.inferred.__contains__, values):
        type = f"given_{value.name}"
        if callable(template.given[value.name]):
            type += f"({', '.join(template.inferred[value])})"
        lines.append(f"{value.type} = [{type}] * len({value.local})" if value.is_list else f"{value.type} = {type}")
    return lines


def _resolve(operand: Values) -> str:
    if operand.is_list:
        return f"parser.add_operands(draft, {operand.local}, {operand.type})"
    return f"draft.operands.append(parser.scopes.resolve({operand.local}, {operand.type}))"


def make_printer(template: Template) -> Callable[[Printer, Operation], str]:
    lines, operands = ["attributes = operation.attributes"], template.values("operand")
    if template.has_segments:
        segments = ", ".join(each.local if each.is_list else f"[{each.local}]" for each in operands)
        lines.append(f"{segments} = operand_segments(operation)")
    sources: dict[str, Sequence[Variable]] = {
        "operation.operands": [] if template.has_segments else operands,
        "operation.results": template.values("result"),
        "operation.regions": template.regions(),
        "operation.body.arguments if operation.regions[0].blocks else []": template.values("argument"),
    }
    for source, variables in sources.items():
        if variables:
            is_whole = len(variables) == 1 and variables[0].is_list
            lines.append(f"{variables[0].local if is_whole else _listed(variables)} = {source}")
    lines.append(f"return {concatenation(template.elements)}")
    return cast("Callable[[Printer, Operation], str]", _define(template, "print", "printer, operation", lines))


def _listed(variables: Sequence[Variable]) -> str:
    return f"[{', '.join(f'*{each.local}' if each.is_list else each.local for each in variables)}]"


def _define(template: Template, name: str, parameters: str, lines: Sequence[str]) -> object:
    namespace: dict[str, Any] = {f"given_{key}": given for key, given in template.given.items()}
    namespace |= _SHARED | {f"directive_{key}": directive for key, directive in DIRECTIVES.items()}
    source = "\n    ".join([f"def {name}({parameters}):", *lines])
    exec(compile(source, f"<the form of {template.name}>", "exec"), namespace)
    return namespace[name]
