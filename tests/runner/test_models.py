import shutil

import pytest

from harness.core.entries import Source
from harness.experiments.order import in_order
from harness.records.model import Model
from harness.records.store import read_record
from harness.runner.models import ModelKeeper
from harness.runner.study_outcome import StudyOutcome
from harness.training.job import SavedModel

SKILL = [1, 0.5, 2, 2, 0.2, 3, 0, 0, 0]


@pytest.fixture
def run(studies, invented, tmp_path):
    """Runs a matrix with invented trials, and gives what each model's file says, by its folder."""
    stored, folder = set(), tmp_path / "models"

    def on_disk():
        return {str(path.parent.relative_to(folder)): path.read_text() for path in folder.rglob("weights")}

    def run_matrix(matrix, **options):
        found = studies(matrix, **options)
        seeds = {study.experiment.id: {other.experiment.seed for other in found} for study in found}
        keeper, run_matrix.most = ModelKeeper(folder, found, seeds), 0
        for study in found:

            def evaluate(wanted, rung=None, study=study):
                trials = [invented(study, point, split, SKILL[point["a"]]) for point, split in wanted]
                for trial in (trial for trial in trials if trial.key not in stored):
                    stored.add(trial.key)
                    content = f"a={trial.spec.hyperparameters['a']}".encode()
                    keeper.offer(study, trial, SavedModel(trial.key, {"weights": content}))
                    run_matrix.most = max(run_matrix.most, len(on_disk()))
                return trials

            outcome = StudyOutcome(study)
            for batch in in_order([study]):
                outcome.run(batch, evaluate, None)
            keeper.keep(study, outcome.result())
        keeper.finish()
        return on_disk()

    return run_matrix


def grid(*values, more=""):
    return f"search: grid, hyperparameters: {{a: {list(values)}}}{more}"


def test_only_the_winner_is_kept_and_losers_never_pile_up(run):
    assert run("search: grid") == {"ecg/mine/grid/seed-0_official": "a=5"}
    assert run.most == 2  # Two points tie for a while.


def test_a_search_that_grows_keeps_each_seeds_winner_or_replaces_it(run):
    def kept(*values):
        return list(run(grid(*values, more=", seeds: [0, 1]")).values())

    assert kept(0, 1) == kept(0, 1, 4) == ["a=0", "a=0"]
    assert kept(0, 1, 2) == ["a=2", "a=2"]


def test_a_trial_that_loses_in_one_experiment_may_win_in_another(run):
    groups = [f"{{name: {name}, {grid(*values)}}}" for name, values in [("x", (0, 2)), ("y", (0, 1)), ("z", (1, 2))]]
    kept = run(f"groups: [{', '.join(groups)}]")
    assert [kept[folder] for folder in sorted(kept)] == ["a=2", "a=0", "a=2"]


def test_a_shortened_run_or_other_seeds_do_not_cost_a_full_runs_model(run):
    first = run(grid(0, 1))
    run(grid(0, 1, more=", limits: {epochs: 2}"))
    run(grid(0, 1, more=", seeds: [7]"))
    assert run(grid(0, 1)).items() >= first.items()


def test_an_edited_entry_replaces_its_model_and_code_but_no_file_of_the_users(run, write, tmp_path):
    run(grid(0, 1))
    notes = write("models/ecg/mine/grid/notes.txt", "mine")
    write("entries/_shared/common.py", "WIDTH = 3")
    assert len(run(grid(0, 1), code="import common")) == 1
    moved = shutil.move(notes.parent, tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "entries")
    [member] = read_record(moved / "model.json", Model).members
    assert Source.of(moved / "entries/mine").hash == member.spec.entry_source
    assert (moved / "notes.txt").read_text() == "mine"


def test_another_programs_model_json_is_left_alone(run, write, caplog):
    theirs = write("models/ecg/mine/grid/model.json", '{"modelTopology": {}}')
    run(grid(0, 1))
    assert theirs.read_text() == '{"modelTopology": {}}'
    assert "The model of ecg/mine/grid is not kept" in caplog.text


@pytest.mark.slow
def test_a_stored_winner_gets_its_model_only_when_asked(command, write, tmp_path):
    write("m.yaml", "{synthetic: true, tracks: lung, entries: area, limits: {folds: 2}}")
    out = tmp_path / "runs/m"
    command("run", "m.yaml", "--no-models")
    before = {path: path.read_bytes() for path in [*out.glob("trials/*.json"), *out.glob("bundle/*.json")]}
    again = command("run", "m.yaml")
    assert (again["trained"], again["models"]) == (0, [])
    assert "--retrain-winners" in again["stderr"]

    folder = out / "models/lung/area"
    assert command("run", "m.yaml", "--retrain-winners")["models"] == [str(folder)]
    assert {path: path.read_bytes() for path in before} == before
    members = read_record(folder / "model.json", Model).members
    assert [(member.folder, member.difference) for member in members] == [("seed-0_fold-1", 0), ("seed-0_fold-2", 0)]
    card = (folder / "README.md").read_text()
    assert all(words in card for words in ("not a medical device", "made-up data", "95% interval", "shortened"))
    (folder / "README.md").write_text("My own words.")
    assert "retrain" not in command("run", "m.yaml")["stderr"]
    assert (folder / "README.md").read_text() == "My own words."
