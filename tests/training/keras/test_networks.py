import csv

import keras_tuner
import pytest

from harness import Plateau
from harness.core.entries import load_entry
from harness.core.files import BENCHMARKS
from harness.experiments.published import published_rows
from harness.search.building import profile
from harness.search.space import ConfiguredEntry
from harness.tasks import get_task, main_track
from harness.training.engines import ONEDNN, environment
from harness.training.entries import entry_code

with (BENCHMARKS / "published" / "lung-thesis.csv").open() as table:
    PRINTED_COUNTS = [int(row["parameters"]) for row in csv.DictReader(table)]
THESIS = [
    pytest.param(row, count, id=row.name)
    for row, count in zip(published_rows("lung-thesis"), PRINTED_COUNTS, strict=True)
    if "repeats Table 6" not in row.note
]


def task_of(entry, axes=None):
    task = get_task(entry.card.tasks[0])
    return task.info(main_track(task.name).classes, axes or task.default_axes())


def built(name, axes=None, values=()):
    entry, hp = load_entry(BENCHMARKS / "entries" / name), keras_tuner.HyperParameters()
    hp.values = dict(values)
    with entry_code.loaded(entry.folder, entry.source) as module:
        return entry_code.build(module, hp, task_of(entry, axes))


def profiled(folder):
    entry = load_entry(folder)
    return profile(ConfiguredEntry(entry.folder, entry.source, task_of(entry), {}), get_task(entry.card.tasks[0]))


@pytest.mark.parametrize(("row", "printed"), THESIS)
@pytest.mark.slow
def test_lung_parameter_counts_are_the_thesis(row, printed):
    assert built(row.entry, row.axes, row.hyperparameters)[0].count_params() == printed


def test_only_the_three_misprinted_rows_are_left_out():
    assert len(THESIS) == 15


@pytest.mark.parametrize(
    ("name", "trainable", "total", "gigaflop"),
    [("rajpurkar", 16_510_917, 16_521_285, 4.1), ("ribeiro", 6_349_381, 6_353_093, 2.7)],
)
@pytest.mark.slow
def test_ecg_networks_are_the_papers(name, trainable, total, gigaflop):
    model, recipe = built(name)
    assert sum(weight.numpy().size for weight in model.trainable_weights) == trainable
    assert model.count_params() == total
    assert (recipe.epochs, recipe.patience, recipe.restore_best, recipe.plateau) == (
        100,
        15,
        True,
        Plateau(0.5, 10, 1e-6),
    )
    found = profiled(BENCHMARKS / "entries" / name)
    assert found["flop"] / 1e9 == pytest.approx(gigaflop, abs=0.1)
    assert environment("tensorflow", found["widest_kernel"])[ONEDNN] == "0"


@pytest.mark.slow
def test_3d_networks_keep_onednn_where_the_cpu_has_avx512(monkeypatch):
    widest = profiled(BENCHMARKS / "entries" / "rnc2")["widest_kernel"]
    monkeypatch.setattr("harness.training.engines.has_avx512", lambda: True)
    assert environment("tensorflow", widest)[ONEDNN] == "1"
    monkeypatch.setattr("harness.training.engines.has_avx512", lambda: False)
    assert environment("tensorflow", widest)[ONEDNN] == "0"


def test_the_profile_finds_hyperparameters_that_other_values_reveal(entry):
    code = """
        from sklearn.dummy import DummyClassifier

        def build(hp, task):
            for layer in range(hp.Int("layers", 1, 3)):
                hp.Choice(f"units{layer}", [8, 16])
            kind = hp.Choice("kind", ["a", "b", "c"])
            with hp.conditional_scope("kind", ["b"]):
                if kind == "b" and hp.Boolean("gated"):
                    hp.Float("gate", 0, 1)
            return DummyClassifier()
    """
    names = {dimension["name"] for dimension in profiled(entry("growing", code))["dimensions"]}
    assert names == {"layers", "units0", "units1", "units2", "kind", "gated", "gate"}
