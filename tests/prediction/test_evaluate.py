import pkgutil
import shutil
import threading
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import harness
from harness.bundle import read_bundle
from harness.core.files import write_atomically
from harness.execution.workers import Workers
from harness.records.store import write_record
from harness.tasks import all_tracks, get_task, get_track
from harness.tasks.preparation import prepare_synthetic
from harness.tasks.transfer import homonyms

ENTRY = """
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

def prepare(samples, hp, task):
    return np.abs(np.fft.rfft(samples[:, :, 1]))[:, 9:15]

def build(hp, task):
    return ExtraTreesClassifier(3, min_samples_leaf=2)
"""
MATRICES = {
    "public": "tracks: ecg-rhythm\nentries: trees\nseeds: [0, 1]\nsynthetic: true",
    "own": "tracks: [./north, ./south]\nentries: trees",
}


def data_set(folder, task, classes, rows, folds):
    """A copy of some synthetic records under other names, with their labels."""
    home = prepare_synthetic(get_task(task))[1]
    labels = get_track("ecg-all" if task == "ecg" else task).folds(home)[classes].iloc[rows]
    headers = sorted(home.parent.rglob("*.hea"))[rows]
    labels.index = pd.Index([f"{folder.name}{number}" for number in range(len(labels))], name="id")
    for name, header in zip(labels.index, headers, strict=True):
        write_atomically(folder / f"{name}.hea", header.read_text().replace(header.stem, name))
        shutil.copy(header.with_suffix(".dat"), folder / f"{name}.dat")
    labels.assign(**{"fold": np.resize(folds, len(labels))} if folds else {}).to_csv(folder / "labels.csv")
    about = f"name: {folder.name}\ntask: ecg\nlabels: labels.csv\nclasses: {classes}\n"
    write_atomically(folder / "dataset.yaml", about + ("" if folds else "folds: 3"))


@pytest.fixture(scope="module")
def home(tmp_path_factory, cache):
    """Real runs, whose workers are this process: one takes seconds to start. `evaluate`'s example has a real one."""
    folder, turn, members = tmp_path_factory.mktemp("evaluated"), threading.Lock(), defaultdict(list)

    def call_here(workers, call, on_event=None):
        with turn:
            if hasattr(module := pkgutil.resolve_name(call.function.partition(":")[0]), "_members"):
                patch.setattr(module, "_members", members[workers])
            return pkgutil.resolve_name(call.function)(*call.arguments, *[on_event] * bool(on_event))

    data_set(folder / "north", "ecg-chapman", ["SBRAD", "CLBBB"], slice(None), None)
    data_set(folder / "south", "ecg", ["SR", "SBRAD"], slice(45), ["train", "validation", "test"])
    write_atomically(folder / "entries/trees/entry.yaml", "name: trees\ntasks: ecg")
    write_atomically(folder / "entries/trees/model.py", ENTRY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "run", call_here)
        patch.setattr("gc.collect", lambda: 0)
        patch.setattr("harness.report.track_figures", lambda *_: [])
        patch.setenv("KERAS_BACKEND", "jax")
        for name, matrix in MATRICES.items():
            write_atomically(folder / f"{name}.yaml", matrix)
            assert not harness.run(folder / f"{name}.yaml", out=folder / name, workers=1, engine="fit").failed
        yield folder


@pytest.fixture
def here(home, tmp_path, monkeypatch):
    """A copy of the runs and data sets, as the current folder."""
    monkeypatch.chdir(shutil.copytree(home, tmp_path, dirs_exist_ok=True))


RHYTHM, NORTH, SOUTH = "public/models/ecg-rhythm/trees", "own/models/north/trees", "own/models/south/trees"


def test_each_seed_is_scored_on_the_shared_classes_here_and_at_home(here, command):
    answer = command("evaluate", RHYTHM, "ecg-chapman", "--synthetic")
    classes = ["SBRAD", "AFIB", "SR", "STACH", "AFLT"]
    assert (answer["classes"], answer["seeds"]) == (classes, [0, 1])

    def by_seed(track):
        test = harness.load(track, synthetic=True)[0].test
        labels = get_track(track).folds(prepare_synthetic(get_task(get_track(track).task))[1]).loc[test.ids, classes]
        frames = [harness.load_model(RHYTHM, seed=seed).predict(test)[classes] for seed in (0, 1)]
        return [roc_auc_score(labels, frame.astype("float32"), average=None) for frame in frames]

    away, at_home = by_seed("ecg-chapman"), by_seed("ecg-rhythm")
    assert np.mean(away[0]) != np.mean(away[1])
    assert [answer["metrics"]["auc"], answer["home"]] == pytest.approx([np.mean(away), np.mean(at_home)])
    assert list(answer["home_by_class"].values()) == pytest.approx(np.mean(at_home, axis=0))

    assert command("evaluate", RHYTHM, "ecg-chapman", "--synthetic")["results"] == answer["results"]
    board = command("leaderboard", "public", "--out", "board")
    assert board["transfers"] == [{key: answer[key] for key in board["transfers"][0]}]
    assert "model's run: synthetic data" in Path("board/README.md").read_text()
    assert command("verify", "public")["passed"]
    exported = harness.results("board").predictions(answer["id"])
    assert harness.score("ecg-chapman", exported, synthetic=True).metrics == pytest.approx(answer["metrics"])


