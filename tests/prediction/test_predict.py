import hashlib
import pkgutil
import shutil
import textwrap
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import wfdb

import harness
from harness.core.entries import copy_entry, load_entry
from harness.core.files import write_atomically
from harness.data.weights import keep_weights
from harness.execution.workers import Workers
from harness.experiments.data import open_track
from harness.prediction import ensemble
from harness.records.model import Member, Model, trial_name
from harness.records.store import read_record, write_record
from harness.submissions.outside import plain_experiment
from harness.tasks import get_task, get_track
from harness.tasks.ecg.signals import LEADS
from harness.tasks.preparation import prepare_synthetic
from harness.training import worker
from harness.training.engines import Engine
from harness.training.job import Job
from harness.training.kept import prediction

ENTRIES = {
    "size": """
        import numpy as np
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import StandardScaler
        from measure import area
        from harness import Recipe

        def prepare(samples, hp, task):
            return np.array([[area(one), max(0, one.pixel_spacing) * one.slices[0].mean()] for one in samples])

        def build(hp, task):
            return LogisticRegression()

        def recipe(hp, task):
            return Recipe(preprocess=StandardScaler())
    """,
    "person": """
        import numpy as np
        from sklearn.tree import DecisionTreeClassifier

        def prepare(samples, hp, task, meta):
            assert samples.max() < 20, "too high"
            return np.column_stack([samples.std(axis=1), meta["age"], meta["sex"] == "male"])

        def build(hp, task):
            return DecisionTreeClassifier(min_samples_leaf=int(task.weights["leaf"].read_text()))
    """,
    "remembers": """
        from sklearn.tree import DecisionTreeClassifier

        def prepare(samples, hp, task):
            values = samples.std(axis=1)
            return values - vars(prepare).setdefault("mean", values.mean(axis=0))

        def build(hp, task):
            return DecisionTreeClassifier()
    """,
    "noisy": """
        import numpy as np
        from sklearn.tree import DecisionTreeClassifier

        rng = np.random.default_rng(0)

        def prepare(samples, hp, task):
            return samples.std(axis=1) + rng.normal(0, 0.1, (len(samples), 12))

        def build(hp, task):
            return DecisionTreeClassifier()
    """,
}
SHA256 = hashlib.sha256(b"5").hexdigest()
WEIGHTS = f"weights: {{leaf: {{url: 'http://127.0.0.1/leaf.bin', sha256: {SHA256}, trained_on: nothing}}}}"
CARDS = {"size": "tasks: lung", "person": f"tasks: ecg\nuses: [age, sex]\n{WEIGHTS}"}


def keep(entry, folder, folds=1):
    """Trains in this process and writes the folder as a run does. Gives the test predictions, or why it cannot."""
    [task] = entry.card.tasks
    data, members, frames = open_track(get_track(task), synthetic=True, data=None, may_read=True), [], []
    experiment = plain_experiment(get_track(task), entry.name, entry.source, axes=get_task(task).default_axes())
    for split in (fold.search for fold in data.search_folds[:folds]):
        spec, events = experiment.spec(task, {}, data.fingerprint, split.name, split.digest), []
        job = replace(Job.of(spec, entry.folder, split), saves_model=True)
        worker.train([job], 1, Engine("fit", "jax").stages()[0], None, events.append)
        *_, saved, trial = events
        if saved.error:
            return saved.error
        files = {name: hashlib.sha256(content).hexdigest() for name, content in saved.files.items()}
        members.append(Member(spec=spec, provenance=trial.provenance, files=files, trial=trial_name(trial)))
        for name, content in saved.files.items():
            write_atomically(folder / members[-1].folder / name, content)
        frames.append(pd.DataFrame(trial.predictions["test"].array(), job.test_ids, split.classes))
    names = {"id": experiment.id, "track": task, "task": task, "entry": entry.name, "variant": ""}
    write_record(
        folder / "model.json", Model(**names, classes=split.classes, caveats=["synthetic data"], members=members)
    )
    copy_entry(entry, folder / "entries")
    keep_weights(entry.card, folder)
    return pd.concat(frames)


@pytest.fixture(scope="module")
def run(tmp_path_factory, cache):
    home, stored = tmp_path_factory.mktemp("kept"), {}
    write_atomically(home / "entries/_shared/measure.py", "def area(nodule):\n    return (nodule.slices > 0).sum()")
    write_atomically(cache / "weights" / SHA256 / "leaf.bin", "5")
    with pytest.MonkeyPatch.context() as patch:
        # Among a test session's objects, collecting takes longer than these trials.
        patch.setattr("gc.collect", lambda: 0)
        for name, code in ENTRIES.items():
            write_atomically(home / "entries" / name / "entry.yaml", f"name: {name}\n{CARDS.get(name, 'tasks: ecg')}")
            write_atomically(home / "entries" / name / "model.py", textwrap.dedent(code))
            entry = load_entry(home / "entries" / name)
            stored[name] = keep(entry, home / "models" / entry.card.tasks[0] / name, folds=2)
        shutil.rmtree(home / "entries")
        yield SimpleNamespace(out=home, stored=stored)


