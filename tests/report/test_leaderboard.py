import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from scipy.stats import spearmanr
from sklearn.metrics import roc_curve

from harness.bundle import write_result
from harness.core.errors import InputError
from harness.experiments.published import published_rows
from harness.records.experiment import Limits
from harness.report import write_leaderboard
from harness.report.pages.plots import roc_points

COMMITTED = Path(__file__).parents[2] / "leaderboard"


def perfect(labels):
    return labels * 1.0


def contents(folder):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.*")}


def write_pages(results, folder):
    return write_leaderboard({result.file_name: result for result in results}, folder, {})


def test_the_committed_leaderboard_is_what_its_results_give_without_keras(tmp_path):
    shutil.copytree(COMMITTED / "results", tmp_path / "leaderboard" / "results")
    shutil.copy(COMMITTED / "verified.json", tmp_path / "leaderboard")
    code = "import sys; sys.modules.update(keras=None, keras_tuner=None, jax=None, tensorflow=None)\n"
    subprocess.run(
        [sys.executable, "-c", code + "from harness.cli import main; main()", "leaderboard"], cwd=tmp_path, check=True
    )
    assert contents(tmp_path / "leaderboard") == contents(COMMITTED), "run `make leaderboard`"


def test_only_whole_runs_on_ranked_tracks_get_a_rank(make_result, board):
    board = board(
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


def test_seeds_share_a_row(make_result, board):
    (row,) = board([make_result("ecg", "prior", perfect), make_result("ecg", "prior", np.zeros_like, seed=1)]).rows
    assert (row.seeds, row.value, row.seed_deviation) == ([0, 1], 0.75, pytest.approx(np.std([1, 0.5], ddof=1)))


@pytest.mark.parametrize("words", ["a | b <img src=x> [link](http://x.y) *c* `d` &amp; \\", "=HYPERLINK(1)"])
def test_users_words_stay_text(make_result, tmp_path, words):
    result = make_result("lung", "area", perfect)
    trials = [result.evaluation[0].model_copy(update={"error": words})]
    write_pages([result.model_copy(update={"description": words, "error": words, "evaluation": trials})], tmp_path)
    tokens = MarkdownIt().enable("table").parse((tmp_path / "README.md").read_text())
    assert [("text", words)] in [[(child.type, child.content) for child in token.children or []] for token in tokens]
    assert not pd.read_csv(tmp_path / "trials.csv")["error"][0].startswith("=")


def test_publishing_accumulates(command, make_result, tmp_path):
    write_result(tmp_path / "runs/first/bundle", make_result("lung", "area", perfect))
    write_result(tmp_path / "second", make_result("lung", "prior", np.zeros_like))
    command("leaderboard", "runs/first")
    answer = command("leaderboard", "second")
    assert [(row["track"], row["entry"], row["value"]) for row in answer["rows"]] == [
        ("lung", "area", 1),
        ("lung", "prior", 0.5),
    ]
    assert {"track", "id", "published", "measured", "verdict"} <= answer["claims"][0].keys()


@pytest.mark.parametrize("name", ["README.md", "lung.md"])
def test_someone_elses_page_is_not_overwritten(make_result, write, tmp_path, name):
    notes = write(name, "# Leaderboard ideas")
    with pytest.raises(InputError, match="would be lost"):
        write_pages([make_result("lung", "area", perfect)], tmp_path)
    assert list(tmp_path.iterdir()) == [notes]
    assert notes.read_text() == "# Leaderboard ideas"


def test_stale_pages_and_figures_go_but_other_files_stay(make_result, write, tmp_path):
    users_files = [write("notes.md", "mine"), write("figures/logo.svg", "<svg/>")]
    write_pages([make_result("lung", "area", perfect)], tmp_path)
    assert {"lung.md", "lung-roc.svg"} <= {path.name for path in tmp_path.rglob("lung*")}
    write_pages([make_result("ecg", "prior", perfect)], tmp_path)
    assert not list(tmp_path.rglob("lung*"))
    assert all(path.exists() for path in users_files)


def test_every_link_leads_somewhere():
    for page in COMMITTED.glob("*.md"):
        links = re.findall(r"\]\(([^)#]+)\)", page.read_text())
        assert links
        assert all((COMMITTED / link).is_file() for link in links)


def test_no_page_or_figure_calls_the_mlcm_f1_plain_f1():
    about_ecg = [path.read_text() for path in COMMITTED.rglob("ecg*.*") if path.suffix != ".json"]
    about_ecg.append((COMMITTED / "claims.md").read_text().partition("## Track `ecg-paper`")[2])
    about_ecg += [line for line in (COMMITTED / "README.md").read_text().splitlines() if "`ecg" in line]
    assert set(re.findall(r"([^\s>]*) F1\b", " ".join(about_ecg))) == {"MLCM", "Macro", "macro", "class's"}


def test_a_figure_of_a_shortened_run_says_so(make_result, tmp_path):
    write_pages([make_result("lung", "area", perfect, limits=Limits(epochs=1))], tmp_path)
    assert "Not comparable: shortened" in "".join(
        ElementTree.parse(tmp_path / "figures/lung-roc.svg").getroot().itertext()
    )


def test_the_grid_is_set_against_the_published_one(make_result, noisy, tmp_path):
    rows = [row for row in published_rows("ecg-paper") if row.entry == "ribeiro"][::4]
    results = [
        make_result(
            "ecg-paper",
            "ribeiro",
            noisy(row.scores["f1"] * 3, seed),
            row.hyperparameters,
            id=f"ecg-paper/ribeiro/{seed}",
        )
        for seed, row in enumerate(rows)
    ]
    board = write_pages(results, tmp_path)
    measured = {claim.id: claim.measured for claim in board.claims}
    pairs = [(row.scores["f1"], measured[f"{row.name}/f1"]) for row in rows]
    assert board.reproductions["ecg-paper"].rank_correlation == pytest.approx(spearmanr(pairs).statistic, abs=1e-6)
    drawn = set(ElementTree.parse(tmp_path / "figures/ecg-paper-grid.svg").getroot().itertext())
    assert {f"{value:.2f}" for pair in pairs for value in pair} <= drawn


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_the_roc_curve_is_scikit_learns(noisy, decimals):
    labels = np.arange(200) % 3 == 0
    probabilities = noisy(1)(labels).round(decimals)
    expected = roc_curve(labels, probabilities, drop_intermediate=False)[:2]
    np.testing.assert_array_equal(roc_points(labels, probabilities), expected)
