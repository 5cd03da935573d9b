import json

from tensorkiln.diagnostics import Diagnostic, Location, Note
from tensorkiln.diagnostics.rendering import from_json, render_sarif, render_text, to_json

SOURCE = "%c = constant\r\n\t%r = resize %c\r\n"
FOUND = Diagnostic(
    "shape-mismatch",
    "sizes asks for 40 rows",
    Location("my model.mlir", 2, 7, "up", "Resize"),
    "verify",
    notes=(Note("the sizes", Location("my model.mlir", 1, 1)), Note("declared with 38")),
    help="correct the sizes",
)


def test_text_input_gets_a_caret():
    assert render_text([FOUND], SOURCE).splitlines() == [
        "my model.mlir:2:7: node 'up' (Resize): error[shape-mismatch]: sizes asks for 40 rows",
        "    2 |     %r = resize %c",
        "      |          ^",
        "  note: my model.mlir:1:1: the sizes",
        "    1 | %c = constant",
        "      | ^",
        "  note: declared with 38",
        "  help: correct the sizes",
    ]


def test_a_long_line_is_cut_around_the_caret():
    found = Diagnostic("syntax-error", "bad", Location("m.mlir", 1, 5001))
    _, line, caret = render_text([found], "0" * 5000 + "!" + "0" * 5000).splitlines()
    assert len(line) < 160
    assert line.index("!") == caret.index("^")


def test_a_users_text_cannot_steer_the_terminal_or_pass_for_a_diagnostic():
    name = "\x1b[2J\nm.onnx: error[x]: forged"
    text = render_text([Diagnostic("cycle", f"'{name}'", Location("m.onnx", node=name, op="Add"))])
    assert "\x1b" not in text
    assert sum(line.startswith("m.onnx") for line in text.splitlines()) == 1


def test_json_has_the_interfaces_fields_and_reads_back():
    data = json.loads(json.dumps(to_json(FOUND)))
    assert data["location"] == {"file": "my model.mlir", "line": 2, "column": 7, "node": "up", "op": "Resize"}
    assert (data["severity"], data["code"], data["stage"]) == ("error", "shape-mismatch", "verify")
    assert from_json(data) == FOUND


def test_sarif_places_the_result_and_its_notes():
    (run,) = render_sarif([FOUND])["runs"]
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"] == [{"id": result["ruleId"]}]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20model.mlir"},
        "region": {"startLine": 2, "startColumn": 7},
    }
    assert [related["message"]["text"] for related in result["relatedLocations"]] == ["the sizes"]
    assert "declared with 38\nhelp: correct the sizes" in result["message"]["text"]
