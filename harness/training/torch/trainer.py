"""The `Trainer` of PyTorch modules."""

import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from harness.core.inputs import each, length, take
from harness.core.interface import Array, Inputs, Recipe
from harness.training.engines import cores, was_given_a_gpu
from harness.training.torch import mistakes, own_loop
from harness.training.torch.loop import Loop, batch_rows
from harness.training.torch.state import joined, set_weights, split, weights_of
from harness.training.torch.tensors import as_tensors, logits
from harness.training.trainer import Cost, Description, History, Trainer, settings_of

if TYPE_CHECKING:
    from harness.training.worker import TrialContext

_WEIGHTS = "model.safetensors"
# No usual layer width, so a batch axis in the wrong place shows.
_CHECKED_BATCH = 7
# PyTorch counts the machine's cores, whatever share of them a container has.
_THREADS = torch.get_num_threads() if "OMP_NUM_THREADS" in os.environ else min(torch.get_num_threads(), cores())


class TorchTrainer(Trainer):
    models = "a torch.nn.Module"

    def __init__(self, model: Any, recipe: Recipe) -> None:
        # A worker sees only its own GPU.
        self.device, self.has_own_loop = torch.device("cuda" if torch.cuda.is_available() else "cpu"), False
        super().__init__(model.to(self.device), recipe)

    @staticmethod
    def takes(model: Any, engine: str) -> bool:
        return isinstance(model, nn.Module)

    @staticmethod
    def reset(seed: int) -> None:
        torch.set_num_threads(_THREADS)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)
        torch.set_anomaly_enabled(False)
        torch.set_float32_matmul_precision("highest")
        if torch.are_deterministic_algorithms_enabled():  # Setting it imports the compiler, which takes a second.
            torch.use_deterministic_algorithms(False)
        cudnn = torch.backends.cudnn
        cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = True, False, True
        torch.cuda.empty_cache()
        torch.manual_seed(seed)

    @staticmethod
    def check(model: Any, recipe: Recipe, augments: bool) -> None:
        mistakes.check_recipe(recipe)

    @staticmethod
    def cost(model: Any, example: Callable[[], Inputs] | None = None) -> Cost:
        flop = _forward_flop(model, example) if example else 0
        weights = [value for value in weights_of(model).values() if isinstance(value, torch.Tensor)]
        size = sum(weight.nbytes for weight in weights if not nn.parameter.is_lazy(weight))
        return Cost(3 * flop, model_bytes=size)  # Backward takes twice as much as forward.

    def fit(self, context: "TrialContext") -> History:
        if self.device.type == "cpu" and was_given_a_gpu():
            raise RuntimeError(
                f"PyTorch {torch.__version__} cannot use the GPU. Install a build for this driver's CUDA, or pass "
                "--device cpu."
            )
        training, validation = context.training_data(), context.validation_data()
        if mistake := self._mistake(context, training):
            raise ValueError(mistake)
        if self.has_own_loop:
            history = own_loop.run(context, training, validation, self.device)
        else:
            steps = math.ceil(len(training[1]) / self.recipe.batch_size)
            history = Loop(context, steps, self.device).run(training, validation)
        self.model.eval().zero_grad()
        return history

    @torch.no_grad()
    def predict(self, inputs: Inputs) -> Array:
        model, batches = self.model.eval(), batch_rows(length(inputs), self.recipe.batch_size)
        outputs = [logits(model, as_tensors(take(inputs, rows), self.device)) for rows in batches]
        return torch.cat(outputs).float().sigmoid().numpy(force=True)

    @torch.no_grad()
    def predict_with(self, function: Callable[[Any, Any], Any], inputs: Inputs) -> Any:
        output = function(self.model.eval(), as_tensors(inputs, self.device))
        return output.float().numpy(force=True) if isinstance(output, torch.Tensor) else np.asarray(output)

    def rows_to_test(self) -> int:
        return 2 * self.recipe.batch_size

    def save(self, folder: Path) -> None:
        """Tied weights are written under each of their names, so that any `load_state_dict` takes the file."""
        from safetensors.torch import save_file

        layout, tensors = split(weights_of(self.model))
        save_file(tensors, folder / _WEIGHTS, {"layout": json.dumps(layout)})

    def load(self, folder: Path) -> None:
        from safetensors import safe_open

        with safe_open(folder / _WEIGHTS, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            set_weights(self.model, joined(json.loads(file.metadata()["layout"]), tensors))

    def describe(self) -> Description:
        recipe = settings_of(self.recipe)
        if self.has_own_loop:
            recipe |= {"optimizer": "made by the entry's fit", "learning_rate": None}
        gpu = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None
        settings = _gpu_precisions() if gpu else {"threads": str(torch.get_num_threads())}
        return Description("torch", "float32", recipe, _parameters(self.model), gpu=gpu, settings=settings)

    def find_mistake(self, context: "TrialContext") -> str | None:
        return self._mistake(context, context.training_data())

    def _mistake(self, context: "TrialContext", training: tuple[Inputs, Array]) -> str | None:
        self.has_own_loop = hasattr(context.module, "fit")
        if self.has_own_loop:
            own_loop.check(context)
        batch = next(context.batches(*training, _CHECKED_BATCH))
        inputs, labels = (as_tensors(part, self.device) for part in batch[:2])
        return mistakes.in_batch(context, inputs, labels, self.has_own_loop)


def _forward_flop(model: nn.Module, example: Callable[[], Inputs]) -> int:
    """For one sample. It is 0 if the model cannot take the example, as when `preprocess` changes its shape."""
    from torch.utils.flop_counter import FlopCounterMode

    # A trial reports what is wrong with the entry's code.
    with suppress(Exception):
        inputs = as_tensors(example(), torch.device("cpu"))
        # An entry's own loop may move the channels.
        for batch in (inputs, each(mistakes.channels_first, inputs)):
            with suppress(Exception), torch.no_grad(), FlopCounterMode(display=False) as counter:
                logits(model.eval(), batch)
                # Not every operation is counted, but each weight is used at least once.
                return max(counter.get_total_flops() // length(inputs), 2 * _parameters(model), 1)
    return 0


def _parameters(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters() if not nn.parameter.is_lazy(weight))


def _gpu_precisions() -> dict[str, str]:
    """From Ampere on, PyTorch rounds the operands of convolutions to TF32 by default, but not those of products."""
    backends: Any = torch.backends
    has_tf32, kinds = torch.cuda.is_tf32_supported(), {"matmul": backends.cuda.matmul, "conv": backends.cudnn.conv}
    return {name: "tf32" if has_tf32 and kind.fp32_precision == "tf32" else "float32" for name, kind in kinds.items()}
