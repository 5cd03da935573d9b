"""Losses and optimisers."""

import numpy as np
import pytest
from tests.support.calls import assert_calls_match, assert_run_fails, call, in_every_form
from tests.support.compiling import REFERENCE, assert_matches_oracle, rejection_of
from tests.support.models import node_model, random_array

SCORES = random_array(3, 5)
TRAINING = "ai.onnx.preview.training"


@in_every_form
def test_ignored_labels_count_for_nothing(form):
    calls = [
        call("SoftmaxCrossEntropyLoss", SCORES, [4, -100, 0], [0.5, 1, 1, 1, 2], ignore_index=-100, outputs=2),
        call("NegativeLogLikelihoodLoss", SCORES, [1, 2, 1], ignore_index=1),
        call("NegativeLogLikelihoodLoss", SCORES, [9, 9, 9], ignore_index=9, reduction="sum"),
    ]
    assert_calls_match(calls, form)


@pytest.mark.parametrize("label", [-1, 5])
def test_a_label_that_is_no_class_is_an_error(label):
    assert_run_fails(call("SoftmaxCrossEntropyLoss", SCORES, [0, label, 0]), f"the label {label}")


@pytest.mark.parametrize(
    ("op", "roles", "attributes"),
    [
        ("Adagrad", 3, {"decay_factor": 0.1}),
        ("Adam", 4, {"norm_coefficient_post": 0.1}),
        ("Momentum", 3, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
    ],
)
def test_optimisers_follow_the_step_count(op, roles, attributes):
    tensors = [abs(random_array(19, dtype=np.float64, seed=role)) for role in range(roles)]
    model, inputs = node_model(
        f"{TRAINING}.{op}", 0.1, 7, *tensors, outputs=roles - 1, norm_coefficient=0.1, **attributes
    )
    assert_matches_oracle(model, inputs, oracle=REFERENCE)


def test_an_optimiser_needs_every_role():
    model, _ = node_model(f"{TRAINING}.Adam", 0.1, 7, SCORES, SCORES, SCORES)
    assert "4 inputs for each variable" in str(rejection_of(model))
