"""Results on a user's data set: they stand alone, stay private, and are never ranked with those on other data."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import harness
from harness.bundle import read_bundle, write_result
from harness.tasks import find_track, registry
from harness.tasks.own import track as own_tracks

ECG_ENTRY = """
import numpy as np
from sklearn.neighbors import KNeighborsClassifier

def prepare(samples, hp, task, meta):
    assert task.name == "ecg"
    return np.column_stack([100 * samples.std(axis=(1, 2)), meta["age"], meta["sex"] == "male"])

def build(hp, task):
    return KNeighborsClassifier(hp.Choice("neighbours", [1, 3]))
"""


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("harness.report.pages.figures.FigureSpec.svg", lambda figure: "")


@pytest.fixture
def forget(monkeypatch):
    """Leaves this process knowing as little of any data set as a new one."""

    def forget_all():
        for module, name in ((own_tracks, "_tracks"), (registry, "_own_tasks"), (registry, "_own_tracks")):
            monkeypatch.setattr(module, name, {})

    return forget_all


@pytest.fixture
def scored(noisy, tmp_path):
    """Writes a result on a data set into a bundle, and returns scikit-learn's mean AUC over its folds."""

    def score(folder, name, shift=1.0, bundle="bundle"):
        track = find_track(folder)
        table, classes = track.folds(), list(track.classes)
        predictions = noisy(shift)(table[classes])
        # As a spreadsheet saves the ids.
        found = harness.score(folder, predictions.rename(index=int), bundle=tmp_path / bundle, name=name)
        auc = np.mean([roc_auc_score(fold[classes], predictions.loc[fold.index]) for _, fold in table.groupby("fold")])
        assert found.metrics["auc"] == pytest.approx(auc)
        return found.metrics["auc"]

    return score


def test_results_are_ranked_verified_and_reported_without_the_folder(ward, scored, forget, command, tmp_path):
    good, poor = scored(ward(), "good", 3), scored(ward(), "poor", 0)
    shutil.rmtree(tmp_path / "ward")
    for arguments, key, expected in [
        (["verify", "bundle"], "passed", True),
        (["compare", "ward/good", "ward/poor", "--in", "bundle"], "difference", pytest.approx(good - poor)),
    ]:
        forget()
        assert command(*arguments)[key] == expected
    forget()
    assert command("report", "ward/good", "--in", "bundle")["subgroups"]["sex"]["male"]["samples"] == 6
    forget()
    rows = harness.results(tmp_path / "bundle").rows()
    assert rows[["id", "rank", "value"]].to_numpy().tolist() == [["ward/good", 1, good], ["ward/poor", 2, poor]]


def test_other_data_under_one_name_is_ranked_apart(ward, scored, forget, command, tmp_path):
    first = scored(ward(), "good", 3), find_track(ward()).version[:8]
    second = scored(folder := ward(classes="[TALL]"), "poor", 0), find_track(folder).version[:8]
    forget()
    rows = harness.results(tmp_path / "bundle").rows().set_index("id")
    for name, (value, version) in {"good": first, "poor": second}.items():
        assert rows.loc[f"ward-{version}/{name}", ["rank", "value"]].tolist() == [1, value]
    refused = command("compare", *rows.index, "--in", "bundle", code=2)["error"]
    assert first[1] in refused and second[1] in refused
    assert f"ward-{first[1]}" in command("leaderboard", "bundle", "--out", "both")["stderr"]
    assert "Macro F1" in (tmp_path / f"both/ward-{first[1]}.md").read_text()
    assert "Specificity" in (tmp_path / f"both/ward-{second[1]}.md").read_text()
    checked = command("verify", "bundle", "--data", folder, code=1)["results"]
    assert [report["status"] for report in checked] == [None, "re-scored"]


def test_a_result_whose_labels_were_edited_is_refused(ward, scored, tmp_path):
    scored(ward(), "good")
    [result] = read_bundle(tmp_path / "bundle")
    samples = result.dataset.samples.model_copy(update={"labels": result.dataset.samples.labels[::-1]})
    edited = result.dataset.model_copy(update={"samples": samples})
    write_result(tmp_path / "bundle", result.model_copy(update={"dataset": edited}))
    with pytest.raises(harness.InputError, match="its data set is not the one that its experiment names"):
        read_bundle(tmp_path / "bundle")


