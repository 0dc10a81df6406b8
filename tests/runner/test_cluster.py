"""A real Ray cluster of two nodes on loopback, each with a cache of its own."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

pytest.importorskip("ray")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for one in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()


@pytest.fixture
def private_ray(monkeypatch):
    """A folder for Ray, whose sockets need a short path, and settings that keep it on this machine."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata services where it is, even with usage reports off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, on any system.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",
        }.items():
            monkeypatch.setenv(name, value)
        yield Path(home)


@contextmanager
def node(scene, cache, *options):
    command = [Path(sys.executable).with_name("ray"), "start", "--block", "--node-ip-address=127.0.0.1", "--num-cpus=1"]
    settings = os.environ | {"HARNESS_CACHE": str(cache), "PYTHONUNBUFFERED": "1"}
    with cache.with_suffix(".log").open("w+b") as log:
        options = ["--num-gpus=0", "--object-store-memory=200000000", *options]
        with subprocess.Popen([*command, *options], env=settings, stdout=log, stderr=log) as process:
            try:
                scene.wait(lambda: b"Ray runtime started" in Path(log.name).read_bytes(), process)
                yield psutil.Process(process.pid)
            finally:
                kill_tree(psutil.Process(process.pid))


def test_a_cluster_that_loses_a_node_gives_the_scores_of_a_local_run(scene, calm, private_ray, tmp_path):
    port, out = free_port(), tmp_path / "out"
    address = f"127.0.0.1:{port}"
    (out / "trials").mkdir(parents=True)
    shutil.copy(
        next(path for path in scene.home.glob("calm/trials/*.json") if b'"lung"' in path.read_bytes()), out / "trials"
    )
    with ExitStack() as running:
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]
        running.enter_context(node(scene, tmp_path / "head", *head))
        second = running.enter_context(node(scene, tmp_path / "second", f"--address={address}"))
        process = running.enter_context(scene.running(out, "--ray", address))
        with scene.held():
            scene.held_workers(process, count=2)
            kill_tree(second)
        answer = scene.finish(process)
    assert (answer["trained"], answer["reused"], answer["failed"]) == (scene.trials - 1, 1, 0)
    assert "is lost" in answer["stderr"]
    assert "goes on after epoch" in answer["stderr"]
    assert scene.outcome(out) == calm
    for name in ("head", "second"):
        assert list(tmp_path.glob(f"{name}/entries/*/model.py"))
        assert list(tmp_path.glob(f"{name}/ecg/*/ids.json"))


def test_a_wrong_address_is_refused_at_once(cli, scene, private_ray):
    for address, problem in [(f"127.0.0.1:{free_port()}", "nothing answers"), ("", "HOST:PORT")]:
        assert problem in cli("run", scene.home / "m.yaml", "--ray", address, code=2)["error"]
