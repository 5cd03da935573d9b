import ast
import re
from pathlib import Path

from tensorkiln.triage.results.fingerprints import MISMATCH_CODES

ROOT = Path(__file__).parents[2]
SOURCES = [path for package in ("compiler", "workers", "service", "cli") for path in (ROOT / package).rglob("*.py")]
# Functions and classes that take a code. Elsewhere a code is passed as `code=`.
REPORTERS = re.compile(r"error|diagnostic|death|reject|crash|failure|report|undecided", re.IGNORECASE)
# What `_undecided` takes before its code.
STATUSES = {"not-run"}


def explained():
    return re.findall(r"^\| `([\w-]+)` \| \w.*\| \S", (ROOT / "docs/diagnostics.md").read_text(), re.MULTILINE)


def _is_code(text, argument, call):
    """A single word counts only where nothing but a code stands: first of several, or last in a call of `error`."""
    name = ast.unparse(call.func)
    places = call.args[:1] if name.endswith(("Error", "Diagnostic")) else call.args[-1:] * name.endswith(".error")
    is_in_place = len(call.args) > 1 and argument in places
    return re.fullmatch(r"[a-z]+(-[a-z0-9]+)*", text) and ("-" in text or is_in_place)


def codes_in(path):
    for call in ast.walk(ast.parse(path.read_text())):
        if isinstance(call, ast.Call):
            arguments = call.args if REPORTERS.search(ast.unparse(call.func).rpartition(".")[2]) else []
            for argument in [*arguments, *(keyword.value for keyword in call.keywords if keyword.arg == "code")]:
                if isinstance(argument, ast.Constant) and _is_code(str(argument.value), argument, call):
                    yield argument.value


def test_every_code_in_the_source_is_explained():
    used = {code for path in SOURCES for code in codes_in(path)} | set(MISMATCH_CODES.values())
    assert {"shape-mismatch", "bad-operand", "child-died", "cycle"} <= used
    assert sorted(used - STATUSES - set(explained())) == []


def test_every_explained_code_is_in_the_source_and_is_explained_once():
    source, codes = "".join(path.read_text() for path in SOURCES), explained()
    assert [code for code in codes if f'"{code}"' not in source or codes.count(code) > 1] == []
