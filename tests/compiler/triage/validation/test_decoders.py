import re
import subprocess
from itertools import product
from unittest import mock

import numpy as np
import onnx
import pytest
from tests.support import faults
from tests.support.command_line import tensorkiln as tensorkiln
from tests.support.decoders import MASK, TOKENS, LanguageModel, seeded_tokens

from tensorkiln.decoders.state import Cache
from tensorkiln.ir import dims

SPELLED, GROUPED, MERGED = LanguageModel("spelled", 1), LanguageModel(layers=1), LanguageModel("merged", 1)
PROMPT = seeded_tokens(2, 6)


def saved(model, folder):
    onnx.save(model.onnx, folder / "model.onnx")
    return "model.onnx"


@pytest.mark.parametrize(
    ("model", "flags"),
    [*product((GROUPED, MERGED), ([], ["--decoder"])), (LanguageModel(layers=1, window=6, slides=True), [])],
    ids=["grouped", "grouped-session", "merged", "merged-session", "sliding"],
)
def test_a_decoder_is_validated_and_timed_on_sound_inputs(tensorkiln, tmp_path, model, flags):
    compiled = tensorkiln("compile", saved(model, tmp_path), "--validate", *flags)
    assert compiled.status == 0 and "2 x 11 tokens" in compiled.errors, compiled.errors
    assert tensorkiln("run", "model.so", "--time", "--seconds=0").status == 0
    if model is GROUPED:
        assert tensorkiln("run", "model.so", "--time", "--seconds=0", f"--input={TOKENS}=2x9xi64").status == 0


def test_a_fault_that_needs_a_past_is_laid_to_the_session(tensorkiln, tmp_path):
    write = Cache.write
    with mock.patch.object(Cache, "write", lambda *given: write(*given[:-1], dims.maximum(given[-1] - 1, 0))):
        ended = tensorkiln("compile", saved(GROUPED, tmp_path), "--validate", "--decoder")
    assert ended.status == 1
    assert "2 x 11 + 1 tokens" in ended.errors and "its session is the likely cause" in ended.errors


def test_a_wrong_operator_is_blamed_and_reduced_to(tensorkiln, tmp_path):
    with faults.in_operator("Tanh"):
        assert tensorkiln("reduce", saved(GROUPED, tmp_path), "--decoder", "-o", "small").status == 0
    assert [node.op_type for node in onnx.load(next(tmp_path.glob("small/*.onnx"))).graph.node] == ["Tanh"]


def test_ties_in_many_rounded_products_excuse_only_their_own_noise(tensorkiln, tmp_path):
    model = saved(LanguageModel(layers=3, in_blocks=True), tmp_path)
    assert tensorkiln("compile", model, "--validate", "--decoder").status == 0
    # The first fault is about three times the ties' own noise, and may be too near it to judge.
    for factor, verdicts in ((1.05, "differs|too far from itself"), (1.15, "differs")):
        with faults.in_operator("Tanh", lambda result, factor=factor: result * factor):
            ended = tensorkiln("test", model, "--validate", "--decoder", "--no-blame")
        assert ended.status == 1 and re.search(verdicts, ended.output)


def save_data(folder, inputs, outputs):
    (folder / "test_data_set_0").mkdir(exist_ok=True)
    for side, values in {"input": inputs, "output": outputs}.items():
        for at, value in enumerate(values):
            np.save(folder / "test_data_set_0" / f"{side}_{at}.npy", value)


@pytest.mark.parametrize("is_whole", [False, True], ids=["of-a-session", "of-the-model"])
def test_test_data_serves_validation_and_the_self_test(tensorkiln, tmp_path, is_whole):
    inputs, outputs = SPELLED.first_step(PROMPT).values(), SPELLED.outputs(PROMPT)
    save_data(tmp_path, inputs if is_whole else [PROMPT], outputs if is_whole else outputs[:1])
    ended = tensorkiln("compile", saved(SPELLED, tmp_path), "--decoder", "--validate", *["--bundle=bundle"] * is_whole)
    assert ended.status == 0 and "test_data_set_0" in ended.errors, ended.errors
    if is_whole:
        subprocess.run(["./selftest"], cwd=tmp_path / "bundle", check=True)


def test_wrong_test_data_is_a_mismatch_that_nothing_is_blamed_for(tensorkiln, tmp_path):
    save_data(tmp_path, [PROMPT], [SPELLED.logits(PROMPT)[:, :1]])
    ended = tensorkiln("compile", saved(SPELLED, tmp_path), "--decoder", "--validate")
    assert ended.status == 1 and "no oracle gives the expected outputs" in ended.errors


def test_padded_test_data_is_refused(tensorkiln, tmp_path):
    save_data(tmp_path, (SPELLED.first_step(PROMPT) | {MASK: np.tri(2, 6, 4, np.int64)}).values(), [])
    ended = tensorkiln("compile", saved(SPELLED, tmp_path), "--decoder", "--validate")
    assert ended.status == 1 and f"no session would give the model this '{MASK}'" in ended.errors


def test_calibration_takes_the_tokens_of_each_sample(tensorkiln, tmp_path):
    for seed in range(4):
        (folder := tmp_path / "samples" / str(seed)).mkdir(parents=True)
        for name, value in SPELLED.first_step(seeded_tokens(1, 40, seed)).items():
            np.save(folder / f"{name}.npy", value)
    flags = ("--decoder", "--precision=int8", "--calibration-data=samples", "--validate")
    ended = tensorkiln("compile", saved(SPELLED, tmp_path), *flags)
    assert ended.status == 0 and "1 sample set aside, after tuning on 3" in ended.errors, ended.errors
