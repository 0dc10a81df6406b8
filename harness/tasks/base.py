"""What a task and a track must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pandas as pd

from harness.core.declarations import NOTHING_DECLARED, Declarations
from harness.core.errors import InputError, unknown
from harness.core.files import BENCHMARKS, cache_folder
from harness.core.interface import Array, Inputs, TaskInfo, Value, Values
from harness.data.outside import Findings, GivenMeta, Sample
from harness.data.prepared import Prepared
from harness.data.reading import DataSource, SampleReader, Uri
from harness.data.splits import SearchFold, Split
from harness.data.weights import cached_weights
from harness.records.trial import LabelledIds, Part
from harness.tasks.subgroups import common_subgroups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from harness.data.downloads import Downloads

FOLDS = BENCHMARKS / "folds"


@dataclass(frozen=True)
class Track:
    """A benchmark on a task's samples: classes, labels, fixed folds, a metric and rules."""

    name: str
    task: str
    classes: tuple[str, ...]
    rules: str
    ranked: bool
    # The leaderboard's value is `metric` on the `scored` part; searches maximise `objective` on validation.
    metric: str
    scored: Part
    objective: str
    shown: tuple[str, ...]
    # The entry that any other has to beat to be of use.
    baseline: str
    # Makes the table that `folds` reads from a catalogue of samples, for data that has no committed folds.
    draw_folds: Callable[[pd.DataFrame], pd.DataFrame]
    # Turns that table and the classes into splits.
    make_splits: Callable[[pd.DataFrame, tuple[str, ...]], list[SearchFold]]
    # What a sample with none of the classes is called, if there can be one.
    negative_class: str = ""
    # Holds `<name>.csv`, the fixed folds of the real data.
    folds_folder: Path = FOLDS
    # Set if its results name a part of the task's data that holds all its samples. See `Task.part_fingerprints`.
    fingerprint: str = ""
    # Set for a user's own data set, whose records, labels and folds it names.
    version: str = ""
    # Whether nothing is trained on it, so that it only scores models from other tracks.
    test_only: bool = False
    # What a class stands for, where another track may give its name to something else.
    meanings: Mapping[str, str] = field(default_factory=dict, compare=False)

    @property
    def reference_data(self) -> str:
        """The fingerprint in a result on the whole real data set."""
        from harness.tasks.registry import get_task

        return self.fingerprint or get_task(self.task).fingerprint

    def folds(self, folder: Path | None = None) -> pd.DataFrame:
        """The fixed folds, or those drawn into `folder`: by id, the patient, a 0/1 column a class, and the fold."""
        path = (folder or self.folds_folder) / f"{self.name}.csv"
        return pd.read_csv(path, dtype={"id": str, "patient": str}, index_col="id")

    def search_folds(self, folds: pd.DataFrame) -> list[SearchFold]:
        return self.make_splits(folds, self.classes)

    @cached_property
    def fixed_search_folds(self) -> list[SearchFold]:
        return self.search_folds(self.folds())

    @cached_property
    def scored_splits(self) -> dict[str, Split]:
        """The fixed splits that it is scored on, by name."""
        return {split.name: split for fold in self.fixed_search_folds for split in fold.evaluation}

    @property
    def scored_samples(self) -> dict[str, LabelledIds]:
        return {name: split.held_out[self.scored] for name, split in self.scored_splits.items()}


@dataclass
class Exported:
    written: int = 0
    # In the database already, with the same pixels.
    present: int = 0
    # Why a sample could not be added without changing what others wrote, by its id.
    left_out: dict[str, str] = field(default_factory=dict)


