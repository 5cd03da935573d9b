import numpy as np
import pytest
from tests.support.compiling import ONNX_RUNTIME, REFERENCE
from tests.support.guards import run_guarded
from tests.support.kernels import Compiled, compile_for
from tests.support.models import random_array, text_model
from tests.support.programs import require

from tensorkiln.driver.compilation import compile_model
from tensorkiln.flags.parsing import parse_flags
from tensorkiln.targets.platforms import find_platform
from tensorkiln.triage.validation.emulation import EmulatedModel

# A vector unit, its format, and the largest weight that this holds.
UNITS = [("sse", "pmaddubsw", 64), ("avx2", "pmaddubsw", 64), ("avx512+vnni", "vpdpbusd", 127), ("neon", "sdot", 127)]
# Channels, the image, the window, the attributes, and the image's zero point.
CASES = [
    (32, (7, 14), (3, 3), "pads=[1, 1, 1, 1]", np.uint8(0)),
    (144, (6, 61), (3, 3), "pads=[1, 1, 1, 1]", np.uint8(255)),
    (19, (9, 120), (3, 3), "pads=[0, 0, 1, 1], strides=[2, 2]", np.int8(-7)),
    (72, (3, 9), (5, 7), "pads=[4, 9, 2, 3], dilations=[1, 2]", np.uint8(131)),
    (16, (11, 5), (2, 1), "pads=[3, 0, 0, 0], dilations=[3, 1]", np.int8(127)),
]


def convolution(channels, image, window, attributes, zero, largest):
    weights = random_array(channels, 1, *window, dtype=np.int8).clip(-largest, largest)
    weights[0], weights[1] = largest, -largest
    text = f"""({zero.dtype}[N, {channels}, {image[0]}, {image[1]}] x) => (y) {{
        y = ConvInteger<group={channels}, {attributes}>(x, w, zero) }}"""
    return text_model(text, constants={"w": weights, "zero": zero})


def image_of(channels, image, zero):
    x = random_array(2, channels, *image, dtype=zero.dtype)
    x[0, :2] = np.iinfo(zero.dtype).max
    return x


@pytest.mark.parametrize(("unit", "format", "largest"), UNITS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
def test_the_sums_are_exact(case, unit, format, largest):
    model, x = convolution(*case, largest), image_of(*case[:2], case[-1])
    compiled = compile_for(unit, model)
    assert compiled.count('"tk.conv"') == compiled.count(f'format = "{format}"') == 1
    np.testing.assert_array_equal(run_guarded(compiled.model, [x]), REFERENCE.run(model, [x]))


@pytest.mark.parametrize("stride", [1, 2])
def test_an_image_of_any_size(stride):
    model = convolution(40, "HW", (3, 3), f"pads=[1, 1, 1, 1], strides=[{stride}, {stride}]", zero := np.uint8(9), 64)
    compiled = compile_for("avx2", model)
    for x in (image_of(40, image, zero) for image in ((1, 1), (2, 7), (5, 56), (4, 57), (3, 131))):
        np.testing.assert_array_equal(run_guarded(compiled.model, [x]), REFERENCE.run(model, [x]))


def test_the_sums_are_exact_on_aarch64(tmp_path):
    require("qemu-aarch64")
    model, x = convolution(*(case := CASES[2]), 127), image_of(*case[:2], case[-1])
    words = ["--target-triple=aarch64-linux-gnu", "--target-cpu=neoverse-v2", "--print-ir-after=codegen"]
    compile_model(model, library := tmp_path / "model.so", parse_flags(words).flags, dumps := Compiled({}))
    assert "sdot" in dumps.dumps["codegen"]
    emulated = EmulatedModel(library, find_platform("aarch64-linux-gnu"))
    np.testing.assert_array_equal(emulated.run([x]), REFERENCE.run(model, [x]))


@pytest.mark.parametrize(("unit", "takes_dots"), [("avx2+vnni", True), ("avx2", False)])
def test_a_quantised_model_takes_them_where_the_format_holds_its_weights(unit, takes_dots):
    text = """(uint8[1, 48, 9, 9] q) => (y) { x = DequantizeLinear(q, scale, zero)
        w = DequantizeLinear<axis=0>(bytes, scales) y = Conv<group=48, pads=[1, 1, 1, 1]>(x, w, b) }"""
    constants = {"scale": np.float32(0.1), "zero": np.uint8(100), "scales": 1 + abs(random_array(48))}
    constants |= {"bytes": random_array(48, 1, 3, 3, dtype=np.int8), "b": random_array(48)}
    compiled = compile_for(unit, model := text_model(text, constants=constants))
    q = image_of(48, (9, 9), np.uint8())[:1]
    assert compiled.count('"tk.conv"') == 1 and compiled.count("format = ") == takes_dots
    np.testing.assert_allclose(compiled.run(q), ONNX_RUNTIME.run(model, [q]), rtol=1e-5, atol=2e-3)
