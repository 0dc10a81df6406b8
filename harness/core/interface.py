"""What an entry is handed and what it hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# What a model takes: one array, or several, each with one row a sample.
Inputs: TypeAlias = Array | dict[str, Array] | tuple[Array, ...]
Value: TypeAlias = bool | int | float | str
Values: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class TaskInfo:
    """The `task` argument of an entry's functions.

    Attributes:
        name: "ecg" or "lung".
        classes: The track's classes. A model gives one probability for each, in this order.
        input_shape: The shape of one sample's input, unless the entry has a `prepare` of its own.
        axes: The experiment's value on each of the task's axes, such as lung's `strategy` and `slices`.
        targets: The further labels that entry.yaml asks for. Only training samples have them.
        weights: The local path of each file of pretrained weights, by its name in entry.yaml.

    Examples:
        >>> task = harness.TaskInfo("lung", ("malignant",), (64, 64, 5, 1), {"strategy": "first", "slices": 5})
        >>> len(task.classes), task.axes["slices"]
        (1, 5)
    """

    name: str
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    axes: Values
    targets: tuple[str, ...] = ()
    weights: Mapping[str, Path] = field(default_factory=dict)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns of the training labels: the classes, and then any targets.

        Examples:
            >>> harness.TaskInfo("lung", ("malignant",), (64, 64, 5, 1), {}, targets=("rating>=5",)).outputs
            ('malignant', 'rating>=5')
        """
        return self.classes + self.targets


class Nodule(NamedTuple):
    """One lung sample, as an entry's `prepare` gets it.

    Attributes:
        slices: All its masked slices: n × 64 × 64, uint8.
        pixel_spacing: A pixel's side, in mm.
        slice_thickness: In mm.
        widest_slice: The index of the slice with the largest diameter.

    Examples:
        >>> nodule = harness.load("lung", synthetic=True)[0].train.samples[0]
        >>> nodule.slices[nodule.widest_slice].shape, nodule.slice_thickness
        ((64, 64), 2.5)
    """

    slices: Array
    pixel_spacing: float
    slice_thickness: float
    widest_slice: int


@dataclass(frozen=True)
class Plateau:
    """Lowers the learning rate when validation loss stalls, as Keras' ReduceLROnPlateau does.

    Args:
        factor: What the rate is multiplied by.
        patience: How many epochs without a lower loss come first.
        min_lr: The lowest rate.

    Examples:
        >>> harness.Recipe(epochs=100, plateau=harness.Plateau(patience=5)).plateau
        Plateau(factor=0.5, patience=5, min_lr=1e-06)
    """

    factor: float = 0.5
    patience: int = 10
    min_lr: float = 1e-6


@dataclass(frozen=True)
class Recipe:
    """How to train, as an entry's `recipe` returns it.

    `patience`, `restore_best` and `plateau` need a validation part. Estimators use only `balance`, `preprocess` and
    the weights.

    Args:
        epochs: The most passes over the training data, which is shuffled for each.
        batch_size: The samples in one step.
        optimizer: An optimiser's name. Or a Keras optimiser, or a function that makes a PyTorch one of parameters.
        learning_rate: The optimiser's rate at the start, or a Keras schedule.
        patience: Stop after this many epochs without a lower validation loss.
        restore_best: Score the weights of the epoch with the lowest validation loss.
        plateau: Lowers the learning rate when validation loss stalls.
        balance: For lung, add rotated copies of the training samples, more of them for the rarer class.
        preprocess: A scikit-learn transformer, such as a scaler or PCA. It is fitted on the training part alone.
        loss: A loss of the model's own library, in place of binary cross-entropy.
        schedule: For PyTorch, a function that makes a learning-rate scheduler.
        callbacks: Keras callbacks.
        class_weight: "balanced", or weights by class. A sample counts as much as its heaviest class.
        sample_weight: A function that gives each training sample a weight, from all their inputs and labels.

    Examples:
        >>> def recipe(hp, task):
        ...     return harness.Recipe(epochs=20, patience=3, restore_best=True)
        >>> recipe(None, None).batch_size
        32
    """

    epochs: int = 10
    batch_size: int = 32
    optimizer: Any = "adam"
    learning_rate: Any = 1e-3
    patience: int | None = None
    restore_best: bool = False
    plateau: Plateau | None = None
    balance: bool = False
    preprocess: Any = None
    loss: Any = None
    schedule: Any = None
    callbacks: Any = None
    class_weight: str | Mapping[Any, float] | None = None
    sample_weight: Callable[[Any, Array], Any] | None = None

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch_size < 1:
            raise ValueError("A recipe needs epochs and batch_size of at least 1.")
