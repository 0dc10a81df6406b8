import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from harness.bundle import write_result
from harness.errors import InputError
from harness.matrix import Limits
from harness.report import write_leaderboard
from harness.report.board import make_board

COMMITTED = Path(__file__).parents[2] / "leaderboard"


def perfect(labels):
    return labels * 1.0


def test_the_committed_leaderboard_is_what_its_results_give_without_keras(tmp_path):
    shutil.copytree(COMMITTED / "results", tmp_path / "leaderboard" / "results")
    code = "import sys; sys.modules.update(keras=None, keras_tuner=None, jax=None, tensorflow=None)\n"
    subprocess.run(
        [sys.executable, "-c", code + "from harness.cli import main; main()", "leaderboard"], cwd=tmp_path, check=True
    )
    for name in ("README.md", "claims.md", "leaderboard.json", "trials.csv"):
        assert (tmp_path / "leaderboard" / name).read_text() == (COMMITTED / name).read_text(), "run `make leaderboard`"


def test_only_whole_runs_on_ranked_tracks_get_a_rank(make_result):
    board = make_board(
        [
            make_result("lung", "prior", np.zeros_like),
            make_result("lung", "rnc2", perfect, limits=Limits(epochs=1)),
            make_result("lung", "rnc1", perfect),
            make_result("lung", "area", perfect),
            make_result("lung-thesis", "area", perfect),
        ]
    )
    assert [(row.id, row.rank) for row in board.rows] == [
        ("lung-thesis/area", None),
        ("lung/area", 1),
        ("lung/rnc1", 1),
        ("lung/prior", 3),
        ("lung/rnc2", None),
    ]


def test_seeds_share_a_row(make_result):
    (row,) = make_board([make_result("ecg", "prior", perfect), make_result("ecg", "prior", np.zeros_like, seed=1)]).rows
    assert (row.seeds, row.value) == ([0, 1], 0.75)


@pytest.mark.parametrize("words", ["a | b <img src=x> [link](http://x.y) *c* `d` &amp; \\", "=HYPERLINK(1)"])
def test_users_words_stay_text(make_result, tmp_path, words):
    result = make_result("lung", "area", perfect)
    trials = [result.evaluation[0].model_copy(update={"error": words})]
    write_leaderboard(
        [result.model_copy(update={"description": words, "error": words, "evaluation": trials})], tmp_path
    )
    tokens = MarkdownIt().enable("table").parse((tmp_path / "README.md").read_text())
    assert [("text", words)] in [[(child.type, child.content) for child in token.children or []] for token in tokens]
    assert not pd.read_csv(tmp_path / "trials.csv")["error"][0].startswith("=")


def test_publishing_accumulates(cli, make_result, tmp_path):
    write_result(tmp_path / "runs/first/bundle", make_result("lung", "area", perfect))
    write_result(tmp_path / "second", make_result("lung", "prior", np.zeros_like))
    cli("leaderboard", "runs/first")
    answer = cli("leaderboard", "second")
    assert [(row["track"], row["entry"], row["value"]) for row in answer["rows"]] == [
        ("lung", "area", 1),
        ("lung", "prior", 0.5),
    ]
    assert {"track", "id", "published", "measured", "verdict"} <= answer["claims"][0].keys()


def test_someone_elses_readme_is_not_overwritten(make_result, write, tmp_path):
    notes = write("README.md", "# Leaderboard ideas")
    with pytest.raises(InputError, match="would be lost"):
        write_leaderboard([make_result("lung", "area", perfect)], tmp_path)
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "# Leaderboard ideas"
