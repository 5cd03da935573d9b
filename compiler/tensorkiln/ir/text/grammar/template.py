"""Reads a template, and refuses one from which no parser and printer can be made."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType

from tensorkiln.ir.segments import SEGMENT_ATTRIBUTES
from tensorkiln.ir.text.grammar.directives import ANY_ATTRIBUTE, DIRECTIVES, IN_BRACES, Body, Dictionary, Spelling
from tensorkiln.ir.text.grammar.elements import (
    CLOSERS,
    Attribute,
    Call,
    Element,
    Group,
    Literal,
    OtherAttributes,
    Regions,
    Types,
    Values,
    Variable,
)
from tensorkiln.ir.types import Type

_TOKEN = r"( ?) *(attr-dict|type\(|[$%#^@]?\w+\*?|->|\}\?|.)"
_PUNCTUATION = ("->", ",", ":", "=", *CLOSERS, *CLOSERS.values())


class DeclarationError(Exception):
    """A mistake in our own source, and never in a user's text."""


class Template:
    """`inferred` has the values whose types are not written, each with the locals that its keyword takes."""

    def __init__(self, name: str, text: str, given: Mapping[str, object]) -> None:
        self.name, self._text = name, text
        self.given: dict[str, object] = {"attributes": IN_BRACES, **given}
        self.variables: dict[str, Variable] = {}
        self._typed: dict[str, Types] = {}
        spaced = text if text.startswith("(") else f" {text}"
        self._tokens: list[tuple[str, str]] = [*re.findall(_TOKEN, spaced.rstrip()), ("", "")]
        self.elements = self._sequence(closer="")
        self.inferred = {value: self._sources(value) for value in self._untyped()}
        self.has_segments = sum(operand.is_list for operand in self.values("operand")) > 1
        self._place_other_attributes()
        self._check_keywords()
        self._check_order()

    def values(self, role: str) -> list[Values]:
        return [each for each in self.variables.values() if isinstance(each, Values) and each.role == role]

    def regions(self) -> list[Regions]:
        return [each for each in self.variables.values() if isinstance(each, Regions)]

    def position(self, locals: Iterable[str]) -> int:
        """How many elements must be read to set these."""
        wanted = set(locals)
        setting = (at for at, each in enumerate(self.elements, 1) for part in each.walk() if wanted & {*part.sets})
        return max(setting, default=0)

    def all_typed(self) -> int:
        """How many elements must be read to know the operands, the arguments and their types."""
        values = self.values("operand") + self.values("argument")
        return self.position(name for each in values for name in (each.local, *self.inferred.get(each, [each.type])))

    def _fault(self, message: str) -> DeclarationError:
        return DeclarationError(f"the form of '{self.name}', \"{self._text}\": {message}")

    def _accept(self, token: str) -> bool:
        return self._tokens[0][1] == token and bool(self._tokens.pop(0))

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            found = self._tokens[0][1]
            raise self._fault(f"expected '{token}', but found {repr(found) if found else 'the end'}")

    def _sequence(self, closer: str) -> list[Element]:
        elements: list[Element] = []
        brackets: list[str] = []
        while self._tokens[0][1] not in (closer, ""):
            space, token = self._tokens.pop(0)
            element = self._element(token, space)
            before = elements[-1] if elements else None
            if isinstance(before, Literal):
                is_another_type = before.text == "," and isinstance(element, Types) and not element.purpose
                before.explanation = "and another type" if is_another_type else element.purpose
            if isinstance(element, Literal) and token in CLOSERS:
                brackets.append(CLOSERS[token])
            elif token in CLOSERS.values() and (not brackets or brackets.pop() != token):
                raise self._fault(f"'{token}' closes nothing")
            element.space = "" if isinstance(element, Group | OtherAttributes) else space
            elements.append(element)
        for token in [*reversed(brackets), closer]:
            self._expect(token)
        return elements

    def _element(self, token: str, space: str) -> Element:
        if token == "attr-dict":
            return OtherAttributes()
        if token == "{":
            return self._group(space)
        if token.startswith("@"):
            return self._call(token[1:])
        if token in CLOSERS and len(self._tokens) > 2:
            (_, inner), (_, after) = self._tokens[:2]
            if inner[0] in "$%" and inner.endswith("*") and after == CLOSERS[token]:
                del self._tokens[:2]
                enclosed = self._argument(inner)
                assert isinstance(enclosed, Values)
                enclosed.enclose(token)
                return enclosed
        return Literal(token) if token in _PUNCTUATION or token.isidentifier() else self._argument(token)

    def _argument(self, token: str) -> Variable | Types:
        if token == "type(":
            return self._types()
        sigil, name, is_list = token[:1], token[1:].removesuffix("*"), token.endswith("*")
        given = self.given.get(name)
        if sigil not in ("$", "%", "#", "^") or not name or (sigil == "#" and is_list):
            raise self._fault(f"'{token}' means nothing here")
        if name in self.variables or name in ("result", "results", "attributes"):
            raise self._fault(f"the name '{name}' is taken")
        if sigil == "%" and self.regions():
            raise self._fault(f"'{token}' must come before the first region, whose argument it is")
        variable: Variable
        if sigil == "#":
            self.given.setdefault(name, ANY_ATTRIBUTE)
            variable = Attribute(name, given if isinstance(given, Spelling) else ANY_ATTRIBUTE)
        elif sigil == "^":
            arguments = [] if self.regions() else self.values("argument")
            variable = Regions(name, is_list, given if isinstance(given, Body) else None, arguments)
        else:
            variable = Values("operand" if sigil == "$" else "argument", name, is_list)
        self.variables[name] = variable
        return variable

    def _types(self) -> Types:
        values = [self._typed_value()]
        while self._accept("="):
            values.append(self._typed_value())
        self._expect(")")
        if len({each.is_list for each in values}) > 1:
            raise self._fault("a list and a single value cannot share a type(...)")
        types = Types(values, self.given.get(values[0].name))
        for each in values:
            if self._typed.setdefault(each.name, types) is not types:
                raise self._fault(f"the type of '{each.name}' is written twice")
        return types

    def _typed_value(self) -> Values:
        token = self._tokens[0][1]
        if token in ("result", "results"):
            self.variables.setdefault(token, Values("result", token, token == "results"))
        value = self.variables.get(token.lstrip("$%"))
        if not isinstance(value, Values):
            raise self._fault(f"type(...) takes `result`, `results` or a value that came before, and not '{token}'")
        self._expect(token)
        return value

    def _call(self, name: str) -> Call:
        if name not in DIRECTIVES:
            raise self._fault(f"there is no directive '@{name}' among {', '.join(sorted(DIRECTIVES))}")
        self._expect("(")
        arguments: list[Variable | Types] = []
        while self._tokens[0][1] not in (")", "") and (not arguments or self._accept(",")):
            arguments.append(self._argument(self._tokens.pop(0)[1]))
        self._expect(")")
        wanted = len(_parameters(DIRECTIVES[name].print)) - 1
        if len(arguments) != wanted:
            raise self._fault(f"'@{name}' takes {wanted} arguments, but has {len(arguments)}")
        return Call(name, DIRECTIVES[name], arguments)

    def _group(self, space: str) -> Group:
        earlier = set(self.variables)
        parts = self._sequence(closer="}?")
        inner = [each for part in parts for each in part.walk() if not isinstance(each, Literal | Call)]
        if not inner or not all(each.if_absent for each in inner):
            raise self._fault("an optional group holds lists, attributes, regions or types with a default, and no more")
        anchor = inner[0]
        is_dependent = isinstance(anchor, Types) and anchor.first.is_list and anchor.first.name in earlier
        follows = anchor.first if isinstance(anchor, Types) and is_dependent else None
        if not follows and not parts[0].is_next:
            raise self._fault("an optional group must begin with something that its first token tells")
        parts[0].space = space
        return Group(parts, anchor, follows)

    def _untyped(self) -> list[Values]:
        if "result" in self.given:
            self.variables.setdefault("result", Values("result", "result", is_list=False))
        return [each for each in self.variables.values() if isinstance(each, Values) and each.name not in self._typed]

    def _sources(self, value: Values) -> Sequence[str]:
        rule = self.given.get(value.name)
        if isinstance(rule, Type):
            return ()
        if not isinstance(rule, FunctionType):
            raise self._fault(f"'{value.name}' has no type: write type(...) for it, or give `{value.name}=`")
        sources = []
        for name in _parameters(rule):
            source = self.variables.get(name)
            if not isinstance(source, Attribute) and name not in self._typed:
                raise self._fault(f"`{value.name}=` takes '{name}', which is neither a written type nor an attribute")
            sources.append(source.type if isinstance(source, Values) else f"the_{name}")
        return sources

    def _place_other_attributes(self) -> None:
        placed = [each for each in self.elements if isinstance(each, OtherAttributes)]
        if len(placed) > 1:
            raise self._fault("attr-dict is written twice")
        if not placed:
            colons = (at for at, each in enumerate(self.elements) if isinstance(each, Literal) and each.text == ":")
            placed.append(OtherAttributes())
            self.elements.insert(next(colons, len(self.elements)), placed[0])
        keys = [name for name, each in self.variables.items() if isinstance(each, Attribute)]
        placed[0].omitted = [*keys, *(sorted(SEGMENT_ATTRIBUTES) if self.has_segments else ())]

    def _check_keywords(self) -> None:
        optional = [part for each in self.elements if isinstance(each, Group) for part in each.walk()]
        for name, given in self.given.items():
            variable, types = self.variables.get(name), self._typed.get(name)
            if types is not None:
                is_used = types.first is variable and not variable.is_list and bool(types.kind or types in optional)
            elif isinstance(variable, Regions):
                is_used = variable.body is not None and not variable.is_list
            elif isinstance(variable, Attribute):
                is_used = isinstance(given, Spelling)
            else:
                is_used = variable is not None or (name == "attributes" and isinstance(given, Dictionary))
            if not is_used:
                raise self._fault(f"`{name}=` does not suit anything in the template")

    def _check_order(self) -> None:
        """The printer must be able to tell which of an operation's values and regions each variable stands for."""
        arguments, regions = self.values("argument"), self.regions()
        if len(self.values("result")) > 1:
            raise self._fault("there is either one `result` or a list of `results`")
        if sum(each.is_list for each in arguments) > 1 or sum(each.is_list for each in regions) > 1:
            raise self._fault("only operands may have several lists")
        if arguments and (not regions or regions[0].is_list or self.position([regions[0].local]) <= self.all_typed()):
            raise self._fault(f"'%{arguments[0].name}' needs a region, after the types of the operands and arguments")


def _parameters(function: Callable[..., object]) -> Sequence[str]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]
