"""A model's compiled steps. Weights, seeds and rates are arguments, not constants."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from harness.core.interface import Array
from harness.training.keras import compat
from harness.training.keras.fast.batches import Batch, stacked
from harness.training.keras.fast.operations import Tensor
from harness.training.keras.fast.rewrite import Convolutions, dropouts, find_blocks, rewritten

# The values of `variables`, in its order.
State: TypeAlias = tuple[list[Tensor], ...]
Logs: TypeAlias = dict[str, Tensor]
# Inputs, labels, any sample weights, the count of real rows, and `keep_rates`.
_Arguments: TypeAlias = tuple[Tensor, ...]
# What a compiled step takes as constant: how it convolves, and the stem's capacities.
_Constants: TypeAlias = tuple[Convolutions, tuple[int, ...]]


class Form(NamedTuple):
    """A way to compute a step. Every form gives the same result, up to rounding."""

    convolutions: Convolutions
    # How many trials are stepped together.
    width: int = 1

    def __str__(self) -> str:
        together = f", {self.width} trials together" if self.width > 1 else ""
        return f"{self.convolutions} convolutions{together}"


def variables(model: Any) -> tuple[list[Any], ...]:
    return model.trainable_variables, model.non_trainable_variables, model.optimizer.variables, model.metrics_variables


def state_of(model: Any) -> State:
    return tuple([variable.value for variable in group] for group in variables(model))


def copy_of(states: list[State]) -> State:
    """Several trials' states are stacked. It is a copy, because each step overwrites the state that it is given."""
    return stack(states) if len(states) > 1 else jax.device_put(states[0], may_alias=False)


def keep_rates(model: Any) -> Array:
    return np.array([1 - layer.rate for layer in dropouts(model)], np.float32)


