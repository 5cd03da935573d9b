"""What the exporters of `ai.onnx.ml` seldom write."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from tests.support.compiling import REFERENCE, assert_matches_oracle, assert_outputs, build, rejection_of
from tests.support.models import graph_model, random_array, text_model

from tensorkiln import RunError
from tensorkiln.diagnostics import Outcome

ML = "ai.onnx.ml"
EDGES = [-np.inf, -1, -0.0, 0, 1e-45, 1, 2, np.inf]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def side_by_side(x, *settings, version=3):
    """A model of one node on `x` for each operator and its attributes."""
    nodes = [
        helper.make_node(op, ["x"], [f"y{at}", f"z{at}"][: 1 + op.endswith("Classifier")], domain=ML, **attributes)
        for at, (op, attributes) in enumerate(settings)
    ]
    return graph_model(
        nodes, {"x": x}, [name for node in nodes for name in node.output], domains={ML: version}, dynamic=True
    )


def edge_rows(dtype):
    return np.random.default_rng(0).choice([*EDGES, np.nan], (70, 3)).astype(dtype)


def random_splits(count):
    random = np.random.default_rng(count)
    return random, {
        "nodes_featureids": random.integers(0, 3, count),
        "nodes_missing_value_tracks_true": random.integers(0, 2, count),
    }


def forest_by_ids(trees, prefix, targets):
    """Full trees of seven nodes, with one vote at each leaf."""
    random, splits = random_splits(7 * trees)
    return splits | {
        "nodes_treeids": np.repeat(np.arange(trees), 7),
        "nodes_nodeids": [*range(7)] * trees,
        "nodes_modes": [MODES[random.integers(6)] if node < 3 else "LEAF" for node in [*range(7)] * trees],
        "nodes_values": random.choice(EDGES, 7 * trees),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * trees,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * trees,
        f"{prefix}_treeids": np.repeat(np.arange(trees), 4),
        f"{prefix}_nodeids": [3, 4, 5, 6] * trees,
        f"{prefix}_ids": random.integers(0, targets, 4 * trees),
        f"{prefix}_weights": random.standard_normal(4 * trees),
    }


def test_every_kind_of_split_on_infinities_zeros_and_nan():
    x = edge_rows("f")
    model = side_by_side(x, ("TreeEnsembleRegressor", forest_by_ids(60, "target", 2) | {"n_targets": 2}))
    assert_matches_oracle(model, [x], oracle=REFERENCE)


def test_aggregates_and_transforms():
    x = random_array(40, 3)
    few, many = (forest_by_ids(trees, "target", 3) | {"n_targets": 3} for trees in (3, 50))
    forests = [few | {"aggregate_function": function} for function in ("MIN", "MAX")]
    forests += [few | {"post_transform": name} for name in ("SOFTMAX", "SOFTMAX_ZERO", "LOGISTIC")]
    forests += [many | {"aggregate_function": "AVERAGE", "base_values": [0.3, 0.6, 0.7], "post_transform": "PROBIT"}]
    assert_matches_oracle(side_by_side(x, *(("TreeEnsembleRegressor", forest) for forest in forests)), [x], atol=1e-4)


def test_two_classes_from_one_score_or_two():
    x, labels = random_array(40, 3), {"classlabels_int64s": [0, 1]}
    one, two = forest_by_ids(3, "class", 1), forest_by_ids(30, "class", 2)
    chances = one | {"class_weights": abs(one["class_weights"]) / 4}
    forests = [one, one | {"post_transform": "LOGISTIC", "base_values": [0.3]}, chances, two]
    assert_matches_oracle(side_by_side(x, *(("TreeEnsembleClassifier", each | labels) for each in forests)), [x])
    line = {"coefficients": [1.0, -2.0, 0.5], "intercepts": [0.1], "classlabels_strings": ["no", "yes"]}
    assert_matches_oracle(side_by_side(x, ("LinearClassifier", line)), [x], oracle=REFERENCE)


def test_two_classes_with_votes_only_for_the_second():
    x, margins = random_array(60, 3), forest_by_ids(3, "class", 1) | {"class_ids": [1] * 12}
    margins |= {"classlabels_strings": ["no", "yes"], "nodes_values": random_array(21)}
    chances = margins | {"class_weights": abs(margins["class_weights"]) / 5}
    extras = [{}, {"base_values": [0.3]}, {"post_transform": "LOGISTIC"}, {"post_transform": "SOFTMAX"}]
    settings = [("TreeEnsembleClassifier", forest | extra) for forest in (margins, chances) for extra in extras]
    assert_matches_oracle(side_by_side(x, *settings), [x])


def walk_by_hand(row, node, forest, arrays, sets):
    value, split = row[forest["nodes_featureids"][node]], arrays["nodes_splits"][node]
    tests = [value <= split, value < split, value >= split, value > split, value == split, value != split]
    mode = arrays["nodes_modes"][node]
    holds = forest["nodes_missing_value_tracks_true"][node] if np.isnan(value) else [*tests, value in sets[node]][mode]
    side = "true" if holds else "false"
    child = forest[f"nodes_{side}nodeids"][node]
    return (
        arrays["leaf_weights"][child]
        if forest[f"nodes_{side}leafs"][node]
        else walk_by_hand(row, child, forest, arrays, sets)
    )


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_sets_and_shared_subtrees(dtype):
    count = 40
    random, forest = random_splits(count)
    modes = random.integers(0, 9, count).clip(max=6).astype(np.uint8)
    sets = [random.choice(EDGES, random.integers(0, 6)).astype(dtype) for _ in modes]
    for side in ("true", "false"):
        children = np.arange(count) + random.integers(1, 9, count)
        forest |= {f"nodes_{side}nodeids": children % count, f"nodes_{side}leafs": (children >= count).astype(int)}
    arrays = {
        "nodes_modes": modes,
        "nodes_splits": random.choice([*EDGES, np.nan], count).astype(dtype),
        "membership_values": np.concatenate(
            [[*sets[node], np.nan] for node in np.flatnonzero(modes == 6)], dtype=dtype
        ),
        "leaf_weights": random.random(8).astype(dtype),
    }
    forest |= {name: numpy_helper.from_array(array) for name, array in arrays.items()}
    forest |= {"leaf_targetids": [0] * 8, "n_targets": 1, "tree_roots": range(count)}
    x = edge_rows(dtype)
    expected = [[sum(walk_by_hand(row, root, forest, arrays, sets) for root in range(count))] for row in x]
    assert_outputs(build(side_by_side(x, ("TreeEnsemble", forest), version=5)).run([x]), [np.array(expected, dtype)])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"nodes_truenodeids": [1, 0, 5, 0, 0, 0, 0]}, "cycle"),
        ({"nodes_falsenodeids": [2, 4, 9, 0, 0, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 2, 3, 4, 5, 5]}, "same id"),
        ({"target_ids": [0, 0, 0, 1]}, "'target_ids' holds 1"),
        ({"nodes_values": [0.0]}, "'nodes_values' has 1 entries"),
        ({"nodes_featureids": [-1] * 7}, "holds -1"),
    ],
)
def test_a_malformed_tree_is_invalid(fault, message):
    forest = forest_by_ids(1, "target", 1) | {"n_targets": 1} | fault
    error = rejection_of(side_by_side(random_array(1, 3), ("TreeEnsembleRegressor", forest)))
    assert error.outcome is Outcome.INVALID
    assert message in str(error)


def test_trees_take_no_rows_but_not_too_few_features():
    x = random_array(2, 3)
    compiled = build(side_by_side(x, ("TreeEnsembleRegressor", forest_by_ids(9, "target", 1) | {"n_targets": 1})))
    assert compiled.run([x[:0]])[0].shape == (0, 1)
    with pytest.raises(RunError, match=r"read feature 2, but the input has the shape \[2, 2\]"):
        compiled.run([x[:, :2]])


def test_encoders_and_scalers_of_integers():
    x = np.array([[3, -1, 0], [7, 3, 2**40]])
    model = side_by_side(
        x,
        ("CategoryMapper", {"cats_int64s": [7, 3], "cats_strings": ["seven", "three"], "default_string": "?"}),
        ("LabelEncoder", {"keys_int64s": [2**40, -1], "values_floats": [0.5, 2.0]}),
        ("OneHotEncoder", {"cats_int64s": [3, 0, 5]}),
        ("Imputer", {"imputed_value_int64s": [4, 5, 6], "replaced_value_int64": 3}),
        ("Scaler", {"offset": [1.0], "scale": [0.5]}),
        ("Normalizer", {"norm": "MAX"}),
        ("Normalizer", {"norm": "L1"}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
    )
    assert_matches_oracle(model, [x], [x * 0])


def test_float_keys_match_nan_and_both_zeros():
    x = np.float32([np.nan, -0.0, 0, 1.5, 2])
    encoder = ("LabelEncoder", {"keys_floats": [0.0, np.nan, 1.5], "values_strings": ["zero", "nan", "half"]})
    assert_matches_oracle(side_by_side(x, encoder, version=4), [x])


def test_an_unknown_category_fails_the_run_if_asked():
    x = np.array([1, 2])
    with pytest.raises(RunError, match="in no category"):
        build(side_by_side(x, ("OneHotEncoder", {"cats_int64s": [1], "zeros": 0}))).run([x])


def test_maps_become_tensors():
    text = """(map(int64, float) m) => (dense, sparse) {
        dense = ai.onnx.ml.CastMap(m)
        sparse = ai.onnx.ml.CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=6>(m)
    }"""
    assert_matches_oracle(text_model(text, domains={ML: 1}), [{4: 1.5, 0: -2.0, 9: 7.0, 2: 3.0}])
