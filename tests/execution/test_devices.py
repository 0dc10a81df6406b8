"""What a run makes of the cards that nvidia-smi lists. A script stands in for it."""

import os
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from harness.core.errors import InputError
from harness.core.files import BENCHMARKS
from harness.execution import driver
from harness.execution.devices import Device, describe, this_machine
from harness.execution.executor import LocalExecutor, find_devices
from harness.training.engines import choose_engine

GB = 2**30
H100, V100 = "NVIDIA H100 80GB HBM3", "Tesla V100-SXM2-16GB"


def card(name=H100, driver="570.86.15", free=81559, mode="Default", capability="9.0"):
    return [name, driver, "81559 MiB", f"{free} MiB" if free else "[N/A]", mode, capability]


@pytest.fixture
def machine(write, tmp_path, monkeypatch):
    """Gives the devices that a run finds on a large machine with these cards, of which JAX sees those named."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path / "mps"))
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HARNESS_WORKERS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("harness.execution.devices.this_machine", lambda: Device(64, 1024 * GB))

    def devices_with(*cards, seen=None, workers=None):
        lines = [", ".join(filter(None, [str(n), f"GPU-a{n}-ff", *fields])) for n, fields in enumerate(cards)]
        refusal = "" if cards[0][-1] else "case $1 in *compute_cap*) exit 2;; esac"
        write("bin/nvidia-smi", "\n".join(["#!/bin/sh", refusal, *(f"echo '{line}'" for line in lines)])).chmod(0o755)
        names = [fields[0] for fields in cards] if seen is None else seen
        gpus = [SimpleNamespace(device_kind=name, memory_stats=lambda: {"bytes_limit": 60 * GB}) for name in names]
        monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(default_backend=str, local_devices=lambda: gpus))
        monkeypatch.setattr("harness.training.engines.find_spec", bool)
        slot = SimpleNamespace(run=lambda call: describe(*call.arguments), stop=list)
        return find_devices(slot, choose_engine("fast", "jax", None, "gpu", workers), tmp_path / "log")

    return devices_with


def test_gpus_keep_the_ids_that_a_scheduler_gave_them_and_count_only_free_memory(machine, monkeypatch):
    def found(**visible):
        devices = machine(card(), card(free=81559 // 4 + 1), card(free=None), **visible)
        return [(device.gpu.id, device.gpu.memory // GB) for device in devices]

    assert found() == [("0", 60), ("1", 15), ("2", 60)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-a1, 0")
    assert found(seen=[H100] * 2) == [("GPU-a1", 15), ("0", 60)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-b7")
    assert found(seen=[f"{H100} MIG 7g.80gb"]) == [("MIG-b7", 60)]


def test_exclusive_process_mode_allows_one_worker_unless_mps_runs(machine, write):
    cards = card(mode="Exclusive_Process"), card()
    assert [device.workers for device in machine(*cards, workers=4)] == [1, 4]
    write("mps/control", "")
    assert [device.workers for device in machine(*cards, workers=4)] == [4, 4]


def test_the_users_limit_replaces_the_default_but_not_what_fits(machine, monkeypatch, tmp_path):
    monkeypatch.setenv("HARNESS_WORKERS", "2")
    assert [machine(card(), workers=asked)[0].workers for asked in (None, 1, 10, 99)] == [2, 1, 10, 12]
    monkeypatch.setattr("harness.execution.executor.this_machine", lambda: Device(64, 1024 * GB))
    with closing(LocalExecutor(choose_engine("fit", "jax", None, "cpu"), tmp_path)) as executor:
        assert executor.devices()[0].workers == 2


@pytest.mark.parametrize(("options", "variable"), [(["--workers", 0], ""), ([], "many"), ([], "-1"), ([], "1.5")])
def test_a_wrong_limit_is_refused(command, monkeypatch, options, variable):
    monkeypatch.setenv("HARNESS_WORKERS", variable)
    assert "HARNESS_WORKERS: give a whole number from 1" in command("run", "smoke", *options, code=2)["error"]


def test_the_machine_is_what_its_control_groups_allow(monkeypatch):
    monkeypatch.setattr("harness.training.engines.cpu_quota", lambda: 0.5)
    monkeypatch.setattr("harness.execution.devices.memory_limit", lambda: GB)
    assert this_machine() == Device(1, GB)


@pytest.mark.parametrize(
    ("listed", "seen", "words"),
    [
        (card(V100, capability="7.0"), None, f"The {V100} has compute capability 7.0, and cuDNN needs 7.5"),
        (card(driver="525.9.1"), None, "driver is 525.9.1, and CUDA 12 needs 525.60.13"),
        (card("Tesla T4", "470.57.02", capability=None), [], "jax finds none. The NVIDIA driver is 470.57.02"),
        (card("NVIDIA B200", "565.57.01", capability="10.0"), None, "needs 570.26 or later for the NVIDIA B200"),
    ],
)
def test_a_card_or_driver_that_is_too_old_is_named(machine, listed, seen, words):
    with pytest.raises(InputError, match=f"{words}.*--device cpu"):
        machine(listed, seen=seen)


def test_an_old_card_is_left_out_although_cuda_counts_in_another_order(machine, caplog):
    cards = card(V100, capability="7.0"), card("Tesla T4", "525.60.13", capability="7.5")
    assert [(device.gpu.id, device.name) for device in machine(*cards, seen=["Tesla T4", V100])] == [("0", "Tesla T4")]
    assert f"GPU 1 is left out. The {V100}" in caplog.text


def test_the_manual_states_the_same_minimum():
    page = (BENCHMARKS.parent / "docs/docker.md").read_text()
    assert driver.LEAST_CAPABILITY in page
    assert driver.LEAST_DRIVER in page
