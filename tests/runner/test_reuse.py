"""When stored trials serve a run, and what a run tells before it trains."""

import json
import shutil
from pathlib import Path

import pytest

from harness.bundle import read_bundle

SHARING = """
import common
from sklearn.tree import DecisionTreeClassifier

def prepare(samples, hp, task):
    return [[len(nodule.slices)] for nodule in samples]

def build(hp, task):
    return DecisionTreeClassifier(min_samples_leaf=hp.Choice("leaf", common.LEAVES))
"""


def counts(answer):
    return answer["trained"], answer["reused"], answer["failed"]


@pytest.mark.slow
def test_a_run_of_release_0_3_0_resumes_unless_it_leaked(cli, tmp_path):
    """That release wrote this archive. Never regenerate it."""
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/run-0.3.0.zip", tmp_path)
    before = {row["entry"]: row for row in json.loads((tmp_path / "leaderboard/leaderboard.json").read_text())["rows"]}
    assert cli("plan", "m.yaml")["stored"] == 5
    answer = cli("run", "m.yaml", code=1)
    assert counts(answer) == (0, 4, 1)
    assert "input depends on the other held-out samples" in answer["stderr"]
    assert len(read_bundle(tmp_path / "runs/m/bundle")) == 3

    (row,) = [row for row in cli("leaderboard", "runs/m")["rows"] if row["entry"] == "mine"]
    kept = ("value", "caveats", "verification", "results")
    assert [row[key] for key in kept] == [before["mine"][key] for key in kept]
    (old,) = row["results"]
    assert cli("verify", f"leaderboard/results/{old}", "--retrain")["passed"]

    with (tmp_path / "entries/mine/model.py").open("a") as file:
        file.write("# A remark.\n")
    assert counts(cli("run", "m.yaml", "--only", "mine")) == (0, 3, 0)


@pytest.mark.slow
def test_an_edit_to_shared_code_trains_the_new_space(cli, entry, write):
    entry("mine", SHARING)
    write("m.yaml", "{synthetic: true, tracks: lung, entries: mine, search: grid, limits: {folds: 1}}")
    for code, expected in [
        ("LEAVES = [1, 2]", (2, 0, 0)),
        ("LEAVES=[1,2] # x", (0, 2, 0)),
        ("LEAVES = [2, 3, 4]", (3, 0, 0)),
    ]:
        write("entries/_shared/common.py", code)
        assert counts(cli("run", "m.yaml")) == expected


@pytest.mark.slow
def test_code_that_cannot_be_followed_is_refused(cli, entry, write):
    write("entries/_shared/common.py", "LEAVES = [1]")
    entry("mine", SHARING.replace("import common", "common = __import__('nommoc'[::-1])"))
    write("m.yaml", "{synthetic: true, tracks: lung, entries: mine}")
    assert "imports common.py in a way that cannot be followed" in cli("plan", "m.yaml", code=2)["error"]


def test_plan_tells_of_a_broken_rule_even_for_one_shard(command, write):
    search = "{method: random, trials: 30}"
    write("m.yaml", f"{{tracks: [lung, lung-thesis], entries: rnc1, axes: {{slices: [5, 6]}}, search: {search}}}")
    answer = command("plan", "m.yaml", "--shard", "2/2")
    assert "lung/rnc1 will not be ranked. The entry's 2 variants together have 60 trials" in answer["stderr"]
    assert [experiment["caveats"] for experiment in answer["experiments"]] == [
        ["exceeds the tuning budget (60 trials, of 50)"],
        [],
        [],
    ]


@pytest.mark.slow
def test_a_stopped_run_says_how_far_it_came(cli, entry, write, tmp_path):
    write("entries/_shared/common.py", "LEAVES = [1, 2, 3]")
    hanging = """
import time

def predict(model, x, hp, task):
    time.sleep(600 * (hp["leaf"] == 3))
    return x[:, 0] / 99
"""
    entry("mine", SHARING + hanging)
    matrix = "{synthetic: true, tracks: lung, entries: mine, search: grid, limits: {folds: 1}"
    write("m.yaml", matrix + ", hyperparameters: {leaf: [1, 2]}}")
    cli("run", "m.yaml")
    write("m.yaml", matrix + "}")
    cli("plan", "m.yaml")
    (progress,) = cli("run", "m.yaml", "--max-time", "3s")["progress"]
    assert (progress["finished"], progress["trials"], progress["best_hyperparameters"]) == (2, 3, {"leaf": 1})
    page = (tmp_path / "runs/m/leaderboard/README.md").read_text()
    assert "2 of 3" in page
    assert f"validation AUC {progress['best']:.3f}" in page
    assert "made-up" not in page
    assert cli("leaderboard", "runs/m")["rows"] == []
