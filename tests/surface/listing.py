"""Everything that a user's program may rely on, a line for each."""

import dataclasses
import inspect
import re
from pathlib import Path

import typer

import tensorkiln
from tensorkiln.codegen.symbols import RUNTIME_SOURCES
from tensorkiln.diagnostics import Diagnostic, Location, Note, Outcome
from tensorkiln.flags.parsing.options import OPTIONS
from tensorkiln.runtime.profile import KernelProfile
from tensorkiln_cli.main import COMMANDS, build_app
from tensorkiln_service.app import create_app
from tensorkiln_workers.settings import Settings

RECORD = Path(__file__).with_name("promised.txt")


def list_surface():
    return [*_python(), *_flags(), *_commands(), *_settings(), *_http(), *_c_abi()]


def _python():
    for module in (tensorkiln, tensorkiln.backend):
        for name in module.__all__:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    for record in (Diagnostic, Location, Note, KernelProfile):
        names = (field.name for field in dataclasses.fields(record))
        yield f"python {record.__name__}: {' '.join(names)}"
    yield f"outcomes {' '.join(Outcome)}"


def _describe(name, value):
    if inspect.isfunction(value):
        parameters = [each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()]
        yield f"python {name}{inspect.Signature(parameters)}"
        return
    yield f"python {name}"
    for member in vars(value) if inspect.isclass(value) else ():
        if not member.startswith("_"):
            yield from _describe(f"{name}.{member}", getattr(value, member))


def _flags():
    return (f"flag {option.usage} {option.default!r}" for option in OPTIONS.values())


def _commands(command=None, path="tensorkiln"):
    command = command or typer.main.get_command(build_app([each.name for each in COMMANDS]))
    words = (word for parameter in command.params for word in (*parameter.opts, *parameter.secondary_opts))
    yield f"command {path}: {' '.join(words)}".rstrip()
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _settings():
    return (f"setting TENSORKILN_{name.upper()}" for name in sorted(Settings.model_fields))


def _http():
    document = create_app().openapi()
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            names = (each["name"] for each in operation.get("parameters", ()) if each["in"] != "path")
            yield f"route {method.upper()} {path}: {' '.join(sorted(names))}".rstrip(": ")
    for name, schema in document["components"]["schemas"].items():
        yield f"schema {name}: {' '.join(sorted(schema.get('properties') or schema.get('enum') or ()))}"


def _c_abi():
    for header in ("tensorkiln.h", "model.h"):
        code = re.sub(r"/\*.*?\*/|^#[^\n]*", "", (RUNTIME_SOURCES / header).read_text(), flags=re.DOTALL | re.MULTILINE)
        for declaration in re.findall(r"(?:[^;{]|\{[^}]*\})+;", code):
            yield f"c {' '.join(declaration.split())}"
