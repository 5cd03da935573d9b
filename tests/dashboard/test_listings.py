import html
import re
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorkiln.diagnostics.rendering import printable
from tensorkiln_service.dashboard import lines
from tensorkiln_service.dashboard.highlighting import highlight_line
from tensorkiln_service.dashboard.listings import Rows
from tensorkiln_workers.diffs import shared_blocks

LINES = st.lists(st.sampled_from(["}", "", "%0 = a", "%1 = b %0", "%2 = b %1", "%1 = a", "return %1"]), max_size=12)


def diff_rows(old, new):
    return Rows(new, old, shared_blocks(old, new)).window(None).rows


def changes(old, new):
    return [(row.kind, row.text) for row in diff_rows(old, new) if row.kind != "same"]


def test_renumbering_is_no_change():
    old = ["%0 = a", "%1 = b %0", "return %1"]
    assert changes(old, ["%0 = new", "%1 = a", "%2 = b %1", "return %2"]) == [("added", "%0 = new")]


def test_reading_another_value_is_a_change():
    start = ["%0 = a", "%1 = b"]
    found = changes([*start, "%2 = sub %0, %1"], [*start, "%2 = sub %1, %0"])
    assert found == [("removed", "%2 = sub %0, %1"), ("added", "%2 = sub %1, %0")]


def test_each_function_numbers_its_values_anew():
    second = ["func @g(%arg0: f32)", "%0 = c %arg0", "return %0"]
    old, new = ["func @f()", "%0 = a", "return %0"], ["func @f()", "%0 = new", "%1 = a", "return %1"]
    assert changes(old + second, new + second) == [("added", "%0 = new")]


@given(LINES, LINES)
@settings(derandomize=True, deadline=None)
def test_a_diff_holds_every_line_of_both_sides_in_order(old, new):
    rows = diff_rows(old, new)
    assert [row.text for row in rows if row.kind != "removed"] == new
    assert [row.old_number for row in rows if row.kind != "added"] == list(range(1, len(old) + 1))
    assert changes(new, new) == []


@given(LINES, LINES)
@settings(derandomize=True, deadline=None)
def test_what_a_diff_tells_of_its_rows_agrees_with_the_rows(old, new):
    diff, rows = Rows(new, old, shared_blocks(old, new)), diff_rows(old, new)
    kinds = [row.kind for row in rows]
    assert list(diff.texts()) == [row.text for row in rows]
    assert diff.count_changes() == (kinds.count("added"), kinds.count("removed"))
    edited = [at for stretch in diff.edits() for at in range(*stretch)]
    assert edited == [at for at, kind in enumerate(kinds) if kind != "same"]
    assert all(diff.position_of(row.number) == at for at, row in enumerate(rows) if row.number)


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\r\n", "\u20ac".encode(), b"\xef\xbb\xbf", b"\xe2"])).map(b"".join)
)
@settings(derandomize=True, deadline=None)
def test_a_text_read_in_pieces_has_the_lines_of_the_whole(text):
    whole = text.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").rstrip("\n").split("\n")
    with patch.object(lines, "_PIECE_BYTES", 3):
        pieces = lines.Lines(text)
    assert list(pieces) == [pieces[at] for at in range(len(pieces))] == whole


@given(st.sets(st.integers(1, 40)))
@settings(derandomize=True, deadline=None)
def test_folding_keeps_what_matters_and_counts_the_rest(wanted):
    rows = Rows(["x"] * 40).window((number - 1, number) for number in wanted).rows
    assert wanted <= {row.number for row in rows if row.kind == "same"}
    covered = [row.number + at for row in rows for at in range(int(row.text.split()[0]) if row.kind == "fold" else 1)]
    assert covered == list(range(1, 41))


@pytest.mark.parametrize("language", ["mlir", "llvm", "asm", "bash", "text"])
@given(st.text(st.sampled_from("<>&\"'\\/b %1@;#\0\u202e")))
@settings(derandomize=True, deadline=None)
def test_highlighting_keeps_the_text_and_adds_no_markup_of_the_users(language, line):
    marked = highlight_line(line, language, (1, 3), sought=re.compile("<|b %"))
    bare = re.sub(r'<span class="\w">|</span>|</?mark( class="hit")?>', "", marked)
    assert "<" not in bare
    assert html.unescape(bare) == printable(line)


@pytest.mark.parametrize("focus", [0, 170, 171, 200, 230, 231, 530, 531, 700])
def test_windows_before_and_after_a_line_hold_every_row_once(focus):
    rows = Rows(["x"] * 701)
    windows = [rows.window(None, focus)]
    while windows[0].earlier:
        windows.insert(0, rows.window(None, focus, end=windows[0].earlier))
    while windows[-1].later:
        windows.append(rows.window(None, focus, start=windows[-1].later))
    assert [row.number for window in windows for row in window.rows] == list(range(1, 702))


def test_blocks_that_leave_the_texts_or_their_order_are_passed_over():
    rows = Rows(["a", "b", "c"], ["a", "x", "c"], [0, 0, 1, 0, 0, 1, 1, 1, 10**9, 2, 2, 1, 5]).window(None).rows
    assert [(row.kind, row.other) for row in rows] == [("same", None), ("removed", "b"), ("added", "x"), ("same", None)]


def test_a_long_line_is_cut_around_its_hit():
    row = Rows(["x" * 30_000 + "needle" + "x" * 900]).row(0, None)
    assert "needle" in row.text[row.cut(re.compile("needle"))]
    assert row.cut(None) == slice(0, 500)


def test_an_edited_line_marks_only_what_was_edited():
    line = '%7 = "tk.view"(%6) : (tensor<4xf32>) -> tensor<4xf32>'
    marked = highlight_line(line, "mlir", other=line.replace("view", "copy").replace("%7", "%9"))
    assert re.findall("<mark>(.*?)</mark>", marked) == ['<span class="k">"tk.view"</span>']
