import json
from contextlib import closing

import pytest

from harness.execution.workers import Workers
from harness.experiments.profiles import SHIPPED, built_in_profiles

BUILT = ("area", "ribeiro")


def test_the_paper_matrix_has_990_trials_and_plans_without_data(cli, tmp_path):
    answer = cli("plan", "paper")
    assert (answer["trials"], answer["stored"]) == (990, 0)
    by_kind = {"published": 0, "searched": 0, "grid": 0}
    for experiment in answer["experiments"]:
        by_kind[experiment["id"].rpartition("/")[2]] += experiment["trials"]
    assert by_kind == {"published": 180, "searched": 540 + 180, "grid": 90}
    assert answer["seconds"] > 0
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_shipped_surveys_are_what_building_the_entries_shows():
    def build_some(environment, function, arguments, log):
        """A survey's key changes with its entry. Building two entries shows whether surveying itself has changed."""
        return workers.call(environment, function, arguments, log) if arguments[0].folder.name in BUILT else None

    with closing(Workers()) as workers:
        shipped, built = json.loads(SHIPPED.read_text()), json.loads(built_in_profiles(build_some))
    assert any(built.values())
    assert shipped == {key: survey or shipped.get(key) for key, survey in built.items()}, "Run `make surveys`."


@pytest.mark.parametrize(("matrix", "trials"), [("quick", 42 + 6 + 1), ("open", 21 + 200 + 20)])
@pytest.mark.slow
def test_the_other_built_in_matrices_plan(cli, matrix, trials):
    # Submitted entries join `open`, and add trials of their own.
    built_in = ("prior", "area", "rnc1", "rnc2", "rajpurkar", "ribeiro")
    experiments = [plan for plan in cli("plan", matrix)["experiments"] if plan["id"].split("/")[1] in built_in]
    assert sum(plan["trials"] for plan in experiments) == trials


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "smok"], "Did you mean 'smoke'?"),
        (["run", "nothing.yaml"], "no matrix file nothing.yaml"),
        (["run", "quick"], "--data"),
        (["run", "quick", "--data", "nowhere"], "no folder nowhere/lidc"),
        (["run", "smoke", "--only", "lung/aera"], "Did you mean 'lung/area'?"),
        (["run", "smoke", "--backend", "torch"], "tensorflow, jax"),
        (["run", "smoke", "--engine", "turbo"], "Valid: fast, fit"),
        (["run", "smoke", "--precision", "float16"], "Did you mean 'bfloat16'?"),
        (["run", "smoke", "--engine", "fit", "--precision", "bfloat16"], "only the fast engine"),
        (["data", "prepare", "lungs"], "Did you mean 'lung'?"),
        (["data", "prepare", "ecg", "--source", "."], "no scp_statements.csv"),
        (["score", "lung", "absent.csv"], "absent.csv: No such file"),
        (["leaderboard"], "holds no results"),
    ],
)
def test_bad_input_is_told_in_a_sentence(command, empty_cache, arguments, words):
    assert words in command(*arguments, code=2)["stderr"]
