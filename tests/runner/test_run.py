import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from harness.bundle import OUTSIDE, read_bundle, write_result
from harness.core.errors import CallFailedError
from harness.runner.context import RunConfig, RunContext
from harness.runner.run import run

TUNED = """
import os
import time
import numpy as np
from sklearn.linear_model import LogisticRegression

def prepare(samples, hp, task):
    time.sleep(float(os.environ.get("PAUSE", 0)))
    return np.array([[(nodule.slices > hp["grey"]).sum(), len(nodule.slices)] for nodule in samples]) / 100

def build(hp, task):
    hp.Int("grey", 150, 250)
    return LogisticRegression(C=hp.Float("c", 1e-3, 1e2, sampling="log"))
"""


def rows(out):
    return {row["id"]: row for row in json.loads((out / "leaderboard" / "leaderboard.json").read_text())["rows"]}


def counts(answer):
    return answer["trained"], answer["reused"], answer["failed"]


@pytest.mark.slow
def test_a_killed_search_resumes_to_the_same_result(cli, entry, write, tmp_path):
    entry("tuned", TUNED)
    search = "search: {method: bayesian, trials: 6}"
    write("m.yaml", f"{{synthetic: true, tracks: lung-thesis, entries: tuned, limits: {{folds: 2}}, {search}}}")
    assert counts(cli("run", "m.yaml", "--out", "calm")) == (8, 0, 0)

    command = [sys.executable, "-m", "harness", "run", "m.yaml", "--out", "killed"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"PAUSE": "0.3"}) as process:
        while len(list(tmp_path.glob("killed/trials/*.json"))) < 3 and process.poll() is None:
            time.sleep(0.02)
        libraries = Path(f"/proc/{process.pid}/maps").read_text()
        process.send_signal(signal.SIGKILL)
    assert "pydantic" in libraries and "jaxlib" not in libraries  # Only workers import a framework.
    stored = cli("plan", "m.yaml", "--out", "killed")["stored"]
    assert 3 <= stored < 8
    assert counts(cli("run", "m.yaml", "--out", "killed")) == (8 - stored, stored, 0)

    calm, killed = (read_bundle(tmp_path / name / "bundle")[0] for name in ("calm", "killed"))
    assert [(trial.spec, trial.predictions) for trial in calm.trials] == [
        (trial.spec, trial.predictions) for trial in killed.trials
    ]


@pytest.mark.slow
def test_each_ranked_fold_chooses_on_its_own_validation_data(cli, entry, write, tmp_path):
    entry("tuned", TUNED)
    write("m.yaml", "{synthetic: true, tracks: lung, entries: tuned, search: {method: random, trials: 3}}")
    assert counts(cli("run", "m.yaml")) == (30, 0, 0)
    trials = pd.read_csv(tmp_path / "runs/m/leaderboard/trials.csv")
    winners = trials.loc[trials.groupby("split")["validation_auc"].idxmax()]
    assert set(winners["stage"]) == {"evaluation"}
    assert trials.drop(winners.index)["test_auc"].isna().all()
    assert rows(tmp_path / "runs/m")["lung/tuned/random"]["value"] == pytest.approx(
        winners["test_auc"].mean(), abs=1e-6
    )


@pytest.mark.slow
def test_failures_are_rows_and_do_not_stop_the_matrix(cli, entry, write, tmp_path):
    entry("unbuildable", "import not_installed")
    entry("crashes", TUNED + "\ndef predict(*args, **kwargs):\n    os.abort()")
    entry("raises", TUNED + "\ndef predict(*args, **kwargs):\n    raise ValueError('<b>no | good</b>')")
    entry("flaky", TUNED + "\ndef predict(model, x, hp, task):\n    return np.zeros(len(x)) + 1 / (hp['grey'] - 150)")
    write(
        "m.yaml",
        """
        synthetic: true
        tracks: lung
        limits: {folds: 1}
        groups:
          - entries: [unbuildable, crashes, raises, area]
          - {entries: flaky, search: grid, hyperparameters: {grey: [150, 160], c: 1}}
        """,
    )
    assert counts(cli("run", "m.yaml", code=1)) == (2, 0, 4)
    found = rows(tmp_path / "runs/m")
    assert "not_installed" in found["lung/unbuildable"]["error"]
    assert "SIGABRT" in found["lung/crashes"]["error"]
    assert (found["lung/raises"]["value"], found["lung/flaky/grid"]["value"]) == (None, 0.5)
    assert found["lung/flaky/grid"]["trials"] == {"done": 1, "failed": 1}
    page = (tmp_path / "runs/m/leaderboard/README.md").read_text()
    assert page.count("**failed**") == 3
    assert "<b>" not in page
    assert any("Traceback" in log.read_text() for log in tmp_path.glob("runs/m/logs/*"))
    assert counts(cli("run", "m.yaml", "--only", "raises", code=1)) == (0, 0, 1)


