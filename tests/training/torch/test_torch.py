"""The PyTorch trainer, against a hand-written loop and against Keras."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from harness.core.entries import load_entry
from harness.core.errors import BrokenRuleError
from harness.core.files import derive_seed
from harness.execution.checkpoints import Checkpoints
from harness.records.trial import Trial
from harness.search.space import ConfiguredEntry
from harness.tasks import get_task
from harness.training import worker
from harness.training.engines import Engine
from harness.training.job import Checkpoint

IMPORTS = """
import copy, random
from functools import partial
import numpy as np, torch
from torch import nn
from torch.optim import *
from torch.optim.lr_scheduler import *
from harness import Plateau, Recipe
"""
FEATURES = """
def features(samples):
    areas = [np.count_nonzero(nodule.slices[nodule.widest_slice]) / 100 for nodule in samples]
    return np.array([areas, np.sin(areas), [len(nodule.slices) / 10 for nodule in samples]]).T

def prepare(samples, hp, task):
    return features(samples)
"""
NETWORK = "nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 1))"
NOISE = """
calls = []

def augment(x, y, rng, hp, task):
    calls.append(None)
    noise = rng.random() + random.random() + np.random.rand() + torch.rand(1).item() + len(calls) % 3
    return (x + noise / 10)[::-1], y[::-1]
"""
FIT = """
def fit(model, train, validation, device, epochs, hp, task):
    next(iter(train))
    optimizer, losses = SGD(model.parameters(), 0.1), []
    for epoch in range({epochs}):
        for x, y in {batches}:
            optimizer.zero_grad()
            (loss := nn.functional.binary_cross_entropy_with_logits(model(x), y)).backward()
            optimizer.step()
        losses.append(loss.item())
    assert sum(len(y) for x, y in validation) == len(validation.dataset)
    return {result}