def test_a_public_leaderboard_takes_no_result_on_it(ward, scored, make_result, noisy, command, tmp_path):
    write_result(tmp_path / "public/results", make_result("lung", "area", noisy(1)))
    scored(ward(), "good")
    assert "may be published" in command("leaderboard", "bundle", "--out", "public", code=2)["error"]
    write_result(tmp_path / "bundle", make_result("lung", "prior", noisy(0)))
    assert {row["track"] for row in command("leaderboard", "bundle", "--out", "public")["rows"]} == {"lung"}
    assert not any('"ward' in path.read_text() for path in tmp_path.glob("public/**/*.json"))
    assert "Keep it as private" in command("leaderboard", "bundle", "--out", "private")["stderr"]
    assert "| good" in (tmp_path / "private/ward.md").read_text()


def nodules(folder):
    """Six discs, of which the malignant ones are the larger."""
    rows, distance = [], np.hypot(*np.indices((64, 64)) - 32)
    for number in range(6):
        (folder / f"slices/N{number}").mkdir(parents=True)
        for place in (1, 2):
            disc = (distance <= 3 * place + number) * np.uint8(200)
            Image.fromarray(disc).save(folder / f"slices/N{number}/slice_{place}.png")
        rows.append({"id": f"N{number}", "cancer": number // 3, "pixel_spacing": 0.5, "slice_thickness": 2})
    pd.DataFrame(rows).to_csv(folder / "labels.csv", index=False)
    (folder / "dataset.yaml").write_text("{name: clinic, task: lung, labels: labels.csv, classes: cancer}")


def test_nodules_are_read_with_their_sizes(tmp_path):
    nodules(tmp_path)
    folds = harness.load(tmp_path, slices=6)
    assert len(folds) == 3 and folds[0].train.x.shape == (2, 64, 64, 6, 1)
    meta = pd.concat(fold.test.meta for fold in folds).sort_index()
    assert meta["extent_mm"].tolist() == [6, 7, 8, 9, 10, 11] and set(meta["slices"]) == {2}


@pytest.mark.slow
def test_two_folders_and_an_installed_package_s_task_go_through_to_ranked_rows(
    package, ward, labels, entry, write, forget, tmp_path, empty_cache, monkeypatch
):
    """In one run, since starting its workers takes most of the time."""
    find_track("ecg")
    assert "harness_cytology" not in sys.modules
    # The package's data comes with scikit-learn.
    monkeypatch.delenv("HARNESS_OFFLINE")
    folder = ward(labels.assign(fold=(["train", "train", "test", "test", "val", "val"] + ["train"] * 4) * 2))
    nodules(tmp_path / "clinic")
    entry("near", ECG_ENTRY, "ecg", "uses: [age, sex]")
    matrix = f"""
        groups:
          - {{tracks: ./ward, entries: near, search: grid}}
          - {{tracks: ./clinic, entries: area}}
          - {{tracks: cytology, entries: {package}/entries/logistic}}
    """
    done = harness.run(write("m.yaml", matrix), out=tmp_path / "run", workers=1)
    assert (done.trained, done.failed) == (6, 0)
    forget()
    rows = json.loads((done.out / "leaderboard/leaderboard.json").read_text())["rows"]
    predicted = done.results.predictions("cytology/logistic")
    auc = roc_auc_score(load_breast_cancer().target[predicted["id"].astype(int)] == 0, predicted["malignant"])
    expected = [("cytology/logistic", 1, pytest.approx(auc)), ("clinic/area", 1, 1), ("ward/near/grid", 1, 1)]
    assert [(row["id"], row["rank"], row["value"]) for row in rows] == expected and auc > 0.95

    assert "seen.csv" in (done.out / "models/ward/near/grid/README.md").read_text()
    found = harness.evaluate(done.out / "models/ward/near/grid", folder, test_part=True)
    assert (found.id, found.samples, found.value, found.home) == ("ward/near/from-ward/grid", 4, 1, 1)
    assert [path.name for path in empty_cache.rglob("*.npy")] == ["measurements.npy"]
    for path in (path for path in empty_cache.rglob("*") if path.is_file()):
        assert b"/ward" not in bytes(path) + path.read_bytes()
    assert not any(str(tmp_path) in path.read_text() for path in done.out.glob("bundle/*.json"))
