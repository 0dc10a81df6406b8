"""The contract of `Trainer`, which every implementation passes, and the way to add one."""

import sys
from importlib.metadata import version

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness import training
from harness.records.trial import Trial
from harness.training import worker
from harness.training.engines import Engine
from harness.training.trainer import trainer_for

# Larger synthetic nodules are more often malignant.
AREA = """
import numpy as np

def prepare(samples, hp, task):
    return np.array([[np.count_nonzero(nodule.slices[nodule.widest_slice]) / 100] for nodule in samples])
"""
NETWORK = """
import keras
from harness import Recipe

def build(hp, task):
    return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")])

def recipe(hp, task):
    return Recipe(epochs=3, batch_size=1000, optimizer="sgd", learning_rate=0.1)
"""
HYPERMODEL = """
import keras
import keras_tuner

class Net(keras_tuner.HyperModel):
    def build(self, hp):
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros")])

    def fit(self, hp, model, *args, **kwargs):
        return model.fit(*args, batch_size=1000, **kwargs)
"""
FOREST = """
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

def build(hp, task):
    return make_pipeline(StandardScaler(), ExtraTreesClassifier(10, min_samples_leaf=5))
"""
MODULE = """
from torch import nn
from harness import Recipe

def build(hp, task):
    return nn.Linear(1, 1)

def recipe(hp, task):
    return Recipe(epochs=3, batch_size=8, learning_rate=0.1)
"""
LINE = """
import tinylib

def build(hp, task):
    return tinylib.Line()
"""
# A library that is neither Keras nor scikit-learn.
TINYLIB = """
import numpy as np

generator = np.random.default_rng()

class Line:
    def __init__(self):
        self.coefficients = generator.normal(0, 0.01, 2)
"""
CASES = {
    "KerasTrainer": (NETWORK, "fit"),
    "FastTrainer": (NETWORK, "fast"),
    "OwnFitTrainer": (HYPERMODEL, "fit"),
    "SklearnTrainer": (FOREST, "fast"),
    "TorchTrainer": (MODULE, "fast"),
    "TinyTrainer": (LINE, "fast"),
}


@pytest.fixture
def tinylib(write, monkeypatch, documented):
    """Installs the library, and puts the manual's trainer for it into the package."""
    monkeypatch.syspath_prepend(write("site-packages/tinylib.py", TINYLIB).parent)
    added = write("site-packages/added/tinylib.py", documented("A new trainer")).parent
    monkeypatch.setattr(training, "__path__", [*training.__path__, str(added)])
    yield
    for name in ("tinylib", "harness.training.tinylib"):
        sys.modules.pop(name, None)


def train(job, engine):
    events = []
    worker.train([job], 1, Engine(engine, "jax").stages()[0], None, events.append)
    [trial] = [event for event in events if isinstance(event, Trial)]
    return trial


@pytest.mark.parametrize("name", CASES)
def test_a_trainer_fits_predicts_saves_and_loads(name, job, tinylib, tmp_path):
    code, engine = CASES[name]
    if name == "TorchTrainer":
        pytest.importorskip("torch", reason="needs the extra [torch]")
    made = job(AREA + code)
    with worker.open_trial(made, engine) as context:
        trainer = context.trainer
        assert type(trainer).__name__ == name
        assert not trainer.takes(object(), engine)
        assert trainer.find_mistake(context) is None
        assert min(trainer.cost(trainer.model)) >= 0
        history = trainer.fit(context)
        assert all(len(values) == context.recipe.epochs for values in history.values())
        inputs, labels = context.validation_data()
        predictions = np.reshape(trainer.predict(inputs), labels.shape)
        assert predictions.min() >= 0 and predictions.max() <= 1
        assert roc_auc_score(labels, predictions) > 0.7
        assert version(trainer.describe().backend)
        (folder := tmp_path / "saved").mkdir()
        trainer.save(folder)
    # Every pickle of the last twenty years begins with this byte.
    # A safetensors file may too, as the length of its header, which then follows as JSON.
    contents = [path.read_bytes() for path in folder.iterdir()]
    assert contents and all(content[0] != 0x80 or content[8:9] == b"{" for content in contents)
    # A trial may read no weights that its entry has not declared.
    with worker.open_entry(made.entry_folder, made.spec) as module:
        context = worker.TrialContext(made, module, engine, "float32")
        context.trainer.load(folder)
        assert np.reshape(context.trainer.predict(inputs), labels.shape) == pytest.approx(predictions, abs=1e-6)
    # The worker goes through `fit_group`, and the seed alone decides the outcome.
    trial = train(made, engine)
    assert (trial.status, trial.history) == ("done", history)
    assert np.array_equal(trial.predictions["validation"].array(), predictions.astype(np.float32))


def test_a_new_library_needs_one_file(job, tinylib):
    first, again, other = (train(job(AREA + LINE, seed=seed), "fit") for seed in (0, 0, 1))
    assert (first.status, first.parameters, first.provenance.backend) == ("done", 2, "numpy")
    assert first.predictions == again.predictions != other.predictions
    with pytest.raises(TypeError, match=r"a Keras model or .*a line or a scikit-learn estimator, not int"):
        trainer_for(1)


def test_a_library_that_is_not_installed_trains_more_than_one_trial(job, tinylib, write):
    write("entries/_shared/tinylib.py", TINYLIB)
    assert [train(job(AREA + LINE, seed=seed), "fit").status for seed in (0, 1)] == ["done", "done"]


@pytest.mark.parametrize(
    "code",
    [
        "import tinylib\nline = tinylib.Line()\ndef build(hp, task): return line",
        "def build(hp, task):\n    import tinylib\n    return tinylib.Line()",
    ],
    ids=["at the top", "in build"],
)
def test_the_trial_that_imports_a_library_is_seeded_as_later_ones_are(job, tinylib, code):
    first, second = (train(job(AREA + code), "fit") for _ in range(2))
    assert first.predictions == second.predictions
