import subprocess
import sys
from importlib import import_module

import pytest

from harness.core.errors import summary
from harness.core.files import BENCHMARKS
from harness.training.engines import ONEDNN, Engine


def test_the_fast_engine_is_followed_by_the_plain_one():
    fast, plain = Engine("fast", "tensorflow", "bfloat16").stages(widest_kernel=16)
    assert (fast.name, fast.environment["KERAS_BACKEND"], fast.groups) == ("fast-bfloat16", "jax", True)
    assert (plain.name, plain.environment[ONEDNN], plain.groups) == ("fit-tensorflow", "0", False)
    assert (fast.whole_device, plain.whole_device) == (False, True)
    assert Engine("fit", "tensorflow").stages(16) == [plain]


@pytest.mark.parametrize(
    ("name", "named", "backend"),
    [("area", (), "jax"), ("area", ("backend",), "tensorflow"), ("rnc1", (), "tensorflow"), ("wang", (), "tensorflow")],
)
def test_only_entries_that_use_keras_get_tensorflow_unasked(name, named, backend):
    assert Engine("fit", "tensorflow", named=named).for_entry(BENCHMARKS / "entries" / name).backend == backend


def test_keras_is_noticed_in_shared_code(entry, write):
    write("entries/_shared/networks.py", "from keras import Sequential")
    assert Engine("fit", "tensorflow").for_entry(entry("mine", "import networks")).backend == "tensorflow"


@pytest.mark.parametrize(
    ("code", "stages"),
    [
        ("from torch import nn  # Ported from Keras and tensorflow, with keras.layers.Dense.", ["torch"]),
        ("import keras_tuner\ndef build(hp, task):\n    import timm", ["torch"]),
        ("import keras  # As in torch.", ["fast-float32", "fit-tensorflow"]),
        ("import torch\nfrom tensorflow.keras import layers", ["fast-float32", "fit-tensorflow"]),
    ],
)
def test_a_pytorch_entry_has_one_stage_and_no_tensorflow(entry, code, stages):
    found = Engine("fast", "tensorflow").for_entry(entry("mine", code)).stages()
    assert [stage.name for stage in found] == stages
    assert found[0].environment == Engine("fast", "jax").stages()[0].environment


def test_without_pytorch_the_error_has_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError) as raised:
        import_module("torch")
    assert summary(raised.value).endswith("pip install 'clinical-harness[torch]'")


@pytest.mark.parametrize("stage", Engine("fast", "tensorflow").stages())
def test_neither_library_reserves_the_gpu_in_any_worker(stage):
    assert stage.environment["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
    assert stage.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"


def test_choosing_an_engine_imports_no_framework():
    code = "import sys, harness.training.engines; print({'keras', 'jax', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
