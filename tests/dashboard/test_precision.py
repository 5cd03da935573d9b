import numpy as np
from playwright.sync_api import expect
from tests.support.browsers import PHONE, press, serious_violations
from tests.support.narrowing import perceptron, samples, write_perceptron

NAME = "<img src=x onerror=alert(1)>/encoder/layer.0/attention/self/query/MatMul"


def test_the_form_takes_samples_and_the_job_charts_each_layer(tab, tmp_path):
    model = perceptron()
    model.graph.node[0].name = NAME
    for at, x in enumerate(samples()):
        np.save(tmp_path / f"photo {at}.npy", x)
    tab.goto("/submit")
    tab.locator("[name=model]").set_input_files(write_perceptron(tmp_path, model))
    tab.get_by_text("Precision", exact=True).click()
    tab.locator("[name='--precision']").select_option("int8")
    tab.locator("[name='--max-error']").fill("1.5%")
    tab.get_by_label("--calibration-data").set_input_files(sorted(tmp_path.glob("*.npy")))
    tab.get_by_label("Command line").fill("--validate")
    assert serious_violations(tab) == []
    press(tab, "Compile")
    expect(tab.locator(".heading .badge")).to_have_text("ok")
    expect(tab.locator(".precision caption")).to_contain_text("on 2 samples set aside")
    layers = tab.get_by_role("group", name="Layers").locator("tbody tr")
    expect(layers.locator(".name")).to_have_text([NAME, "layer_b", "layer_c"])
    shares = [float(text.strip("%\n ")) for text in layers.locator("td:last-child").all_inner_texts()]
    assert round(sum(shares)) == 100
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        assert serious_violations(tab) == []
    tab.set_viewport_size(PHONE)
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