"""


def code(recipe="", model="nn.Linear(3, 1)", more="", features=FEATURES):
    build = f"def build(hp, task):\n    return {model}\n\ndef recipe(hp, task):\n    return Recipe({recipe})\n"
    return IMPORTS + features + build + more


def own_fit(epochs="epochs", batches="train", result="None"):
    return FIT.format(epochs=epochs, batches=batches, result=result)


@pytest.fixture(scope="module", autouse=True)
def torch():
    library = pytest.importorskip("torch", reason="needs the extra [torch]")
    pytest.importorskip("torch._dynamo")
    return library


def train(job):
    events = []
    worker.train([job], 1, Engine("torch", "jax").stages()[0], None, events.append)
    [trial] = [event for event in events if isinstance(event, Trial)]
    return trial, [event for event in events if isinstance(event, Checkpoint)]


def predictions(trial):
    return trial.predictions["validation"].array()


@pytest.mark.parametrize(
    ("schedule", "by_batch"),
    [
        ("lambda optimizer, total_steps: OneCycleLR(optimizer, [0.1, 0.2], total_steps)", True),
        ("partial(OneCycleLR, max_lr=0.1)", True),
        ("lambda optimizer, total_steps: CosineAnnealingLR(optimizer, total_steps)", True),
        ("lambda optimizer, epochs: CosineAnnealingLR(optimizer, epochs)", False),
        ("lambda optimizer: StepLR(optimizer, 2)", False),
        ("lambda optimizer: ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)", False),
    ],
)
def test_it_trains_as_a_hand_written_loop_does(job, torch, schedule, by_batch):
    groups = "[{'params': [model.weight]}, {'params': [model.bias], 'lr': 0.3}]"
    settings = f"optimizer=lambda model, lr: AdamW({groups}, lr), loss=nn.SmoothL1Loss(), schedule={schedule}"
    made = job(code(f"5, 16, learning_rate=0.05, {settings}"), max_epochs=4)
    with worker.open_trial(made) as context:
        model, recipe, (x, y) = context.trainer.model, context.recipe, context.training_data()
        held_out, truth = (torch.tensor(part, dtype=torch.float32) for part in context.validation_data())
        optimizer, steps = recipe.optimizer(model, 0.05), len(range(0, len(y), 16))
        # The schedule spans the recipe's five epochs, though only four are trained.
        length = {"total_steps": 5 * steps} if by_batch else {"epochs": 5} if "epochs" in schedule else {}
        scheduler, losses = recipe.schedule(optimizer, **length), []
        for epoch in range(4):
            order = np.random.default_rng([derive_seed(0, made.spec.split), epoch]).permutation(len(y))
            for rows in torch.tensor(order).split(16):
                optimizer.zero_grad()
                recipe.loss(model(torch.tensor(x).float()[rows]), torch.tensor(y)[rows]).backward()
                optimizer.step()
                if by_batch:
                    scheduler.step()
            losses.append(recipe.loss(model(held_out), truth).item())
            if not by_batch:
                scheduler.step(*losses[-1:] if "Plateau" in schedule else [])
    trial, _ = train(made)
    assert trial.history["val_loss"] == pytest.approx(losses, rel=1e-5)
    assert predictions(trial) == pytest.approx(model(held_out).sigmoid().detach().numpy(), abs=1e-6)
    assert len(set(trial.history["learning_rate"])) > 1


def test_a_recipe_means_what_it_means_for_keras(job):
    recipe = "40, 1000, 'sgd', 0.1, patience=5, restore_best=True, plateau=Plateau(0.7, 2, 0.055)"
    # Wrong labels in some epochs make the validation loss fall and rise.
    flips = "def augment(x, y, rng, hp, task):\n    return x, (1 - y if rng.random() < 0.4 else y)\n"
    zeroed = "def zeroed(layer):\n    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)\n    return layer\n"
    dense = "keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, 'sigmoid', kernel_initializer='zeros')])"
    ours, _ = train(job(code(recipe, "zeroed(nn.Linear(3, 1))", flips + zeroed)))
    theirs, _ = train(job(code(recipe, dense, flips + "import keras"), name="keras"))
    assert theirs.epochs < 40 and len(set(theirs.history["learning_rate"])) == 3
    assert ours.history == {name: pytest.approx(values, rel=1e-3) for name, values in theirs.history.items()}
    assert predictions(ours) == pytest.approx(predictions(theirs), abs=1e-4)


def test_optimisers_by_name_have_keras_defaults(torch):
    import keras

    from harness.training.torch.optimizers import BY_NAME

    keras_names = {"eps": "epsilon", "alpha": "rho", "lr": "learning_rate"}
    for name in BY_NAME.keys() - {"adafactor"}:
        ours, theirs = BY_NAME[name]([torch.ones(1)]).defaults, keras.optimizers.get(name).get_config()
        ours = {keras_names.get(key, key): value for key, value in ours.items() if key != "lr"}
        ours |= dict(zip(["beta_1", "beta_2"], ours.get("betas", []), strict=False))
        assert all(ours[key] == (theirs[key] or 0) for key in ours.keys() & theirs.keys()), name


def test_weights_scale_each_samples_loss(job, torch):
    made = job(code("1, 1000, class_weight={1: 3}"))
    with worker.open_trial(made) as context:
        x, y = context.training_data()
        p = context.trainer.predict(x)
    expected = np.mean(-3 * y * np.log(p) - (1 - y) * np.log(1 - p))
    assert train(made)[0].history["loss"] == [pytest.approx(expected, rel=1e-5)]


def test_a_diverged_loss_ends_the_trial(job):
    trial, _ = train(job(code("5, 16, 'sgd', 1e30, loss=nn.MSELoss")))
    assert (trial.status, trial.history["loss"]) == ("diverged", [None])


@pytest.mark.parametrize(
    "settings",
    [
        "learning_rate=0.3, plateau=Plateau(0.5, 2)",
        "optimizer='nadam', schedule=partial(OneCycleLR, max_lr=0.5)",
        "learning_rate=0.3, schedule=lambda o: SequentialLR(o, [LinearLR(o), MultiStepLR(o, [2, 4])], [2])",
        "learning_rate=0.3, schedule=partial(ReduceLROnPlateau, patience=1)",
    ],
)
def test_a_paused_trial_goes_on_bit_for_bit(job, tmp_path, settings):
    source = code(f"10, 16, patience=9, restore_best=True, {settings}", NETWORK, NOISE)
    straight, [last] = train(replace(job(source, max_epochs=9), pauses=True))
    resume, stored = None, Checkpoints(tmp_path)
    for epochs in (1, 4, 9):
        made = job(source, max_epochs=epochs)
        trial, [checkpoint] = train(replace(made, pauses=True, resume=resume))
        stored.save(checkpoint, "torch")
        resume = stored.attach(replace(job(source), continues=made.spec.key), "torch").resume
    assert (trial.history, trial.predictions) == (straight.history, straight.predictions)
    assert json.dumps(resume.notes) == json.dumps(last.notes)
    assert resume.arrays.keys() == last.arrays.keys()
    assert all(np.array_equal(resume.arrays[name], last.arrays[name]) for name in last.arrays)


def test_tied_lazy_and_unlisted_weights_are_saved(job, torch, tmp_path):
    from safetensors.torch import load_file

    network = """
