"""The parts of a template. Each says in Python how it is read and how it is printed.

That code sees `parser` and `draft`, or `printer` and `operation`, and `attributes` in both. A variable `x` is the local
`the_x`, with `type_x` while it is read, and the keyword or directive `x` is the global `given_x` or `directive_x`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tensorkiln.ir.text.grammar.directives import Body, Directive, Spelling
from tensorkiln.ir.types import Type

CLOSERS = {"(": ")", "[": "]", "<": ">"}


class Element:
    space = ""
    # What the punctuation before it is for, in the message that misses it.
    purpose = ""
    # The conditions under which it is next in the text and is there in the operation, if those can be told.
    is_next = is_there = ""
    # The locals that reading it sets, and the statements that set them when its group is left out.
    sets: Sequence[str] = ()
    if_absent: Sequence[str] = ()
    parts: Sequence[Element] = ()

    def parse(self) -> list[str]:
        """Statements."""
        raise NotImplementedError

    def print(self) -> str:
        """An expression."""
        raise NotImplementedError

    def walk(self) -> Iterator[Element]:
        yield self
        for part in self.parts:
            yield from part.walk()


class Literal(Element):
    def __init__(self, text: str) -> None:
        self.text, self.is_next = text, f"parser.token == {text!r}"
        self.explanation = ""

    def parse(self) -> list[str]:
        return [f"parser.expect({self.text!r}, {self.explanation!r})"]


class Variable(Element):
    def __init__(self, name: str, is_list: bool) -> None:
        self.name, self.is_list, self.local = name, is_list, f"the_{name}"
        self.sets = [self.local]
        if is_list:
            self.is_there, self.if_absent = self.local, [f"{self.local} = []"]


class Values(Variable):
    """Operands, arguments of a region, or results. `opener` is the bracket around a list that may be empty."""

    is_next = "parser.token.startswith('%')"

    def __init__(self, role: str, name: str, is_list: bool) -> None:
        super().__init__(name, is_list)
        self.role, self.type, self.opener = role, f"type_{name}", ""

    def enclose(self, opener: str) -> None:
        self.opener, self.is_next = opener, f"parser.token == {opener!r}"

    def parse(self) -> list[str]:
        read = "parser.use" if self.role == "operand" else "parser.new_name"
        if self.opener:
            return [f"{self.local} = parser.delimited({self.opener!r}, {read})"]
        return [f"{self.local} = parser.separated({read})" if self.is_list else f"{self.local} = {read}()"]

    def print(self) -> str:
        text = f"printer.values({self.local})" if self.is_list else f"printer.value({self.local})"
        return f"'{self.opener}%s{CLOSERS[self.opener]}' % ({text},)" if self.opener else text


class Regions(Variable):
    is_next = "parser.token == '{'"

    def __init__(self, name: str, is_list: bool, body: Body | None, arguments: Sequence[Values]) -> None:
        super().__init__(name, is_list)
        self.body, self.arguments = body, arguments
        if not is_list:
            self.is_there, self.if_absent = f"{self.local}.blocks", [f"{self.local} = Region()"]

    def parse(self) -> list[str]:
        if self.is_list:
            return [f"{self.local} = parser.separated(parser.region)"]
        named = ", ".join(
            f"*zip({each.local}, {each.type}, strict=True)" if each.is_list else f"({each.local}, {each.type})"
            for each in self.arguments
        )
        read = f"given_{self.name}.parse(parser, draft, " if self.body else "parser.region("
        return [f"{self.local} = {read}[{named}])"]

    def print(self) -> str:
        if self.is_list:
            return f"', '.join(map(printer.region, {self.local}))"
        is_labelled, is_implicit = not (self.body or self.arguments), bool(self.body and self.body.terminator)
        return f"printer.region({self.local}, arguments={is_labelled}, implicit_terminator={is_implicit})"


class Attribute(Variable):
    def __init__(self, name: str, spelling: Spelling) -> None:
        super().__init__(name, is_list=False)
        self.spelling, self.is_there = spelling, f"{name!r} in attributes"
        self.if_absent = [f"{self.local} = None"]
        self.is_next = f"given_{name}.starts(parser)" if spelling.starts else ""

    def parse(self) -> list[str]:
        return [f"{self.local} = attributes[{self.name!r}] = given_{self.name}.parse(parser, draft)"]

    def print(self) -> str:
        return f"given_{self.name}.print(printer, attributes[{self.name!r}])"


class Types(Element):
    """What is written once for all of `values`. `given` is the keyword of the first: a kind of type, or a default."""

    def __init__(self, values: Sequence[Values], given: object) -> None:
        self.values, self.first, self.sets = values, values[0], [each.type for each in values]
        self.kind, self.targets = given if isinstance(given, type) else None, " = ".join(self.sets)
        if self.first.is_list:
            self.is_there, self.if_absent = self.first.local, [f"{self.targets} = []"]
            self.purpose = f"and the types of the {self.first.name}"
        elif isinstance(given, Type):
            default = f"given_{self.first.name}"
            self.is_there, self.if_absent = f"{self.first.local}.type != {default}", [f"{self.targets} = {default}"]

    def parse(self) -> list[str]:
        read = f"parser.type_of_kind(given_{self.first.name})" if self.kind else "parser.type()"
        return [f"{self.targets} = {'parser.separated(parser.type)' if self.first.is_list else read}"]

    def print(self) -> str:
        local = self.first.local
        return f"printer.value_types({local})" if self.first.is_list else f"format_type({local}.type)"


class Call(Element):
    def __init__(self, name: str, directive: Directive, arguments: Sequence[Variable | Types]) -> None:
        self.name, self.purpose = name, directive.purpose or (arguments[0].purpose if arguments else "")
        self.parts = self.arguments = arguments
        self.is_next = f"directive_{name}.starts(parser)" if directive.starts else ""

    def parse(self) -> list[str]:
        targets = "".join(f"{argument.sets[0]}, " for argument in self.arguments)
        lines = [f"{targets and f'{targets}= '}directive_{self.name}.parse(parser, draft)"]
        for argument in self.arguments:
            lines += [f"{other} = {argument.sets[0]}" for other in argument.sets[1:]]
            if isinstance(argument, Attribute):
                lines.append(f"if {argument.local} is not None: attributes[{argument.name!r}] = {argument.local}")
        return lines

    def print(self) -> str:
        return f"directive_{self.name}.print({', '.join(['printer', *map(_passed, self.arguments)])})"


def _passed(argument: Variable | Types) -> str:
    if isinstance(argument, Types):
        local = argument.first.local
        return f"[value.type for value in {local}]" if argument.first.is_list else f"{local}.type"
    return f"attributes.get({argument.name!r})" if isinstance(argument, Attribute) else argument.local


class OtherAttributes(Element):
    """`attr-dict`, which prints its own space."""

    omitted: Sequence[str] = ()

    def parse(self) -> list[str]:
        return ["given_attributes.parse(parser, draft)"]

    def print(self) -> str:
        return f"given_attributes.print({', '.join(['printer', 'operation', *map(repr, self.omitted)])})"


class Group(Element):
    """`follows` is the earlier list whose types it gives."""

    def __init__(self, parts: Sequence[Element], anchor: Element, follows: Values | None) -> None:
        self.parts, self.anchor, self.follows = parts, anchor, follows

    def parse(self) -> list[str]:
        present = [f"    {line}" for part in self.parts for line in part.parse()]
        absent = [f"    {line}" for part in self.walk() for line in part.if_absent]
        return [f"if {self.follows.local if self.follows else self.parts[0].is_next}:", *present, "else:", *absent]

    def print(self) -> str:
        return f"({concatenation(self.parts)} if {self.anchor.is_there} else '')"


def concatenation(elements: Sequence[Element]) -> str:
    """Python compiles `%` on a literal and a tuple as it does an f-string, and here quotes may nest."""
    layout = "".join(each.space + (each.text if isinstance(each, Literal) else "%s") for each in elements)
    return f"{layout!r} % ({''.join(f'{each.print()}, ' for each in elements if not isinstance(each, Literal))})"
