"""Predicts a track's scored samples with a kept model, and makes a result for each of its seeds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from harness.bundle import Result
from harness.core.entries import load_entry
from harness.core.errors import InputError, some
from harness.core.interface import Array
from harness.data.outside import Findings, Sample
from harness.experiments.data import TrackData, open_track
from harness.prediction.ensemble import Answer, Ensemble
from harness.prediction.files import meta_by_id
from harness.records.experiment import Experiment, Limits, Origin, Search
from harness.records.trial import Probabilities, Trial
from harness.scoring.results import with_scores
from harness.tasks import dataset_of, get_task
from harness.tasks.base import Track
from harness.tasks.preparation import sample_table_of
from harness.tasks.transfer import for_kept_model, has_unscored_samples, shared_classes

_BLOCK = 256


@dataclass
class Evaluator:
    """Scores a model on the classes that it shares with the track. Raises InputError if there is none."""

    ensemble: Ensemble
    track: Track
    data_folder: Path | None
    synthetic: bool
    # Keeps a model from elsewhere to the test part of a user's data set, as those that were trained there are.
    test_part: bool

    def __post_init__(self) -> None:
        model, track = self.ensemble.model, self.track
        if model.task != (kind := get_task(track.task).kind):
            raise InputError(f"{model.id} is a model for {model.task} data, but track {track.name} has {kind} data.")
        self._has_choice = bool(track.version) and model.track != track.name and has_unscored_samples(track)
        self._every_sample = self._has_choice and not self.test_part
        self.track = for_kept_model(track, shared_classes(model.track, model.classes, track), self._every_sample)

    def results(self, findings: Findings) -> list[Result]:
        """A sample gets the mean of those members of a seed that have not seen it."""
        model, track = self.ensemble.model, self.track
        answers = dict(self.ensemble.answers(self._samples(findings), findings))
        if causes := [f"{name}: {cause}" for name, cause in findings.damaged.items()]:
            raise InputError(
                f"{model.id} cannot predict {len(causes):,} of the samples of track {track.name}, and a score needs "
                f"them all. {some(causes, most=3, separator='; ')}."
            )
        seeds = np.array([member.spec.seed for member in model.members])
        own = sum(any(answer.seen_in) for answer in answers.values()) if model.track != track.name else 0
        return [
            self._result(self._experiment(seed, own), _held_out_means(answers, seeds == seed, track))
            for seed in dict.fromkeys(seeds.tolist())
        ]

    @cached_property
    def _data(self) -> TrackData:
        return open_track(self.track, self.synthetic, self.data_folder, may_read=True)

    def _samples(self, findings: Findings) -> Iterator[Sample]:
        task, data, uses = get_task(self.track.task), self._data.fingerprint, list(self.ensemble.uses)
        ids = [name for fold in self._data.search_folds for name in fold.search.held_out[self.track.scored].ids]
        meta = meta_by_id(sample_table_of(task, data).reindex(index=ids, columns=uses), ids) if uses else {}
        prepared = task.prepared(data)
        for block in (ids[start : start + _BLOCK] for start in range(0, len(ids), _BLOCK)):
            given = task.samples(prepared.arrays(), prepared.ids.get_indexer(pd.Index(block)))
            for sample in self.ensemble.task.read_arrays(given, self.ensemble.axes, block, findings, {}):
                known = meta.get(sample.id, {})
                if lacking := " and ".join(name for name in uses if name not in known):
                    findings.damaged[sample.id] = f"the model needs its {lacking}; add that to the labels file"
                else:
                    # Made-up samples are named like real ones.
                    yield replace(
                        sample, meta=known, benchmark_id=None if self.synthetic else task.benchmark_id(sample.id)
                    )

    def _experiment(self, seed: int, own_samples: int) -> Experiment:
        model, track = self.ensemble.model, self.track
        specs = [member.spec for member in model.members if member.spec.seed == seed]
        parts = [track.name, model.entry, f"from-{model.track}", *model.id.split("/")[2:]]
        origin = Origin(
            **model.model_dump(include={"id", "variant", "caveats"}),
            folds=[spec.split for spec in specs],
            classes=track.classes,
            every_sample=self._every_sample,
            own_samples=own_samples,
        )
        return Experiment(
            id="/".join(parts + ["test-part"] * (self._has_choice and self.test_part)),
            track=track.name,
            dataset=track.version,
            entry=model.entry,
            entry_source=specs[0].entry_source,
            axes=self.ensemble.axes,
            search=Search(),
            hyperparameters={},
            limits=Limits(),
            synthetic=self.synthetic,
            seed=seed,
            origin=origin,
        )

    def _result(self, experiment: Experiment, means: Mapping[str, Array]) -> Result:
        model, track, data = self.ensemble.model, self.track, self._data.fingerprint
        seed, entry = experiment.seed, load_entry(self.ensemble.code)
        splits, columns = [fold.search for fold in self._data.search_folds], [*map(model.classes.index, track.classes)]
        trials = [
            Trial(
                spec=experiment.spec(track.task, {}, data, split.name, split.digest),
                status="done",
                predictions={
                    part: Probabilities.of(np.array([means[name][columns] for name in truth.ids]))
                    for part, truth in split.held_out.items()
                },
            )
            for split in splits
        ]
        result = Result(
            experiment=experiment,
            source=entry.facts,
            **entry.card.model_dump(include={"credit", "description"}),
            data=data,
            truth={split.name: split.held_out for split in splits},
            search=[],
            evaluation=trials,
            members=tuple(member.trial for member in model.members if member.spec.seed == seed),
            dataset=dataset_of(track),
        )
        return with_scores(result)


def _held_out_means(answers: Mapping[str, Answer], members: Array, track: Track) -> dict[str, Array]:
    """A track that is scored on its validation part lets that part steer the training."""
    usable = {name: members & [part in ("", track.scored) for part in said.seen_in] for name, said in answers.items()}
    if seen := [name for name in answers if not usable[name].any()]:
        raise InputError(
            f"The model was trained or validated on {len(seen):,} of the {len(answers):,} samples that track "
            f"{track.name} scores ({some(seen, most=5)}), or on copies of them, so its score would be too high. "
            "Evaluate it on a data set without those samples. `harness predict` marks each of them."
        )
    return {name: answer.probabilities[usable[name]].mean(axis=0) for name, answer in answers.items()}
