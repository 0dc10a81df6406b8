import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_smoke_runs_from_a_wheel_outside_the_checkout(tmp_path, empty_cache):
    def python(*arguments, **options):
        return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, **options).stdout

    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    python("-m", "zipfile", "--extract", next(tmp_path.glob("*.whl")), tmp_path / "site")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    found = python("-c", "from harness.core.files import BENCHMARKS; print(BENCHMARKS)", **outside)
    assert Path(found.decode().strip()).is_relative_to(tmp_path / "site")

    sources = "from harness.scoring.results import *; print([source.hash for source in current_sources().values()])"
    assert python("-c", sources, **outside) == python("-c", sources)

    assert (tmp_path / "site/harness/py.typed").is_file()
    rows = "import harness; print(harness.results('leaderboard').rows()[['id', 'rank', 'value', 'verification']])"
    assert python("-c", rows, **outside) == python("-c", rows, cwd=ROOT)

    first, second = (json.loads(python("-m", "harness", "run", "smoke", "--json", **outside)) for _ in range(2))
    assert (first["trained"], first["reused"], first["failed"]) == (51, 0, 0)
    assert (second["trained"], second["reused"]) == (0, 51)

    folder = tmp_path / "runs" / "smoke" / "leaderboard"
    board = json.loads((folder / "leaderboard.json").read_text())
    assert "synthetic" in (folder / "README.md").read_text().splitlines()[0]
    assert all(claim["measured"] is None for claim in board["claims"])
    assert all(row["rank"] is None and "synthetic data" in row["caveats"] for row in board["rows"])
    values = {row["id"]: row["value"] for row in board["rows"]}
    assert values["lung/prior"] == values["ecg/prior"] == 0.5
    assert min(values["lung-thesis/rnc1/bayesian"], values["ecg/ribeiro/grid"]) > 0.8
    trials = pd.read_csv(folder / "trials.csv")
    assert len(trials) == 51
    # The fast engine declines a model on which it differs from the plain one.
    assert set(trials.loc[trials["entry"].isin(["rnc1", "ribeiro"]), "engine"]) == {"fast"}
    assert {path.suffix for path in empty_cache.rglob("*")} >= {".dcm", ".xml", ".hea", ".dat"}
