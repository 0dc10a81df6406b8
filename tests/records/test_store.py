import json
import os
from pathlib import Path

import numpy as np
import pytest

from harness.bundle import Result, read_bundle
from harness.core.errors import InputError
from harness.core.files import BENCHMARKS
from harness.records.experiment import Experiment
from harness.records.store import Store, read_record
from harness.records.trial import Provenance, Trial, TrialSpec
from harness.report.folder import results_in
from harness.submissions.verifications import read_verifications
from harness.training.engines import choose_engine

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def trial(make_result):
    return make_result("lung", "area", lambda labels: labels / 3).evaluation[0]


def test_a_trial_comes_back_bit_for_bit(trial, tmp_path):
    Store(tmp_path).put(trial)
    stored = Store(tmp_path).get(trial.spec)
    assert stored == trial
    assert set(stored.predictions["test"].array().ravel()) == {0, np.float32(1 / 3)}


def test_every_input_is_part_of_the_key(trial):
    changed = [trial.spec.model_copy(update={field: "other"}) for field in type(trial.spec).model_fields]
    with pytest.warns(UserWarning, match="serializer"):
        assert len({spec.key for spec in [trial.spec, *changed]}) == len(changed) + 1


def test_a_new_field_renames_nothing_until_it_is_used(trial, make_result, noisy):
    class LaterSpec(TrialSpec):
        LATER_IDENTITY = ("weights",)
        weights: str | None = None
        remark: str = ""

    class LaterExperiment(Experiment):
        remark: str = "new"

    assert LaterSpec(**dict(trial.spec), remark="anything").key == trial.spec.key
    assert LaterSpec(**dict(trial.spec), weights="resnet18").key != trial.spec.key
    experiment = make_result("lung", "area", noisy(1)).experiment
    assert LaterExperiment(**dict(experiment)).stem == experiment.stem


def test_released_results_keep_their_names_and_seals():
    folder = BENCHMARKS.parent / "leaderboard"
    results = results_in(folder / "results")
    # A repeat's name goes on with its seal.
    assert all(name.startswith(result.file_name.removesuffix(".json")) for name, result in results.items())
    assert read_verifications(folder).keys() <= {result.seal for result in results.values()}


def trained_by(trial, engine, backend, precision="float32", **settings):
    origin = Provenance(engine=engine, backend=backend, precision=precision, device="", settings=settings, versions={})
    return trial.model_copy(update={"provenance": origin})


@pytest.mark.parametrize(
    ("asked", "serving"),
    [
        ((None, None, None), {"fast", "jax", "tensorflow", "fallback", "estimator"}),
        (("fast", None, None), {"fast", "fallback", "estimator"}),
        (("fit", None, None), {"jax", "tensorflow", "fallback", "estimator"}),
        (("fit", "jax", None), {"jax", "estimator"}),
        ((None, "jax", None), {"fast", "jax", "estimator"}),
        ((None, "tensorflow", None), {"tensorflow", "fallback", "estimator"}),
        ((None, None, "bfloat16"), {"bfloat16", "fallback", "estimator"}),
    ],
)
def test_a_stored_trial_serves_only_what_was_asked_for(trial, asked, serving):
    stored = {
        "fast": trained_by(trial, "fast", "jax"),
        "bfloat16": trained_by(trial, "fast", "jax", "bfloat16"),
        "jax": trained_by(trial, "fit", "jax"),
        "tensorflow": trained_by(trial, "fit", "tensorflow"),
        "fallback": trained_by(trial, "fit", "tensorflow", fallback="the model has its own train_step."),
        "estimator": trained_by(trial, "fit", "scikit-learn", "float64"),
    }
    assert {name for name, candidate in stored.items() if choose_engine(*asked).accepts(candidate)} == serving


def test_trials_of_different_engines_are_stored_side_by_side(trial, tmp_path):
    ways = {
        (None, None, "bfloat16"): trained_by(trial, "fast", "jax", "bfloat16"),
        ("fit", "tensorflow", None): trained_by(trial, "fit", "tensorflow"),
        (None, None, None): trained_by(trial, "fast", "jax"),
    }
    for stored in [*ways.values(), Trial(spec=trial.spec, status="failed")]:
        Store(tmp_path).put(stored)
    for asked, stored in ways.items():
        engine = choose_engine(*asked)
        assert Store(tmp_path).get(trial.spec, engine.accepts, engine.trainer) == stored


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "sparse.json").open("wb") as file:
        file.truncate(2**31)
    (tmp_path / "dense.json").write_bytes(b"[" + b"[]," * 21_000_000 + b"0]")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="exceeds the limit"):
            read_record(path, Result)


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-40], lambda text: text.replace("AAAA", "AAAB", 1), lambda _: ""]
)
def test_a_damaged_trial_is_not_trusted(trial, tmp_path, damage):
    Store(tmp_path).put(trial)
    (path,) = tmp_path.iterdir()
    path.write_text(damage(path.read_text()))
    assert Store(tmp_path).get(trial.spec) is None


