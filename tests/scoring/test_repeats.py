"""A rerun joins its row, and only the result that was kept first counts."""

import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import harness
from harness.bundle import write_result
from harness.core.errors import InputError
from harness.experiments.published import published_rows
from harness.records.store import write_record
from harness.records.trial import Provenance
from harness.report import publish


@pytest.fixture
def ran(make_result, noisy):
    """A greater `shift` scores higher: 0.02 more adds about 0.004 to the AUC."""

    def run(shift, device="CPU", track="lung", entry="area", **changes):
        result = make_result(track, entry, noisy(shift), **changes)
        origin = Provenance(engine="fast", backend="jax", precision="float32", device=device, settings={}, versions={})
        trials = [trial.model_copy(update={"provenance": origin}) for trial in result.evaluation]
        return result.model_copy(update={"evaluation": trials})

    return run


def auc(result):
    folds = [(result.truth[trial.spec.split]["test"], trial.predictions["test"]) for trial in result.evaluation]
    return pytest.approx(np.mean([roc_auc_score(truth.array(), values.array()) for truth, values in folds]))


def test_a_rerun_joins_its_row_and_only_one_that_is_far_off_is_flagged(add, ran, tmp_path):
    first, close, lucky = ran(1), ran(1.02, "H100 <b>"), ran(2, "L4")
    add(first)
    board = add(close)
    assert (board.conflicts, [repeat.value for repeat in board.repeats]) == ([], [auc(close)])
    board = add(lucky)
    (row,) = board.rows
    assert (row.rank, row.value, row.caveats, row.devices) == (1, auc(first), [], ["CPU"])
    assert [(repeat.value, repeat.agrees) for repeat in row.repeats] == [(auc(close), True), (auc(lucky), False)]
    assert [conflict.files for conflict in board.conflicts] == [[first.file_name, row.repeats[1].file]]
    assert r"1 of 2 agree, on H100 \<b\>; **1 does not**, on L4" in (tmp_path / "board/README.md").read_text()
    opened = harness.results(tmp_path / "board")
    assert opened.rows()[["repeats", "repeats_agreeing"]].to_numpy().tolist() == [[2, 1]]
    assert opened.repeats()["devices"].tolist() == [["H100 <b>"], ["L4"]]
    assert opened.trials()["repeat"].sum() == 20

    (tmp_path / "board/results" / first.file_name).unlink()
    assert [row.value for row in add().rows] == [auc(close)]


def test_no_order_or_file_name_lets_a_rerun_take_the_row(add, ran, tmp_path):
    worst, first, lucky = ran(0.5), ran(1), ran(2)
    assert add(lucky, first).rows[0].value == add(first, lucky, to="other").rows[0].value == auc(first)
    assert add(worst).rows[0].value == auc(first)
    write_result(tmp_path / "run", ran(0.2))
    assert publish([tmp_path / "run", tmp_path / "board/results"], tmp_path / "moved").rows[0].value == auc(first)

    results = tmp_path / "board/results"
    (results / first.file_name).rename(results / f"z{first.file_name}")
    write_result(results, ran(3))
    assert add().rows[0].value == auc(first)


def test_a_leaderboard_without_a_record_keeps_the_result_with_the_usual_name(add, ran, tmp_path):
    first, results = ran(1), tmp_path / "board/results"
    write_result(results, first)
    for shift in (0.5, 2):
        write_record(results / first.file_name.replace(".json", f"_{shift}.json"), ran(shift))
    assert [(row.rank, row.value, len(row.repeats)) for row in add().rows] == [(1, auc(first), 2)]
    (results / ".order").write_text((results / ".order").read_text().replace("format 1", "format 2"))
    with pytest.raises(InputError, match="later release"):
        add()


def test_a_copy_is_no_repeat_but_the_same_predictions_from_another_machine_are(add, ran, tmp_path):
    first, elsewhere = ran(1), ran(1, "M2")
    add(first, first.model_copy(update={"credit": "Ada"}))
    shutil.copy(tmp_path / "board/results" / first.file_name, tmp_path / "board/results/copy.json")
    assert add(first, ran(1, id="lung/area/renamed")).rows[0].repeats == []
    add(elsewhere)
    (row,) = add(elsewhere, first).rows
    assert (row.credit, row.devices, [repeat.devices for repeat in row.repeats]) == ("Ada", ["CPU"], [["M2"]])


def test_further_seeds_join_the_mean_and_a_new_name_makes_no_variant(add, ran):
    first, second = ran(1), ran(1.1, seed=1)
    add(first)
    (row,) = add(ran(2, id="lung/area/again"), second).rows
    assert (row.id, row.seeds, row.variants, [repeat.seed for repeat in row.repeats]) == ("lung/area", [0, 1], 1, [0])
    assert row.value == pytest.approx((auc(first).expected + auc(second).expected) / 2)


def test_a_rerun_whose_search_has_another_winner_is_a_repeat(add, ran):
    def searched(*shifts):
        trials = [ran(shift, track="ecg", entry="prior", point={"n": n}) for n, shift in enumerate(shifts)]
        return trials[np.argmax(shifts)].model_copy(update={"search": [run.evaluation[0] for run in trials]})

    add(searched(1, 0.99))
    (row,) = add(searched(0.99, 1.01)).rows
    assert (row.rank, row.hyperparameters, [repeat.agrees for repeat in row.repeats]) == (1, [{"n": 0}], [True])


def test_a_trial_that_experiments_share_counts_as_it_was_kept_first(add, ran):
    point = next(row for row in published_rows("ecg-paper") if row.entry == "ribeiro").hyperparameters
    cell = {"track": "ecg-paper", "entry": "ribeiro", "point": point}
    before = add(ran(1), ran(1, id="ecg-paper/ribeiro/published", **cell))
    after = add(ran(2, hyperparameters={"unused": [1]}), ran(2, id="ecg-paper/ribeiro/grid", **cell))
    assert any(claim.measured for claim in before.claims)
    assert (after.claims, after.conflicts) == (before.claims, [])
    assert [(row.variants, row.value) for row in after.rows_on("lung")] == [(2, before.rows_on("lung")[0].value)]


def test_verify_gives_the_answer_and_an_edited_rerun_is_no_repeat(add, ran, command, tmp_path):
    first, close, far = ran(1), ran(0.98), ran(0.9)
    add(first)
    for name, result in {"close": close, "far": far, "edited": close.model_copy(update={"scores": {"auc": 1}})}.items():
        write_result(tmp_path / name, result)
    for name, result, code in [("close", close, 0), ("far", far, 1)]:
        repeat = command("verify", name, "--against", "board", code=code)["results"][0]["repeat"]
        assert (repeat["kept"], repeat["value"], repeat["agrees"]) == (auc(first), auc(result), not code)
    assert command("verify", "edited", "--against", "board", code=1)["results"][0]["repeat"] is None
    write_result(tmp_path / "copy", first)
    assert "nothing in copy repeats" in command("verify", "copy", "--against", "board", code=2)["error"]
    answer = command("leaderboard", "edited", "far", "--out", "board")
    assert ([row["rank"] for row in answer["rows"]], len(answer["repeats"])) == ([1, None], 1)
    repeats = [report["repeat"] for report in command("verify", "board", code=1)["results"] if report["repeat"]]
    assert repeats == answer["repeats"]
