import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import special

import harness
from harness.bundle import write_result
from harness.core.spreadsheets import as_cell
from harness.data.ids import match_ids
from harness.report import latex

HOSTILE = '=HYPERLINK("x"), 50% of $y_1^2$ & #3 {~} \\input{/none} <a|b> -- [ok]\rMüller Łódź β ± 東京 \x07'


@pytest.fixture
def folder(make_result, noisy, tmp_path):
    for entry, shift in [("area", 1), ("my_net", 2)]:
        result = make_result("lung", entry, noisy(shift))
        write_result(tmp_path / "results", result.model_copy(update={"description": HOSTILE, "credit": "@me"}))
    return tmp_path


def test_a_table_as_csv_has_every_digit_and_no_formula(folder, command):
    command("export", "lung", "--in", folder, "--format", "csv", "--out", "table.csv")
    table = pd.read_csv(folder / "table.csv", converters={"value": float, "f1": float})
    columns = ["id", "rank", "value", "low", "high", "f1"]
    assert table[columns].to_dict() == harness.results(folder).rows()[columns].to_dict()
    assert table[["description", "credit"]].iloc[0].tolist() == ["'" + HOSTILE.replace("\r", "\n"), "'@me"]


def test_a_table_as_latex_keeps_text_as_text(folder):
    content = " ".join(harness.export("lung", folder, format="latex").split())
    assert content.isascii()
    assert r"1 & my\_net & " in content
    assert r"50\% of \$y\_1\textasciicircum{}2\$ \& \#3 \{\textasciitilde{}\} \textbackslash{}input\{/none\}" in content
    assert r"M\"{u}ller {\L}\'{o}d\'{z} \ensuremath{\beta} \ensuremath{\pm} {[}U+6771{]}" in content


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_by_itself_and_inside_a_paper(folder):
    harness.export(within=folder, out=folder / "table.tex")
    characters = latex.paragraph(latex.text(" ".join(map(chr, range(0x2200)))))
    long = latex.table("Long", [{"Rank": "[1]", "Entry": "*"}] * 200)
    (folder / "more.tex").write_text(latex.document([*long, characters]))
    (folder / "paper.tex").write_text(
        r"\documentclass{article}\begin{document}\input{table}\input{more}\typeout{The end}\end{document}"
    )
    for name in ("table", "paper"):
        command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", name]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    log = (folder / "paper.log").read_text()
    assert "The end" in log
    assert "Missing character" not in log


def test_score_reads_predictions_back_to_the_same_score(make_result, command, tmp_path):
    rng = np.random.default_rng(0)
    for seed in (0, 1):
        # Many of these differ only in their last bits.
        predict = lambda labels: special.expit(12 + labels + rng.normal(size=labels.shape))  # noqa: E731
        write_result(tmp_path / "bundle", make_result("ecg-form", "mine", predict, seed=seed))
    command("export", "ecg-form/mine", "--in", ".", "--out", "mine.csv")
    metrics = command("score", "ecg-form", "mine.csv")["metrics"]
    assert metrics == harness.results(tmp_path).rows().iloc[0][list(metrics)].to_dict()
    one = pd.read_csv(io.StringIO(harness.export("ecg-form/mine", tmp_path, seed=1)))
    assert one["seed"].tolist() == [1] * 880


def test_ids_that_look_like_formulas_are_read_back():
    ids = ["=1+1", "-7", "'=1+1", "'plain", "@a"]
    assert match_ids(list(map(as_cell, ids)), ids) == ids


def test_bad_input_is_told_and_loses_nothing(folder):
    (folder / "mine.csv").write_text("mine")
    for options, cause in [
        ({"subject": "lung/area", "out": folder / "mine.csv"}, "would be lost"),
        ({"subject": "lung/area", "format": "latex"}, "exported as CSV"),
        ({"subject": "lung/area", "seed": 4}, "unknown seed"),
        ({"subject": "lung", "seed": 0}, "Give a row's id"),
        ({"subject": "ecg"}, "It has rows on lung"),
        ({"format": "tex"}, "Did you mean 'latex'"),
    ]:
        with pytest.raises(harness.InputError, match=cause):
            harness.export(within=folder, **options)
    assert (folder / "mine.csv").read_text() == "mine"