class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.lazy = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d())
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.zeros((), dtype=torch.bfloat16), persistent=False)

    def forward(self, x):
        self.shift += self.training / 8
        return self.second(self.first(self.lazy(x))).mean(1) + self.shift
"""
    made = job(code("2", "Network()", network))
    with worker.open_trial(made) as context:
        context.trainer.fit(context)
        inputs, _ = context.validation_data()
        expected = context.probabilities(inputs)
        context.trainer.save(tmp_path)
        assert context.trainer.describe().parameters == 16 + 8 + 20 + 4
    with worker.open_trial(made) as context:
        context.trainer.load(tmp_path)
        assert np.array_equal(context.probabilities(inputs), expected)
    saved = load_file(tmp_path / "model.safetensors")
    assert torch.equal(saved["first.weight"], saved["second.weight"]) and saved["shift"] > 0


@pytest.mark.parametrize(
    ("inputs", "arguments", "first", "rest"),
    [
        ("(x[:, :1], x[:, 1:])", "a, b", "a", "b"),
        ("(x[:, :1], x[:, 1:])", "pair", "pair[0]", "pair[1]"),
        ("{'b': x[:, 1:], 'a': x[:, :1]}", "a, b", "a", "b"),
        ("{'b': x[:, 1:], 'a': x[:, :1]}", "batch", "batch['a']", "batch['b']"),
    ],
)
def test_several_inputs_go_in_as_forward_takes_them(job, inputs, arguments, first, rest):
    several = f"""
class Network(nn.Linear):
    def forward(self, {arguments}):
        return super().forward(torch.cat([{first}, {rest}], 1))

def prepare(samples, hp, task):
    x = features(samples)
    return {inputs}
"""
    assert train(job(code("1", "Network(3, 1)", several)))[0].predictions == train(job(code("1")))[0].predictions


def test_an_own_loop_gets_the_same_batches_and_its_epochs_are_capped(job):
    trial, _ = train(job(code("9, 16", more=own_fit(result="{'loss': losses}")), max_epochs=2))
    assert (trial.status, trial.epochs, trial.recipe["learning_rate"]) == ("done", 2, None)
    plain, _ = train(job(code("2, 16, 'sgd', 0.1")))
    same, _ = train(job(code("2, 16", more=own_fit(result="copy.deepcopy(model)").replace("next(iter(train))", ""))))
    assert same.predictions == plain.predictions != trial.predictions
    loader = "torch.utils.data.DataLoader(train.dataset, 1000)"
    whole, _ = train(job(code("2", more=own_fit(batches=loader))))
    assert predictions(whole) == pytest.approx(predictions(train(job(code("2, 1000, 'sgd', 0.1")))[0]), abs=1e-6)


def test_an_own_predict_may_use_torchs_generator_and_global_modules(job):
    hook = """
noise, held = nn.Dropout(0.5), nn.Linear(1, 1)
held.last = held(torch.ones(1))  # A tensor in a graph cannot be copied.
alias = [held]

def predict(model, inputs, hp, task):
    assert alias[0] is held
    return torch.stack([model(noise(inputs)) for _ in range(2)]).mean(0).sigmoid()
