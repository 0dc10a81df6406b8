"""The page in a kept model's folder: what it is, what it scored, and what it must not be used for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.bundle import Result
from harness.core.generated import GeneratedFiles
from harness.metrics.bootstrap import RESAMPLES
from harness.metrics.scores import metric_name
from harness.records.model import CARD, RECORD, Model, trial_name
from harness.records.store import read_record
from harness.report.markdown import bullets, number, page, point, span, table, text
from harness.report.pages.track_page import declared
from harness.report.rows import ScoredRow, scored_rows
from harness.scoring.validity import check_results
from harness.tasks import get_task


def write_cards(folders: Sequence[Path], results: Mapping[str, Result]) -> None:
    """Where there is none. A run removes the card when it changes the model, unless the user has edited the card."""
    for folder in (folder for folder in folders if not (folder / CARD).exists()):
        model = read_record(folder / RECORD, Model)
        names = {member.trial for member in model.members}
        own = {
            result.experiment.seed: result
            for result in results.values()
            if result.experiment.id == model.id and {*map(trial_name, result.evaluation)} & names
        }
        checked = check_results({result.file_name: result for result in own.values()}, {})
        for scored in scored_rows(checked[0].track, checked, {})[:1] if checked else []:
            GeneratedFiles(folder).write(CARD, page(_card(model, scored)).encode())


def _card(model: Model, scored: ScoredRow) -> Iterator[str]:
    row, track, result = scored.row, scored.seeds[0].track, scored.seeds[0].result
    task = get_task(track.task)
    yield f"# Model {text(model.id)}"
    yield "**This is not a medical device.** It is for research, and must not be used to diagnose or treat anyone."
    if row.caveats:
        yield f"**Its scores cannot be compared with others:** {text('; '.join(row.caveats))}."
    yield from map(text, filter(None, [row.description, row.credit and f"By {row.credit}."]))
    yield (
        f"It gives a probability for each of these classes: {text(', '.join(model.classes))}. To use it, run "
        "`harness predict` with this folder. That runs the code in `entries/`, so use only a folder that you trust."
    )
    if takes := get_task(task.kind).takes:
        yield takes

    yield "## Data"
    yield "It was trained on made-up data." if row.synthetic else task.credit
    if more := declared(row):
        yield f"As its entry declares: {'; '.join(more)}."
    yield f"Track `{track.name}`: {track.rules} The data's fingerprint is `{result.data}`."

    yield "## Scores"
    samples = sum(len(result.truth[trial.spec.split][track.scored].ids) for trial in result.evaluation)
    yield (
        f"They are from the stored predictions for {samples:,} {track.scored} samples. Each sample was predicted by "
        f"models that had not trained on it. Scores are averaged over the folds and seeds, and the intervals come from "
        f"{RESAMPLES:,} resamples of the patients. `harness report` gives them by class and subgroup."
        + " The mean of the members, which `predict` gives, has not been scored."
        * (len(model.members) > 1)
    )
    yield table(
        [
            {
                "Metric": metric_name(track.name, metric),
                "Score": number(row.metrics[metric]),
                "95% interval": span(scored.estimate(metric).interval),
            }
            for metric in track.shown
            if metric in row.metrics
        ]
    )

    yield "## Members"
    yield table(
        [
            {
                "Folder": f"`{member.folder}`",
                "Hyperparameters": point(member.spec.hyperparameters),
                "Trained with": text(f"{member.provenance.backend}, on {member.provenance.device}"),
            }
            for member in model.members
        ]
    )
    if difference := max(member.difference for member in model.members):
        yield (
            "These weights come from training the winner again. Their predictions differ from the stored ones, which "
            f"the scores are from, by up to {difference:.2g}."
        )

    yield "## Limits"
    yield bullets(
        [
            *task.limits,
            "It has not been tested on other hospitals, devices or populations, where it may do much worse.",
            "Its probabilities have not been calibrated, and no threshold has been chosen for any decision.",
        ]
    )
