"""Keeps each experiment's winning models in a run's models/ folder, and deletes the losers'."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.bundle import Result
from harness.core.entries import copy_entry
from harness.core.errors import InputError, some
from harness.core.files import digest, locked
from harness.core.generated import GeneratedFiles
from harness.data.weights import keep_weights
from harness.experiments.study import Study
from harness.metrics.scores import merit
from harness.records.model import CARD, CODE, RECORD, Member, Model, trial_name
from harness.records.store import read_record, write_record
from harness.records.trial import Trial
from harness.runner.candidates import Candidates
from harness.scoring.validity import run_caveats
from harness.tasks import get_task, track_of
from harness.training.job import SavedModel

log = logging.getLogger(__name__)


class ModelKeeper:
    """Threads may share it, and runs may share its folder."""

    def __init__(self, folder: Path, studies: Sequence[Study], seeds: Mapping[str, set[int]]) -> None:
        """`seeds` has all those of each experiment in the matrix, by its id."""
        self._folder, self._seeds, self.candidates = folder, seeds, Candidates(folder / ".candidates")
        self._sharing = Counter(map(_shared_trials, studies))
        # By experiment and split: the best merit so far, and the candidates that have it.
        self._leaders: dict[tuple[str, str], tuple[tuple[bool, float], list[str]]] = {}
        self._lock = threading.Lock()
        # By the experiment's stem.
        self._ended: dict[str, tuple[Study, Result]] = {}
        self._kept: set[str] = set()
        # By the experiment's id and seed: earlier winners, which wait in case they win again.
        self._replaced: dict[tuple[str, int], set[str]] = defaultdict(set)
        # By the experiment's id: why it has no model, where training it again would not help.
        self._errors: dict[str, str] = {}

    def offer(self, study: Study, trial: Trial, saved: SavedModel, stored: Trial | None = None) -> None:
        """Stores a trial's model unless it has lost already, and deletes those that it beats.

        `stored` is the winner that this trial repeats, if it was trained only for its model.
        """
        if saved.error:
            self._errors[study.experiment.id] = f"It cannot be saved: {saved.error}"
        # What loses in one experiment may win in another that has the same trial.
        elif stored or self._sharing[_shared_trials(study)] > 1:
            self.candidates.add(stored or trial, trial, saved)
        else:
            new, search = merit(trial, study.objective(trial)), (study.experiment.stem, trial.spec.split)
            with self._lock:
                best, leaders = self._leaders.get(search, (new, []))
                if new >= best:
                    self.candidates.add(trial, trial, saved)
                    self.candidates.discard(leaders if new > best else [])
                    self._leaders[search] = new, [*([] if new > best else leaders), trial_name(trial)]

    def keep(self, study: Study, result: Result) -> list[Trial]:
        """Puts the result's winners into the experiment's folder. If any has no model, it returns those instead."""
        experiment = study.experiment
        self._ended[experiment.stem] = study, result
        if result.error:
            return []
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):
            try:
                old = _read(folder := self._folder / experiment.id)
                own = {member.trial for member in _whole_members(folder, old)}
                lacking = [trial for trial in result.evaluation if trial_name(trial) not in own]
                if lacking := self._without_candidate(study, lacking):
                    return lacking
                self._write(folder, old, study, result)
                self._kept.add(experiment.stem)
            except InputError as error:
                self._errors[experiment.id] = str(error)
        return []

    def finish(self) -> list[Path]:
        """Deletes the losers, says which winners have no model, and returns the folders of the others."""
        sharing = Counter(_shared_trials(study) for study, _ in self._ended.values())
        lacking = [result for stem, (_, result) in self._ended.items() if stem not in self._kept]
        waiting = {trial_name(trial) for result in lacking for trial in result.evaluation}
        for stem, (study, result) in self._ended.items():
            if sharing[_shared_trials(study)] == self._sharing[_shared_trials(study)]:
                replaced = self._replaced[study.experiment.id, study.experiment.seed] if stem in self._kept else set()
                self.candidates.discard((set(map(trial_name, result.trials)) | replaced) - waiting)
        self.candidates.remove_if_empty()
        names = sorted({result.experiment.id for result in lacking if not result.error})
        for name in names:
            earlier = f" {self._folder / name} holds an earlier one." * (self._folder / name / RECORD).exists()
            if reason := self._errors.get(name, "") + earlier:
                log.warning("The model of %s is not kept. %s", name, reason.strip())
        if stored := [name for name in names if name not in self._errors]:
            log.info("The stored trials of %s have no model. Add --retrain-winners to get one.", some(stored))
        return sorted({self._folder / self._ended[stem][1].experiment.id for stem in self._kept})

    def _without_candidate(self, study: Study, trials: list[Trial]) -> list[Trial]:
        """Another experiment of the entry may have kept the same trial's model, which is then copied."""
        wanted = {name for name in map(trial_name, trials) if name not in self.candidates}
        for record in self._folder.glob(f"*/{study.entry.name}/**/{RECORD}") if wanted else []:
            with suppress(InputError):
                for member in _whole_members(record.parent, _read(record.parent)):
                    if member.trial in wanted:
                        self.candidates.copy_in(member, record.parent / member.folder)
        return [trial for trial in trials if trial_name(trial) not in self.candidates]

    def _write(self, folder: Path, old: Model | None, study: Study, result: Result) -> None:
        """After a kill at any step, the next run finds each model either in the folder or among the candidates."""
        experiment, track = study.experiment, track_of(study.experiment)
        variant, seeds = digest(experiment.variant(result.precision), result.data), self._seeds[experiment.id]
        present = {member.trial: member for member in _whole_members(folder, old)}
        members = [present.get(name) or self.candidates[name] for name in map(trial_name, result.evaluation)]
        if old and old.variant == variant:
            members += [member for member in present.values() if member.spec.seed in seeds - {experiment.seed}]
        model = Model(
            id=experiment.id,
            track=track.name,
            task=get_task(track.task).kind,
            classes=track.classes,
            entry=study.entry.name,
            variant=variant,
            caveats=[caveat.note for caveat in run_caveats(experiment, result.data)],
            members=sorted(members, key=lambda member: member.spec.seed),
        )
        copy_entry(study.entry, folder / CODE)
        keep_weights(study.entry.card, folder)
        for member in (member for member in present.values() if member not in members):
            self.candidates.move_in(member, folder / member.folder)
            # A shortened or synthetic run must not cost a model from a full one.
            if (old and old.caveats) or not model.caveats:
                self._replaced[experiment.id, member.spec.seed].add(member.trial)
        if model != old:
            if GeneratedFiles(folder).owns(CARD):
                (folder / CARD).unlink()
            write_record(folder / RECORD, model)
        for member in (member for member in members if member.trial not in present):
            self.candidates.move_out(member.trial, folder / member.folder)


def _shared_trials(study: Study) -> str:
    """Equal for studies that may ask for the same trials."""
    experiment = study.experiment
    return digest(
        experiment.entry_source, experiment.axes, experiment.seed, track_of(experiment).task, experiment.track
    )


def _read(folder: Path) -> Model | None:
    return read_record(folder / RECORD, Model) if (folder / RECORD).exists() else None


def _whole_members(folder: Path, model: Model | None) -> list[Member]:
    members = model.members if model else []
    return [member for member in members if all((folder / member.folder / name).is_file() for name in member.files)]
