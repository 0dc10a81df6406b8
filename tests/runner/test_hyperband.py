import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from harness.bundle import read_bundle
from harness.experiments.order import Batch
from harness.runner.study_outcome import StudyOutcome
from harness.scoring.validity import check_results
from harness.search.halving import WHOLE

# By `a`, after 1 epoch, 3 and all. Point 0 would win if it were not stopped, and point 8 fades.
SKILL = {0: (0, 0, 3), 6: (0.6, 2.5, 1.5), 7: (0.7, 1, 2), 8: (0.8, 0.5, 0)}


@pytest.fixture
def searched(studies, invented):
    def search(skill=SKILL, epochs=None):
        [study], asked = studies("search: {method: hyperband, trials: 9}"), []

        def evaluate(wanted, rung=WHOLE):
            asked.append([point["a"] for point, _ in wanted])
            stage = {1: 0, 3: 1, None: 2}[rung.stop]
            return [
                invented(study, point, split, skill.get(a, (a / 20,) * 3)[stage], rung.stop, (epochs or {}).get(a, 9))
                for (point, split), a in zip(wanted, asked[-1], strict=True)
            ]

        outcome = StudyOutcome(study)
        outcome.run(Batch(study, search=study.searches[0]), evaluate, None)
        return outcome.result(), asked

    return search


def test_the_best_third_go_on_and_a_stopped_trial_cannot_win(searched, board):
    result, asked = searched()
    assert asked == [list(range(9)), [6, 7, 8], [6]]
    [winner] = result.evaluation
    assert (winner.spec.hyperparameters, winner.spec.max_epochs) == ({"a": 6}, None)
    [row] = board([result]).rows
    assert (row.rank, row.budget, row.seconds) == (1, 9, 13)


def test_a_point_that_ends_by_itself_is_not_trained_again_and_may_win(searched, board):
    result, asked = searched(epochs={6: 2})
    assert asked == [list(range(9)), [6, 7, 8], []]
    assert [(trial.spec.hyperparameters, trial.epochs) for trial in result.evaluation] == [({"a": 6}, 2)]
    assert board([result]).rows[0].rank == 1


def test_a_result_that_scores_a_stopped_trial_is_not_ranked(searched):
    result, _ = searched()
    [winner] = result.evaluation
    stopped = next(trial for trial in result.search if trial.spec.max_epochs == 3)
    stopped = stopped.model_copy(update={"predictions": stopped.predictions | {"test": winner.predictions["test"]}})
    [scored] = check_results({"a.json": result.model_copy(update={"evaluation": [stopped]})}, {})
    assert scored.problems == ["It scores a trial that its search had stopped."]


NETWORK = """
import keras

from harness import Recipe

def prepare(samples, hp, task):
    return samples.std(axis=1)

def build(hp, task):
    return keras.Sequential([keras.Input((12,)), keras.layers.Dropout(0.1), keras.layers.Dense(5, "sigmoid")])

def recipe(hp, task):
    return Recipe(9, 16, learning_rate=hp.Choice("rate", [0.001, 0.01, 0.1, 0.3]), restore_best=True)
"""


@pytest.mark.slow
def test_a_search_killed_twice_ends_with_the_trial_of_a_full_search(command, entry, write, tmp_path):
    entry("net", NETWORK, "ecg")
    write("full.yaml", "{synthetic: true, tracks: ecg, entries: net, search: grid}")
    write("m.yaml", "{synthetic: true, tracks: ecg, entries: net, search: {method: hyperband, trials: 4}}")
    command("run", "full.yaml", "--no-models")
    assert not (tmp_path / "runs/full/models").exists()
    out = tmp_path / "runs/m"
    for stored in (2, 5):
        with subprocess.Popen([sys.executable, "-m", "harness", "run", "m.yaml"], cwd=tmp_path) as process:
            while len(list(out.glob("trials/*.json"))) < stored and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(signal.SIGKILL)
        assert process.returncode == -signal.SIGKILL
    done = command("run", "m.yaml")
    assert done["trained"] + done["reused"] == 4 + 2 + 1

    [full], [result] = (read_bundle(tmp_path / "runs" / name / "bundle") for name in ("full", "m"))
    [winner] = result.evaluation
    [whole] = [trial for trial in full.search if trial.spec == winner.spec]
    assert (winner.history, winner.predictions["validation"]) == (whole.history, whole.predictions["validation"])
    assert pd.read_csv(out / "leaderboard/trials.csv")["stage"].tolist() == ["stopped"] * 6 + ["evaluation"]
    page = (out / "leaderboard/ecg.md").read_text()
    assert [page.count(words) for words in ("stopped after epoch 1", "stopped after epoch 3", "**won**")] == [2, 1, 1]
    assert not list(out.glob("checkpoints/*.npz"))
    assert [path.parent.name for path in out.glob("models/**/*.h5")] == ["seed-0_official"]
    assert command("verify", "runs/m")["passed"]
