"""Models as skl2onnx and onnxmltools write them."""

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pytest
import xgboost
from onnxmltools.convert.common import data_types as booster_types
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from tests.support.compiling import assert_matches_oracle
from tests.support.models import random_array

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning")

FEATURES = 6
TRAINING, UNSEEN = random_array(200, FEATURES), random_array(300, FEATURES, seed=1)
SIGNAL = TRAINING[:, 0] + TRAINING[:, 1] * TRAINING[:, 2]
TARGETS = {
    "real": SIGNAL,
    "reals": np.stack([SIGNAL, TRAINING[:, 3]], 1),
    "two": (SIGNAL > 0).astype(np.int64),
    "four": np.digitize(SIGNAL, [-1, 0, 1]),
    "names": np.array(["low", "mid", "high"])[np.digitize(SIGNAL, [-0.5, 0.5])],
}
FEW = {"n_estimators": 11, "random_state": 0}


def with_gaps(rows):
    return np.where(random_array(*rows.shape, seed=2) > 1, np.float32("nan"), rows)


def assert_matches_on_batches(model, rows):
    assert_matches_oracle(model, [rows], [rows[:1]], [rows[:7]], atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (ensemble.RandomForestClassifier(**FEW), "two"),
        (ensemble.RandomForestClassifier(max_depth=4, **FEW), "names"),
        (ensemble.ExtraTreesRegressor(**FEW), "reals"),
        (ensemble.GradientBoostingClassifier(**FEW), "two"),
        (ensemble.GradientBoostingClassifier(**FEW), "four"),
        (linear_model.LogisticRegression(), "two"),
        (linear_model.LogisticRegression(), "names"),
        (linear_model.Ridge(), "reals"),
        (svm.SVC(), "two"),
        (svm.SVC(kernel="poly"), "four"),
        (svm.SVC(probability=True, random_state=0), "names"),
        (svm.SVC(kernel="sigmoid", probability=True, random_state=0), "two"),
        (svm.SVR(), "real"),
        (svm.OneClassSVM(), "real"),
        (
            make_pipeline(preprocessing.StandardScaler(), SelectKBest(k=3), linear_model.SGDClassifier(random_state=0)),
            "four",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_scikit_learn_estimators(estimator, target):
    assert_matches_on_batches(to_onnx(estimator.fit(TRAINING, TARGETS[target]), TRAINING[:1]), UNSEEN)


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (xgboost.XGBClassifier(n_jobs=1, **FEW), "two"),
        (xgboost.XGBClassifier(n_jobs=1, **FEW), "four"),
        (xgboost.XGBRegressor(n_jobs=1, **FEW), "real"),
        (lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **FEW), "two"),
        (lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **FEW), "names"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_boosted_trees_with_missing_values(estimator, target):
    estimator.fit(with_gaps(TRAINING), TARGETS[target])
    convert = onnxmltools.convert_xgboost if isinstance(estimator, xgboost.XGBModel) else onnxmltools.convert_lightgbm
    model = convert(estimator, initial_types=[("x", booster_types.FloatTensorType([None, FEATURES]))])
    assert_matches_on_batches(model, with_gaps(UNSEEN))


def test_categorical_splits():
    training, unseen = (np.floor(abs(rows) * 4) for rows in (TRAINING, UNSEEN))
    estimator = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1, min_data_per_group=2, cat_smooth=1, **FEW)
    estimator.fit(training, training[:, 0] % 3 + training[:, 1] % 2, categorical_feature=[0, 1])
    types = [("x", booster_types.FloatTensorType([None, FEATURES]))]
    model = onnxmltools.convert_lightgbm(estimator, initial_types=types)
    assert b"BRANCH_EQ" in model.SerializeToString()
    assert_matches_on_batches(model, unseen)


def test_a_table_of_strings_and_numbers():
    def frame(rows, towns):
        chosen = np.array(towns, object)[(abs(rows[:, :2]) * 100).astype(int) % len(towns)]
        numbers = with_gaps(rows)
        return pd.DataFrame({"home": chosen[:, 0], "work": chosen[:, 1], "age": numbers[:, 2], "pay": numbers[:, 3]})

    numeric = make_pipeline(SimpleImputer(), preprocessing.RobustScaler(), preprocessing.Normalizer())
    ordinal = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    columns = [
        ("home", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["home"]),
        ("work", ordinal, ["work"]),
        ("numbers", numeric, ["age", "pay"]),
    ]
    training, unseen = frame(TRAINING, ["Oslo", "Łódź", "Lima"]), frame(UNSEEN, ["Oslo", "Łódź", "Lim", ""])
    pipeline = make_pipeline(ColumnTransformer(columns), linear_model.LogisticRegression())
    types = [
        (name, (StringTensorType if name in ("home", "work") else FloatTensorType)([None, 1])) for name in training
    ]
    model = to_onnx(pipeline.fit(training, TARGETS["names"]), initial_types=types)
    assert_matches_oracle(model, [unseen[[name]].to_numpy() for name in unseen])


def test_a_dictionary_as_input():
    vectoriser = DictVectorizer(sparse=False).fit([{"a": 1.0, "b": 2.0}, {"c": 3.0}])
    model = to_onnx(vectoriser, initial_types=[("x", DictionaryType(StringTensorType([1]), FloatTensorType([1])))])
    assert_matches_oracle(model, [{"c": 0.5, "a": -1.0}], [{"b": 4.0, "unseen": 1.0}])


@pytest.mark.parametrize("options", [{}, {"tokenexp": r"\b\w\w+\b"}, {"separators": [" ", "[.,?]"]}])
def test_a_vectoriser_of_text(options):
    documents = np.array(["The first document.", "Is this the second one, señor?", "A third, and the last"], object)
    vectoriser = TfidfVectorizer(lowercase=False).fit(documents)
    model = to_onnx(vectoriser, initial_types=[("x", StringTensorType([None]))], options=options)
    assert_matches_oracle(model, [documents], [np.array(["the the señor", "", "?"], object)])
