"""Chooses how to compute a model's step: by timing each form on a GPU, and by a fixed rule on a CPU."""

import logging
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax

from harness import __version__
from harness.core.files import cache_folder, cache_put, computed_once
from harness.training.keras import compat
from harness.training.keras.fast.batches import Batch
from harness.training.keras.fast.program import Form, Program, copy_of, keep_rates, state_of
from harness.training.keras.fast.rewrite import rewrites_convolutions
from harness.training.keras.plain import KerasTrainer

_MOST_STEPS_A_CALL = 32
# The batches of one call are gathered before it starts.
_BYTES_A_CALL = 2**28
_TIMED_SAMPLES, _ROUNDS = 2048, 5

log = logging.getLogger(__name__)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def steps_a_call(batch_shape: tuple[int, ...]) -> int:
    """A CPU takes so long over a step that the trip through Python costs nothing."""
    return 1 if on_cpu() else max(1, min(_MOST_STEPS_A_CALL, _BYTES_A_CALL // (4 * math.prod(batch_shape))))


def choose_form(program: Program, batch: Batch, width: int, entry_source: str) -> tuple[Form, dict[Form, float]]:
    """The form to train in, of up to `width` trials, and the seconds that a trial's step took in each that was timed.

    A CPU times nothing, so that its runs repeat bit for bit.
    """
    # Side by side, direct convolutions become one grouped convolution, which may pass a NaN between trials.
    together = Form("rewritten", width)
    if on_cpu():
        return together if width > 1 else Form("cheapest"), {}
    direct = [Form("direct")] if rewrites_convolutions(program.model) else []
    if len(forms := list(dict.fromkeys([*direct, Form("rewritten"), together]))) == 1:
        return together, {}
    folder, key = cache_folder() / "tuned", (_what_decides(program, batch, entry_source), forms)
    timings = dict(zip(forms, computed_once(folder, key, lambda: time_forms(program, batch, forms)), strict=True))
    # Another worker may have held the memory that one trial's form lacked, so that is not remembered.
    if any(math.isinf(seconds) for form, seconds in timings.items() if form.width == 1):
        cache_put(folder, key, None)
    return min(timings, key=timings.__getitem__), timings


def _what_decides(program: Program, batch: Batch, entry_source: str) -> tuple[object, ...]:
    """An entry's models share a choice if their layers are of the same kinds and their costs within a factor of two.

    A search builds hundreds of them, and each further form takes longer to compile than a short trial to train.
    """
    kinds = [type(layer).__name__ for layer in compat.all_layers(program.model)]
    cost = KerasTrainer.cost(program.model).flop.bit_length()
    device = jax.local_devices()[0]
    software = __version__, jax.__version__, device.client.platform_version
    return device.device_kind, software, program.precision, entry_source, kinds, cost, batch.shapes


def time_forms(program: Program, batch: Batch, forms: list[Form]) -> list[float]:
    """Seconds for one step of one trial, or infinity for a form that the device cannot run. It trains on copies."""
    steps = [batch] * min(program.steps, math.ceil(_TIMED_SAMPLES / batch.size))

    def timed(form: Form) -> float:
        program.convolutions = form.convolutions
        state = jax.block_until_ready(copy_of([state_of(program.model)] * form.width))
        started = time.perf_counter()
        jax.block_until_ready(program.train(state, [steps] * form.width, [keep_rates(program.model)] * form.width))
        return (time.perf_counter() - started) / len(steps) / form.width

    # Tracing stays on this thread, since it swaps the model's layers.
    with ThreadPoolExecutor() as compilers:
        for form in forms:
            program.convolutions = form.convolutions
            compilers.submit(program.traced_train(batch, form.width).lower().compile)
    # The forms take turns, so that other workers on the device slow them all alike.
    times: dict[Form, list[float]] = {form: [] for form in forms}
    for _ in range(_ROUNDS):
        for form in list(times):
            try:
                times[form].append(timed(form))
            except jax.errors.JaxRuntimeError as error:
                del times[form]
                if not times:
                    raise
                log.warning("The device cannot run %s: %s", form, error)
    return [statistics.median(times[form]) if form in times else math.inf for form in forms]
