"""Pretrained rows are ranked apart, and every row says what it declares."""

import json
from pathlib import Path

import pytest

import harness
from harness.bundle import write_result
from harness.core.entries import Source, SourceFacts
from harness.core.files import BENCHMARKS
from harness.report import publish
from harness.report.changes import Reference
from harness.report.leaderboard import make_leaderboard
from harness.report.pages.figures import FigureSpec
from harness.scoring.merging import merge
from harness.scoring.validity import check_results


def declaring(result, trained_on=None, calls=(), **declared):
    weights = {"net": {"url": "http://127.0.0.1/net.pt", "sha256": "0" * 64, "trained_on": trained_on}}
    declared |= {"weights": weights} if trained_on else {}
    facts = SourceFacts(bytes_hash=None, size=1, weight_files=[], declarations=declared, pretrained_calls=calls)
    return result.model_copy(update={"source": facts})


def test_each_division_has_its_own_ranks_and_leader(make_result, board, noisy, tmp_path, monkeypatch):
    scratch = [make_result("lung", "area", noisy(1)), declaring(make_result("lung", "b", noisy(2)), targets="rating")]
    pretrained = [
        declaring(make_result("lung", "c", noisy(4), parameters=9), ["ImageNet", "LUNA16 <b>"]),
        declaring(make_result("lung", "d", noisy(1.5)), "ImageNet"),
    ]
    for result in scratch + pretrained:
        write_result(tmp_path / "bundle", result)
    monkeypatch.setattr(FigureSpec, "svg", lambda figure: "<svg/>")
    found = publish([tmp_path / "bundle"], tmp_path / "board")
    alone = board(scratch)
    assert [(row.rank, row.groups, row.over_baseline) for row in found.rows[:2]] == [
        (row.rank, row.groups, row.over_baseline) for row in alone.rows
    ]
    assert found.findings == alone.findings
    assert found.rows[2].over_baseline.value == pytest.approx(found.rows[2].value - found.rows[1].value)

    columns = ["entry", "division", "rank", "test_set_in"]
    expected = [["b", "scratch", 1, []], ["area", "scratch", 2, []]]
    expected += [["c", "pretrained", 1, ["LUNA16 <b>"]], ["d", "pretrained", 2, []]]
    assert harness.results(tmp_path / "board").rows()[columns].to_numpy().tolist() == expected
    stored = json.loads((tmp_path / "board/leaderboard.json").read_text())["rows"]
    assert [[row[column] for column in columns] for row in stored] == expected
    first, _, second = (tmp_path / "board/README.md").read_text().partition("## Who leads with pretrained weights")
    assert "**b**, also trained on the rating" in first and "**c**" not in first
    assert r"**c**, pretrained on ImageNet and LUNA16 \<b\>, **its pretraining data includes the test set**" in second
    above, below, *_ = (tmp_path / "board/lung.md").read_text().split("Pretrained division")
    assert "pretrained on" not in above and "pretrained on ImageNet" in below


def test_a_pretrained_row_judges_no_claim_and_is_no_change_of_a_row_from_scratch(make_result, noisy):
    point = {"batch_size": 16, "optimizer": "adam", "learning_rate": 0.001}
    scratch = make_result("ecg-paper", "ribeiro", noisy(1), point)
    pretrained = declaring(make_result("ecg-paper", "ribeiro", noisy(2), point, entry_source="new"), "CODE-15%")
    for result, judged in [(scratch, True), (pretrained, False)]:
        claims = make_leaderboard(check_results(merge({}, [result]), {}), {})[0].claims
        assert any(claim.measured is not None for claim in claims) == judged
    [change] = Reference(Path(), merge({}, [scratch]), {}).compare(merge({}, [pretrained])).changes
    assert change.verdict == "new"


def test_undeclared_weights_and_altered_declarations_hold_no_rank(make_result, board, noisy):
    asking = declaring(make_result("lung", "mine", noisy(1)), calls=["pretrained=True"])
    honest = make_result("lung", "resnet18", noisy(2))
    honest = honest.model_copy(update={"source": Source.of(BENCHMARKS / "entries/resnet18").facts})
    assert [(row.rank, row.caveats) for row in board([honest, asking]).rows] == [
        (1, []),
        (None, ["undeclared weights"]),
    ]
    assert [(row.rank, row.caveats) for row in board([declaring(honest)]).rows] == [(None, ["altered declarations"])]
