"""The fast engine's training loop, which steps several trials through one compiled program."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, islice
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import jax
import keras
import numpy as np

from harness.core.files import digest
from harness.core.inputs import arrays_of, each, length, take
from harness.core.interface import Array, Inputs
from harness.training.job import Shape
from harness.training.keras import compat, plain, weights
from harness.training.keras.callbacks import HistoryCallback, acts_between_epochs, epoch_callbacks, own_callbacks
from harness.training.keras.fast import tuning
from harness.training.keras.fast.batches import Batch, DeviceDataset
from harness.training.keras.fast.convolution import has_other_convolutions
from harness.training.keras.fast.equivalence import remembered_difference
from harness.training.keras.fast.initializers import initialize_in_chunks
from harness.training.keras.fast.program import Logs, Program, State, copy_of, keep_rates, state_of, unstack, variables
from harness.training.keras.fast.rewrite import ignores_padding
from harness.training.keras.plain import KerasTrainer
from harness.training.trainer import Description, History
from harness.training.worker import TrialContext

_TRAINING_METHODS = (
    *("fit", "evaluate", "predict", "train_step", "test_step", "predict_step"),
    *("make_train_function", "make_test_function", "make_predict_function"),
)
_Item = TypeVar("_Item")
# The program, endless training batches, and the count of samples in an epoch.
_TrainingBatches: TypeAlias = tuple[Program, Iterator[Batch], int]


class NotAcceleratedError(Exception):
    pass


class _Shared:
    """What the trials of one group share."""

    def __init__(self) -> None:
        self.datasets: WeakValueDictionary[str, DeviceDataset] = WeakValueDictionary()
        self._program: Program | None = None

    def program(self, context: TrialContext, inputs: Inputs, labels: Array) -> Program:
        """Builds the trial's model for these inputs. The first trial's model serves as the program of all."""
        assert isinstance(context.trainer, FastTrainer)
        build_model(context.trainer.model, inputs, labels)
        context.trainer.input_shapes = weights.shapes_of(inputs)
        numbers = sum(math.prod(np.shape(array)[1:]) for array in arrays_of(inputs))
        self._program = self._program or _program(context, tuning.steps_a_call((context.recipe.batch_size, numbers)))
        if self._program.blocks and len(arrays_of(inputs)) > 1:
            raise NotAcceleratedError("the model is given more inputs than it takes.")
        return self._program


class TrialState:
    """One trial's batches, validation and callbacks, as `fit` would run them.

    Between epochs, its state is in its own Keras model, where callbacks and hooks expect it.
    """

    def __init__(self, context: TrialContext, shared: _Shared) -> None:
        self.context, self.model, self.size = context, context.trainer.model, context.recipe.batch_size
        self.step = 0
        # Recorded with the trial.
        self.settings: dict[str, str] = {}
        self.program, stream, samples = (self._augmented_batches if context.augment else self._device_batches)(shared)
        self.example, self.batches = _peek(stream)
        self.keep, self.steps = keep_rates(self.model), math.ceil(samples / self.size)
        validation, blocks = context.validation_data(), self.program.blocks
        self.validation = DeviceDataset(*validation, blocks) if validation and not context.own_predict else None
        callbacks = epoch_callbacks(context, validation)
        self.recorder = HistoryCallback(context, callbacks)
        self.callbacks = keras.callbacks.CallbackList([*callbacks, self.recorder], model=self.model)
        self.model.stop_training = False
        self.model.reset_metrics()  # The entry may have trained or evaluated it already.
        self.callbacks.on_train_begin()
        if context.job.resume:
            self._skip_to_checkpoint()

    def _skip_to_checkpoint(self) -> None:
        """Passes over the batches before the checkpoint. The room that they needed shapes the program."""
        self.step = self.context.job.epochs_done * self.steps
        for batch in chain(islice(self.batches, self.step), self._in_order(self.validation) if self.validation else []):
            self.program.make_room_for(batch)

    def _in_order(self, dataset: DeviceDataset) -> Iterator[Batch]:
        return dataset.batches(np.arange(len(dataset)), self.size, self.program.pads)

    def _device_batches(self, shared: _Shared) -> _TrainingBatches:
        context, spec = self.context, self.context.job.spec
        own = spec.key if context.has_own_inputs or context.is_weighted else None
        name = digest(spec.data, spec.split_digest, spec.axes, context.recipe.balance, own)
        dataset = None if own else shared.datasets.get(name)
        inputs, labels = dataset.arrays if dataset else context.training_data()
        program = shared.program(context, take(inputs, slice(self.size)), labels[: self.size])
        if dataset is None:
            dataset = DeviceDataset(inputs, labels, program.blocks, context.sample_weights(inputs, labels))
            shared.datasets[name] = dataset
        program.reserve(dataset.places, self.size)
        orders = (self.context.shuffled(len(dataset), epoch)[0] for epoch in count())
        epochs = (dataset.batches(order, self.size, program.pads) for order in orders)
        return program, chain.from_iterable(epochs), len(dataset)

    def _augmented_batches(self, shared: _Shared) -> _TrainingBatches:
        inputs, labels = self.context.training_data()
        (x, y, *_), batches = _peek(self.context.batches(inputs, labels, self.size))
        program = shared.program(self.context, x, y)
        program.reserve(Batch.of(x, y, program.blocks).places, self.size)
        return program, (Batch.of(x, y, program.blocks, *rest) for x, y, *rest in batches), len(labels)

    def begin_epoch(self) -> None:
        """Does nothing in the middle of one."""
        if self.ended_epoch:
            self.callbacks.on_epoch_begin(self.step // self.steps)

    def next_batches(self, steps: int) -> list[Batch]:
        self.step += steps
        return list(islice(self.batches, steps))

    @property
    def steps_left_in_epoch(self) -> int:
        return self.steps - self.step % self.steps

    @property
    def ended_epoch(self) -> bool:
        return self.step % self.steps == 0

    @property
    def share_done(self) -> float:
        return 1.0 if self.model.stop_training else self.step / (self.steps * self.context.recipe.epochs)

    def store(self, logs: Logs, state: State) -> None:
        """Stores the state in the model, and closes the epoch if this step was its last."""
        _assign(chain(*variables(self.model)), chain(*state))
        if self.ended_epoch:
            logs = _numbers(logs)
            if self.validation and not self.context.validates_by_predictions:
                logs |= {f"val_{name}": value for name, value in self._evaluate(self.validation)[1].items()}
            self.model.reset_metrics()
            self.callbacks.on_epoch_end(self.step // self.steps - 1, logs)

    def finish(self) -> History:
        self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self.callbacks.on_train_end()
        return self.recorder.history

    def outputs(self, inputs: Inputs) -> Array | None:
        """None if the model draws random numbers at test time: which ones depends on how the samples are batched."""
        no_labels = np.zeros((length(inputs), *self.example.arrays[1].shape[1:]), np.float32)
        before = state_of(self.model)[1]
        outputs = self._evaluate(DeviceDataset(inputs, no_labels, self.program.blocks))[0]
        if all(np.array_equal(*pair, equal_nan=True) for pair in zip(before, state_of(self.model)[1], strict=True)):
            return outputs
        _assign(self.model.non_trainable_variables, before)
        return None

    def _evaluate(self, dataset: DeviceDataset) -> tuple[Array, Logs]:
        self.model.reset_metrics()
        state, outputs = state_of(self.model), []
        for batch in self._in_order(dataset):
            output, logs, state = self.program.test(state, batch, self.keep)
            outputs.append(output)
        _assign(self.model.non_trainable_variables, state[1])
        return np.concatenate(outputs)[: len(dataset)], _numbers(logs)


def _train_group(waiting: Iterator[TrialState], width: int) -> Iterator[TrialState]:
    """Yields each trial as it ends, and puts the next one in its place."""
    group: list[TrialState] = []
    while group := group + list(islice(waiting, width - len(group))):
        # A checkpoint may have been made after the last epoch.
        if ended := [trial for trial in group if trial.share_done == 1]:
            yield from ended
            group = [trial for trial in group if trial not in ended]
            continue
        for trial in group:
            trial.begin_epoch()
        # Another width is another compilation, so free places repeat a running trial until half are free.
        width = width if 2 * len(group) > width else len(group)
        indices = [index % len(group) for index in range(width)]
        state = copy_of([state_of(group[index].model) for index in indices])
        logs: Logs = {}
        while not (logs and any(trial.ended_epoch for trial in group)):
            steps = min(group[0].program.steps, *(trial.steps_left_in_epoch for trial in group))
            batches, earlier = [trial.next_batches(steps) for trial in group], logs
            logs, state = group[0].program.train(
                state, [batches[index] for index in indices], [group[index].keep for index in indices]
            )
            # One call may wait in the queue: enough to keep the device busy, too few to fill its memory.
            jax.block_until_ready(earlier)
            group[0].context.report(sum(trial.share_done for trial in group) / len(group))
        for index, trial in enumerate(group):
            trial.store(*(unstack((logs, state), index) if width > 1 else (logs, state)))
        del state
        yield from (ended := [trial for trial in group if trial.share_done == 1])
        group = [trial for trial in group if trial not in ended]


class FastTrainer(KerasTrainer):
    # Set as training begins.
    _trial: TrialState | None = None

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return engine == "fast" and KerasTrainer.takes(model, engine)

    @staticmethod
    def reset(seed: int) -> None:
        KerasTrainer.reset(seed)
        if keras.backend.backend() == "jax":
            initialize_in_chunks()

    def fit(self, context: TrialContext) -> History:
        [(_, history)] = self.fit_group(iter([context]), 1)
        return history

    @classmethod
    def fit_group(cls, contexts: Iterator[TrialContext], width: int) -> Iterator[tuple[TrialContext, History]]:
        shared = _Shared()

        def started(context: TrialContext) -> TrialState:
            assert isinstance(context.trainer, FastTrainer)
            _require_keras_training(context)
            context.trainer._trial = TrialState(context, shared)
            return context.trainer._trial

        first, trials = _peek(map(started, contexts))
        program = first.program
        form, timings = tuning.choose_form(program, first.example, width, first.context.job.spec.entry_source)
        program.convolutions = form.convolutions
        text = program.traced_train(first.example).lower().as_text()
        if tuning.on_cpu() and has_other_convolutions(text):
            raise NotAcceleratedError("on a CPU, TensorFlow is faster at some of its convolutions.")
        timed = "; ".join(f"{other}: {1e3 * seconds:.3g} ms" for other, seconds in timings.items())
        del first  # Its model and data are freed when it ends.

        def checked(trial: TrialState) -> TrialState:
            if difference := remembered_difference(trial.context, program, trial.example, text):
                raise NotAcceleratedError(f"its rewritten model differs from the model as written in {difference}.")
            trial.settings = {"form": str(form), "timed": timed} if timings else {}
            return trial

        return ((trial.context, trial.finish()) for trial in _train_group(map(checked, trials), form.width))

    def _outputs(self, inputs: Inputs) -> Array:
        outputs = self._trial.outputs(inputs) if self._trial else None
        return super()._outputs(inputs) if outputs is None else outputs

    def describe(self) -> Description:
        assert self._trial
        described, precision = super().describe(), self._trial.program.precision
        return replace(
            described, engine="fast", precision=precision, settings=described.settings | self._trial.settings
        )

    def shape(self, context: TrialContext) -> Shape | None:
        has_own_data = context.has_own_inputs or context.augment or context.is_weighted
        if has_own_data or context.validates_by_predictions or self.compiled_by_entry:
            return None
        _require_keras_training(context)
        job, size = context.job, self.recipe.batch_size
        sample = job.task.input_shape(job.spec.axes)
        inputs, labels = np.zeros((size, *sample)), np.zeros((size, len(job.classes)))
        build_model(self.model, inputs, labels)
        program = _program(context)
        if not program.pads:
            return None
        blank = Batch.of(inputs, labels, program.blocks)
        text = program.traced_train(blank).lower().as_text()
        # Side by side, convolutions become one grouped convolution, which may pass a NaN between groups.
        if has_other_convolutions(text):
            return None
        samples = len(job.train.ids) * (max(job.copies) if self.recipe.balance else 1)
        memory = _bytes_to_train(self.model, size) + 4 * samples * math.prod(sample)
        return Shape(digest(text, program.traced_test(blank).lower().as_text()), size, memory)


def build_model(model: Any, inputs: Inputs, labels: Array) -> None:
    """Makes the layers and variables that are still missing, as `fit` does on its first batch."""
    plain.use_single_steps(model)
    compat.build_variables(model, tuple(each(_symbolic, part) for part in (inputs, labels)))


def _symbolic(array: Array) -> Any:
    return keras.KerasTensor(np.shape(array))


def _assign(targets: Iterable[Any], values: Iterable[Any]) -> None:
    for variable, value in zip(targets, values, strict=True):
        variable.assign(value)


def _peek(stream: Iterator[_Item]) -> tuple[_Item, Iterator[_Item]]:
    first = next(stream)
    return first, chain([first], stream)


def _numbers(logs: Logs) -> Logs:
    return {name: float(np.mean(value)) for name, value in jax.device_get(logs).items()}


def _require_keras_training(context: TrialContext) -> None:
    model = context.trainer.model
    for callback in own_callbacks(context.recipe):
        if not acts_between_epochs(callback):
            raise NotAcceleratedError(f"its callback {type(callback).__name__} needs Keras' own training loop.")
    for name in _TRAINING_METHODS:
        if getattr(getattr(model, name), "__func__", None) is not getattr(keras.Model, name):
            raise NotAcceleratedError(f"the model has its own {name}.")
    if not model.jit_compile:
        raise NotAcceleratedError("the model may not be compiled with XLA.")


def _program(context: TrialContext, steps: int = 1) -> Program:
    """For a built model: until then, the layers that a `build` method makes do not exist."""
    assert isinstance(context.trainer, FastTrainer)
    # Another loss may mix the rows of a batch, or add them up.
    has_own_loss = context.trainer.compiled_by_entry or context.recipe.loss is not None
    model, customised = context.trainer.model, has_own_loss or context.augment
    if any(layer.dtype_policy.name != "float32" for layer in compat.all_layers(model)):
        raise NotAcceleratedError("the model sets its own precision.")
    return Program(model, not customised and ignores_padding(model), context.precision, steps)


def _bytes_to_train(model: Any, batch_size: int) -> int:
    """An upper estimate: each layer's output, twice, and twelve arrays the size of the weights."""
    outputs = sum(math.prod(layer.output.shape[1:]) for layer in compat.all_layers(model) if compat.was_called(layer))
    return 4 * (2 * batch_size * outputs + 12 * model.count_params())