@pytest.fixture(autouse=True)
def in_this_process(run, monkeypatch):
    """A worker takes seconds to start. The example in `KeptModel.predict` has a real one, and a real run."""
    loaded = defaultdict(list)

    def call_here(workers, call):
        monkeypatch.setattr(prediction, "_members", loaded[workers])
        return pkgutil.resolve_name(call.function)(*call.arguments)

    monkeypatch.setattr(Workers, "run", call_here)


@pytest.fixture
def copy_of(run, tmp_path):
    return lambda name: shutil.copytree(run.out / "models" / name, tmp_path / "copy")


@pytest.fixture
def records(tmp_path):
    """The synthetic PTB-XL's table, with its first 19 records."""
    source = prepare_synthetic(get_task("ecg"))[1].with_name("ptbxl")
    return shutil.copytree(source, tmp_path / "ptbxl", ignore=shutil.ignore_patterns("00[1-9]*", "000[2-9]*"))


def test_each_fold_gives_its_stored_predictions_and_the_model_gives_their_mean(run, copy_of):
    folder, folds = copy_of("lung/size"), harness.load("lung", synthetic=True)
    members = [harness.load_model(folder, fold=1), harness.load_model(folder / "seed-0_fold-2")]
    frame = pd.concat([member.predict(fold.test) for member, fold in zip(members, folds[:2], strict=True)])
    pd.testing.assert_frame_equal(frame, run.stored["size"], check_dtype=False, check_names=False, atol=1e-6)

    model, nodules = harness.load_model(folder), folds[0].test.samples
    np.testing.assert_allclose(model.predict(nodules), np.mean([one.predict(nodules) for one in members], axis=0))
    assert "no test prediction" in str(model.notes)
    with pytest.raises(harness.InputError, match="trained or validated on 90 of the scored samples"):
        harness.score("lung", pd.concat([model.predict(fold.test) for fold in folds]), synthetic=True)
    with pytest.raises(harness.InputError, match=r"predict\(fold.test\)"):
        model.predict(folds[0].test.x)
    found = members[0].predict([nodules[0]._replace(pixel_spacing=np.nan), nodules[1]._replace(slice_thickness=np.nan)])
    assert list(members[0].failed) == ["row 0"] and found[1] == pytest.approx(frame.iloc[1].tolist())
    with pytest.raises(harness.InputError, match="unknown seed '4'"):
        harness.load_model(folder, seed=4)


def test_a_nodule_that_was_trained_on_is_recognised_under_another_name(run, command, tmp_path):
    scan = prepare_synthetic(get_task("lung"))[1].with_name("lidc") / "SYNTHETIC-0000"
    answer = command("predict", run.out / "models/lung/size", scan, "--out", "p.csv")
    assert answer["caveats"] == ["synthetic data"] and "synthetic data" in answer["stderr"]
    marks = pd.read_csv(tmp_path / "p.csv", index_col="id")["seen_in"]
    assert marks.index.tolist() == [f"SYNTHETIC-0000/Nodule 00{number}" for number in (1, 2)] and marks.notna().all()


def test_the_file_for_the_benchmarks_records_scores_as_the_run_did(run, command, tmp_path):
    source = prepare_synthetic(get_task("ecg"))[1].with_name("ptbxl")
    fold = harness.load("ecg", synthetic=True)[0]
    ids = [*fold.test.ids, *fold.validation.ids, *fold.train.ids[:3]]
    paths = [source / f"records100/00000/{int(name):05}_lr" for name in ids]
    assert command("predict", run.out / "models/ecg/person", *paths, "--out", "p.csv")["predicted"] == 83
    marks = pd.read_csv(tmp_path / "p.csv", keep_default_na=False)["seen_in"].tolist()
    assert marks == [""] * 40 + ["validation"] * 40 + ["training"] * 3
    expected = harness.score("ecg", run.stored["person"], synthetic=True).metrics
    assert harness.score("ecg", tmp_path / "p.csv", synthetic=True).metrics == pytest.approx(expected)
    # That track is scored on the part that steers the training.
    assert harness.score("ecg-paper", tmp_path / "p.csv", synthetic=True).metrics["auc"] > 0.5


