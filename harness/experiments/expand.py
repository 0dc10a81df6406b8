"""Reads a matrix of tracks × entries × axes × search × seeds, checks every name, and expands it into experiments."""

import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, StrictBool

from harness.core.documents import Document, Name, OneOrMore, read_document
from harness.core.entries import Entry, entry_folders, load_entry
from harness.core.errors import InputError, some, unknown
from harness.core.files import BENCHMARKS
from harness.core.interface import Value, Values
from harness.experiments.published import best_row, rows_of
from harness.experiments.tracks import Tracks
from harness.records.experiment import Experiment, Limits, Search
from harness.tasks import all_tasks, all_tracks, get_task
from harness.tasks.base import Track

MOST_EXPERIMENTS = 10_000


def _scalar(given: Any) -> Value:
    if not isinstance(given, Value) or (isinstance(given, float) and not math.isfinite(given)):
        raise ValueError(f"expected a number, a word, true or false, not {reprlib.repr(given)}.")
    return given


Scalar = Annotated[Value, PlainValidator(_scalar)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Group(Document):
    """One product of tracks, entries, axes and seeds, searched in one way."""

    name: Name | None = None
    tracks: OneOrMore[str] | None = None
    entries: OneOrMore[str] | None = None
    axes: dict[str, OneOrMore[Scalar]] = Field(default_factory=dict)
    search: Search = Search()
    seeds: OneOrMore[Seed] = Field(default_factory=lambda: [0])
    hyperparameters: dict[str, OneOrMore[Scalar]] = Field(default_factory=dict)
    published: StrictBool = False
    limits: Limits = Limits()
    exclude: list[dict[str, Scalar]] = Field(default_factory=list)
    include: list[dict[str, Scalar]] = Field(default_factory=list)


class Matrix(Group):
    """The whole file. With `groups`, the other keys are the groups' defaults."""

    description: str = ""
    synthetic: StrictBool = False
    groups: OneOrMore[Group] | None = None


def find_matrix(name_or_path: str) -> Path:
    built_in = {path.stem: path for path in sorted(BENCHMARKS.glob("*.yaml"))}
    if name_or_path in built_in:
        return built_in[name_or_path]
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"There is no matrix file {path}. Check the path, or name one of {', '.join(built_in)}.")
    raise InputError(unknown("matrix", name_or_path, built_in))


def read_matrix(path: Path) -> Matrix:
    return read_document(path, Matrix)


def _all_axes() -> dict[str, tuple[Value, ...]]:
    return {axis: values for task in all_tasks() for axis, values in task.axes.items()}


@dataclass(frozen=True)
class ResolvedExperiment:
    """An experiment with its entry loaded."""

    experiment: Experiment
    entry: Entry
    # Where in the matrix file it comes from, as the start of an error message.
    place: str

    @property
    def stems(self) -> set[str]:
        """Today's, and the one that an earlier release gave it."""
        earlier = self.experiment.model_copy(update={"entry_source": self.entry.facts.bytes_hash or self.entry.source})
        return {self.experiment.stem, earlier.stem}


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}{error}") from error


def expand(matrix: Matrix, path: Path) -> list[ResolvedExperiment]:
    entries, tracks = Entries(path.parent), Tracks(path.parent)
    shared = {key: getattr(matrix, key) for key in matrix.model_fields_set & Group.model_fields.keys()}
    experiments: dict[tuple[str, int], ResolvedExperiment] = {}
    for index, own in enumerate(matrix.groups or [Group()]):
        group = own.model_copy(update={key: shared[key] for key in shared.keys() - own.model_fields_set})
        place = f"{path}: groups[{index}]." if matrix.groups else f"{path}: "
        with located(place):
            for combination in _combinations(group, tracks, entries, MOST_EXPERIMENTS - len(experiments)):
                entry = entries.get(str(combination["entry"]))
                new = _experiment(
                    combination, tracks.for_entry(str(combination["track"]), entry), entry, group, matrix.synthetic
                )
                if experiments.setdefault((new.id, new.seed), ResolvedExperiment(new, entry, place)).experiment != new:
                    raise InputError(f"name: two different experiments are called {new.id}. Name the groups apart.")
    if not experiments:
        raise InputError(f"{path}: exclude: it leaves nothing to run.")
    return list(experiments.values())


