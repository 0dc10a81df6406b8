import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from harness.core.entries import load_entry
from harness.core.errors import InputError
from harness.submissions.entry_check import check_entry
from harness.submissions.scaffold import KINDS, new_entry
from harness.tasks import all_tasks, get_track

NETWORK = """
import numpy as np
from keras import Input, Sequential, layers

def build(hp, task):
    return Sequential([Input({shape}), layers.GlobalMaxPooling1D(), layers.Dense({units}, activation={activation})])
"""
UNSEEDED = """
def augment(x, y, rng, hp, task):
    return x + np.random.default_rng().normal(size=x.shape), y
"""


def network(shape="task.input_shape", units=5, activation="sigmoid"):
    return NETWORK.format(shape=shape, units=units, activation=repr(activation))


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        pytest.param(task.name, kind, marks=[] if (task.name, kind) == ("ecg", "sklearn") else pytest.mark.slow)
        for task in all_tasks()
        if task.name == task.kind
        for kind in KINDS
        if kind != "torch"  # test_torch.py trains these, without the workers' start.
    ],
)
def test_a_new_entry_passes_its_check_and_its_matrix_plans(command, task, kind):
    written = command("entry", "new", "1.0", "--task", task, "--kind", kind, "--in", "my work")
    checked = command("entry", "check", written["entry"])
    assert checked["problems"] == []
    assert "plain engine" not in " ".join(checked["notes"])
    assert command("plan", written["matrix"])["experiments"][0]["id"] == f"{task}/1.0"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (network(shape=(12, 1000)), "takes samples of shape (12, 1000), but they have shape (1000, 12)"),
        (network(units=4), "gives shape (7, 4), but the labels have (7, 5)"),
        (network(activation=None), "not probabilities"),
        (network(activation="softmax"), "sum to 1"),
        (network() + UNSEEDED, "one seed give different predictions"),
        ("def build(hp, task): return 1 / 0", "ZeroDivisionError"),
    ],
    ids=["input", "output", "logits", "softmax", "unseeded", "raises"],
)
@pytest.mark.slow
def test_the_check_explains_a_mistake(entry, code, words):
    (problem,) = check_entry(load_entry(entry("wrong", code, "ecg"))).problems
    assert words in problem


@pytest.mark.slow
def test_shipped_weights_fail_the_check(command, entry):
    np.save(entry("heavy", "", "ecg") / "kernel.npy", [1])
    assert "ships weights or data (kernel.npy)" in command("entry", "check", "heavy", code=1)["problems"][0]


@pytest.mark.parametrize("name", ["area", "Smoke", "all", "../up", "two words", "mine"])
def test_a_bad_or_taken_name_writes_nothing(write, tmp_path, name):
    matrix = write("mine.yaml", "kept")
    with pytest.raises(InputError, match="name"):
        new_entry(name, "lung", "keras", tmp_path)
    assert (list(tmp_path.iterdir()), matrix.read_text()) == ([matrix], "kept")


def test_outside_predictions_reach_a_leaderboard(command, noisy, tmp_path):
    table, classes = get_track("ecg").folds().query("fold == 10"), list(get_track("ecg").classes)
    predictions = noisy(2)(table[classes])
    predictions.to_csv(tmp_path / "mine.csv")
    arguments = "score", "ecg", "mine.csv", "--bundle", "bundle"
    assert "--name" in command(*arguments, code=2)["error"]
    assert "taken" in command(*arguments, "--name", "ribeiro", code=2)["error"]
    command(*arguments, "--name", "torch", "--credit", "Ada")
    for other, words in [(predictions / 2, "another --seed"), (table[classes], "labels themselves")]:
        other.to_csv(tmp_path / "mine.csv")
        assert words in command(*arguments, "--name", "torch", code=2)["error"]
    assert [report["status"] for report in command("verify", "bundle", "--retrain")["results"]] == ["re-scored"]
    (row,) = command("leaderboard", "bundle")["rows"]
    assert (row["entry"], row["credit"], row["rank"], row["verification"]) == ("torch", "Ada", 1, "self-reported")
    assert row["value"] == pytest.approx(roc_auc_score(table[classes], predictions))
