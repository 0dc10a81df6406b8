"""A real Ray cluster of two nodes on loopback, each with a cache of its own."""

import hashlib
import re
import shutil
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import harness
from harness.core.entries import Source
from harness.core.files import write_atomically
from harness.data.weights import cached_weights, kept_weights
from harness.execution.ray_node import Node
from harness.execution.workers import EvictedError, LostError
from harness.tasks import get_task
from harness.training.job import Job

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the extra [ray]")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


@pytest.mark.slow
def test_a_cluster_that_loses_a_node_gives_the_scores_of_a_local_run(scene, calm, cluster, tmp_path, monkeypatch):
    nodes, out = {}, tmp_path / "out"
    for name in ("head", "second"):
        with monkeypatch.context() as own:
            own.setenv("HARNESS_CACHE", str(tmp_path / name))
            nodes[name] = cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=2 * 10**8)
    assert cluster.address.startswith("127.0.0.1:")
    (out / "trials").mkdir(parents=True)
    done = next(path for path in scene.home.glob("calm/trials/*.json") if b'"lung"' in path.read_bytes())
    shutil.copy(done, out / "trials")
    with scene.running(out, "--ray", cluster.address) as process:
        with scene.held():
            scene.held_workers(process, count=2)
            [raylet] = nodes["second"].all_processes["raylet"]
            kill_tree(psutil.Process(raylet.process.pid))
        answer = scene.finish(process)
    assert (answer["trained"], answer["reused"], answer["failed"]) == (scene.trials - 1, 1, 0)
    assert "is lost" in answer["stderr"]
    assert "goes on after epoch" in answer["stderr"]
    assert scene.outcome(out) == calm
    for name in nodes:
        assert list(tmp_path.glob(f"{name}/entries/*/model.py"))
        assert list(tmp_path.glob(f"{name}/ecg/*/ids.json"))


def test_only_a_device_whose_actor_was_killed_is_opened_again(private_ray):
    from ray.exceptions import ActorDiedError, OutOfMemoryError

    from harness.execution.ray_executor import _Link

    for cause, loss, again in [
        (OutOfMemoryError("Task was killed."), EvictedError, True),
        (ActorDiedError(), LostError, True),
        (OSError("No space left on device"), LostError, False),
    ]:
        link = _Link(None, "head")
        assert (type(link.lost(cause)), link.may_be_replaced) == (loss, again)


@pytest.mark.slow
def test_a_wrong_address_is_refused_at_once(cli, write, private_ray, monkeypatch):
    write("m.yaml", "{synthetic: true, tracks: lung, entries: area}")
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    for address, problem in [("auto", "nothing answers at 127.0.0.1"), ("", "HOST:PORT")]:
        assert problem in cli("run", "m.yaml", "--ray", address, code=2)["error"]


def test_the_private_names_of_ray_are_where_they_were(private_ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    try:
        from harness.execution.ray_compat import running_cluster_address

        address = running_cluster_address()
    except (ImportError, TypeError) as error:
        pytest.fail(f"This version of Ray has moved or changed a name in harness/execution/ray_compat.py: {error}")
    assert address == "127.0.0.1:1"


def test_only_one_module_uses_private_names_of_ray():
    sources = Path(harness.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(r"\bray(\.\w+)*\._", path.read_text())] == ["ray_compat.py"]


def test_a_node_gets_an_entrys_declarations_and_weights(private_ray, entry, empty_cache, tmp_path, monkeypatch):
    from harness.execution.ray_executor import _Link

    file = f"url: 'http://127.0.0.1/net.pt', sha256: {hashlib.sha256(b'weights').hexdigest()}, trained_on: noise"
    source = Source.of(folder := entry("mine", "", "ecg", f"uses: age\nweights: {{net: {{{file}}}}}"))
    write_atomically(cached_weights(source.declarations)["net"], b"weights")
    node, calls = Node({}, None), []

    def on_node(link, method, *arguments):
        calls.append(method)
        with monkeypatch.context() as own:
            own.setenv("HARNESS_CACHE", str(tmp_path / "node"))
            return method != "wants" and getattr(node, method)(*arguments)

    monkeypatch.setattr(_Link, "do", on_node)
    spec = SimpleNamespace(task="ecg", data="0", entry_source=source.hash)
    job = Job(spec, folder, get_task("ecg"), (), None, None, [], ())
    for _ in range(2):
        sent = _Link(None, "head").on_node(job).entry_folder
    assert sent != folder and Source.of(sent).hash == source.hash
    assert kept_weights(sent, tmp_path / "node")["net"].read_bytes() == b"weights"
    assert calls.count("put_data") == 1
