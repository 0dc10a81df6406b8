"""Predicts a track's scored samples with a kept model, and makes a result for each of its seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from harness.bundle import Result
from harness.core.entries import load_entry
from harness.core.errors import InputError, some
from harness.core.interface import Array
from harness.data.outside import Findings, Sample
from harness.data.splits import Split
from harness.experiments.data import TrackData
from harness.prediction.ensemble import Answer, Ensemble
from harness.prediction.files import meta_by_id
from harness.records.experiment import Experiment, Limits, Origin, Search
from harness.records.trial import Probabilities, Trial
from harness.scoring.results import with_scores
from harness.tasks import dataset_of, get_task
from harness.tasks.base import Track
from harness.tasks.preparation import sample_table_of

_BLOCK = 256


def evaluate_model(
    ensemble: Ensemble, track: Track, data: TrackData, synthetic: bool, findings: Findings
) -> list[Result]:
    """`track` is from `for_kept_model`. A sample gets the mean of those members of a seed that have not seen it."""
    model = ensemble.model
    splits = [split for fold in data.search_folds for split in fold.evaluation]
    ids = [name for split in splits for name in split.held_out[track.scored].ids]
    answers = dict(ensemble.answers(_samples(ensemble, track, data.fingerprint, synthetic, ids, findings), findings))
    if causes := [f"{name}: {cause}" for name, cause in findings.damaged.items()]:
        raise InputError(
            f"{model.id} cannot predict {len(causes):,} of the samples of track {track.name}, and a score needs them "
            f"all. {some(causes, most=3, separator='; ')}."
        )
    seeds, columns = (
        np.array([member.spec.seed for member in model.members]),
        list(map(model.classes.index, track.classes)),
    )
    results = []
    for seed in dict.fromkeys(seeds.tolist()):
        means = _held_out_means(answers, seeds == seed, track)
        predictions = [
            np.array([means[name][columns] for name in split.held_out[track.scored].ids]) for split in splits
        ]
        results.append(_result(ensemble, seed, track, data.fingerprint, synthetic, splits, predictions))
    return results


def _samples(
    ensemble: Ensemble, track: Track, data: str, is_made_up: bool, ids: list[str], findings: Findings
) -> Iterator[Sample]:
    task, meta = get_task(track.task), None
    prepared = task.prepared(data)
    if ensemble.uses:
        meta = meta_by_id(sample_table_of(task, data).reindex(index=ids, columns=list(ensemble.uses)), ids)
    for block in (ids[start : start + _BLOCK] for start in range(0, len(ids), _BLOCK)):
        given = task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(block)))
        for sample in task.read_arrays(given, ensemble.axes, block, findings, meta or {}):
            if lacking := [name for name in ensemble.uses if name not in sample.meta]:
                findings.damaged[sample.id] = f"the model needs its {' and '.join(lacking)}, which the data set lacks"
            else:
                yield sample if is_made_up else replace(sample, benchmark_id=task.benchmark_id(sample.id))


def _held_out_means(answers: Mapping[str, Answer], members: Array, track: Track) -> dict[str, Array]:
    """A track that is scored on its validation part lets that part steer the training."""
    usable = {
        name: members & [part in ("", track.scored) for part in answer.seen_in] for name, answer in answers.items()
    }
    if seen := [name for name in answers if not usable[name].any()]:
        raise InputError(
            f"The model was trained or validated on {len(seen):,} of the {len(answers):,} samples that track "
            f"{track.name} scores ({some(seen, most=5)}), or on copies of them, so its score would be too high. "
            "Evaluate it on a data set without those samples. `harness predict` marks each of them."
        )
    return {name: answer.probabilities[usable[name]].mean(axis=0) for name, answer in answers.items()}


def _result(
    ensemble: Ensemble,
    seed: int,
    track: Track,
    data: str,
    synthetic: bool,
    splits: Sequence[Split],
    predictions: Sequence[Array],
) -> Result:
    model, entry = ensemble.model, load_entry(ensemble.code)
    members = [member for member in model.members if member.spec.seed == seed]
    folds = [member.spec.split for member in members]
    experiment = Experiment(
        id="/".join([track.name, model.entry, f"from-{model.track}", *model.id.split("/")[2:]]),
        track=track.name,
        entry=model.entry,
        entry_source=members[0].spec.entry_source,
        axes=ensemble.axes,
        search=Search(),
        hyperparameters={},
        limits=Limits(),
        synthetic=synthetic,
        seed=seed,
        origin=Origin(id=model.id, variant=model.variant, folds=folds, caveats=model.caveats, classes=track.classes),
        dataset=track.version,
    )
    trials = [
        Trial(
            spec=experiment.spec(track.task, {}, data, split.name, split.digest),
            status="done",
            predictions={track.scored: Probabilities.of(values)},
        )
        for split, values in zip(splits, predictions, strict=True)
    ]
    result = Result(
        experiment=experiment,
        source=entry.facts,
        credit=entry.card.credit,
        description=entry.card.description,
        data=data,
        truth={split.name: split.held_out for split in splits},
        search=[],
        evaluation=trials,
        members=tuple(member.trial for member in members),
        dataset=dataset_of(track),
    )
    return with_scores(result)