def test_a_model_of_a_track_gives_its_own_score_there_and_predicts_copies_out_of_fold(here):
    own = harness.results("own")
    for model, name in ((NORTH, "north"), (SOUTH, "south")):
        found = harness.evaluate(model, f"./{name}")
        assert found.value == found.home == pytest.approx(own.rows().set_index("id").loc[f"{name}/trees", "value"])
    found = harness.evaluate(NORTH, "ecg-chapman", synthetic=True)
    assert f"no outside test: {found.samples} samples are from the model's own data" in found.caveats
    stored = own.predictions("north/trees").sort_values("id", key=lambda ids: ids.str[5:].astype(int))
    evaluated = harness.results("own").predictions(found.id)
    np.testing.assert_allclose(evaluated[found.classes], stored[found.classes], atol=1e-6)


def test_a_model_is_refused_where_it_has_seen_samples_or_shares_nothing(here, command):
    for arguments, reason in [
        ((RHYTHM, "./south"), "trained or validated on 41 of the 45 samples"),
        ((NORTH, "ecg", "--synthetic"), "shares no class with track ecg"),
        ((NORTH, "lung"), "a model for ecg data"),
    ]:
        assert reason in command("evaluate", *arguments, code=2)["error"]
    assert not Path("runs").exists()


def test_a_model_from_elsewhere_is_scored_on_all_of_a_users_samples_and_kept_out_of_its_run(here, command):
    before = set(Path("own/bundle").iterdir())
    whole, part = (command("evaluate", NORTH, "./south", *option) for option in ([], ["--test-part"]))
    assert (whole["samples"], part["samples"], whole["classes"]) == (45, 15, ["SBRAD"])
    labels = pd.read_csv("south/labels.csv", index_col="id")
    predicted = harness.load_model(NORTH).predict("south").loc[labels.index, "SBRAD"].astype("float32")
    assert whole["value"] == pytest.approx(roc_auc_score(labels["SBRAD"], predicted))
    assert set(Path("own/bundle").iterdir()) == before
    assert harness.evaluate(SOUTH, "./north").samples == len(pd.read_csv("north/labels.csv"))

    command("leaderboard", "runs/evaluate", "--out", "board")
    assert "its own run is not on this leaderboard" in Path("board/south.md").read_text()
    rows = {row["id"]: row for row in command("leaderboard", "own", "--out", "board")["rows"]}
    row = rows[whole["id"]]
    assert (row["rank"], rows["south/trees"]["rank"], row["home"]) == (None, 1, whole["home"])
    assert row["home_interval"][0] < row["home"] <= row["home_interval"][1]
    assert row["interval"] == whole["intervals"]["value"]
    page = Path("board/south.md").read_text()
    assert "On 45 samples, with the class SBRAD" in page and "On 15 samples" in page
    assert "at home" in harness.export("south", "board", format="latex")
    assert list(harness.make_report(whole["id"], "board").classes) == ["SBRAD"]
    assert list(harness.compare("south/trees", part["id"], "board").classes) == ["SBRAD"]
    assert "--test-part" in command("compare", "south/trees", whole["id"], "--in", "board", code=2)["error"]

    assert command("verify", "runs/evaluate", "--retrain")["passed"]
    [result] = read_bundle(whole["results"][0])
    fewer = result.truth["all"]["test"].model_copy(update={"labels": ["1"] + ["0"] * 44})
    write_record(Path(whole["results"][0]), result.model_copy(update={"truth": {"all": {"test": fewer}}}))
    assert "labels differ" in str(command("verify", "runs/evaluate", code=1)["results"])


def test_a_model_that_is_older_than_its_entry_costs_the_entry_no_rank(here, checked):
    harness.evaluate(NORTH, "./south", bundle="own/bundle")
    write_atomically(Path("entries/trees/model.py"), ENTRY.replace("9:15", "8:15"))
    harness.run("own.yaml", only="south/trees", out="new", workers=1, engine="fit")
    shutil.copy(*Path("own/bundle").glob("*from-north*"), "new/bundle")
    rows = harness.results("new").rows().set_index("id")
    assert rows["caveats"].to_dict() == {"south/trees": [], "south/trees/from-north": ["the entry has changed since"]}


def test_namesakes_on_ptbxl_are_shared_exactly_where_their_labels_are_the_same():
    folds = {track: track.folds() for track in all_tracks("ecg") if track.ranked}
    found = set()
    for (home, first), (track, second) in permutations(folds.items(), 2):
        names, ids = [name for name in home.classes if name in track.classes], first.index.intersection(second.index)
        differing = (first.loc[ids, names] != second.loc[ids, names]).any()
        assert homonyms(home.name, home.classes, track) == differing.index[differing].tolist()
        found.update(differing.index[differing])
    assert found == {"STTC", "AMI", "IMI"}