def test_an_interrupted_write_leaves_the_old_trial(trial, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    Store(tmp_path).put(trial)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        Store(tmp_path).put(trial.model_copy(update={"seconds": 9.0}))
    assert Store(tmp_path).get(trial.spec) == trial
    assert len(list(tmp_path.iterdir())) == 1


def test_a_later_format_is_refused_rather_than_overwritten(trial, tmp_path):
    (tmp_path / f"{trial.spec.key}.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="later release"):
        Store(tmp_path).get(trial.spec)


def test_format_1_still_opens_whole(board):
    """These files were written by the first release. Never regenerate them."""
    (path,) = (FORMAT_1 / "trials").iterdir()
    trial, raw = read_record(path, Trial), json.loads(path.read_text())
    assert trial.spec.key == path.stem
    assert trial.history == raw["history"]
    assert trial.provenance.versions == raw["provenance"]["versions"]
    (result,) = read_bundle(FORMAT_1 / "bundle")
    assert (len(result.search), len(result.evaluation)) == (4, 3)
    assert board([result]).rows[0].value == pytest.approx(0.963, abs=1e-4)


@pytest.mark.parametrize(
    ("backend", "release", "kept"), [("jax", "0.1.0", False), ("tensorflow", "0.1.0", True), ("jax", "0.2.0", True)]
)
def test_only_trials_with_the_clipped_loss_are_outdated(trial, tmp_path, backend, release, kept):
    origin = Provenance(
        engine="fit", backend=backend, precision="", device="", settings={}, versions={"harness": release}
    )
    Store(tmp_path).put(trial.model_copy(update={"provenance": origin}))
    assert (Store(tmp_path).get(trial.spec) is not None) == kept


def test_format_2_still_opens_whole_and_keeps_its_verification(board):
    """These files were written by release 0.2.0. Never regenerate them."""
    folder = FORMAT_1.with_name("format-2")
    (row,) = board(read_bundle(folder / "results"), read_verifications(folder)).rows
    assert (row.value, row.caveats, row.verification) == (pytest.approx(0.8372, abs=1e-4), [], "re-scored")


def test_the_result_of_an_evaluated_model_still_opens_whole(board):
    """This file was written when `evaluate` was added. Never regenerate it."""
    [result] = read_bundle(FORMAT_1.with_name("format-5") / "evaluated")
    (row,) = board([result]).rows
    assert (row.model, row.classes) == ("ecg-rhythm/spectrum", ["SBRAD", "AFIB", "SR", "STACH", "AFLT"])
    assert (row.value, row.caveats) == (pytest.approx(0.8727, abs=1e-4), [])
    assert (result.seal, len(result.members)) == ("5045362431beae217fe8648601620eba", 1)


def test_rankings_of_format_5_still_open_whole(checked):
    """This file was written when rankings were added. Never regenerate it."""
    [scored] = checked(read_bundle(FORMAT_1.with_name("format-5") / "searched"))
    assert (scored.result.seal, scored.caveats) == ("9cb77490a37bc8384568cff8ec36b54e", ["synthetic data"])
    objectives = list(map(scored.objective, scored.result.search))
    assert objectives == pytest.approx([0.533001, 0.51472, 0.56339], abs=1e-6)
    assert max(objectives) == scored.objective(*scored.result.evaluation)
    assert scored.result.model_copy(update={"search": []}).seal != scored.result.seal


def test_format_4_still_opens_whole(board):
    """This file was written when declarations were added. Never regenerate it."""
    (row,) = board(read_bundle(FORMAT_1.with_name("format-4") / "bundle")).rows
    assert (row.division, row.uses, row.targets) == ("pretrained", ["age", "sex"], ["statements"])
    assert row.pretrained_on == row.test_set_in == ["PhysioNet Challenge 2021"]
