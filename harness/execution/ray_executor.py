"""The executor of a Ray cluster. It uses the GPUs, or else the machines, as they come and go."""

import logging
import math
import signal
import socket
import sys
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, redirect_stdout
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.core.entries import CARD, Source
from harness.core.errors import CallFailedError, InputError, summary
from harness.data.prepared import Prepared
from harness.data.weights import path_of
from harness.execution.executor import DevicePool, DeviceWorkers, find_devices
from harness.execution.ray_compat import running_cluster_address
from harness.execution.ray_node import Node
from harness.execution.workers import ATTEMPTS, Call, EvictedError, LostError, OnEvent
from harness.training.engines import Engine
from harness.training.job import Job

_PIECE_BYTES = 32 * 2**20
_SECONDS_BETWEEN_POLLS = 2
# Calls in flight, at least. It leaves room for machines that join later.
_LEAST_CAPACITY = 32
# Of a node: two for each of its workers, which are at most one a core, and these.
_SPARE_THREADS = 8

log = logging.getLogger(__name__)


class RayExecutor(DevicePool):
    """`address` is the head's HOST:PORT, or auto. `time_limit` is in seconds for one trial."""

    def __init__(self, address: str, engine: Engine, logs: Path, time_limit: float | None = None) -> None:
        super().__init__()
        self._address, self._engine, self._logs, self._time_limit = address, engine, logs, time_limit
        # By node and device number.
        self._links: dict[tuple[str, int], _Link] = {}
        self._code, self._connection = Node.code(), ExitStack()
        self._openers, self._leaving = ThreadPoolExecutor(256), threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def capacity(self) -> int:
        return max(_LEAST_CAPACITY, super().capacity(), 8 * len(self._links))

    def close(self) -> None:
        super().close()
        with self._starting:
            self._connection.close()

    def _start(self) -> None:
        self._connect(_reachable(self._address))
        has_gpus = bool(ray.cluster_resources().get("GPU"))
        if self._engine.device == "gpu" and not has_gpus:
            raise InputError("A GPU was asked for, but the Ray cluster has none. Add one, or pass --device cpu.")
        # Beside GPUs, a CPU's trial would be the one that the run waits for.
        if has_gpus and self._engine.device != "cpu":
            self._engine = replace(self._engine, device="gpu")
        opening = self._open_new()
        self._watcher.start()
        # A device that another job holds joins when it is free.
        for waited in count(1):
            done, pending = wait(opening, timeout=1)
            if not pending or self._devices or self._closed or waited == 60:
                break
        if opening and not (pending or self._devices or self._closed):
            raise InputError(f"--ray: no machine of the cluster can train. {done.pop().result()}")

    def _connect(self, address: str) -> None:
        # Ray prints its own notices of lost nodes, and stdout is for the answer.
        self._connection.enter_context(redirect_stdout(sys.stderr))
        handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"--ray: cannot join the cluster at {address}. {error}") from None
        self._connection.callback(self._disconnect)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray has put its own there.

    def _disconnect(self) -> None:
        self._leaving.set()
        if self._watcher.is_alive():
            self._watcher.join()
        for link in self._links.values():
            link.close()
        self._openers.shutdown(cancel_futures=True)
        ray.shutdown()

    def _watch(self) -> None:
        while not self._leaving.wait(_SECONDS_BETWEEN_POLLS):
            self._open_new()

    def _open_new(self) -> list[Future[str | None]]:
        opening, on_gpus = [], self._engine.device == "gpu"
        for node in ray.nodes():
            resources, name = node["Resources"], f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
            cpus, gpus = math.floor(resources.get("CPU", 0)), math.floor(resources.get("GPU", 0))
            devices = gpus if on_gpus else min(cpus, 1)
            for number in range(devices if node["Alive"] else 0):
                earlier = self._links.get((node["NodeID"], number))
                if not earlier or earlier.may_be_replaced:
                    actor = ray.remote(Node).options(
                        num_cpus=cpus // devices,
                        num_gpus=int(on_gpus),
                        max_concurrency=2 * (cpus // devices) + _SPARE_THREADS,
                        scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                    )
                    link = _Link(actor.remote(self._engine.visibility, self._time_limit), name)
                    link.starts += earlier.starts if earlier else 0
                    self._links[node["NodeID"], number] = link
                    opening.append(self._openers.submit(self._open, link, devices, cpus // devices))
        return opening

    def _open(self, link: "_Link", devices: int, cpus: int) -> str | None:
        """Adds a device, or says why not."""
        new_slot = partial(_RemoteWorkers, link, count())
        try:
            if link.do("code") != self._code:
                raise InputError("Its harness or its Keras is not the one here. Install the same on both.")
            [device] = find_devices(first := new_slot(), self._engine, self._logs / f"device {link.name}.log")
            device = device.one_of(devices)
            device = replace(device, cores=min(device.cores, cpus) or 1)
            self._add(DeviceWorkers(device, self._engine.stages()[0], new_slot, first))
            link.starts = 0
        except (InputError, LostError) as problem:
            link.close()
            log.warning("Node %s is left out. %s", link.name, problem)
            return str(problem)
        return None


class _Link:
    """A `Node`, and what it has been sent."""

    def __init__(self, actor: Any, name: str) -> None:
        self.actor, self.name = actor, name
        # By the hash of an entry's source: its folder on the node.
        self._entries: dict[str, Path] = {}
        self._data: set[Prepared] = set()
        self._sending, self._closed = threading.Lock(), False
        # Once it is lost, closing it must not make its other calls look cancelled.
        self._loss: LostError | None = None
        self._actor_died = False
        # Of actors for this device, since one last became ready to train.
        self.starts = 1

    @property
    def may_be_replaced(self) -> bool:
        """Ray's memory monitor kills actors and leaves their node alive. A full disk or a lost GPU would stay."""
        return self._actor_died and self.starts < ATTEMPTS

    def do(self, method: str, *arguments: Any) -> Any:
        try:
            if not self._closed:
                return ray.get(getattr(self.actor, method).remote(*arguments))
        except ray.exceptions.RayError as error:
            if not self._closed:
                raise self.lost(getattr(error, "cause", None) or error) from None
        raise copy(self._loss) if self._loss else CancelledError

    def lost(self, cause: BaseException) -> LostError:
        evicted = isinstance(cause, ray.exceptions.OutOfMemoryError)
        died = isinstance(cause, ray.exceptions.RayActorError)
        if evicted:
            loss: LostError = EvictedError(f"Node {self.name} ran out of memory, and Ray ended its workers.")
        else:
            loss = LostError(f"Node {self.name} is lost." + ("" if died else f" {summary(cause)}"))
        self._loss, self._actor_died = self._loss or loss, self._actor_died or evicted or died
        return copy(self._loss)

    def on_node(self, argument: Any) -> Any:
        """A call's argument as the node needs it: each job in it has its entry and its data sent there."""
        if isinstance(argument, list | tuple):
            return type(argument)(map(self.on_node, argument))
        if isinstance(argument, Job):  # The node does not have the run's folder.
            return replace(argument, entry_folder=self._send(argument), output_folder=None)
        return argument

    def _send(self, job: Job) -> Path:
        prepared, source, folder = job.task.prepared(job.spec.data), job.spec.entry_source, job.entry_folder
        with self._sending:
            if source not in self._entries:
                # On the node, what it imports from elsewhere lies in its folder, which gives the same hash.
                found = Source.of(folder)
                files = {name: path.read_bytes() for name, path in (found.files | {CARD: folder / CARD}).items()}
                if found.hash != source:
                    raise CallFailedError("The entry's source changed during the run.")
                for weights in found.declarations.weights.values():
                    if self.do("wants_weights", weights):
                        self._send_file(path_of(weights))
                        self.do("seal_weights", weights)
                self._entries[source] = self.do("put_entry", source, files)
            if prepared.home and prepared not in self._data and not self.do("has", prepared):
                raise CallFailedError(
                    "A data set of your own is never sent to a node. Mount its folder there under the same path."
                )
            if not prepared.home and prepared not in self._data and self.do("wants", prepared):
                log.info("Sending the %s data to node %s.", prepared.task, self.name)
                for path in filter(Path.is_file, prepared.folder.iterdir()):
                    self._send_file(path)
                self.do("seal_data", prepared)
            self._data.add(prepared)
        return self._entries[source]

    def _send_file(self, path: Path) -> None:
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                self.do("put_data", path.name, piece)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            ray.kill(self.actor)


class _RemoteWorkers:
    def __init__(self, link: _Link, numbers: "count[int]") -> None:
        self.link, self.number = link, next(numbers)

    def run(self, call: Call, on_event: OnEvent = None) -> Any:
        remote_call = replace(call, arguments=self.link.on_node(call.arguments))
        self.link.do("begin", self.number, remote_call, on_event is not None)
        while (message := self.link.do("ask", self.number))[0] == "event":
            assert on_event
            try:
                on_event(message[1])
            except BaseException:
                self.link.do("abandon", self.number)
                raise
        outcome, (answer, output) = message
        call.log.parent.mkdir(parents=True, exist_ok=True)
        with call.log.open("ab") as file:
            file.write(output)
        if outcome == "returned":
            return answer
        # Anything but the entry's own failure is the machine's, such as a full disk.
        raise answer if isinstance(answer, CallFailedError) else self.link.lost(answer)

    def stop(self) -> None:
        self.link.do("stop", self.number)

    def close(self) -> None:
        self.link.close()


def _reachable(address: str) -> str:
    """Ray itself would retry a wrong address for many minutes, or start a cluster for one that is empty."""
    if address == "auto":
        try:
            address = running_cluster_address()
        except ConnectionError:
            raise InputError("--ray: Ray is not running on this machine. Start it, or give HOST:PORT.") from None
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(f"--ray: give the head's HOST:PORT, or auto, not '{address}'.") from None
    except OSError as error:
        raise InputError(f"--ray: nothing answers at {address} ({error.strerror or error}). Start Ray there.") from None
    return address
