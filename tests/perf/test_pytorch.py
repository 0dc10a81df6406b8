"""The PyTorch trainer beside a hand-written loop over tensors in memory. They take turns, and the best round counts."""

import shutil
import time

import pytest

from harness.core.files import BENCHMARKS
from harness.experiments.data import open_track
from harness.runner.gpu_check import Network, timing_job
from harness.tasks import main_track

# The networks of `entry new` have short steps, in which the trainer's own work shows most.
CASES = {
    "lung": Network("lung", {"filters": 8, "learning_rate": 0.001}, 32),
    "ecg": Network("ecg", {"filters": 32, "learning_rate": 0.001}, 64),
}


def by_hand(context):
    import torch

    model, recipe, device = context.trainer.model, context.recipe, context.trainer.device
    inputs, labels = (torch.as_tensor(part, dtype=torch.float32, device=device) for part in context.training_data())
    optimizer, criterion = torch.optim.Adam(model.parameters(), recipe.learning_rate), torch.nn.BCEWithLogitsLoss()
    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(labels)).split(recipe.batch_size):
            optimizer.zero_grad()
            loss = criterion(model(inputs[rows]), labels[rows])
            loss.backward()
            optimizer.step()
    loss.item()  # It waits for the device.


@pytest.mark.parametrize("task", CASES)
def test_pytorch_loop(data, note, entry, monkeypatch, task, tiny):
    pytest.importorskip("torch", reason="needs the extra [torch]")
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    from harness.training import worker

    folder, track = entry("template", "", task), open_track(main_track(task), False, data, True)
    shutil.copy(BENCHMARKS / f"templates/{task}_torch.py", folder / "model.py")
    job = timing_job(folder, CASES[task], track, *(1, 1) if tiny else (4, 10))
    ways = {"trainer": lambda context: context.trainer.fit(context), "by hand": by_hand}
    seconds = {way: [] for way in ways}
    for _ in range(1 if tiny else 5):
        for way, train in ways.items():
            with worker.open_trial(job) as context:
                started = time.process_time(), time.perf_counter()
                train(context)
                seconds[way].append((time.process_time() - started[0], time.perf_counter() - started[1]))
    for clock, name in enumerate(["processor", "wall"]):
        trainer, hand = (min(times[clock] for times in rounds) for rounds in seconds.values())
        note(network=task, clock=name, **{"trainer, s": trainer, "by hand, s": hand, "ratio": trainer / hand})
