"""What a trial gets by its entry's declarations, and what it is refused without them."""

import hashlib
import socket
import time

import h5py
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import harness
from harness.core.entries import read_declarations
from harness.core.errors import BrokenRuleError
from harness.data.weights import cached_weights
from harness.tasks import get_task
from harness.tasks.preparation import prepare_synthetic
from harness.training.worker import open_trial

TREE = """
import numpy as np
from sklearn.tree import DecisionTreeClassifier

def build(hp, task):
    return DecisionTreeClassifier(random_state=0)
"""
PERSON = """
def prepare(samples, hp, task, meta):
    assert list(meta) == ["age"] and meta.index.tolist() == list(range(len(samples)))
    return np.column_stack([{age}, samples[:, 0, 0]])
"""


def trained(job):
    with open_trial(job) as context:
        return context.finish(context.trainer.fit(context), None)


def test_an_entry_gets_the_columns_that_it_declares_and_no_others(job):
    fold = harness.load("ecg", synthetic=True)[0]
    with open_trial(job(TREE + PERSON.format(age="meta.age"), "ecg", declared="uses: age")) as context:
        for part, (inputs, _) in [(fold.train, context.training_data()), (fold.validation, context.validation_data())]:
            np.testing.assert_array_equal(inputs, np.column_stack([part.meta["age"], part.x[:, 0, 0]]))
        np.testing.assert_array_equal(
            context.prepared(fold.test.x[:2], fold.test.meta[:2])[:, 0], fold.test.meta.age[:2]
        )
        assert np.isnan(context.prepared(fold.test.x[:2])[:, 0]).all()


@pytest.mark.parametrize(
    ("code", "declared", "words"),
    [
        (PERSON.format(age="meta.age"), "", "only if entry.yaml declares it"),
        ("", "uses: age", r"must define prepare\(samples, hp, task, meta\)"),
        (PERSON.format(age="meta.age - meta.age.mean()"), "uses: age", "depends on the other held-out samples"),
    ],
    ids=["undeclared", "unused", "dependent"],
)
def test_a_wrong_use_of_metadata_is_explained(job, code, declared, words):
    with pytest.raises((TypeError, BrokenRuleError), match=words):
        trained(job(TREE + code, "ecg", declared=declared))


def test_statements_widen_the_training_labels_and_nothing_else(job):
    code = TREE + "\ndef prepare(samples, hp, task):\n    return samples[:, :5, 0]"
    made = job(code, "ecg", declared="targets: statements")
    table = pd.read_csv(prepare_synthetic(get_task("ecg"))[1].with_name("ptbxl") / "ptbxl_database.csv", index_col=0)
    with open_trial(made) as context:
        labels = pd.DataFrame(context.training_data()[1], columns=context.info.outputs)
        assert labels.shape[1] == 5 + 71 and context.validation_data()[1].shape[1] == 5
        assert context.validates_by_predictions
    np.testing.assert_array_equal(labels.iloc[:, :5], made.train.array())
    codes = table.loc[list(map(int, made.train.ids)), "scp_codes"]
    assert labels["statement:IMI"].tolist() == codes.str.contains("IMI").tolist()
    assert made.targets.index.tolist() == made.train.ids and made.meta is None
    assert {values.columns for values in trained(made).predictions.values()} == {5}


def test_rotated_copies_keep_their_rating(job):
    code = TREE + "\nfrom harness import Recipe\ndef recipe(hp, task):\n    return Recipe(balance=True)"
    with open_trial(job(code, declared="targets: rating", samples=16)) as context:
        inputs, labels = context.training_data()
    # Synthetic nodules are rated 5 or 2.
    assert len(inputs) == len(labels) > 16
    assert {tuple(row) for row in labels.tolist()} == {(1, 1, 1, 1, 1), (0, 1, 0, 0, 0)}


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Weights outside any entry. One is in Keras' cache, and one is linked as in Hugging Face's."""
    folder = tmp_path_factory.mktemp("elsewhere")
    np.save(folder / "net.npy", [3.0])
    save_file({"bias": np.ones(1)}, folder / "blob")
    (folder / "model.safetensors").symlink_to("blob")
    (folder / "models").mkdir()
    h5py.File(folder / "models/net.h5", "w").close()
    time.sleep(0.05)  # Files as new as a trial count as its own.
    return folder


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("np.load('{folder}/net.npy')", "net.npy"),
        ("import h5py; h5py.File('{folder}/models/net.h5')", "net.h5"),
        ("from safetensors.numpy import load_file; load_file('{folder}/model.safetensors')", "model.safetensors"),
        ("import keras; keras.utils.get_file('net.h5', '{url}', cache_dir='{folder}', cache_subdir='models', "
         "file_hash='0' * 64)", "net.h5"),
        ("import requests; requests.get('{url}', timeout=1)", "connects to 127.0.0.1"),
    ],
    ids=["numpy", "h5py", "safetensors", "cached by keras", "download"],
)  # fmt: skip
def test_undeclared_weights_are_refused(job, elsewhere, line, words):
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = line.format(folder=elsewhere, url=f"http://127.0.0.1:{server.getsockname()[1]}/net.h5")
        with pytest.raises(BrokenRuleError, match=f"{words}.*Declare pretrained weights"):
            trained(job(f"{TREE}\n{line}"))
    assert np.load(elsewhere / "net.npy") == 3


def test_declared_weights_and_a_trials_own_files_may_be_read(job, elsewhere, tmp_path):
    content = (elsewhere / "net.npy").read_bytes()
    file = f"url: 'http://127.0.0.1/net.npy', sha256: {hashlib.sha256(content).hexdigest()}, trained_on: noise"
    code = f"""{TREE}
def predict(model, inputs, hp, task):
    np.save({str(tmp_path / "own.npy")!r}, np.load(task.weights["net"]) / 4)
    return np.load({str(tmp_path / "own.npy")!r}).repeat(len(inputs))
"""
    made = job(code, declared=f"weights: {{net: {{{file}}}}}", samples=6)
    path = cached_weights(read_declarations(made.entry_folder))["net"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(elsewhere / "net.npy")
    assert set(trained(made).predictions["test"].array().ravel()) == {0.75}
