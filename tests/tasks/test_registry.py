"""The contract that every task and track keeps, and what registering one gives."""

import pickle
import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure

import harness
from harness.bundle import read_bundle
from harness.core.entries import entry_folders, load_entry
from harness.core.errors import InputError
from harness.tasks import all_tasks, all_tracks, get_task, get_track, main_track
from harness.tasks.preparation import prepare_synthetic


@pytest.mark.parametrize("name", [*(task.name for task in all_tasks()), "cytology"])
def test_a_task_turns_its_own_synthetic_files_into_inputs_and_a_picture(package, name):
    task = pickle.loads(pickle.dumps(get_task(name)))
    prepared, _ = prepare_synthetic(task)
    assert prepared.ids.is_unique and main_track(name).task == name
    samples = task.samples(prepared.arrays(), np.array([3, 0, 3]))
    for axis, value in [(axis, value) for axis, values in task.axes.items() for value in values] or [("none", 0)]:
        axes = task.default_axes() | {axis: value}
        inputs = task.inputs(samples, axes)
        assert inputs.shape == (3, *task.info(("a", "b"), axes).input_shape)
        assert np.array_equal(inputs[0], inputs[2]) and not np.array_equal(inputs[0], inputs[1])
    task.draw(figure := Figure(), {"first": samples[0], "second": samples[1]})
    assert figure.axes


@pytest.mark.parametrize("synthetic", [False, True], ids=["fixed folds", "drawn folds"])
@pytest.mark.parametrize("name", [*(track.name for track in all_tracks()), "cytology"])
def test_a_track_splits_its_labelled_samples_and_scores_each_at_most_once(package, name, synthetic):
    track = get_track(name)
    assert track.metric in track.shown
    assert get_task(track.task).kind in load_entry(entry_folders(package)[track.baseline]).card.tasks
    folds = track.folds(prepare_synthetic(get_task(track.task))[1] if synthetic else None)
    assert folds.index.is_unique and folds[list(track.classes)].isin([0, 1]).all(axis=None)
    scored = []
    for search_fold in track.search_folds(folds):
        assert ("validation" in search_fold.search.held_out) != track.test_only
        scored += [sample for split in search_fold.evaluation for sample in split.held_out[track.scored].ids]
        for split in (search_fold.search, *search_fold.evaluation):
            assert split.classes == track.classes
            for part in filter(lambda part: part.ids, split.parts.values()):
                assert np.array_equal(part.array(), folds.loc[part.ids, list(track.classes)])
            for first, second in combinations(split.parts.values(), 2):
                assert set(first.ids).isdisjoint(second.ids)
                assert not track.ranked or set(first.patients).isdisjoint(second.patients)
    assert len(set(scored)) == len(scored) > 0


def test_a_name_is_registered_once_and_a_track_needs_its_task(registry):
    ecg = get_track("ecg")
    registry.register_track(ecg)
    with pytest.raises(InputError, match="track named ecg already"):
        registry.register_track(replace(ecg, classes=("AFIB",)))
    with pytest.raises(InputError, match="task named ecg already"):
        registry.register_task(type(get_task("ecg"))())
    with pytest.raises(InputError, match="unknown task 'eeg'"):
        registry.register_track(replace(ecg, name="sleep", task="eeg"))
    assert all_tracks("ecg")[:2] == [get_track("ecg-paper"), ecg]


def test_other_class_names_for_the_same_labels_make_other_trials():
    ecg = get_track("ecg")
    folds, names = ecg.folds().head(200), tuple("abcde")
    renamed = replace(ecg, classes=names).search_folds(folds.rename(columns=dict(zip(ecg.classes, names, strict=True))))
    assert renamed[0].search.parts == ecg.search_folds(folds)[0].search.parts
    assert renamed[0].search.digest != ecg.search_folds(folds)[0].search.digest


def test_a_package_s_track_is_scored_and_reported(package, noisy, command):
    predictions = noisy(2)(get_track("cytology").folds()[["malignant"]])
    with pytest.raises(InputError, match=r"unknown ids \(x\)"):
        harness.score("cytology", predictions.rename({"0": "x"}))
    found = harness.score("cytology", predictions, bundle="bundle", name="mine")
    report = command("report", "cytology/mine", "--in", "bundle")
    assert report["classes"]["malignant"]["auc"] == pytest.approx(found.metrics["auc"]) and not report["subgroups"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("", "has no attribute 'register'"),
        ("def register(): raise SystemExit('old harness')", "old harness"),
        (
            "from dataclasses import replace\nfrom harness.tasks import *\n"
            "def register(): [register_track(replace(get_track('ecg'), name=n, rules='')) for n in ('half', 'ecg')]",
            "There is a track named ecg already",
        ),
    ],
)
def test_a_broken_package_gets_a_sentence_and_adds_nothing(package, write, monkeypatch, command, code, cause):
    write("site/broken-1.dist-info/METADATA", "Name: broken\nVersion: 1\n")
    write("site/broken-1.dist-info/entry_points.txt", "[harness.tasks]\nbroken = broken_task:register\n")
    monkeypatch.syspath_prepend(write("site/broken_task.py", code).parent)
    answer = command("score", "half", "predictions.csv", code=2)
    sys.modules.pop("broken_task", None)
    assert "unknown track 'half'" in answer["error"] and "cytology" in answer["error"]
    assert answer["stderr"].count("The package broken adds no task") == 1 and cause in answer["stderr"]


@pytest.mark.slow
def test_a_track_with_other_classes_trains_on_the_same_prepared_signals(registry, write, tmp_path):
    ecg = get_track("ecg")
    pairs = {f"{first}-or-{second}": [first, second] for first, second in combinations(ecg.classes, 2)}

    def relabelled(folds):
        return folds[["patient", "fold"]].assign(**{name: folds[pair].max(axis=1) for name, pair in pairs.items()})

    relabelled(ecg.folds()).to_csv(tmp_path / "ecg-pairs.csv")
    changes = {"classes": tuple(pairs), "draw_folds": lambda records: relabelled(ecg.draw_folds(records))}
    prepared, _ = prepare_synthetic(get_task("ecg"))
    registry.register_track(track := replace(ecg, name="ecg-pairs", folds_folder=tmp_path, **changes))

    matrix = write("m.yaml", "{synthetic: true, tracks: [ecg, ecg-pairs], entries: prior}")
    done = harness.run(matrix, out=tmp_path / "run")
    results = {result.experiment.track: result for result in read_bundle(done.out / "bundle")}
    assert results["ecg"].data == results["ecg-pairs"].data == prepared.fingerprint
    assert results["ecg"].evaluation[0].predictions["test"].columns == 5
    # `prior` predicts each class's share of the training samples.
    folds = track.folds(prepare_synthetic(get_task("ecg"))[1])
    shares = folds.query("fold < 9")[list(pairs)].mean().to_numpy()
    assert results["ecg-pairs"].evaluation[0].predictions["test"].array()[0] == pytest.approx(shares)
    assert "ecg-pairs/prior" in done.results.rows()["id"].tolist()
