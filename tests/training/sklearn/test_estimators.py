"""scikit-learn estimators on multi-label tracks, with weights, and saved with skops."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from harness.core.files import BENCHMARKS
from harness.training import worker
from harness.training.sklearn import estimators

HEAD = """
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from harness import Recipe

class Centred(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.mean_ = x.mean(axis=0)
        return self

    def transform(self, x):
        return x - self.mean_

def prepare(samples, hp, task):
    return samples.std(axis=1)
"""


@pytest.fixture
def job_of(job):
    def make(estimator, recipe="", samples=60):
        code = f"\ndef build(hp, task):\n    return {estimator}\n\ndef recipe(hp, task):\n    return Recipe({recipe})\n"
        return job(HEAD + code, "ecg", samples=samples)

    return make


def data_of(job):
    with worker.open_trial(job) as context:
        return *context.training_data(), context.validation_data()[0]


def test_each_class_gets_a_pipeline_of_its_own_with_the_weights(job_of, trained, reloaded):
    made = job_of("make_pipeline(StandardScaler(), LogisticRegression())", "sample_weight=lambda x, y: 1 + 4 * y[:, 0]")
    run, (x, y, held_out) = trained(made), data_of(made)
    for column, labels in enumerate(y.T):
        pipeline = make_pipeline(StandardScaler(), LogisticRegression())
        pipeline.fit(x, labels, logisticregression__sample_weight=1 + 4 * y[:, 0])
        assert run.predictions[:, column] == pytest.approx(pipeline.predict_proba(held_out)[:, 1], abs=1e-6)
    assert run.trial.recipe["per_class"]
    assert np.array_equal(reloaded(run), run.predictions)


@pytest.mark.parametrize(
    ("estimator", "per_class"),
    [
        ("HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=5)", True),
        ("make_pipeline(SelectKBest(k=3), KNeighborsClassifier())", True),
        ("GridSearchCV(LinearSVC(), {'C': [1, 9]}, cv=2, scoring='roc_auc')", True),
        ("GridSearchCV(OneVsRestClassifier(LogisticRegression()), {'estimator__C': [9]}, cv=2)", False),
        ("make_pipeline(FunctionTransformer(lambda x: x**2), Centred(), RandomForestClassifier(2))", False),
        ("make_pipeline(FunctionTransformer(np.clip, kw_args={'min': 0.1}), KNeighborsClassifier())", False),
    ],
    ids=["boosting", "selection", "search", "wrapped", "own code", "numpy"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ordinary_estimators_train_and_load_again(job_of, trained, reloaded, estimator, per_class):
    run = trained(job_of(estimator))
    assert (run.trial.status, run.trial.recipe.get("per_class", False)) == ("done", per_class)
    assert np.ptp(run.predictions, axis=0).any()
    assert np.array_equal(reloaded(run), run.predictions)


@pytest.mark.parametrize("name", ["area", "prior", "radiomics", "beat-trees"])
def test_the_built_in_estimators_load_again(job, write, trained, reloaded, name):
    for source, target in [("radiomics/features.py", "mine/features.py"), ("_shared/beats.py", "_shared/beats.py")]:
        write(f"entries/{target}", (BENCHMARKS / "entries" / source).read_text())
    code = (BENCHMARKS / "entries" / name / "model.py").read_text().replace("(500,", "(2,").replace("(300,", "(2,")
    run = trained(job(code, "ecg" if name == "beat-trees" else "lung", samples=30))
    assert np.array_equal(reloaded(run), run.predictions)


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(40, 3))
    return rows, np.column_stack([rows[:, 0] > 0, rows[:, 1] > 0]).astype(np.float32)


def test_a_class_without_positives_is_never_predicted(table):
    rows, labels = table[0], np.column_stack([table[1][:, 0], np.zeros(40), np.ones(40)])
    found = estimators.fit(LogisticRegression(), rows, labels, None, 3).predict_proba(rows)
    assert np.array_equal(found[:, 1:], labels[:, 1:])


def test_decision_scores_keep_their_order_and_boundary(table):
    rows, labels = table
    model = estimators.fit(LinearSVC(random_state=0), rows, labels[:, :1], None, 1)
    found, scores = np.float32(estimators.probabilities(model, 100 * rows, 1)), model.decision_function(100 * rows)
    assert np.array_equal(rankdata(found), rankdata(scores)) and np.array_equal(found > 0.5, scores > 0)


@pytest.mark.parametrize("weights", [None, np.ones(40)])
def test_two_columns_are_two_classes(table, weights):
    rows, labels = table
    model = estimators.fit(make_pipeline(OneVsRestClassifier(LogisticRegression())), rows, labels, weights, 2)
    expected = [LogisticRegression().fit(rows, column).predict_proba(rows)[:, 1] for column in labels.T]
    assert estimators.probabilities(model, rows, 2) == pytest.approx(np.transpose(expected))


def test_further_targets_reach_an_estimator_that_takes_several_labels(job_of, trained):
    made = job_of("KNeighborsClassifier()")
    (x, y, held_out), extra = data_of(made), pd.DataFrame({"extra": np.arange(60) % 2}, made.train.ids)
    with worker.open_trial(replace(made, targets=extra)) as context:
        context.trainer.fit(context)
        found = context.trainer.predict(held_out)
    expected = KNeighborsClassifier().fit(x, np.column_stack([y, extra])).predict_proba(held_out)
    assert np.array_equal(found, np.column_stack([column[:, 1] for column in expected]))


@pytest.mark.parametrize(
    ("estimator", "recipe", "words"),
    [
        ("KNeighborsClassifier()", "class_weight='balanced'", "KNeighborsClassifier cannot be given sample weights"),
        ("LogisticRegression()", "loss='mse'", "would ignore the recipe's loss"),
    ],
)
def test_settings_that_an_estimator_would_ignore_are_refused(job_of, trained, estimator, recipe, words):
    with pytest.raises(TypeError, match=words):
        trained(job_of(estimator, recipe))


@pytest.mark.parametrize("name", ["os.getcwd", "model.Recipe", "numpy.load", "sklearn.datasets._base.get_data_home"])
def test_a_file_may_name_only_code_that_the_entry_holds(job_of, trained, reloaded, name):
    run = trained(job_of("make_pipeline(FunctionTransformer(lambda x: x), RandomForestClassifier(1))", samples=10))
    with zipfile.ZipFile(path := run.folder / "model.skops") as archive:
        files = {member: archive.read(member) for member in archive.namelist()}
    module, _, function = name.rpartition(".")
    schema = files["schema.json"].decode().replace('"harness_unnamed"', json.dumps(module))
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in (files | {"schema.json": schema.replace('"code0"', json.dumps(function))}).items():
            archive.writestr(member, content)
    with pytest.raises(ValueError, match=f"needs {name}, which is neither"):
        reloaded(run)