"""
    trial, _ = train(job(code("1", more=hook)))
    assert trial.status == "done"
    leak = "def predict(model, inputs, hp, task):\n    return model(inputs - inputs.mean(0)).sigmoid()"
    with pytest.raises(BrokenRuleError, match="depends on the other"):
        train(job(code("1", more=leak)))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (code(model="nn.Linear(4, 1)"), "cannot take a batch of shape (7, 3)"),
        (code(model="nn.Conv3d(1, 1, 3)", features=""), "x = x.movedim(-1, 1)"),
        (code(model="nn.Linear(3, 2)"), "gives shape (7, 2), but the labels have (7, 1)"),
        (code(model="nn.Sequential(nn.Linear(3, 1), nn.Sigmoid(), nn.Flatten(0))"), "ends with a sigmoid"),
        (code(model="nn.Sequential(nn.Linear(3, 1), nn.Softmax(1))"), "ends with a softmax"),
        (code("loss=nn.BCELoss()"), "Use nn.BCEWithLogitsLoss"),
        (code("loss=nn.functional.mse_loss, class_weight='balanced'"), "a value for each sample"),
        (code("optimizer='adan'"), "Did you mean 'adam'"),
        (code("optimizer=partial(SGD, lr=0.1), learning_rate=0.2"), "learning_rate would be ignored"),
        (code("optimizer=lambda weights: SGD(weights, 0.1), learning_rate=0.2"), "learning_rate would be ignored"),
        (code("callbacks=[print]"), "would be ignored"),
        (code("schedule=lambda o: StepLR(o, 2), plateau=Plateau()"), "would both set"),
        (code("schedule=lambda o: OneCycleLR(o, 0.1, 10)"), "must take total_steps"),
        (code("schedule=lambda o, total_steps: OneCycleLR(o, 0.1, 1000)"), "spans 1000 steps"),
        (code("schedule=lambda o, n: StepLR(o, n)"), "takes total_steps"),
        (code("schedule=partial(ReduceLROnPlateau, mode='max')"), "gets the validation loss"),
        (code("patience=2", more=own_fit()), "patience would be ignored"),
        (code("2", more=own_fit(epochs=3)), "more than 2 epochs"),
        (code("1", more=own_fit(result="model.state_dict()")), "one number an epoch"),
        (code(more="def fit(x): pass"), "call it _fit"),
        (code(more=NOISE + "def fit(*arguments): pass"), "never iterates over train"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_is_explained(job, source, words):
    with pytest.raises((TypeError, ValueError), match=re.escape(words)):
        train(job(source, samples=40))


def test_a_worker_with_a_gpu_does_not_train_on_the_cpu(job, torch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr("harness.training.engines.has_nvidia_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="cannot use the GPU"):
        train(job(code()))


def test_cost_counts_a_channels_first_network_too(torch):
    from harness.training.torch import TorchTrainer

    convolution = torch.nn.Conv1d(12, 8, 7)
    assert TorchTrainer.cost(convolution, lambda: np.zeros((2, 1000, 12))).flop == 6 * 994 * 12 * 8 * 7
    assert TorchTrainer.cost(convolution, lambda: np.zeros((2, 3))) == (0, 0, 4 * (12 * 8 * 7 + 8))


def test_cost_is_that_of_the_inputs_which_the_hooks_make(torch, entry):
    from harness.search.building import profile

    code = """
    from torch import nn
    def prepare(samples, hp, task, meta): return samples.transpose(0, 2, 1)[:, :3]
    def augment(x, y, rng, hp, task): return x[..., :106], y
    def build(hp, task): return nn.Conv1d(3, 8, 7)
    """
    made, task = load_entry(entry("mine", code, "ecg", "uses: age")), get_task("ecg")
    found = profile(ConfiguredEntry(made.folder, made.source, task.info(("NORM",), {}), {}), task)
    assert found["flop"] == 6 * 100 * 3 * 8 * 7


@pytest.mark.parametrize("task", ["ecg", "lung"])
def test_a_new_entry_trains(job, command, task):
    source = Path(command("entry", "new", "new", "--task", task, "--kind", "torch")["entry"], "model.py").read_text()
    point = {"filters": 32 if task == "ecg" else 8, "learning_rate": 0.003}
    trial, _ = train(job(source, task, max_epochs=1, samples=16, point=point))
    assert (trial.status, trial.provenance.backend) == ("done", "torch")
