import re

import numpy as np
from onnx import helper, numpy_helper
from playwright.sync_api import expect
from tests.support.browsers import follow, press
from tests.support.models import graph_model, random_array, text_model
from tests.support.showcase import DUMPS, X, chain, example


def picture_of(server, job):
    """Its edges and each colouring's tones, by the nodes' names."""
    picture = server.api.get(f"/jobs/{job['id']}/picture").raise_for_status().json()
    names = [name if kind == "node" else f"{kind} {name}" for kind, name, *_ in picture["nodes"]]
    tones = {key: {names[at]: tone for at, tone, _ in each["marks"]} for key, each in picture["colourings"].items()}
    return {(names[start], names[end]) for start, end in picture["edges"]}, tones


def compile_text(server, text, **fields):
    return server.api.compile(text_model(text).SerializeToString(), **fields)


def pixels_like(tab, tone):
    """How many of the canvas have the colour of the legend's swatch."""
    script = """(swatch) => {
        const probe = new OffscreenCanvas(1, 1).getContext("2d");
        probe.fillStyle = getComputedStyle(swatch).borderTopColor;
        probe.fillRect(0, 0, 1, 1);
        const [wanted] = new Uint32Array(probe.getImageData(0, 0, 1, 1).data.buffer);
        const canvas = document.querySelector("canvas");
        return new Promise((give) => requestAnimationFrame(() => give(
            new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)
                .filter((pixel) => pixel === wanted).length)));
    }"""
    return tab.locator(f"[data-legend] .{tone}").evaluate(script)


def test_the_picture_has_every_node_of_a_branch_and_no_constant(server):
    branches = "then_branch = t () => (p) { [up] p = Abs(a) }, else_branch = e () => (q) { [down] q = Neg(a) }"
    text = f"(float[4] x, bool c) => (y) <float k = {{2}}> {{ [scale] a = Mul(x, k) [choose] y = If<{branches}>(c) }}"
    edges, _ = picture_of(server, compile_text(server, text))
    assert edges == {
        *(("input x", "scale"), ("scale", "up"), ("scale", "down"), ("up", "choose"), ("down", "choose")),
        *(("input c", "choose"), ("choose", "output y")),
    }


def test_a_model_too_broken_to_parse_is_drawn_with_its_cycle(tab, server):
    job = compile_text(server, "(float[4] x) => (y) { [one] a = Add(x, y) [two] y = Neg(a) }")
    edges, tones = picture_of(server, job)
    assert {("one", "two"), ("two", "one")} < edges
    assert list(tones["failure"].values()) == ["failed"]
    tab.goto(f"/jobs/{job['id']}")
    expect(tab.locator("canvas")).to_have_attribute("data-seen", "4")


def test_each_split_of_mlir_has_its_own_failures(server):
    wrong = example("upsample.mlir")
    job = server.api.compile(wrong.replace(b"64, 46", b"64, 64") + b"// -----\n" + wrong, "two.mlir")
    picture = server.api.get(f"/jobs/{job['id']}/picture").json()
    [(at, _, message)] = picture["colourings"]["failure"]["marks"]
    assert (picture["nodes"][at][2], picture["nodes"][at][-1]) == ("Resize", 2)
    assert message == job["diagnostics"][0]["message"]


def test_an_operation_of_linalg_has_the_time_of_its_body(server):
    source = b"""func.func @main(%x: tensor<4096xf32>) -> tensor<4096xf32> {
      %y = linalg.map ins(%x : tensor<4096xf32>) outs(%x : tensor<4096xf32>) (%in: f32, %out: f32) {
        %t = math.tanh %in : f32
        linalg.yield %t : f32
      }
      return %y : tensor<4096xf32>
    }"""
    job = server.api.compile(source, "map.mlir", flags="--validate --profile")
    assert picture_of(server, job)[1]["time"] == {"line 2": "heat-5"}


def test_a_wrong_output_is_marked_also_where_the_library_came_from_the_cache(server):
    model = chain("Neg", "Abs")
    server.api.compile(model)
    data = {"input_0.pb": X, "output_0.pb": X}
    files = [("data", (name, numpy_helper.from_array(array).SerializeToString())) for name, array in data.items()]
    job = server.api.compile(model, files=files)
    assert (job["outcome"], job["library_cached"]) == ("mismatch", True)
    assert picture_of(server, job)[1]["failure"]["output v2"] == "failed"


def test_equal_layers_all_have_the_format_that_the_report_gives_once(server):
    nodes, weights = [], {f"w{at}": random_array(64, 64, seed=at) for at in range(12)}
    for at in range(12):
        nodes.append(helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"p{at}"], f"product{at}"))
        nodes.append(helper.make_node("Tanh", [f"p{at}"], [f"x{at + 1}"]))
    model = graph_model(nodes, {"x0": np.zeros((8, 64), np.float32)}, ["x12"])
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    job = server.api.compile(model.SerializeToString(), flags="--precision=bf16")
    assert max(layer["count"] for layer in job["precision"]["layers"]) > 1
    assert picture_of(server, job)[1]["precision"] == {f"product{at}": "bf16" for at in range(12)}


def test_the_slowest_node_leads_to_its_passes(tab, server):
    job = server.api.compile(example("mlp.onnx"), flags=f"{DUMPS} --validate --profile")
    tab.goto(f"/jobs/{job['id']}")
    expect(tab.get_by_role("button", name="Time")).to_have_attribute("aria-pressed", "true")
    press(tab, "Next slowest")
    slowest = tab.get_by_role("group", name="Kernels").locator("tbody tr").first
    expect(tab.locator("[data-chosen]")).to_contain_text(slowest.locator(".figure").first.inner_text())
    name = tab.locator("[data-chosen] code").inner_text()
    assert f"'{name}'" in slowest.inner_text()
    follow(tab, "Follow it through the passes")
    expect(tab.locator(".traced .origin")).to_have_text(name)


def test_one_failure_among_5000_nodes_is_seen_zoomed_to_and_kept_in_the_address(tab, server):
    operators = ["Neg"] * 2500 + ["Unknown"] + ["Neg"] * 2499
    tab.goto(f"/jobs/{server.api.compile(chain(*operators, domain='com.example'))['id']}")
    canvas, chosen = tab.locator("canvas"), tab.locator("[data-chosen]")
    expect(canvas).to_have_attribute("data-seen", "5002")
    assert pixels_like(tab, "failed") > 20
    tab.emulate_media(color_scheme="dark")
    tab.wait_for_function("matchMedia('(prefers-color-scheme: dark)').matches")
    # The page hears of the change at its next frame, and may paint in the one after.
    tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert pixels_like(tab, "failed") > 20
    press(tab, "Next finding")
    expect(canvas).to_have_attribute("data-seen", re.compile(r"^\d\d?$"))
    tab.reload()
    expect(chosen).to_contain_text(re.compile("Unknown.*n2500.*Unknown"))
    # The chosen node is in the middle, and the one that reads it a row below.
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] / 2, "y": box["height"] / 2 + 58})
    expect(chosen.locator("code")).to_have_text("n2501")
    tab.keyboard.press("0")
    expect(canvas).to_have_attribute("data-seen", "5002")
    tab.get_by_label("Find a node").fill("N499")
    expect(chosen).to_have_text("11 found")
    tab.keyboard.press("Enter")
    expect(chosen).to_contain_text("1 of 11")
