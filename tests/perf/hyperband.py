"""How near does Hyperband come to a random search of the same points, and in what share of its time?

Run by `make hyperband`; needs the real data. Each search has a folder of its own, so none reuses another's trials.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from tabulate import tabulate

POINTS, SEEDS = 9, (0, 1, 2)


def search(entry, method, seed):
    """The winner's scores, and the whole command's time."""
    matrix = {"tracks": "ecg", "entries": [str(Path(__file__).absolute().parent / "entries" / entry)], "seeds": [seed]}
    with TemporaryDirectory() as folder:
        path, out = Path(folder, "search.yaml"), Path(folder, "run")
        path.write_text(json.dumps(matrix | {"search": {"method": method, "trials": POINTS}}))
        before = os.times()
        subprocess.run([sys.executable, "-m", "harness", "run", path, "--out", out], check=True, stdout=sys.stderr)
        _, _, user, system, elapsed = (end - start for start, end in zip(before, os.times(), strict=True))
        winner = pd.read_csv(out / "leaderboard" / "trials.csv").set_index("stage").loc["evaluation"]
    line = {"Entry": entry, "Method": method, "Seed": seed, "Validation AUC": winner["validation_auc"]}
    line |= {"Test AUC": winner["test_auc"], "Processor, s": user + system, "Elapsed, s": elapsed}
    print(line, file=sys.stderr)
    return line


if __name__ == "__main__":
    entries = sys.argv[1:] or ["small-torch", "small-keras"]
    lines = [search(entry, method, seed) for entry in entries for seed in SEEDS for method in ("random", "hyperband")]
    print(tabulate(lines, "keys", "github", floatfmt=".4f"))
