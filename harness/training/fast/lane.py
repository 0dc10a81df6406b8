"""One trial on the fast engine: its batches, its validation and its callbacks, as `fit` would run them."""

import math
from collections.abc import Iterator, MutableMapping
from itertools import chain, count, islice
from typing import Any

import jax
import keras
import numpy as np

from harness.files import digest
from harness.interface import Array
from harness.training.batches import batches, shuffled
from harness.training.fast.feed import Batch, Feed
from harness.training.fast.program import Logs, Program, State, keep_rates, state_of, variables
from harness.training.job import Report
from harness.training.journal import Journal
from harness.training.provenance import provenance
from harness.training.setup import Setup
from harness.training.steering import steering
from harness.trial import Trial


class Lane:
    """Between epochs, its state is in its own Keras model, where callbacks and hooks expect it."""

    def __init__(self, setup: Setup, program: Program, feeds: MutableMapping[str, Feed], report: Report) -> None:
        """Lanes with the same training data share it through `feeds`."""
        self.setup, self.program, self.model = setup, program, setup.model
        self.keep, self.size = keep_rates(self.model), setup.recipe.batch_size
        self.step, self.seconds = 0, 0.0
        self.batches, self.example, samples = self._augmented() if setup.augment else self._resident(feeds)
        self.steps = math.ceil(samples / self.size)
        build(self.model, self.example)
        self.validation = setup.validation_data()
        self.checks = Feed(*self.validation, program.blocks) if self.validation and not setup.own_predict else None
        callbacks = steering(setup, self.validation, self._predict)
        self.journal = Journal(setup, callbacks, report, lambda: self.seconds)
        self.callbacks = keras.callbacks.CallbackList([*callbacks, self.journal], model=self.model)
        self.model.stop_training = False
        self.callbacks.on_train_begin()
        if setup.job.resume:
            self._catch_up()

    def _catch_up(self) -> None:
        """Passes over the batches before the checkpoint. The room that they needed shapes the program."""
        self.step = self.setup.job.epochs_done * self.steps
        for batch in chain(islice(self.batches, self.step), self._in_order(self.checks) if self.checks else []):
            self.program.admit(batch)

    def _in_order(self, feed: Feed) -> Iterator[Batch]:
        return feed.batches(np.arange(len(feed)), self.size, self.program.pads)

    def _resident(self, feeds: MutableMapping[str, Feed]) -> tuple[Iterator[Batch], Batch, int]:
        spec, pads = self.setup.job.spec, self.program.pads
        name = digest(spec.data, spec.split_digest, spec.axes, self.setup.recipe.balance)
        feed = feeds[name] = feeds.get(name) or Feed(*self.setup.training_data(), self.program.blocks)
        self.program.reserve(feed.places, self.size)
        orders = (shuffled(len(feed), self.setup.seed, epoch)[0] for epoch in count())
        return _peek(chain.from_iterable(feed.batches(order, self.size, pads) for order in orders), len(feed))

    def _augmented(self) -> tuple[Iterator[Batch], Batch, int]:
        inputs, labels = self.setup.training_data()
        made = batches(inputs, labels, self.size, self.setup.seed, self.setup.augment)
        stream, first, samples = _peek((Batch.of(*pair, self.program.blocks) for pair in made), len(inputs))
        self.program.reserve(first.places, self.size)
        return stream, first, samples

    def next_batch(self) -> Batch:
        self.step += 1
        return next(self.batches)

    @property
    def ended_epoch(self) -> bool:
        return self.step % self.steps == 0

    @property
    def share_done(self) -> float:
        return 1.0 if self.model.stop_training else self.step / (self.steps * self.setup.recipe.epochs)

    def take_back(self, logs: Logs, state: State) -> None:
        """Stores the state in the model, and closes the epoch if this step was its last."""
        for variable, value in zip(chain(*variables(self.model)), chain(*state), strict=True):
            variable.assign(value)
        if self.ended_epoch:
            logs = _numbers(logs)
            if self.checks:
                logs |= {f"val_{name}": value for name, value in self._evaluate(self.checks)[1].items()}
            self.model.reset_metrics()
            self.callbacks.on_epoch_end(self.step // self.steps - 1, logs)

    def finish(self) -> Trial:
        self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        self.callbacks.on_train_end()
        predictions = self.setup.predictions(self.validation[0] if self.validation else None, self._predict)
        ran_on = provenance(self.model).model_copy(update={"engine": "fast", "precision": self.program.precision})
        return self.setup.record(predictions, self.journal.history, self.seconds, ran_on)

    def _predict(self, inputs: Array) -> Array:
        no_labels = np.zeros((len(inputs), len(self.setup.task.classes)), np.float32)
        return self._evaluate(Feed(inputs, no_labels, self.program.blocks))[0]

    def _evaluate(self, feed: Feed) -> tuple[Array, Logs]:
        self.model.reset_metrics()
        state, outputs = state_of(self.model), []
        for batch in self._in_order(feed):
            output, logs, state = self.program.test(state, batch, self.keep)
            outputs.append(output)
        for variable, value in zip(self.model.non_trainable_variables, state[1], strict=True):
            variable.assign(value)
        return np.concatenate(outputs)[: len(feed)], _numbers(logs)


def build(model: Any, example: Batch) -> None:
    """Makes the variables of the optimiser and the metrics, as `fit` does on its first batch."""
    model._symbolic_build(data_batch=(example.inputs, example.labels))


def _peek(stream: Iterator[Batch], samples: int) -> tuple[Iterator[Batch], Batch, int]:
    first = next(stream)
    return chain([first], stream), first, samples


def _numbers(logs: Logs) -> Logs:
    return {name: float(np.mean(value)) for name, value in jax.device_get(logs).items()}
