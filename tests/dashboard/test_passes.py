import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from tests.support.browsers import follow, press
from tests.support.models import text_model
from tests.support.showcase import DUMPS, chain, example


@pytest.fixture
def job(server):
    return server.api.compile(example("mlp.onnx"), "mlp.onnx", flags=DUMPS)


def title(tab):
    return tab.locator(".viewer h2")


def test_stepping_through_the_passes_shows_each_diff_and_skips_the_unchanged(tab, server, job):
    texts = {dump["pass"]: re.sub(rb"tk.stage = .*", b"", server.api.download(dump)) for dump in job["dumps"]}
    names = list(texts)
    changed = [name for before, name in pairwise(names) if texts[before] != texts[name]]
    assert len(changed) < len(names) - 1
    tab.goto(f"/jobs/{job['id']}")
    follow(tab, "Passes")
    for name in changed:
        tab.wait_for_load_state()
        tab.keyboard.press("]")
        expect(title(tab)).to_have_text(name)
        if name not in ("llvm", "codegen"):
            expect(tab.locator(".added, .removed").first).to_be_visible()
        if name == "fuse":
            expect(tab.locator(".added").filter(has_text='"tk.fused"').first).to_be_visible()
    expect(tab.get_by_role("link", name="layers")).to_be_hidden()
    tab.locator(".steps summary").first.click()
    tab.get_by_role("link", name="layers").click()
    expect(tab.locator(".notice")).to_have_text("This pass changed nothing.")


def test_a_chosen_node_is_marked_at_each_level(tab, job):
    tab.goto(f"/jobs/{job['id']}/passes")
    tab.get_by_label("Follow a source node").press_sequentially("gemm")
    assert tab.evaluate("[...nodes.options].map((option) => option.value)") == ["hidden_layer", "output_layer"]
    follow(tab, "softmax")
    expect(tab.locator(".traced")).to_have_text([re.compile("onnx.Softmax")])
    follow(tab, "This node")
    for step, words in {"decompose": "tk.exp", "generate": "func.func", "llvm": "define ", "codegen": "rows_"}.items():
        tab.locator(".steps").get_by_role("link", name=step).click()
        expect(title(tab)).to_have_text(step)
        expect(tab.locator(".traced").filter(has_text=words).first).to_be_visible()
        expect(tab.locator(".traced").filter(has_text=re.compile("matmul|contract"))).to_have_count(0)


def test_nodes_that_share_a_kernel_both_lead_to_it(server):
    model = text_model("(float[8, 8] x, float[8, 8] y) => (a, b) { [one] a = Softmax(x) [two] b = Softmax(y) }")
    job = server.api.compile(model.SerializeToString(), flags=DUMPS)
    pages = [server.api.get(f"/jobs/{job['id']}/passes?step=codegen&node={node}").text for node in ("one", "two")]
    first, second = (re.findall(r'traced" id="(\w+)"', page) for page in pages)
    assert first == second != []


def test_a_long_dump_opens_at_a_linked_line_loads_more_and_is_searched(tab, server, job):
    lines = server.api.download(next(dump for dump in job["dumps"] if dump["pass"] == "llvm")).decode().split("\n")
    tab.goto(f"/jobs/{job['id']}/passes?step=llvm&line=500#L500")
    expect(tab.locator("#L500")).to_be_in_viewport()
    assert tab.locator("#L500 .text").text_content() == lines[499]
    tab.locator("#L669").scroll_into_view_if_needed()
    assert tab.locator("#L671 .text").text_content() == lines[670]
    expect(tab.locator("#L670")).to_have_count(1)
    tab.get_by_label("Find in this dump").fill("DEFINE ")
    press(tab, "Show")
    expect(tab.locator(".text").filter(has_text="define ")).to_have_count(sum("define " in line for line in lines))


def test_a_job_without_dumps_offers_to_make_them(tab, server):
    tab.goto(f"/jobs/{server.api.compile(chain('Abs'), flags='-O1')['id']}/passes")
    press(tab, "Compile again with every dump")
    expect(title(tab)).to_have_text("parse")


def test_two_jobs_are_compared_at_the_pass_where_they_part(tab, server, job):
    server.api.compile(example("mlp.onnx"), "mlp.onnx", flags=f"{DUMPS} --input-shape=x:3x64")
    tab.goto(f"/jobs/{job['id']}/compare")
    tab.get_by_role("row", name="--input-shape").get_by_role("link").click()
    expect(tab.locator(".differs").first).to_contain_text("--input-shape=x:3x64")
    tab.get_by_role("row", name="first difference").get_by_role("link").click()
    expect(title(tab)).to_have_text("lower")
    expect(tab.locator(".removed").filter(has_text="tk.matmul").first).to_contain_text("3x64xf32")
