"""trials.csv: one line for every trial behind the leaderboard."""

import json
from collections.abc import Sequence

import pandas as pd

from harness.bundle import Result
from harness.scoring.caveats import caveats
from harness.scoring.metrics import score_trial


def trials_csv(results: Sequence[Result]) -> str:
    lines = []
    for result in results:
        experiment, reasons = result.experiment, "; ".join(caveats(result))
        scored = {trial.spec.key for trial in result.evaluation}
        for trial in result.trials:
            spec, origin = trial.spec, trial.provenance
            line = {
                "experiment": experiment.id,
                "track": experiment.track,
                "entry": experiment.entry,
                "seed": spec.seed,
                "split": spec.split,
                "stage": "evaluation" if spec.key in scored else "search",
                "hyperparameters": json.dumps(spec.hyperparameters, sort_keys=True),
                "status": trial.status,
                "epochs": trial.epochs,
                "parameters": trial.parameters,
                "seconds": trial.seconds,
                **{key: getattr(origin, key, None) for key in ("engine", "backend", "device")},
                "caveats": reasons,
                "error": trial.error,
                "key": spec.key,
            }
            for part in trial.predictions:
                scores = score_trial(trial, result.truth[spec.split], part)
                line |= {f"{part}_{metric}": round(value, 6) for metric, value in scores.items()}
            lines.append({column: _as_text(value) for column, value in line.items()})
    return pd.DataFrame(lines, dtype=object).to_csv(index=False, lineterminator="\n")


def _as_text(value: object) -> object:
    """Keeps a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