class Task(ABC):
    """A data set: its files, and the arrays and model inputs made of them. Classes and labels are its tracks'."""

    name: str
    # Its folder under --data, and a pattern for the names that its files go by when they are just unzipped there.
    folder: str
    other_names: str
    # What a user is told before a download into {folder}: its size, its licence and what to cite.
    notice: str
    # For a model's card: where the data is from, what a model takes, and what its labels cannot show.
    credit: str = ""
    takes: str = ""
    limits: tuple[str, ...] = ()
    # The first value of each axis is its default.
    axes: Mapping[str, tuple[Value, ...]] = MappingProxyType({})
    # Of the whole real data set. Results on anything else are not comparable.
    fingerprint: str
    # Raise this when `read` or `synthesize` changes what it returns, so that cached data is made again.
    reader_revision: int = 1
    # Of parts of it that stored trials, results, models and packs name. The whole data set stands in for each.
    part_fingerprints: tuple[str, ...] = ()
    # The file that has a line for each sample's id, and its folder. Subgroups and the next two need it.
    sample_table: str = ""
    sample_table_folder: Path = FOLDS
    # Its columns that an entry may declare under `uses`.
    usable: tuple[str, ...] = ()
    # What an entry may declare under `targets`, each with the names of the 0/1 labels that it adds.
    targets: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    # For a dataset.yaml of its kind: the endings of the records' files, those files in words, and the columns of a
    # labels file that `read_records` understands. A task without endings has no such data sets.
    record_suffixes: tuple[str, ...] = ()
    records_are: str = ""
    record_columns: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """What entries list under `tasks` to run on it. Data sets of one kind give a model the same inputs."""
        return self.name

    @property
    def cache(self) -> Path:
        """The folder for whatever is made of its samples, such as a worker's log."""
        return cache_folder()

    def is_reference(self, prepared: Prepared) -> bool:
        """Whether results on it are comparable."""
        return prepared.fingerprint in (self.fingerprint, *self.part_fingerprints)

    def prepared(self, fingerprint: str) -> Prepared:
        """The prepared data that holds the samples of the data with this fingerprint."""
        whole = Prepared(self.name, self.fingerprint)
        return whole if fingerprint in self.part_fingerprints and whole.exists else Prepared(self.name, fingerprint)

    @abstractmethod
    def synthesize(self, source: Path) -> pd.DataFrame:
        """Writes made-up samples in the real file formats, and returns their catalogue."""

    @abstractmethod
    def read(
        self, source: DataSource, rule: str = "", catalogue: pd.DataFrame | None = None
    ) -> AbstractContextManager[SampleReader]:
        """Looks for the benchmark's samples, or those that a rule selects, or those of a synthetic catalogue."""

    @abstractmethod
    def fetch(self, downloads: "Downloads", rule: str) -> None:
        """Downloads the files that `read` needs and the folder lacks."""

    @abstractmethod
    def draw(self, figure: "Figure", samples: Mapping[str, Any]) -> None:
        """A picture of a few samples, each under its caption."""

    def read_files(self, paths: Sequence[Path], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        """Anyone's samples in these files and folders, one at a time. Those that cannot be used go into `findings`."""
        raise InputError(f"The {self.name} task reads no files but the benchmark's.")

    def read_arrays(
        self, given: Any, axes: Values, ids: Sequence[str], findings: Findings, meta: GivenMeta
    ) -> Iterator[Sample]:
        """The same for what `samples` or `inputs` returns."""
        raise InputError(f"The {self.name} task reads no arrays.")

    def find_records(self, files: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """The records that a user's files make up: each one's path without an ending, and what `read_records` needs."""
        raise NotImplementedError

    def read_records(self, records: Mapping[str, Any], findings: Findings, meta: GivenMeta) -> Iterator[Sample]:
        """Those records under these ids, in this order, each with one window and with what is known of it."""
        raise NotImplementedError

    def is_input_file(self, path: str) -> bool:
        """False for a file whose changes need not be watched."""
        return True

    def require_folder(self, source: Path) -> None:
        if source.is_file():
            raise InputError(f"{source} is a file. Give the folder of the {self.name} data, unzipped.")
        if not source.is_dir():
            raise InputError(
                f"There is no folder {source}. Give --data the folder that holds {self.folder}/, "
                f"or run `harness data fetch {self.name}`."
            )

    def check_rule(self, rule: str) -> None:
        """Refuses a `--rule`, which selects other samples than the benchmark's, unless the task understands it."""
        if rule:
            raise InputError(f"The {self.name} task has no selection rule. Leave --rule out.")

    def export(self, source: DataSource, target: Uri, partial: bool, rule: str) -> Exported:
        raise InputError(f"The {self.name} task has no database format, so it cannot be exported.")

    @abstractmethod
    def samples(self, arrays: Mapping[str, Array], rows: Array) -> Any:
        """The samples as an entry's `prepare` gets them."""

    @abstractmethod
    def input_shape(self, axes: Values) -> tuple[int, ...]: ...

    def inputs(self, samples: Any, axes: Values) -> Array:
        """Model inputs for an entry without a `prepare` of its own."""
        return samples

    def metadata(self, ids: "pd.Index[str]", arrays: Mapping[str, Array], sources: Sequence[Path]) -> pd.DataFrame:
        """What is known of the samples without a diagnosis, by id. Their files may be in any of the `sources`."""
        return pd.DataFrame(index=ids)

    def tables(self, sources: Sequence[Path]) -> list[Path]:
        """The files that `metadata` reads, which a pack takes along. Raises InputError if no source has them."""
        return []

    def balance(self, inputs: Inputs, labels: Array, copies: tuple[int, ...]) -> tuple[Inputs, Array]:
        """Training data with classes evened out, for a recipe that asks for it."""
        raise ValueError(f"The {self.name} task has no balancing: leave `balance` out of the recipe.")

    def make_sample_table(self, source: Path, catalogue: pd.DataFrame) -> pd.DataFrame:
        """What `sample_table` holds, for the files that `synthesize` wrote and the catalogue that it returned."""
        return catalogue

    def read_sample_table(self, folder: Path | None = None) -> pd.DataFrame:
        """That of the synthetic data whose folds are in `folder`, or else of the real data. It needs no data."""
        if not self.sample_table:
            return pd.DataFrame()
        home = folder if folder and (folder / self.sample_table).exists() else self.sample_table_folder
        return pd.read_csv(home / self.sample_table, dtype={"id": str, "patient": str}, index_col="id")

    def meta_for_entry(self, table: pd.DataFrame) -> pd.DataFrame:
        """The `usable` columns as in training, whichever files they were read from."""
        return table.reindex(columns=list(self.usable))

    def target_labels(self, target: str, table: pd.DataFrame) -> Array:
        """Samples × `targets[target]`, from their lines of the sample table."""
        raise NotImplementedError

    def subgroups(self, table: pd.DataFrame) -> pd.DataFrame:
        """For lines of the sample table: a column for each way to divide the samples, which names their subgroups."""
        return common_subgroups(table)

    def diagnoses(self) -> dict[str, bool]:
        """Where labels are only ratings: whether each patient with a confirmed diagnosis has the disease."""
        return {}

    def benchmark_id(self, sample: str) -> str | None:
        """The sample's id in a public data set of this kind, if its id here tells that it is from one."""
        return sample if self.name == self.kind else None

    def benchmark_id_of_record(self, name: str) -> str | None:
        """The same for a record in a user's own data set, if its name tells."""
        return None

    def includes_held_out(self, data_set: str, track: Track) -> bool:
        """Whether a data set, as people name it, has samples that the track tests or scores."""
        return False

    def check_declarations(self, declarations: Declarations) -> None:
        for key, offered in (("uses", self.usable), ("targets", self.targets)):
            for name in getattr(declarations, key):
                if name not in offered:
                    raise InputError(f"{key}: for {self.kind}, {unknown('name', name, offered)}")

    def info(
        self,
        classes: tuple[str, ...],
        axes: Values,
        declarations: Declarations = NOTHING_DECLARED,
        weights: Mapping[str, Path] | None = None,
    ) -> TaskInfo:
        """What an entry gets as `task` on a track with these classes. Its weights are the cache's, unless given."""
        targets = tuple(label for target in declarations.targets for label in self.targets[target])
        paths = weights or cached_weights(declarations)
        return TaskInfo(self.kind, classes, self.input_shape(axes), dict(axes), targets, paths)

    def default_axes(self) -> Values:
        return {axis: values[0] for axis, values in self.axes.items()}
