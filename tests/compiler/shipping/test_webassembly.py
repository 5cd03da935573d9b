import json
import subprocess

import numpy as np
from tests.support.compiling import ONNX_RUNTIME, assert_outputs
from tests.support.models import random_array, text_model
from tests.support.programs import require

import tensorkiln

NETWORK = """(float[n, 3, 12, 12] x) => (y, best) {
    a = Conv<pads = [1, 1, 1, 1]>(x, stem)
    b = Relu(a)
    c = Conv<group = 16, strides = [2, 2]>(b, depthwise)
    d = Sin(c)
    e = GlobalAveragePool(d)
    f = Flatten(e)
    g = MatMul(f, head)
    y = Softmax(g)
    best = ArgMax<axis = 1>(y)
}"""
SCRIPT = """
    import { readFile } from "node:fs/promises";
    import { load } from "./model.mjs";
    const model = await load(readFile("model.wasm"));
    const data = Float32Array.from(JSON.parse(await readFile("x.json")));
    const outputs = model.run({ x: { data, shape: [2, 3, 12, 12] } });
    console.log(JSON.stringify(outputs.map(({ data }) => Array.from(data, Number))));
"""


def test_a_convolutional_network_matches_under_node(tmp_path):
    constants = {
        "stem": random_array(16, 3, 3, 3),
        "depthwise": random_array(16, 1, 3, 3),
        "head": random_array(16, 10),
    }
    model, x = (
        text_model(NETWORK, constants={name: array / 4 for name, array in constants.items()}),
        random_array(2, 3, 12, 12),
    )
    tensorkiln.compile(model, tmp_path / "out.wasm", ["--target-triple=wasm32"], bundle=tmp_path)
    (tmp_path / "x.json").write_text(json.dumps(x.ravel().tolist()))
    y, best = json.loads(subprocess.check_output([require("node"), "--input-type=module", "-e", SCRIPT], cwd=tmp_path))
    assert_outputs([np.float32(y).reshape(2, 10), np.int64(best).reshape(2, 1)], ONNX_RUNTIME.run(model, [x]))