def select(experiments: Sequence[ResolvedExperiment], patterns: Sequence[str]) -> list[ResolvedExperiment]:
    """The experiments whose id matches a pattern as a whole, or in some run of its /-separated parts."""

    def matches(resolved: ResolvedExperiment, pattern: str) -> bool:
        return fnmatchcase(f"/{resolved.experiment.id}/", f"*/{pattern.strip('/')}/*")

    for pattern in patterns:
        if not any(matches(resolved, pattern) for resolved in experiments):
            ids = dict.fromkeys(resolved.experiment.id for resolved in experiments)
            raise InputError(f"--only: {unknown('experiment', pattern, ids)}")
    return [resolved for resolved in experiments if any(matches(resolved, pattern) for pattern in patterns or ["*"])]


class Entries:
    """Entries by name, or by a path from the matrix file's folder."""

    def __init__(self, home: Path) -> None:
        self.home, self.folders = home, entry_folders(home)
        self.loaded: dict[str, Entry] = {}

    def names(self, given: Sequence[str]) -> list[str]:
        return [self.get(name).name for item in given for name in (self._all() if item == "all" else [item])]

    def _all(self) -> list[str]:
        """Built-in pretrained entries run only where they are named, as they need a download."""
        built_in = entry_folders(BENCHMARKS)
        return [name for name in self.folders if not (name in built_in and self.get(name).card.weights)]

    def by_own_name(self, rule: Values) -> Values:
        return rule | {"entry": self.get(str(rule["entry"])).name} if "entry" in rule else rule

    def get(self, name: str) -> Entry:
        if name not in self.loaded:
            beside = self.home / "entries" / name
            folder = self.folders.get(name, beside if beside.is_dir() else self.home / Path(name).expanduser())
            if not (folder / "entry.yaml").is_file():
                if folder.is_dir():
                    raise InputError(
                        f"there is no {folder / 'entry.yaml'}. Write one with two lines, such as "
                        f"`name: {folder.resolve().name}` and `tasks: [ecg]`."
                    )
                if "/" in name:
                    raise InputError(f"there is no {folder / 'entry.yaml'}. Paths start at the matrix file's folder.")
                raise InputError(unknown("entry", name, self.folders))
            entry = load_entry(folder)
            with located(f"{folder / 'entry.yaml'}: tasks: "):
                tasks = list(map(get_task, entry.card.tasks))
            with located(f"{folder / 'entry.yaml'}: "):
                for task in tasks:
                    task.check_declarations(entry.card)
            namesake = self.folders.get(entry.name) or self.loaded.get(entry.name, entry).folder
            if namesake.absolute() != entry.folder and load_entry(namesake).source != entry.source:
                raise InputError(f"{folder / 'entry.yaml'}: name: '{entry.name}' is taken by {namesake}. Rename it.")
            self.loaded[name] = self.loaded[entry.name] = entry
        return self.loaded[name]