@pytest.mark.slow
def test_results_accumulate_and_only_code_edits_retrain(cli, entry, write, tmp_path):
    folder = entry("tuned", TUNED)
    write("m.yaml", "{synthetic: true, tracks: lung, entries: [tuned, area], limits: {folds: 1}}")
    assert counts(cli("run", "m.yaml", "--only", "area")) == (1, 0, 0)
    assert counts(cli("run", "m.yaml", "--only", "tuned")) == (1, 0, 0)
    assert set(rows(tmp_path / "runs/m")) == {"lung/area", "lung/tuned"}

    (folder / "entry.yaml").write_text("{name: tuned, tasks: lung, description: Reworded}")
    assert counts(cli("run", "m.yaml")) == (0, 2, 0)
    assert rows(tmp_path / "runs/m")["lung/tuned"]["description"] == "Reworded"
    assert "No claim" in cli("run", "m.yaml", "--check", code=1)["misses"][0]

    entry("tuned", TUNED + "EDITED = True\n")
    assert counts(cli("run", "m.yaml")) == (1, 1, 0)
    assert len(read_bundle(tmp_path / "runs/m/bundle")) == 2
    assert sorted(path.name for path in folder.iterdir()) == ["entry.yaml", "model.py"]


@pytest.mark.slow
def test_a_terminal_gets_bars_and_a_pipe_gets_plain_lines(cli, write, tmp_path):
    write("m.yaml", "{synthetic: true, tracks: lung, entries: area, limits: {folds: 2}}")
    lines = cli("run", "m.yaml", "--out", "piped")["stderr"]
    assert "[2/2 trials, about" in lines
    assert "\x1b" not in lines

    terminal, child_end = pty.openpty()
    command, screen = [sys.executable, "-m", "harness", "run", "m.yaml"], b""
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=child_end, env=os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    ):
        os.close(child_end)
        with suppress(OSError):
            while chunk := os.read(terminal, 4096):
                screen += chunk
    os.close(terminal)
    assert "━" in screen.decode()


@pytest.mark.slow
def test_real_data_end_to_end(cli, real, write, tmp_path):
    data = real("lidc/solid-nodules").parents[1]
    real("ptbxl")
    write("m.yaml", "{tracks: [lung, ecg], entries: [prior, area]}")
    assert counts(cli("run", "m.yaml", "--data", data)) == (21, 0, 0)
    found = rows(tmp_path / "runs/m")
    assert {name: row["rank"] for name, row in found.items()} == {"lung/area": 1, "lung/prior": 2, "ecg/prior": 1}
    assert found["lung/area"]["value"] == pytest.approx(0.890, abs=0.01)
    assert counts(cli("run", "m.yaml", "--data", data)) == (0, 21, 0)


def test_results_cannot_go_into_an_entrys_folder(cli, write):
    write("entry.yaml", "{name: flat, tasks: lung}")
    write("model.py", TUNED)
    write("m.yaml", "{synthetic: true, tracks: lung, entries: .}")
    assert "Give --out elsewhere" in cli("run", "m.yaml", code=2)["stderr"]


@pytest.mark.slow
def test_a_run_keeps_and_shows_the_results_that_were_put_into_its_bundle(cli, write, tmp_path, make_result, noisy):
    write("m.yaml", "{synthetic: true, tracks: lung, entries: area, limits: {folds: 1}}")
    bundle, notes = tmp_path / "runs/m/bundle", write("runs/m/bundle/notes.json", "[]")
    write_result(bundle, make_result("lung", "scored", noisy(1), entry_source=OUTSIDE))
    write_result(bundle, make_result("lung", "prior", noisy(1)))
    cli("run", "m.yaml")
    assert set(rows(tmp_path / "runs/m")) == {"lung/area", "lung/prior", "lung/scored"}
    assert notes.read_text() == "[]"