def test_bad_records_are_named_and_the_others_are_predicted(command, records, copy_of, tmp_path, monkeypatch):
    folder, signals = copy_of("ecg/person"), records / "records100/00000"
    expected = harness.load_model(folder).predict(records)
    (signals / "00002_lr.dat").unlink()
    (signals / "00003_lr.hea").write_text((signals / "00003_lr.hea").read_text().replace("1000.0(0)", "40.0(0)"))
    shutil.copy(signals / "00004_lr.hea", signals / "stranger.hea")
    monkeypatch.setattr(ensemble, "_BATCH", 7)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "no-cache"))
    answer = command("predict", "copy", "ptbxl", "--out", "p.csv", code=1)
    assert answer["failed"] == {
        "ptbxl/records100/00000/00002_lr.hea": "its file 00002_lr.dat is missing",
        "00003_lr": "the model fails on it with AssertionError: too high",
        "stranger": "the model needs its age and sex; give that with --meta",
    }
    assert all(name in answer["stderr"] for name in answer["failed"]) and not (tmp_path / "no-cache").exists()
    found = pd.read_csv(tmp_path / "p.csv", index_col="id").iloc[:, :5]
    pd.testing.assert_frame_equal(found, expected.drop(["00002_lr", "00003_lr"]).iloc[:, :5], check_dtype=False)

    before = (tmp_path / "p.csv").read_bytes()
    assert command("predict", "copy", signals / "stranger", "--out", "p.csv", code=1)["out"] is None
    assert (tmp_path / "p.csv").read_bytes() == before
    (tmp_path / "people.csv").write_text("ID;Age;Sex\nstranger;21;M\n")
    command("predict", "copy", signals / "stranger", "--out", "p.csv", "--meta", "people.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").iloc[0, 1:6].tolist(), found.loc["00004_lr"], atol=1e-6)


def test_arrays_give_arrays_and_a_long_record_the_mean_of_its_windows(run, tmp_path, monkeypatch):
    model, test = harness.load_model(run.out / "models/ecg/person"), harness.load("ecg", synthetic=True)[0].test
    stored = run.stored["person"].loc[test.ids].to_numpy()
    test.x[1, 5, 5] = np.nan
    test.x[-1] *= 1000
    found = model.predict(test.x.astype(float), meta=test.meta)
    np.testing.assert_allclose(np.delete(found, [1, -1], axis=0), np.delete(stored, [1, -1], axis=0), atol=1e-6)
    assert np.isnan(found[[1, -1]]).all() and list(model.failed) == ["row 1", f"row {len(found) - 1}"]
    assert "check the unit" in model.failed[f"row {len(found) - 1}"]
    for given, words in [(test.x, "needs its age"), (test.x[:, ::2], r"shape \(500, 12\)"), (7, "not int")]:
        with pytest.raises(harness.InputError, match=words):
            model.predict(given)

    scale = {"units": ["mV"] * 12, "adc_gain": [1000.0] * 12, "baseline": [0] * 12, "formats": "16"}
    wfdb.write_signals(tmp_path / "long", np.vstack(test.x[2:7]), fs=100, kind="physical", channel_names=LEADS, **scale)
    each = model.predict(test.x[2:7], meta=test.meta.iloc[[2] * 5])
    monkeypatch.setattr(ensemble, "_BATCH", 2)
    whole = model.predict(tmp_path / "long.hea", meta=test.meta.iloc[[2]].assign(id="long"))
    np.testing.assert_allclose(whole.loc["long"], each.mean(axis=0))


def test_an_entry_that_remembers_its_training_data_keeps_no_model(run):
    assert "would predict something else once it is loaded" in run.stored["remembers"]
    assert isinstance(run.stored["noisy"], pd.DataFrame)


def test_no_input_is_overwritten(command, records, copy_of, tmp_path):
    copy_of("ecg/person")
    (tmp_path / "people.csv").write_text("id,age\n1,20\n")
    inputs = ["ptbxl/records100/00000/00001_lr.hea", "ptbxl/ptbxl_database.csv", "ptbxl", "people.csv"]
    for out in [*inputs, "copy/model.json", "copy/seed-0_official/seen.csv", "copy/entries/person/new.csv"]:
        assert "--out" in command("predict", "copy", "ptbxl", "--out", out, "--meta", "people.csv", code=2)["error"]


def _lead_outside(path):
    model = read_record(path, Model)
    spec = model.members[0].spec.model_copy(update={"split": "x/../../elsewhere"})
    write_record(path, model.model_copy(update={"members": [model.members[0].model_copy(update={"spec": spec})]}))


def _append(path):
    path.write_bytes(path.read_bytes() + b"\nx = 1")


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("seed-0_fold-2/model.skops", _append, "model.skops is damaged"),
        ("seed-0_fold-2", shutil.rmtree, "is incomplete"),
        ("entries", shutil.rmtree, "model.py is missing"),
        ("entries/_shared/measure.py", _append, "not what the model was trained with"),
        ("model.json", _append, "not a model file"),
        ("model.json", lambda path: path.write_text(path.read_text().replace("synthetic data", "")), "was edited"),
        ("model.json", _lead_outside, "inside its own folder"),
        ("model.json", lambda path: path.unlink(), "has no model.json"),
    ],
)
def test_a_damaged_folder_is_refused_in_a_sentence(command, copy_of, name, change, words):
    change(copy_of("lung/size") / name)
    assert words in command("predict", "copy", ".", "--out", "p.csv", code=2)["error"]


def test_damaged_pretrained_weights_are_refused(copy_of):
    _append((folder := copy_of("ecg/person")) / "weights" / SHA256 / "leaf.bin")
    with pytest.raises(harness.InputError, match="not the declared one"):
        harness.load_model(folder)


def test_a_runs_folder_is_answered_with_its_models(run):
    with pytest.raises(harness.InputError, match=r"Give one of .*models/ecg/person, .*models/lung/size"):
        harness.load_model(run.out)