def evaluation_step(model: Any, state: State, data: tuple[Tensor, ...]) -> tuple[Tensor, Logs, list[list[Tensor]]]:
    """Predictions, logs, and the new values of the non-trainable variables and the metrics."""
    # Keras' test step returns no predictions, but hands them to the metrics.
    compute_metrics, predictions = model.compute_metrics, []

    def keep_predictions(x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Logs:
        predictions.append(y_pred)
        return compute_metrics(x, y, y_pred, sample_weight)

    with compat.replaced(model, compute_metrics=keep_predictions):
        logs, (_, *changed) = model.test_step(state, data)
    return predictions[-1], logs, changed


class Program:
    """It serves every built model whose steps are lowered alike. With `pads`, all its batches have one size.

    One call of the device takes up to `steps` training steps. Set `convolutions` before the first one.
    """

    def __init__(self, model: Any, pads: bool, precision: str, steps: int = 1, **compiler_options: Any) -> None:
        self.model, self.pads, self.precision, self.steps = model, pads, precision, steps
        self.convolutions: Convolutions = "rewritten"
        self.blocks, self.dropouts = find_blocks(model), dropouts(model)
        self.capacities = (0,) * len(self.blocks)
        self._train = jax.jit(self._train_steps, donate_argnums=0, static_argnums=3, compiler_options=compiler_options)
        self._test = jax.jit(self._test_step, static_argnums=2, compiler_options=compiler_options)

    def reserve(self, places: Array, batch_size: int) -> None:
        """Room in the stem for nearly any batch of these samples, since more room means compiling again."""
        self._raise_capacities(batch_size * places.mean(axis=0) + 4 * math.sqrt(batch_size) * places.std(axis=0))

    def make_room_for(self, batch: Batch) -> None:
        self._raise_capacities(batch.places.sum(axis=0))

    def train(self, state: State, batches: list[list[Batch]], keep: list[Array]) -> tuple[Logs, State]:
        """Takes each trial's next batches, `steps` at most, and gives the last step's logs.

        With several trials, state and logs have a leading axis of that length.
        """
        for _, steps in groupby(zip(*batches, strict=True), lambda step: step[0].shapes):
            logs, state = self._train(state, *self._train_arguments(list(steps), keep))
        return logs, state

    def test(self, state: State, batch: Batch, keep: Array) -> tuple[Tensor, Logs, State]:
        """Predictions, logs, and the state with its metrics updated."""
        weights, others, optimizer, metrics = state
        outputs, logs, (others, metrics) = self._test((weights, others, metrics), *self._test_arguments(batch, keep))
        return outputs, logs, (weights, others, optimizer, metrics)

    def traced_train(self, batch: Batch, width: int = 1) -> jax.stages.Traced:
        """The training step, to lower and compile. If it is then run, that is not done again."""
        state = state_of(self.model) if width == 1 else copy_of([state_of(self.model)] * width)
        return self._train.trace(state, *self._train_arguments([(batch,) * width], [keep_rates(self.model)] * width))

    def traced_test(self, batch: Batch) -> jax.stages.Traced:
        weights, others, _, metrics = state_of(self.model)
        return self._test.trace((weights, others, metrics), *self._test_arguments(batch, keep_rates(self.model)))

    def _train_arguments(self, steps: list[tuple[Batch, ...]], keep: list[Array]) -> tuple[Any, ...]:
        """`steps` holds, for each step, a batch of each trial."""
        for batch in chain(*steps):
            self.make_room_for(batch)
        by_trial = zip(zip(*steps, strict=True), keep, strict=True)
        group = [(stacked(batches, self.steps), rates) for batches, rates in by_trial]
        return group, np.int32(len(steps)), self._constants

    def _test_arguments(self, batch: Batch, keep: Array) -> tuple[_Arguments, _Constants]:
        self.make_room_for(batch)
        return (*batch.data()[:2], np.float32(batch.real), keep), self._constants

    @property
    def _constants(self) -> _Constants:
        return self.convolutions, () if self.convolutions == "direct" else self.capacities

    def _raise_capacities(self, needed: Array) -> None:
        # Few sizes are used, so that folds and seeds find each other's programs in the cache.
        self.capacities = tuple(
            have if need <= have else math.ceil(2 ** (math.ceil(3 * math.log2(max(need, 1))) / 3))
            for have, need in zip(self.capacities, needed, strict=True)
        )

    def _train_steps(self, state: State, group: list[Any], count: Tensor, constants: _Constants) -> tuple[Logs, State]:
        def one_trial(state: State, arguments: _Arguments) -> tuple[Logs, State]:
            with self._rewritten(arguments, constants) as data:
                return self.model.train_step(state, data)

        def step(index: Tensor, state: State) -> tuple[Logs, State]:
            arguments = [(*jax.tree.map(lambda array: array[index], arrays), rates) for arrays, rates in group]
            return one_trial(state, *arguments) if len(group) == 1 else jax.vmap(one_trial)(state, stack(arguments))

        if self.steps == 1:
            return step(0, state)
        # Under `jit`, the trace that tells the shapes of the logs serves the loop too.
        traced_once = jax.jit(step)
        logs = jax.tree.map(jnp.zeros_like, traced_once.eval_shape(count, state)[0])
        return jax.lax.fori_loop(0, count, lambda index, carry: traced_once(index, carry[1]), (logs, state))

    def _test_step(self, state: State, arguments: _Arguments, constants: _Constants) -> tuple[Any, ...]:
        with self._rewritten(arguments, constants) as data:
            return evaluation_step(self.model, state, data)

    @contextmanager
    def _rewritten(self, arguments: _Arguments, constants: _Constants) -> Iterator[tuple[Tensor, ...]]:
        """Yields the data for one of Keras' steps."""
        (inputs, labels, *weights, count, keep), (convolutions, capacities) = arguments, constants
        real = jnp.arange(len(labels)) < count if self.pads else None
        rates = dict(zip(self.dropouts, keep, strict=True))
        with ExitStack() as patches:
            patches.enter_context(rewritten(self.model, rates, real, capacities, self.precision, convolutions))
            if real is None:
                yield inputs, labels, *weights
                return
            # Keras would weigh this batch's loss, in the epoch's mean, by all its rows.
            mean = self.model.metrics[0]
            update = partial(mean.update_state, sample_weight=count)
            patches.enter_context(compat.replaced(mean, update_state=lambda loss, sample_weight: update(loss)))
            shares = real / real.mean()
            yield inputs, labels, shares * weights[0] if weights else shares


stack = jax.jit(lambda trees: jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees))
unstack = jax.jit(lambda tree, index: jax.tree.map(lambda leaf: leaf[index], tree))
