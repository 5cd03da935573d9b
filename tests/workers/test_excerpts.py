import zipfile

import onnx
from tests.support.models import text_model

from tensorkiln.diagnostics import Diagnostic, Location, Note
from tensorkiln_workers.kinds.excerpts import excerpts_of


def graph_around(tmp_path, text, node):
    onnx.save(text_model(text, domains={"local": 1}), path := tmp_path / "m.onnx")
    [excerpt] = excerpts_of(path, path.name, [Diagnostic("x", "", Location(path.name, node=node))])
    names = [each.name or each.op for each in excerpt.nodes]
    ranks = {name: each.rank for name, each in zip(names, excerpt.nodes, strict=True)}
    return ranks, {(names[start], names[end]) for start, end in excerpt.edges}


def test_lines_come_from_inside_an_archive_with_their_notes_and_only_near_the_mark(tmp_path):
    lines = [f"line {number}" for number in range(1, 21)]
    lines[14] = "x" * 5000 + " here " + "y" * 5000
    with zipfile.ZipFile(path := tmp_path / "m.zip", "w") as archive:
        archive.writestr("m.mlir", "\ufeff" + "\r\n".join(lines))
    found = Diagnostic("x", "", Location("m.mlir", 15, 5002), notes=(Note("far"), Note("", Location("m.mlir", 1, 6))))
    [excerpt] = excerpts_of(path, path.name, [Diagnostic("x", "", Location("m.mlir")), found])
    assert (excerpt.diagnostic, [line.number for line in excerpt.lines]) == (1, [1, 2, 3, 13, 14, 15, 16, 17])
    marks = [(line.text[slice(*line.mark)], line.note) for line in excerpt.lines if line.mark]
    assert marks == [("1", 1), ("here", None)]
    assert max(len(line.text) for line in excerpt.lines) < 1000


def test_a_graph_reaches_two_steps_each_way(tmp_path):
    nodes = "[a] p = Neg(x) [b] q = Neg(p) [c] r = Neg(q) [d] s = Add(r, q) [e] y = Neg(s)"
    ranks, edges = graph_around(tmp_path, f"(float[2] x) => (y) {{ {nodes} }}", "d")
    assert ranks == {"a": -2, "b": -1, "c": -1, "d": 0, "e": 1, "y": 2}
    assert edges == {("a", "b"), ("b", "c"), ("b", "d"), ("c", "d"), ("d", "e"), ("e", "y")}


def test_a_crowd_of_neighbours_is_counted(tmp_path):
    readers = " ".join(f"y{number} = Neg(p)" for number in range(50))
    ranks, _ = graph_around(tmp_path, f"(float[2] x) => (y0) {{ [hub] p = Neg(x) {readers} }}", "hub")
    assert [name for name, rank in ranks.items() if rank == 1][-1] == "47 more"


def test_a_node_is_found_in_a_branch_in_a_function_and_on_a_cycle(tmp_path):
    branch = "g () => (float[2] r) { [inner] r = Neg(p) }"
    text = f"(bool c, float[2] x) => (y) {{ [outer] p = Abs(x) y = If<then_branch = {branch}>(c) }}"
    assert ("outer", "inner") in graph_around(tmp_path, text, "inner")[1]
    assert graph_around(tmp_path, '(float[2] x) => (y) { ["a/call"] y = local.F(x) }', "a/call/n")[0]["a/call"] == 0
    assert graph_around(tmp_path, "() => (y) { [a] y = Neg(z) [b] z = Neg(y) }", "a")[1] >= {("a", "b"), ("b", "a")}


def test_a_file_that_cannot_be_read_has_no_excerpt(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"\x08\xff")
    assert excerpts_of(path, path.name, [Diagnostic("x", "", Location(path.name, node="n"))]) == ()