def test_a_clash_of_names_is_refused_before_any_work(cli, write, tmp_path):
    write("m.yaml", "{synthetic: true, tracks: lung, entries: area}")
    mine = write("runs/m/leaderboard/trials.csv", "mine")
    assert "trials.csv would be lost" in cli("run", "m.yaml", code=2)["error"]
    assert set((tmp_path / "runs/m").rglob("*")) == {mine, mine.parent}


@pytest.mark.slow
def test_a_folder_of_the_first_release_resumes(cli, write, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/run-0.1.0.zip", earlier := tmp_path / "earlier")
    shutil.copytree(earlier, tmp_path / "runs/m")
    write("m.yaml", "{synthetic: true, tracks: lung, entries: prior, limits: {folds: 1}}")
    answer = cli("run", "m.yaml")
    assert counts(answer) == (0, 1, 0)
    assert len(read_bundle(tmp_path / "runs/m/bundle")) == 1
    assert "runs/m/leaderboard/backup-1" in answer["stderr"]
    for page in (earlier / "leaderboard").iterdir():
        assert (tmp_path / "runs/m/leaderboard/backup-1" / page.name).read_bytes() == page.read_bytes()


@pytest.mark.slow
def test_different_matrices_share_a_folder_at_once(cli, entry, write, tmp_path):
    # No trial ends before both runs have begun one.
    meet = f"""
    Path("{tmp_path}", f"{{psutil.Process().ppid()}}.pid").touch()
    while len(list(Path("{tmp_path}").glob("*.pid"))) < 2:
        time.sleep(0.02)
"""
    pause = '\n    time.sleep(float(os.environ.get("PAUSE", 0)))\n'
    entry("tuned", "import psutil\nfrom pathlib import Path\n" + TUNED.replace(pause, meet))
    for name, grey in [("a", 150), ("b", 170)]:
        grid = f"search: grid, hyperparameters: {{grey: [160, {grey}], c: 1}}"
        write(f"{name}.yaml", f"{{synthetic: true, tracks: lung, entries: tuned, limits: {{folds: 1}}, {grid}}}")
    with ThreadPoolExecutor(2) as threads:
        answers = list(threads.map(lambda name: cli("run", f"{name}.yaml", "--out", "shared"), "ab"))
    assert sum(answer["trained"] for answer in answers) == 3
    assert len(read_bundle(tmp_path / "shared/bundle")) == 2


def test_a_run_of_too_many_trials_is_refused(cli, write):
    search = "{method: random, trials: 6000}"
    write("m.yaml", f"{{tracks: lung, entries: rnc1, seeds: [0, 1], search: {search}}}")
    assert "limit of 100,000 trials" in cli("plan", "m.yaml", code=2)["error"]


def test_a_trial_that_two_experiments_of_two_runs_in_one_process_want_is_trained_once(write, tmp_path):
    matrix = write("m.yaml", "{synthetic: true, tracks: lung, entries: area, groups: [{name: first}, {name: second}]}")
    config = RunConfig(str(matrix), out=tmp_path / "out", engine="fit")
    with ThreadPoolExecutor(2) as threads:
        outcomes = list(threads.map(run, [config, config]))
    assert [outcome.trained + outcome.reused for outcome in outcomes] == [20, 20]
    assert sum(outcome.trained for outcome in outcomes) == 10
    assert (run(config).reused, len(read_bundle(tmp_path / "out/bundle"))) == (20, 2)


def test_a_failed_oracle_gives_a_failed_result(write, tmp_path, monkeypatch):
    def fail(*question):
        raise CallFailedError("It broke.")

    monkeypatch.setattr(RunContext, "suggest", fail)
    search = "search: {method: tpe, trials: 3}"
    matrix = write("m.yaml", f"{{synthetic: true, tracks: lung, entries: rnc1, seeds: [0, 1], {search}}}")
    outcome = run(RunConfig(str(matrix), out=tmp_path / "out", engine="fit", device="cpu"))
    assert (outcome.failed, outcome.unfinished) == (2, [])
    assert [result.error for result in read_bundle(outcome.bundle)] == ["The search failed. It broke."] * 2