def _combinations(group: Group, known: Tracks, entries: Entries, room: int) -> list[Values]:
    """Each is a track, an entry, a seed, and those of the group's axes that the track's task has."""
    for key in ("tracks", "entries"):
        if getattr(group, key) is None:
            raise InputError(f"{key}: this key is required.")
    with located("tracks: "):
        tracks = known.names(group.tracks or [])
    with located("entries: "):
        names = entries.names(group.entries or [])
    with located("axes: "):
        for axis, values in group.axes.items():
            for value in values:
                _check({axis: value}, _all_axes())
            if not any(axis in get_task(known.get(track).task).axes for track in tracks):
                raise InputError(f"{axis} is not an axis of track {some(tracks)}. Remove it.")
    factors: dict[str, Sequence[Value]] = {"track": tracks, "entry": names, "seed": group.seeds, **group.axes}
    if (size := math.prod(map(len, factors.values()))) > room:
        raise InputError(f"seeds: {size:,} combinations pass the limit of {MOST_EXPERIMENTS:,}. Split the matrix.")
    found = _product(factors, known, entries)
    for name in entries.names([name for name in group.entries or [] if name != "all"]):
        if not any(combination["entry"] == name for combination in found):
            raise InputError(f"entries: {name} is for {some(entries.get(name).card.tasks)}, not for {some(tracks)}.")

    for index, rule in enumerate(group.exclude):
        with located(f"exclude[{index}]: "):
            rule = known.by_own_name(entries.by_own_name(rule))
            _check(rule, factors)
        found = [combination for combination in found if not rule.items() <= combination.items()]
    for index, extra in enumerate(group.include):
        with located(f"include[{index}]: "):
            extra = known.by_own_name(entries.by_own_name(extra))
            seed = extra.get("seed")
            seeds = [seed] if type(seed) is int and seed >= 0 else []
            _check(extra, {"track": list(known.found), "entry": list(entries.loaded), "seed": seeds, **_all_axes()})
            if not (added := _product(factors | {key: [value] for key, value in extra.items()}, known, entries)):
                raise InputError("its entry is not for its track's task.")
            if idle := [key for key in extra if not any(key in combination for combination in added)]:
                raise InputError(f"{some(idle)} is not an axis of its track.")
            if len(found := found + added) > room:
                raise InputError(f"it passes the limit of {MOST_EXPERIMENTS:,} experiments. Split the matrix.")
    return found


def _check(chosen: Values, valid: Mapping[str, Sequence[Value]]) -> None:
    for key, value in chosen.items():
        if key not in valid:
            raise InputError(unknown("key", key, valid))
        if not any(value == option and type(value) is type(option) for option in valid[key]):
            raise InputError(unknown(key, value, valid[key]))


def _product(factors: dict[str, Sequence[Value]], tracks: Tracks, entries: Entries) -> list[Values]:
    found, axes = [], _all_axes()
    for values in product(*factors.values()):
        combination = dict(zip(factors, values, strict=True))
        task = get_task(tracks.get(str(combination["track"])).task)
        if task.kind in entries.get(str(combination["entry"])).card.tasks:
            found.append({key: value for key, value in combination.items() if key in task.axes or key not in axes})
    return found


def _experiment(combination: Values, track: Track, entry: Entry, group: Group, synthetic: bool) -> Experiment:
    task = get_task(track.task)
    axes = {axis: combination.get(axis, default) for axis, default in task.default_axes().items()}
    hyperparameters = group.hyperparameters
    if group.published:
        if group.search.method != "none" and not hyperparameters:
            raise InputError("published: it fixes every hyperparameter, so `search` would do nothing. Remove one.")
        hyperparameters = _published(task.kind, entry.name, axes) | hyperparameters
    method = group.search.method
    parts = [
        track.name,
        entry.name,
        "-".join(map(str, axes.values())) if axes.keys() & combination.keys() else "",
        group.name or ("published" if group.published else "" if method == "none" else method),
    ]
    return Experiment(
        id="/".join(filter(None, parts)),
        track=track.name,
        entry=entry.name,
        entry_source=entry.source,
        axes=axes,
        search=group.search,
        hyperparameters=hyperparameters,
        limits=group.limits,
        synthetic=synthetic,
        seed=int(combination["seed"]),
        dataset=track.version,
    )


def _published(task: str, entry: str, axes: Values) -> dict[str, list[Value]]:
    """The best published row for this entry and these axes, from any track of the same task."""
    for other in all_tracks(task):
        if rows := rows_of(other.name, entry, axes):
            return {name: [value] for name, value in best_row(other.name, rows).hyperparameters.items()}
    raise InputError(f"published: nothing was published for {entry}. Put it in a group of its own.")
